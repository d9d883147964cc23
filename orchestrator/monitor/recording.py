"""Records a running point: how far it has come and, once it ends, its timeline."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from infersweep.backends.swallowing import swallowing
from infersweep.orchestrator.model import timeline
from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.sampling import Sampler
from infersweep.orchestrator.monitor.serving import Serving
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.records import Pulse
from infersweep.runners.clients import aiperf, lm_eval
from infersweep.runners.clients.aiperf_live import Follower, Timing
from infersweep.runners.loads import EvalLoad, planned_requests

PULSE_SECONDS = 2.0


class Recorder:
    def __init__(self, context: Context, point: Point) -> None:
        self._folder, self._point = context.folder, point
        self._out = context.folder.artifacts(point.id)
        self._follower = Follower(self._out / aiperf.RECORDS)
        self._measured, self._warmups, self._tokens = list[Timing](), 0, 0.0
        self._started, self._first = time.time(), float("inf")
        self._due, self._written = 0.0, Pulse("", 0)

    def tick(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + PULSE_SECONDS
        # The measurement needs none of this, and a full disk is found out by what it does need.
        with swallowing(OSError, ValueError, doing="recording how far the point has come"):
            if (pulse := self._pulse()) != self._written:
                storage.write(self._folder.pulse, pulse)
                self._written = pulse

    @contextmanager
    def sampling(self, serving: Serving) -> Iterator[None]:
        """If the job fails meanwhile, the timeline runs on to that moment."""
        if isinstance(self._point.load, EvalLoad):
            yield
            return
        failed = True
        with Sampler(serving.gauge_readers()) as sampler:
            try:
                yield
                failed = False
            finally:
                with swallowing(OSError, ValueError, doing="recording the point's timeline"):
                    self._write_timeline(sampler, failed)

    def _write_timeline(self, sampler: Sampler, failed: bool) -> None:
        self._read_records()
        start, end = self._started, time.time()
        if self._measured:
            start, end = self._first, end if failed else max(each.end for each in self._measured)
        found = timeline.timeline_of(sampler.readings, self._measured, start, end)
        storage.write(self._out / timeline.FILE, found, indent=None)

    def _read_records(self) -> None:
        for timing in self._follower.news():
            if timing.is_warmup:
                self._warmups += 1
            else:
                self._measured.append(timing)
                self._tokens += timing.tokens
                self._first = min(self._first, timing.start)

    def _pulse(self) -> Pulse:
        point, load = self._point, self._point.load
        if isinstance(load, EvalLoad):
            done, planned = lm_eval.progress_in(tail(self._folder.log(f"client-{point.id}")))
            return Pulse(point.id, self._started, done=done, planned=planned)
        self._read_records()
        measured = self._measured
        seconds = measured[-1].end - self._first if measured else 0
        return Pulse(
            point.id,
            self._started,
            measuring=self._first if measured else None,
            warmups=self._warmups,
            done=len(measured),
            failed=self._follower.failed,
            planned=planned_requests(load, point.pace),
            throughput=self._tokens / seconds if seconds > 0 else None,
        )
