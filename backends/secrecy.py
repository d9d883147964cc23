"""What looks like a secret, and so is kept from a job that has not asked for it."""

import logging
import os
import re
from collections.abc import Collection

from infersweep.backends.masking import MIN_LENGTH, of_every_job

_log = logging.getLogger(__name__)

_SECRET_NAME = re.compile(
    r"(^|[-_])(token|secret|passw(or)?d|webhook([-_]url)?|(api|access|secret|private)[-_]?key)$",
    re.I,
)
_SECRET_VALUE = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|gh[pos]_[A-Za-z0-9]{20,}|(?:sk|nvapi)-[\w-]{20,})"
    r"|(?<=://)[^\s/:@]+:[^\s/@$]+(?=@)|://hooks\.slack\.com/\w|/api/webhooks/\d"
)


def looks_secret(name: str, value: object) -> bool:
    """Judges by its name or its form. A short value, a path or a model's token is no secret."""
    if not isinstance(value, str) or len(value) < MIN_LENGTH:
        return False
    named = (
        _SECRET_NAME.search(name)
        and re.fullmatch(r"(?![/~-])[^\s<>$]{8,}", value)
        and not value.isdecimal()
    )
    return bool(named or _SECRET_VALUE.search(value))


def environment_for(needed: Collection[str], withheld: Collection[str] = ()) -> dict[str, str]:
    """This process's variables, with no secret but those that are `needed`.

    `withheld` are known to be secrets, whatever they look like.
    """
    secret = (name for name, value in os.environ.items() if _is_secret(name, value))
    if dropped := {*secret, *withheld} - {*needed, *of_every_job()}:
        _log.info("kept from the job, as they are not in `secrets`: %s", ", ".join(sorted(dropped)))
    return {name: value for name, value in os.environ.items() if name not in dropped}


def _is_secret(name: str, value: str) -> bool:
    """A password may hold any character, and a key many lines."""
    return looks_secret(name, value) or looks_secret(name, re.sub(r"[\s$]", "_", value))
