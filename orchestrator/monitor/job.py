"""One job from start to end."""

import time
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from infersweep.backends.base import Allocation, BackendError
from infersweep.backends.errors import swallowing
from infersweep.orchestrator.model.faults import Failure, Fault, fault_of
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.orchestrator.monitor.clients.measurement import measure
from infersweep.orchestrator.monitor.clients.probes import try_out
from infersweep.orchestrator.monitor.clients.profiler import Tracer
from infersweep.orchestrator.monitor.clients.standby import Clients
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.judging.evidence import Evidence
from infersweep.orchestrator.monitor.next_point import points_for
from infersweep.orchestrator.monitor.server import releases
from infersweep.orchestrator.monitor.server.sameness import Sameness
from infersweep.orchestrator.monitor.server.server import Serving
from infersweep.orchestrator.monitor.watch import JobFailed, Stopped, stop_all
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.provenance import release_in, tool_versions
from infersweep.orchestrator.runs.records import Ending
from infersweep.runners.loads import is_unmarked

DISK_FULL = Failure(Fault.DISK_FULL, "the run's folder has no space left")


class JobRun:
    def __init__(self, context: Context, allocation: Allocation) -> None:
        self._context, self._allocation = context, allocation
        self._clients = Clients(context)
        self._serving: Serving | None = None
        self._sameness: Sameness | None = None
        self._release: str | None = None
        self._tried: dict[str, Evidence] = {}

    def run(self) -> Ending:
        context = self._context
        try:
            ending = self._attempt()
            context.save(context.folder.outcome, ending)
            if not context.folder.tools.exists():
                self._record_tools()
        finally:
            self._clients.close()
            stop_all(context.watch.processes.values())
            self._allocation.close()
            if self._serving:
                self._serving.sensors.close()
            with swallowing(OSError, doing="noting what the job has written"):
                if self._sameness:
                    self._sameness.close()
            context.close()
        return ending

    def _attempt(self) -> Ending:
        try:
            self._serve_and_measure()
            return Ending(time.time())
        except Stopped:
            return Ending(time.time(), cancelled=True)
        except JobFailed as error:
            failure = error.failure
        except BackendError as error:
            failure = Failure(fault_of(error.cause), str(error))
        except OSError as error:
            if not storage.is_disk_full(error):
                raise
            failure = DISK_FULL
        failure = failure if storage.has_room(self._context.folder.path) else DISK_FULL
        address = self._serving and self._serving.addresses.get(failure.process or "")
        if failure.fault is Fault.BAD_NODE and address and address.node:
            failure = replace(failure, nodes=(address.node,))
        return Ending(time.time(), self._context.secrets.mask_failure(failure))

    def _serve_and_measure(self) -> None:
        context = self._context
        context.report("starting")
        self._clients.prepare()
        context.watch.guard = self._clients.refusal
        self._sameness = Sameness(context)
        tracer = Tracer(context, context.job.profiling) if context.job.profiling else None
        self._serving = serving = Serving(context, self._allocation)
        serving.start()
        self._sameness.confirm(serving)
        context.report("waiting for the clients", ready=time.time())
        first = next(iter(serving.workers.values()), None)
        self._record_tools(context.watch.call(partial(serving.api.version, first)))
        if context.job.hold:
            self._hold(serving)
        deadline = time.monotonic() + context.job.deadlines.startup
        while not self._clients.ready and time.monotonic() < deadline:
            context.watch.pause()
        context.watch.check()
        context.watch.guard = None
        results: dict[str, Result] = {}
        for point in points_for(context, results):
            doing = "profiling" if tracer else "measuring"
            context.report(f"{doing} {point.workload} at {point.pace}", point.id)
            started = time.time()
            if tracer:
                result = tracer.record(serving, self._clients)
            else:
                result = self._point(serving, point)
            if result.failure and not storage.has_room(context.folder.path):
                raise JobFailed(DISK_FULL)  # The point is not to blame, and is measured again.
            failure = result.failure and context.secrets.mask_failure(result.failure)
            notes = tuple(Note(note.code, context.secrets.mask(note.text)) for note in result.notes)
            result = replace(result, failure=failure, notes=notes, method=METHOD)
            result = replace(result, started=started, finished=time.time())
            result = replace(
                result, pace=point.pace, repeat=point.repeat, engine_version=self._release
            )
            context.save(context.folder.result(point.id), result)
            results[point.id] = result
            if context.disk_is_full:
                raise JobFailed(DISK_FULL)

    def _record_tools(self, server: str | None = None) -> None:
        context = self._context
        tools = tool_versions() | releases.told(context.job, context.folder)
        tools |= {"server": server} if server else {}
        self._release = release_in(tools)
        context.save(context.folder.tools, tools)

    def _hold(self, serving: Serving) -> None:
        context, url = self._context, serving.destination.url
        entry, end = urlsplit(url), time.monotonic() + context.job.hold
        directions = self._allocation.directions(entry.hostname or "", entry.port or 80)
        context.report(f"serving at {url}", url=url, directions=directions)
        context.watch.diagnosis.forgive()
        context.watch.pause(end - time.monotonic())

    def _point(self, serving: Serving, point: Point) -> Result:
        context, watch = self._context, self._context.watch
        is_first = not self._tried
        if point.measure not in self._tried:
            self._tried[point.measure] = try_out(context, serving, point)
        if (tried := self._tried[point.measure]).failure:
            return Result(point.id, tried.failure, tried.metrics)
        notes = (
            []
            if serving.drain()
            else [Note(NoteCode.NOT_IDLE, "the server was not idle at the start")]
        )
        if (kept := list(serving.reset_caches())) and is_unmarked(point.load) and not is_first:
            message = f"{kept[0]}, and these prompts have no marker; run it with --isolate"
            return Result(point.id, Failure(Fault.WARM_CACHE, message))
        notes += (*kept, *tried.notes)
        watch.diagnosis.forgive()
        result = measure(context, serving, self._clients, point, tried)
        failure = result.failure
        if failure and failure.fault is Fault.ACCEPTANCE:  # No other pace would fake it either.
            self._tried[point.measure] = replace(tried, failure=failure)
        symptom = failure and failure.fault in (Fault.REQUEST_ERRORS, Fault.CRASHED)
        # A server that lives on after logging the cause is still of no more use.
        if failure and symptom and (cause := watch.diagnosis.explain(failure)) is not failure:
            raise JobFailed(cause)
        if symptom:
            serving.require_connection()
        powered = serving.destination.power_urls and context.job.kind == "benchmark" and not failure
        if powered and "avg_power_w" not in result.metrics:
            notes.append(Note(NoteCode.NO_POWER, "the DCGM exporter gave no power figure"))
        return replace(result, notes=(*result.notes, *notes, *point.notes))
