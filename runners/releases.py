"""Comparing the release numbers that recipes pin."""

import re


def before(version: str | None, release: str) -> bool:
    """An unpinned version is the latest. A pre-release counts as the release that it leads to."""
    pinned = _numbers(version or "")
    return bool(pinned) and pinned < _numbers(release)


def _numbers(version: str) -> tuple[int, ...]:
    match = re.match(r"v?(\d+)\.(\d+)(?:\.(\d+))?", version)
    return tuple(map(int, match.groups("0"))) if match else ()
