"""Follows a point's requests, to give it up once it cannot meet a target."""

import math
import time
from dataclasses import replace

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.search.early_stop import EarlyVerdict
from infersweep.runners.clients.aiperf.live import Follower
from infersweep.runners.drivers.mixes import LEEWAY
from infersweep.runners.loads import Benchmark, FixedLoad, LoadClass, MixLoad, planned_requests

# It looks this often, and judges again when the requests have grown by this share.
LOOK_SECONDS, GROWTH = 0.25, 0.03
# So little of a load is left that its end costs less than a lost measurement.
NEARLY_DONE = 0.85


def _for_class(whole: EarlyVerdict, own: LoadClass) -> EarlyVerdict:
    """It counts on the most requests that the class may get."""
    most = whole.planned and math.ceil(own.share * whole.planned) + LEEWAY * own.turns
    return replace(whole, planned=most, goodput=own.load.goodput)


class EarlyStop:
    """Stops a point that will miss its target.

    Only a search does so: a sweep wants every figure.
    """

    def __init__(self, job: Job, point: Point, load: Benchmark, follower: Follower) -> None:
        self._point = point
        self._sizer = EarlyVerdict(
            users=0 if point.request_rate else point.concurrency or 0,
            gpus=job.gpus,
            planned=planned_requests(load, point.pace),
            targets=job.stop.for_load(point.workload, load).targets if job.stop else (),
            goodput=load.goodput,
            even=isinstance(load, FixedLoad) and load.is_plain,
        )
        if isinstance(load, MixLoad):
            classes = {each.name: _for_class(self._sizer, each) for each in load.classes}
            self._sizer = replace(self._sizer, classes=classes)
        self._follower, self._timings = follower, follower.timings
        self._judged, self._looked = 0, 0.0

    def look(self) -> Result | None:
        """The result of a point that is hopeless."""
        if not self._has_news():
            return None
        window, planned = self._follower.schedule.window, self._sizer.planned
        measured = sum(window.holds(timing.number) for timing in self._timings)
        if window.size or (planned and measured > NEARLY_DONE * planned):
            return None
        if hopeless := self._sizer.hopeless(self._timings, window):
            target, estimates = hopeless
            when = f"after {measured} request(s)" if measured else "in its warm-up"
            course = f"{target.metric} heading for about {estimates[target.metric]:.3g}"
            message = f"stopped {when}, with {course}, past the target of {target.value:g}"
            return Result(self._point.id, Failure(Fault.HOPELESS, message), estimates)
        return None

    def _has_news(self) -> bool:
        if time.monotonic() - self._looked < LOOK_SECONDS:
            return False
        self._looked = time.monotonic()
        self._follower.catch_up()
        if len(self._timings) <= self._judged * (1 + GROWTH):
            return False
        self._judged = len(self._timings)
        return True
