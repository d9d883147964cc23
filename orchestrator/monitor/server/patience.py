"""How long a server's start is waited for. One that is seen to make progress is not hung."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.runs.basis import hub_models_of
from infersweep.orchestrator.runs.caches import hub_folder_of, kernel_folder
from infersweep.runners.server import sensor
from infersweep.runners.weights import Download

# How long a server that has logged a known fault may answer with errors, and log nothing more.
UNWELL_SECONDS = 20.0


class Patience:
    """Any new line in a log ends a silence. Only progress outlasts `timeouts.startup`.

    Progress is a count in a log that moves, a file that is written to a cache, or a process that
    reads or writes much. A process's use of the CPU is not, since one that waits may spin.
    """

    def __init__(self, context: Context) -> None:
        self._context, self._deadlines = context, context.job.deadlines
        self._diagnosis = context.watch.diagnosis
        self._began, self._began_at = time.monotonic(), time.time()
        self._written = -math.inf

    @property
    def left(self) -> float:
        """The seconds until it gives up, should there be no more progress."""
        advanced = max(self._written, self._diagnosis.last_advance)
        end = max(self._began + self._deadlines.startup, advanced + self._pause)
        return end - time.monotonic()

    def lost(self, not_ready: str, is_unwell: bool) -> Failure | None:
        """Why to give up now. A server that `is_unwell` answers, but with an error."""
        limits, now = self._deadlines, time.monotonic()
        silence = self._silence
        if self._diagnosis.stopped_at_a_cause:
            silence = min(silence, limits.stall, UNWELL_SECONDS if is_unwell else silence)
        if self._is_silent(silence) or self.left < 0:
            self._look_at_the_files()
        if self._is_silent(silence):
            return Failure(Fault.HUNG, f"start-up has been silent for {silence:g} s")
        if self.left < 0:
            return Failure(Fault.HUNG, f"not ready within {limits.startup:g} s: {not_ready}")
        most = max(self._context.assignment.request.time_limit, limits.startup + self._pause)
        if now - self._began > most:
            return Failure(Fault.TIME_LIMIT, f"still starting after {most:g} s: {not_ready}")
        return None

    @property
    def _silence(self) -> float:
        return self._deadlines.silence or 3 * self._deadlines.stall

    @property
    def _pause(self) -> float:
        """The longest gap in the progress of a start that is past its time."""
        return min(self._silence, self._deadlines.stall, self._deadlines.startup)

    def _is_silent(self, limit: float) -> bool:
        last = max(self._diagnosis.last_output, self._written)
        return bool(self._context.watch.processes) and time.monotonic() - last > limit

    def _look_at_the_files(self) -> None:
        """Only when it is about to give up, since a cache may hold many."""
        times = []
        for file in self._files():
            with suppress(OSError):
                times.append(file.stat().st_mtime)
        now = time.time()
        if latest := max((t for t in times if self._began_at < t < now + self._pause), default=0):
            self._written = time.monotonic() - max(0, now - latest)

    def _files(self) -> Iterator[Path]:
        job, cluster = self._context.job, self._context.assignment.cluster
        yield self._context.folder.scratch / sensor.MOVING
        folders = {kernel_folder(process, cluster) for process in job.server.processes}
        models = {job.model, *(model for _, model, _ in hub_models_of(job))}
        for hub in {hub_folder_of(process, job, cluster) for process in job.server.processes}:
            folders |= {Download(model, None, str(hub)).home for model in models if hub}
        for folder in filter(None, folders):
            yield from (Path(at, name) for at, _, names in os.walk(folder) for name in names)
