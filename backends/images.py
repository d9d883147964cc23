"""Images in registries: their names, and a registry's refusals."""

import re
from dataclasses import dataclass
from typing import Self

_NAME = re.compile(
    r"(?:docker://)?(?:(?P<registry>[^/#]+[.:][^/#]+|localhost)[/#])?"
    r"(?P<path>[a-z0-9][\w./-]*)(?::(?P<tag>\w[\w.-]*))?(?:@(?P<digest>sha256:[0-9a-f]+))?"
)
_PLATFORM = re.compile(r"(cu|cuda|rocm|cann|py|ubuntu)[\d.]+")
_BUILD = re.compile(r"(?<![a-z\d])g?(?=[a-f]*\d)[0-9a-f]{7,}(?![a-z\d])|\d{8}|\d{4}-\d\d-\d\d")
_CHANNEL = re.compile(r"(?<![a-z])(latest|nightly|main|master|edge|stable)(?![a-z])")
_RELEASE = re.compile(r"^v?\d|\d\.\d")
_REFUSAL = re.compile(
    r"manifest[ _]unknown|name[ _]unknown|unauthorized|authentication required"
    r"|access (to the resource is )?denied|(error|status) code:? 40[134]\b"
    r"|failed to resolve .*(not found|403 Forbidden)",
    re.I,
)


@dataclass(frozen=True)
class Reference:
    """The parts of an image's name. With no `registry`, it is on Docker's hub."""

    registry: str | None
    path: str
    tag: str | None
    digest: str | None

    @classmethod
    def parse(cls, source: str) -> Self | None:
        """None for a file, and for whatever else no registry serves."""
        found = _NAME.fullmatch(source)
        return cls(**found.groupdict()) if found else None

    @property
    def on_the_hub(self) -> bool:
        return not self.registry or self.registry.split(".")[-2:] == ["docker", "io"]

    @property
    def name(self) -> str:
        """Its full name, without the tag. Podman does not take a short one for the hub's."""
        return f"{'docker.io' if self.on_the_hub else self.registry}/{self.repository}"

    @property
    def repository(self) -> str:
        return f"library/{self.path}" if self.on_the_hub and "/" not in self.path else self.path


def is_mutable(image: str) -> bool:
    """A tag stays put if it has a date or a commit, or a release and no word such as `latest`."""
    if image.startswith("/") or "@sha256:" in image:
        return False
    tag = _PLATFORM.sub("", image.rpartition("/")[2].partition(":")[2].lower())
    return not (_BUILD.search(tag) or (_RELEASE.search(tag) and not _CHANNEL.search(tag)))


def is_refusal(said: str) -> bool:
    """Whether a registry has answered that it has no such image for us.

    Any other failure to fetch one is the network's or the machine's, and another try may work.
    """
    return bool(_REFUSAL.search(said))
