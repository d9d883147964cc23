"""The one way to go on after an error: with a line in the log."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

_log = logging.getLogger(__name__)


@contextmanager
def swallowing(*kinds: type[Exception], doing: str) -> Iterator[None]:
    """Logs and drops an error. `contextlib.suppress` is kept for outcomes that are expected."""
    try:
        yield
    except kinds as error:
        _log.info("error ignored while %s: %s", doing, error)
