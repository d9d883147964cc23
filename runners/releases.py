"""The releases and image tags that recipes pin."""

import re
from functools import cache


@cache
def before(version: str | None, release: str) -> bool:
    """An unpinned version is the latest. A pre-release counts as the release that it leads to."""
    pinned = _numbers(version or "")
    return bool(pinned) and pinned < _numbers(release)


def is_known(version: str | None) -> bool:
    """A build from a branch may call itself 0.0.0, which says nothing."""
    return any(_numbers(version or ""))


def _numbers(version: str) -> tuple[int, ...]:
    match = re.match(r"v?(\d+)\.(\d+)(?:\.(\d+))?", version)
    return tuple(map(int, match.groups("0"))) if match else ()


def is_mutable(image: str) -> bool:
    """A tag with no number in it, such as latest or nightly, moves. So does no tag."""
    if image.startswith("/") or "@sha256:" in image:
        return False
    tag = image.rpartition("/")[2].partition(":")[2]
    return not re.search(
        r"\d", re.sub(r"(cu|cuda|rocm|py|ubuntu|arm|aarch|amd|x86_)[\d.]+", "", tag)
    )
