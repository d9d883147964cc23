"""Keeps the values of secrets out of what a run leaves behind."""

import mmap
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from infersweep.orchestrator.model.faults import Failure

# A shorter value is a stand-in such as EMPTY, and masking it would garble numbers and words.
MIN_LENGTH = 6


_SECRET_NAME = re.compile(r"(^|[-_])(token|secret|password|(api|access|secret)[-_]?key)$", re.I)
_SECRET_VALUE = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|gh[pos]_[A-Za-z0-9]{20,}|(?:sk|nvapi)-[\w-]{20,})|(?<=://)[^\s/:@]+:[^\s/@$]+(?=@)"
)


def looks_secret(name: str, value: object) -> bool:
    """By its name or its form. A short value, or a token of a vocabulary, is none."""
    if not isinstance(value, str) or len(value) < MIN_LENGTH:
        return False
    named = (
        _SECRET_NAME.search(name) and re.fullmatch(r"[^\s<>$]{8,}", value) and not value.isdecimal()
    )
    return bool(named or _SECRET_VALUE.search(value))


def hidden(name: str, value: str) -> str:
    return "***" if looks_secret(name, value) else value


class Secrets:
    def __init__(self, variables: Iterable[str | None]) -> None:
        values = {os.environ.get(name, "") for name in (*variables, "HF_TOKEN") if name}
        self._values = sorted((v for v in values if len(v) >= MIN_LENGTH), key=len, reverse=True)

    def mask(self, text: str) -> str:
        for value in self._values:
            text = text.replace(value, "***")
        return text

    def mask_failure(self, failure: Failure) -> Failure:
        evidence = tuple(map(self.mask, failure.evidence))
        return replace(failure, message=self.mask(failure.message), evidence=evidence)

    def scrub(self, folder: Path) -> None:
        """Overwrite them in files whose writers may have echoed them."""
        for path in folder.rglob("*") if self._values else ():
            if path.is_file() and path.stat().st_size:
                with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
                    for value in map(os.fsencode, self._values):
                        start = 0
                        while (start := data.find(value, start)) >= 0:
                            data[start : start + len(value)] = b"*" * len(value)
                            start += len(value)
