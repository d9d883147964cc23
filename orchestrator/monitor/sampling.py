"""Reads the workers' gauges all through a point, and keeps a bounded number of the readings."""

import threading
import time
from collections.abc import Callable, Mapping
from typing import Self

from infersweep.orchestrator.model.timeline import Reading
from infersweep.runners.server.gauges import Gauges

FIRST_INTERVAL_SECONDS = 0.25
MOST_READINGS = 512
# The share of a core that it may take, however many workers there are. A head start of so many
# CPU-seconds gives a short point enough readings.
CPU_SHARE, HEAD_START = 0.005, 0.05


class Sampler:
    """In a thread, because a worker under load may be slow to answer.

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
