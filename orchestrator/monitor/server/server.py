"""Starts a job's server, and knows when it is ready and when it is idle."""

import itertools
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

from infersweep.backends.base import Allocation
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.model.plan import Process
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.judging.evidence import Readings
from infersweep.orchestrator.monitor.server.patience import Patience
from infersweep.orchestrator.monitor.server.processes import Starter
from infersweep.orchestrator.monitor.server.releases import tellers
from infersweep.orchestrator.monitor.server.roster import Roster
from infersweep.orchestrator.monitor.server.sensors import Sensors
from infersweep.orchestrator.monitor.watch import JobFailed
from infersweep.orchestrator.planning import profilers
from infersweep.orchestrator.runs.logs import tail
from infersweep.runners.launch import url_of
from infersweep.runners.server.counters import Counters
from infersweep.runners.server.errors import NotReady, Refused, ServerError
from infersweep.runners.server.gauges import Gauges
from infersweep.runners.server.openai import Api

_log = logging.getLogger(__name__)

POLL_SECONDS = 0.2
DRAIN_SECONDS, NUDGE_SECONDS = 60.0, 1.0
# How long to wait for the news of an exit, which says more than a closed port does.
EXIT_SECONDS = 5.0
LOOK_AROUND_SECONDS = 10.0


class Serving:
    def __init__(self, context: Context, allocation: Allocation) -> None:
        self._context = context
        self._watch, self._job = context.watch, context.job
        self._queued_for = ""
        self._queue_clock = QueueClock(
            self._job.deadlines.queue, time.monotonic(), allocation.waits_for_its_run
        )
        self.addresses = allocation.reserve(self._queue)
        nodes = sorted({address.node for address in self.addresses.values() if address.node})
        context.report("loading", allocated=time.time(), nodes=tuple(nodes))
        self._starter = Starter(
            context.folder, context.assignment, allocation, self.addresses, context.tmp
        )
        self._fill = self._starter.fill
        self.sensors = Sensors(self._job, context.folder.scratch)
        server = self._job.server
        self.workers = {p.name: self._fill(url_of(p.name)) for p in server.serving()}
        self.destination = replace(
            self._job.destination(self._fill(server.entry or "")),
            power_urls=self._power_urls(),
            metrics_urls=tuple(map(self._fill, server.metrics_urls)),
        )
        self.api = Api(self.destination)
        self.roster = Roster(self._job, self.api, list(map(self._fill, server.rosters)))

    def start(self) -> None:
        """Ready means that all processes are healthy and registered, and a completion came back."""
        patience = Patience(self._context)
        for _, group in itertools.groupby(self._job.server.processes, lambda p: p.stage):
            stage = list(group)
            for process in stage:
                if process not in self._job.server.mpi_group(process)[1:]:
                    self._launch(process)
            for process in stage:
                if process.health:
                    self._context.report(f"waiting for {process.name}")
                    check = partial(self.api.check_health, self._fill(process.health))
                    self._await(check, patience, process.name)
        if self._job.server.rosters:
            self._await(self._roll_call, patience)
        self._context.report("waiting for a completion")
        stall = self._job.deadlines.stall
        self._await(lambda: self.api.complete(max(1, min(stall, patience.left))), patience)
        self.roster.follow()

    def check_roster(self) -> None:
        if self.roster.lost:
            raise self._watch.fail(
                Failure(Fault.CRASHED, f"a worker disappeared: {self.roster.lost}")
            )

    def answers(self) -> bool:
        try:
            self._watch.call(partial(self.api.complete, self._job.deadlines.stall))
        except (NotReady, Refused) as error:
            _log.info("a probe got no answer: %s", error)
            return False
        return True

    def drain(self) -> bool:
        """Wait until the last point's requests have left. False if some never do."""
        began = nudged = time.monotonic()
        while busy := self._watch.call(self.api.requests_in_flight):
            if time.monotonic() - began > min(DRAIN_SECONDS, self._job.deadlines.stall):
                return False
            # An idle SGLang may refresh its gauges only twice a minute, or with a request.
            if time.monotonic() - nudged > NUDGE_SECONDS:
                self.answers()
                nudged = time.monotonic()
            self._watch.pause(POLL_SECONDS)
        # With no gauge to read, a request of our own queues behind whatever is left.
        return busy is not None or self.answers()

    def require_life(self, after: str) -> None:
        """There is a probe for each worker, since a router takes them in turn."""
        if not all(self.answers() for _ in self.workers or [self.destination]):
            raise self._watch.fail(Failure(Fault.HUNG, f"{after}, and a probe got no answer"))

    def require_connection(self) -> None:
        """A scheduler may take seconds to tell of a server's end, and no point is to blame."""
        entry = urlsplit(self.destination.url)
        port = entry.port or (443 if entry.scheme == "https" else 80)
        try:
            self._watch.call(partial(self.api.check_health, f"tcp://{entry.hostname}:{port}"))
        except NotReady as error:
            self._watch.pause(EXIT_SECONDS if self._watch.processes else 0)
            raise self._watch.fail(
                Failure(Fault.CRASHED, f"the server is gone: {error}")
            ) from error

    def reset_caches(self) -> Iterator[Note]:
        """Resets each worker itself, as a router would not pass it on.

        Yields a note for a refusal.
        """
        refusals: dict[str, list[str]] = {}
        for name, url in self.workers.items():
            path = self._job.server.reset_path
            if path and (why := self._watch.call(partial(self.api.reset_cache, path, url))):
                refusals.setdefault(why, []).append(name)
        for why, names in refusals.items():
            yield Note(
                NoteCode.CACHE_NOT_RESET,
                f"the prefix cache of {', '.join(names)} could not be reset ({why})",
            )

    def read_counters(self) -> Readings:
        readings: dict[str, dict[str, Counters]] = {}
        for (role, name), urls in self._pages().items():
            read = partial(self.api.counters, *urls)
            readings.setdefault(role, {})[name] = self._watch.call(read)
        return readings

    def gauge_readers(self) -> dict[tuple[str, str], Callable[[], Gauges]]:
        return {
            (role, name): partial(self.api.gauges, urls, decodes=role == "decode")
            for (role, name), urls in self._pages().items()
        }

    def _pages(self) -> dict[tuple[str, str], list[str]]:
        """The metrics pages by role and name. An endpoint counts as one worker."""
        server = self._job.server
        pages = {(p.role, p.name): list(map(self._fill, server.pages(p))) for p in server.serving()}
        return pages or {("agg", "the endpoint"): [f"{self.destination.url}/metrics"]}

    def _roll_call(self) -> None:
        try:
            self.roster.require()
        except NotReady as missing:
            if (activity := f"waiting: {missing}") != self._context.progress.activity:
                self._context.report(activity)
            raise

    def _power_urls(self) -> tuple[str, ...]:
        port = self._context.assignment.cluster.dcgm_port
        workers = (self.addresses[p.name] for p in self._job.server.processes if p.gpus and port)
        return tuple(sorted({f"http://{a.node_host or a.host}:{port}/metrics" for a in workers}))

    def _queue(self, seconds: float, reason: str = "") -> None:
        limit = self._job.deadlines.queue
        if reason and reason != self._queued_for:
            self._queued_for = reason
            self._context.report(f"queued: {reason}")
        if reason and self._queue_clock.expired(time.monotonic()):
            raise JobFailed(
                Failure(Fault.QUEUE_TIMEOUT, f"not started within {limit:g} s: {reason}")
            )
        self._watch.pause(seconds)

    def _launch(self, process: Process) -> None:
        job = self._job
        command = self._starter.command(
            profilers.profiled(job, process),
            tell_releases=process in tellers(job).values(),
            under=profilers.wrapper(job, process, bool(self._context.secrets.values)),
        )
        self._context.record(process.name, command)
        sensor = self.sensors.command(process, self.addresses[process.name].python)
        command = replace(command, companion=sensor)
        self._watch.processes[process.name] = self._starter.start(process, command)
        self._watch.diagnosis.follow(process.name, self._context.folder.log(process.name))

    def _await(self, check: Callable[[], object], patience: Patience, name: str = "") -> None:
        while True:
            try:
                self._watch.call(check)
                return
            except Refused as error:
                raise JobFailed(Failure(Fault.REQUEST_ERRORS, str(error))) from error
            except NotReady as error:
                if failure := patience.lost(str(error), isinstance(error, ServerError)):
                    evidence = tail(self._context.folder.log(name)) if name else ()
                    raise self._watch.fail(replace(failure, evidence=evidence)) from error
            self._watch.pause(POLL_SECONDS)


class QueueClock:
    """Time counts only while no other job of the run is running."""

    def __init__(self, limit: float, now: float, waits_for_its_run: Callable[[], bool]) -> None:
        self._limit, self._waits_for_its_run = limit, waits_for_its_run
        self._since = self._looked = now
        self._was_behind = False

    def expired(self, now: float) -> bool:
        if now - self._looked > min(LOOK_AROUND_SECONDS, self._limit / 4):
            behind = self._waits_for_its_run()
            # A job that has gone since the last look may have run until just now.
            if behind or self._was_behind:
                self._since = now
            self._looked, self._was_behind = now, behind
        return now - self._since > self._limit
