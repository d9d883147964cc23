"""The deadline of a job that waits for its GPUs."""

from collections.abc import Callable

LOOK_AROUND_SECONDS = 10.0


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
