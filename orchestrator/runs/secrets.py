"""Keeps the values of secrets out of what a run leaves behind."""

import mmap
import os
import re
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from infersweep.backends.masking import MIN_LENGTH, values_of
from infersweep.orchestrator.model.faults import Failure

_SECRET_NAME = re.compile(r"(^|[-_])(token|secret|password|(api|access|secret)[-_]?key)$", re.I)
_SECRET_VALUE = re.compile(
    r"\b(?:hf_[A-Za-z0-9]{20,}|gh[pos]_[A-Za-z0-9]{20,}|(?:sk|nvapi)-[\w-]{20,})|(?<=://)[^\s/:@]+:[^\s/@$]+(?=@)"
)


def looks_secret(name: str, value: object) -> bool:
    """By its name or its form. A short value, a path, or a token of a vocabulary, is none."""
    if not isinstance(value, str) or len(value) < MIN_LENGTH:
        return False
    named = (
        _SECRET_NAME.search(name)
        and re.fullmatch(r"(?![/~-])[^\s<>$]{8,}", value)
        and not value.isdecimal()
    )
    return bool(named or _SECRET_VALUE.search(value))


def hidden(name: str, value: str) -> str:
    return "***" if looks_secret(name, value) else value


class Secrets:
    def __init__(self, variables: Iterable[str | None]) -> None:
        self.values = values_of(variables)

    def mask(self, text: str) -> str:
        for value in self.values:
            text = text.replace(value, "***")
        return text

    def mask_failure(self, failure: Failure) -> Failure:
        evidence = tuple(map(self.mask, failure.evidence))
        return replace(failure, message=self.mask(failure.message), evidence=evidence)

    def scrub(self, folder: Path) -> None:
        """Overwrite them in files whose writers may have echoed them."""
        for path in folder.rglob("*") if self.values else ():
            if path.is_file() and path.stat().st_size:
                with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
                    for value in map(os.fsencode, self.values):
                        start = 0
                        while (start := data.find(value, start)) >= 0:
                            data[start : start + len(value)] = b"*" * len(value)
                            start += len(value)
