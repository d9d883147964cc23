"""Follows a point's requests, to end it once more of them would tell nothing new."""

import time
from pathlib import Path

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.search.sizing import Sizer
from infersweep.runners.clients import aiperf
from infersweep.runners.clients.aiperf_live import Follower, Timing
from infersweep.runners.drivers.standby import ENOUGH
from infersweep.runners.loads import FixedLoad, ReplayLoad, planned_requests

# It looks this often, and judges again when the requests have grown by this share.
LOOK_SECONDS, GROWTH = 0.25, 0.03
# So little of a load is left that its end costs less than a lost measurement.
NEARLY_DONE = 0.85


class Cutter:
    """Only a search `gives_up` a point, since a plain sweep is asked for every point's figures."""

    def __init__(
        self, job: Job, point: Point, load: FixedLoad | ReplayLoad, out: Path, gives_up: bool
    ) -> None:
        self._point, self._load, self._out, self._gives_up = point, load, out, gives_up
        self._sizer = Sizer(
            users=0 if point.request_rate else point.concurrency or 0,
            gpus=job.gpus,
            planned=planned_requests(load, point.pace),
            targets=job.stop.targets if job.stop else (),
            goodput=load.goodput,
            even=isinstance(load, FixedLoad),
        )
        self._follower, self._timings = Follower(out / aiperf.RECORDS), list[Timing]()
        self._judged, self._looked = 0, 0.0

    def look(self) -> Result | None:
        """The result of a point that is hopeless. One that is precise enough is told to end."""
        if not self._has_news():
            return None
        measured, planned = sum(not each.is_warmup for each in self._timings), self._sizer.planned
        if planned and measured > NEARLY_DONE * planned:
            return None
        if self._gives_up and (hopeless := self._sizer.hopeless(self._timings)):
            target, estimates = hopeless
            when = f"after {measured} request(s)" if measured else "in its warm-up"
            course = f"{target.metric} heading for about {estimates[target.metric]:.3g}"
            message = f"stopped {when}, with {course}, past the target of {target.value:g}"
            return Result(self._point.id, Failure(Fault.HOPELESS, message), estimates)
        if self._load.precision and self._sizer.is_precise(self._timings, self._load.precision):
            (self._out / ENOUGH).touch()
        return None

    def _has_news(self) -> bool:
        if time.monotonic() - self._looked < LOOK_SECONDS:
            return False
        self._looked = time.monotonic()
        self._timings += self._follower.news()
        if len(self._timings) <= self._judged * (1 + GROWTH):
            return False
        self._judged = len(self._timings)
        return True
