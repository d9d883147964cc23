"""Repeats a point's load until each worker's profiler has recorded its steps."""

import logging
import secrets
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.plan import Process, Profiling
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.monitor.clients.measurement import run_client
from infersweep.orchestrator.monitor.clients.recorder import Recorder
from infersweep.orchestrator.monitor.clients.standby import Clients
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.judging.evidence import Evidence
from infersweep.orchestrator.monitor.server.server import Serving
from infersweep.orchestrator.planning.profilers import KEY, TRACES, profiler_of, worker_of
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.logs import tail
from infersweep.runners import profilers
from infersweep.runners.clients.aiperf import command as aiperf

_log = logging.getLogger(__name__)

# How long a trace that another node has written may take to show on this one.
SHOW_SECONDS = 30.0
# A file that has not grown for so long is whole.
SETTLE_SECONDS = 3.0
_TRACE_ENDINGS = (".json", ".json.gz", ".nsys-rep", ".qdstrm")


class Tracer:
    """It prepares what the workers need, and so is made before they start."""

    def __init__(self, context: Context, profiling: Profiling) -> None:
        self._context, self._job, self._profiling = context, context.job, profiling
        (self._point,) = self._job.points
        self._out, scratch = context.folder.artifacts(self._point.id), context.folder.scratch
        workers = (worker_of(process) for process in self._job.server.serving())
        self._folders = {name: scratch / TRACES / name for name in workers}
        for folder in self._folders.values():
            folder.mkdir(parents=True, exist_ok=True)
        self._key = secrets.token_hex() if profiler_of(self._job).key_variable else None
        if self._key:
            storage.write_bytes(scratch / KEY, self._key.encode())
        self._first_answer: float | None = None

    def record(self, serving: Serving, clients: Clients) -> Result:
        """The result has no metrics, since a profiler slows what it records."""
        context, point = self._context, self._point
        (context.folder.scratch / KEY).unlink(missing_ok=True)
        if refusals := self._tell_workers(serving, "start"):
            message = f"the profiler did not start: {'; '.join(refusals)}"
            return Result(point.id, Failure(Fault.BAD_ARGUMENT, message))
        recorder = Recorder(context, point)
        status = run_client(context, serving, clients, point, Evidence(), self._look, recorder)
        context.report("waiting for the traces", point.id)
        for refusal in self._tell_workers(serving, "stop"):  # It may have stopped by itself.
            _log.info("the profiler was not stopped: %s", refusal)
        serving.answers()  # A worker takes no step while it writes its trace.
        deadline = time.monotonic() + min(SHOW_SECONDS, self._job.deadlines.stall)
        while self._lacking() and time.monotonic() < deadline:
            context.watch.pause()
        self._await_the_rest()
        failure = self._failure(status)
        return Result(point.id, failure, traces=tuple(self._keep()))

    def _await_the_rest(self) -> None:
        """nsys writes a file for each node or rank, well after the worker has moved on."""
        if self._profiling.tool == profilers.TORCH or self._lacking():
            return
        workers = (p for p in self._job.server.processes if p.worker is not None)
        expected = sum(len(process.gpus) if process.mpi else 1 for process in workers)
        sizes, changed = dict[Path, int](), time.monotonic()
        while True:
            files = (file for folder in self._folders.values() for file in folder.iterdir())
            with suppress(FileNotFoundError):  # It converts one kind of file into another.
                if sizes != (sizes := {file: file.stat().st_size for file in files}):
                    changed = time.monotonic()
            has_all = sum(file.suffix == ".nsys-rep" for file in sizes) >= expected
            patience = SETTLE_SECONDS if has_all else min(SHOW_SECONDS, self._job.deadlines.stall)
            if time.monotonic() - changed > patience:
                return
            self._context.watch.pause()

    def _look(self) -> Result | None:
        """Any result ends the client."""
        now, records = time.monotonic(), self._out / aiperf.RECORDS
        if self._first_answer is None and records.exists() and records.stat().st_size:
            self._first_answer = now
        is_late = now - (self._first_answer or now) > self._profiling.duration
        return Result(self._point.id) if is_late or not self._lacking() else None

    def _tell_workers(self, serving: Serving, verb: str) -> list[str]:
        """All at once, since writing a trace may take minutes. Returns the refusals."""
        if not (request := profiler_of(self._job).request):
            return []
        routes = profilers.ROUTES.get(self._job.router, profilers.OWN_ROUTES)

        def tell(process: Process) -> str | None:
            capture = self._profiling.capture(process.role, str(self._folders[worker_of(process)]))
            urls = [serving.workers[process.name] + route.format(verb) for route in routes]
            body = request(capture) if verb == "start" else {}
            why = serving.api.order(urls, body, self._job.deadlines.request, self._key)
            return why and f"{process.name} answers {why}"

        def tell_all() -> list[str]:
            workers = self._job.server.serving()
            with ThreadPoolExecutor(len(workers)) as pool:
                return list(filter(None, pool.map(tell, workers)))

        return self._context.watch.call(tell_all)

    def _lacking(self) -> list[str]:
        return [name for name, folder in self._folders.items() if not _traces_in(folder)]

    def _failure(self, status: int | Result) -> Failure | None:
        if isinstance(status, int) and status:
            words = tail(self._context.folder.client_log(self._point.id))
            return Failure(Fault.CRASHED, f"the client exited with status {status}", words)
        if lacking := self._lacking():
            why = "perhaps it took fewer steps than `start_step`, or no request reached it"
            return Failure(Fault.BAD_ARGUMENT, f"{', '.join(lacking)} wrote no trace; {why}")
        return None

    def _keep(self) -> Iterator[str]:
        """Moves them among the artifacts. Yields their paths there."""
        (self._out / TRACES).mkdir(exist_ok=True)
        for name, folder in self._folders.items():
            kept = folder.rename(self._out / TRACES / name)
            yield from (str(trace.relative_to(self._out)) for trace in _traces_in(kept))


def _traces_in(folder: Path) -> list[Path]:
    found = (file for file in sorted(folder.iterdir()) if file.name.endswith(_TRACE_ENDINGS))
    return [file for file in found if not file.name.startswith(".")]
