"""Records a running point: how far it has come and, once it ends, its timeline."""

import math
import statistics
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.model import timeline
from infersweep.orchestrator.model.metrics import DECODE_QUEUE
from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.model.timeline import Reading
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.server.sensors import Sensors, gpu_metrics
from infersweep.orchestrator.monitor.server.server import Serving
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.records import PointProgress
from infersweep.runners.clients import lm_eval
from infersweep.runners.clients.aiperf.live import Follower, Timing
from infersweep.runners.clients.aiperf.schedule import MeasuredRange
from infersweep.runners.loads import EvalLoad, class_names, has_a_window, planned_requests
from infersweep.runners.server.gauges import Gauges

PULSE_SECONDS = 2.0
MOST_REQUESTS = 20_000
# A full disk, or a sensor's line that cannot be read. Neither is a reason to lose a measurement.
_SETBACKS = (OSError, ValueError, KeyError)
FIRST_INTERVAL_SECONDS = 0.25
MOST_READINGS = 512
# The share of a core that it may take, however many workers there are. A head start of so many
# CPU-seconds gives a short point enough readings.
CPU_SHARE, HEAD_START = 0.005, 0.05


class Sampler:
    """Reads the workers' gauges in a thread, because a worker under load may be slow to answer.

    `workers` has a way to read each, by its role and name. One that reports nothing has no reading.
    """

    def __init__(self, workers: Mapping[tuple[str, str], Callable[[], Gauges]]) -> None:
        self._workers = workers
        self.readings: dict[tuple[str, str], list[Reading]] = {worker: [] for worker in workers}
        self.interval = FIRST_INTERVAL_SECONDS
        self._rounds = 0
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._loop, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()

    def sample(self) -> None:
        """Once there are too many readings, every second one goes, and they come half as often."""
        for worker, read in self._workers.items():
            if (gauges := read()) != Gauges():
                self.readings[worker].append(Reading(time.time(), gauges))
        self._rounds += 1
        if self._rounds >= MOST_READINGS:
            self.readings = {worker: own[::2] for worker, own in self.readings.items()}
            self._rounds, self.interval = self._rounds // 2, 2 * self.interval

    def _loop(self) -> None:
        began, pause = time.monotonic(), 0.0
        while not self._ended.wait(pause):
            self.sample()
            affordable = began + (time.thread_time() - HEAD_START) / CPU_SHARE
            pause = max(self.interval, affordable - time.monotonic())


class Tally:
    """Counts a point's requests. `kept` is an even sample of the measured ones, of bounded size."""

    def __init__(self) -> None:
        self.warmups = self.done = 0
        self.tokens, self.first, self.last = 0.0, math.inf, -math.inf
        self.kept: list[Timing] = []
        self._stride = 1

    def add(self, timing: Timing, window: MeasuredRange) -> None:
        if not window.holds(timing.number):
            self.warmups += timing.number < window.first
            return
        if self.done % self._stride == 0:
            self.kept.append(timing)
        if len(self.kept) >= MOST_REQUESTS:
            self.kept, self._stride = self.kept[::2], 2 * self._stride
        self.done, self.tokens = self.done + 1, self.tokens + timing.tokens
        self.first, self.last = min(self.first, timing.start), max(self.last, timing.end)


class Recorder:
    """Once the point has ended, `metrics` has what was read of its GPUs and its queues."""

    def __init__(self, context: Context, point: Point) -> None:
        self._folder, self._point = context.folder, point
        self._out = context.folder.artifacts(point.id)
        has_one = not isinstance(point.load, EvalLoad) and has_a_window(point.load, point.pace)
        self.follower = Follower(self._out, has_one, context.secrets.mask, class_names(point.load))
        self._gpus, self._counted = context.job.gpus, 0
        self.metrics: dict[str, float] = {}
        self._tally, self._started = Tally(), time.time()
        self._due, self._written = 0.0, PointProgress("", 0)

    def tick(self) -> None:
        if time.monotonic() < self._due:
            return
        self._due = time.monotonic() + PULSE_SECONDS
        with swallowing(*_SETBACKS, doing="recording how far the point has come"):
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
        serving.sensors.skip()
        with Sampler(serving.gauge_readers()) as sampler:
            try:
                yield
                failed = False
            finally:
                with swallowing(*_SETBACKS, doing="recording the point's timeline"):
                    self._write_timeline(sampler, serving.sensors, failed)

    def _write_timeline(self, sampler: Sampler, sensors: Sensors, failed: bool) -> None:
        tally, start, end = self._count(), self._started, time.time()
        if tally.done:
            window = self.follower.schedule.window
            start, end = window.opens or tally.first, end if failed else window.closes or tally.last
        sensed = sensors.between(start, end)
        found = timeline.timeline_of(sampler.readings, tally.kept, start, end, sensed)
        self.metrics = gpu_metrics(sensed, self._gpus) | _decode_queue(found)
        storage.write(self._out / timeline.FILE, found, indent=None)

    def _count(self) -> Tally:
        self.follower.catch_up()
        for timing in self.follower.timings[self._counted :]:
            self._tally.add(timing, self.follower.schedule.window)
        self._counted = len(self.follower.timings)
        return self._tally

    def _pulse(self) -> PointProgress:
        point, load = self._point, self._point.load
        if isinstance(load, EvalLoad):
            done, planned = lm_eval.progress_in(tail(self._folder.client_log(point.id)))
            return PointProgress(point.id, self._started, done=done, planned=planned)
        tally = self._count()
        seconds = tally.last - tally.first
        return PointProgress(
            point.id,
            self._started,
            measuring=tally.first if tally.done else None,
            warmups=tally.warmups,
            done=tally.done,
            failed=self.follower.failed,
            planned=planned_requests(load, point.pace),
            throughput=tally.tokens / seconds if seconds > 0 else None,
        )


def _decode_queue(seen: timeline.Timeline) -> dict[str, float]:
    queues = (track.waiting for track in seen.workers.values() if track.role == "decode")
    known = [read for queue in queues if (read := [x for x in queue if x is not None])]
    return {DECODE_QUEUE: sum(map(statistics.fmean, known))} if known else {}
