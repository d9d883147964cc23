"""Reads every process's log as it grows, so that a failure can be blamed on what came first."""

import math
import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.backends.base import Exit
from infersweep.orchestrator.model.faults import Failure, Fault, fault_of
from infersweep.orchestrator.runs.logs import MAX_LINE, printable, tail
from infersweep.runners.server.signatures import (
    ECHO,
    Signature,
    advance_in,
    exceptions,
    is_progress,
)

SCAN_SECONDS = 0.5
CHUNK_BYTES = 2**20
AFTERMATH_SECONDS = 5
LAST_WORDS = 3
SEARCHED_LINES = 400  # for the exception behind a crash
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)
NOT_STARTED = (126, 127)  # as a shell or `env` says it, and the loader of a missing library


@dataclass(frozen=True)
class Hit:
    process: str
    signature: Signature
    line: str
    time: float = 0.0

    def failure(self, consequence: str) -> Failure:
        evidence = (f"{self.process}: {self.line}",)
        return Failure(Fault(self.signature.fault), consequence, evidence, process=self.process)


class Diagnosis:
    def __init__(self, signatures: Sequence[Signature]) -> None:
        self._signatures = signatures
        self._logs: dict[str, Path] = {}
        self._offsets: dict[str, int] = {}
        self._forgiven: dict[str, int] = {}
        self._scanned = 0.0
        self._first: Hit | None = None
        self.fatal: Hit | None = None
        self._counts: dict[str, bytes] = {}
        self.last_output = time.monotonic()
        self.last_advance = -math.inf  # of a progress bar

    def follow(self, process: str, log: Path) -> None:
        self._logs[process], self._offsets[process] = log, 0
        self.last_output = time.monotonic()

    def scan(self, *, now: bool = False) -> None:
        if not now and time.monotonic() - self._scanned < SCAN_SECONDS:
            return
        self._scanned = time.monotonic()
        stats = {name: log.stat() for name, log in self._logs.items()}
        grown = (name for name, stat in stats.items() if stat.st_size > self._offsets[name])
        # Of logs that grew between two scans, the one that fell silent first is the likelier cause.
        for name in sorted(grown, key=lambda name: stats[name].st_mtime_ns):
            for hit in self._read(name, stats[name].st_size):
                if not self._first or hit.signature.vagueness < self._first.signature.vagueness:
                    self._first = hit
                self.fatal = self.fatal or (hit if hit.signature.fatal else None)

    def forgive(self) -> None:
        """The server has just shown that it works, so what it has logged until now did no harm."""
        self.scan(now=True)
        self._first, self._forgiven = None, dict(self._offsets)

    @property
    def stopped_at_a_cause(self) -> bool:
        """Whether a known fault is about the last thing that any process has logged."""
        return bool(self._first and self.last_output - self._first.time < AFTERMATH_SECONDS)

    def explain(self, failure: Failure) -> Failure:
        """The failure under the name of its first cause, if the logs have one."""
        self.scan(now=True)
        if not self._first:
            return failure
        cause = self._first.failure(failure.message)
        line, signature, process = self._first.line, self._first.signature, self._first.process
        said = [line]
        if signature.vagueness:  # An exception may say more.
            raised = self._raised(process)
            said = [*raised, line] if signature.vagueness == ECHO else [line, *raised]
        after = (each for each in failure.evidence[-LAST_WORDS:] if not each.endswith(tuple(said)))
        return replace(cause, evidence=(*(f"{process}: {x}" for x in dict.fromkeys(said)), *after))

    def of_exits(self, exits: Mapping[str, Exit]) -> Failure:
        name = min(exits, key=lambda n: (not exits[n].cause, self._logs[n].stat().st_mtime_ns))
        exit, words = exits[name], tail(self._logs[name])
        how = (
            f"exited with status {exit.code}"
            if exit.code >= 0
            else f"died: {signal.strsignal(-exit.code)}"
        )
        failure = Failure(fault_of(exit.cause), f"{name} {exit.detail or how}", words, process=name)
        if exit.cause:
            return failure
        if exit.code in NOT_STARTED:
            return replace(failure, fault=Fault.PROGRAM_MISSING)
        dying = "\n".join([line for line in words if not line.startswith("srun:")][-LAST_WORDS:])
        if said := next((s for s in self._signatures if s.last_words and s.text in dying), None):
            failure = replace(failure, fault=Fault(said.fault))
        if (explained := self.explain(failure)) is not failure:
            return explained
        if raised := self._raised(name):
            return replace(failure, evidence=tuple(dict.fromkeys((*raised, *words[-LAST_WORDS:]))))
        if exit.code in KILLED:  # by the kernel for want of memory, by a person, or by itself
            return replace(failure, message=f"{failure.message}; the node's dmesg may say why")
        return failure

    def _raised(self, name: str) -> list[str]:
        """The first and the last exceptions since the server last worked."""
        lines = tail(self._logs[name], SEARCHED_LINES, start=self._forgiven.get(name, 0))
        found = exceptions(lines)
        return found[:2] + found[2:][-1:]

    def _read(self, name: str, size: int) -> Iterator[Hit]:
        """Each chunk overlaps the last by a line, so a signature that was cut in two is found."""
        with self._logs[name].open("rb") as file:
            while (start := self._offsets[name]) < size:
                overlap = min(start, MAX_LINE)
                file.seek(start - overlap)
                data = file.read(overlap + min(CHUNK_BYTES, size - start))
                self._offsets[name] = max(file.tell(), start + 1)
                if is_progress(data[overlap:]):
                    self.last_output = time.monotonic()
                count = advance_in(data[overlap:][-MAX_LINE:])
                if count and count != self._counts.get(name):
                    self._counts[name], self.last_advance = count, time.monotonic()
                if overlap:
                    data = data[data.rfind(b"\n", 0, overlap) + 1 :]
                found = (hit for each in self._signatures for hit in _find(name, each, data))
                yield from (hit for _, hit in sorted(found, key=lambda pair: pair[0]))


def _find(process: str, signature: Signature, data: bytes) -> Iterator[tuple[int, Hit]]:
    text, at = signature.text.encode(), -1
    while not signature.last_words and (at := data.find(text, at + 1)) >= 0:
        window = data[max(0, at - MAX_LINE // 2) : at], data[at : at + MAX_LINE // 2]
        line = (window[0].rpartition(b"\n")[2] + window[1].partition(b"\n")[0]).decode(
            errors="replace"
        )
        if signature.matches(line):
            yield at, Hit(process, signature, printable(line), time.monotonic())
            return
