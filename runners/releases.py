"""The releases that recipes pin."""

import re
from functools import cache

from packaging.version import InvalidVersion, Version


@cache
def before(version: str | None, release: str) -> bool:
    """An unpinned version is the latest. A pre-release counts as the release that it leads to."""
    pinned = _numbers(version or "")
    return bool(pinned) and pinned < _numbers(release)


def is_known(version: str | None) -> bool:
    """A build from a branch may call itself 0.0.0, which says nothing."""
    return any(_numbers(version or ""))


def _numbers(version: str) -> tuple[int, ...]:
    """An image's name may go on with its build or its kind, as in v0.19.1-cu130 and 1.0.2.sqsh."""
    try:
        parsed = Version(re.split(r"[-_]|\.(?:sqsh|sif)$", version)[0])
    except InvalidVersion:
        return ()
    return (parsed.major, parsed.minor, parsed.micro) if len(parsed.release) > 1 else ()
