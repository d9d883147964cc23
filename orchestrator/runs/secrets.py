"""Keeps the values of secrets out of what a run leaves behind."""

import mmap
import os
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

from infersweep.backends.base import Profile
from infersweep.backends.masking import values_of
from infersweep.backends.secrecy import looks_secret
from infersweep.orchestrator.model.faults import Failure
from infersweep.orchestrator.model.plan import Job


def hidden(name: str, value: str) -> str:
    return "***" if looks_secret(name, value) else value


class Secrets:
    def __init__(self, variables: Iterable[str]) -> None:
        self.values = values_of(variables)

    @classmethod
    def of(cls, cluster: Profile, jobs: Iterable[Job]) -> Self:
        return cls(
            [*cluster.secret_names(), *(name for job in jobs for name in job.server.secrets)]
        )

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
