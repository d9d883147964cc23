"""The monitor's only way of waiting, which notices at once when there is no reason left to."""

import signal
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from operator import methodcaller
from typing import TypeVar

from infersweep.backends.base import Handle
from infersweep.orchestrator.model.faults import Failure
from infersweep.orchestrator.monitor.server.diagnosis import Diagnosis

TICK_SECONDS = 0.1
GRACE_SECONDS = 2.0

T = TypeVar("T")


class Stopped(Exception):
    """The monitor was told to stop."""


class JobFailed(Exception):
    """The server is of no more use."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


class Watch:
    """Its `guard` gives any reason to stop that is not the server's."""

    def __init__(self, diagnosis: Diagnosis) -> None:
        self.diagnosis = diagnosis
        self.processes: dict[str, Handle] = {}
        self.guard: Callable[[], Failure | None] | None = None
        self._stop = False

    def listen(self) -> None:
        def stop(*_: object) -> None:
            self._stop = True

        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, stop)

    def check(self) -> None:
        if self._stop:
            raise Stopped
        if self.guard and (failure := self.guard()):
            raise JobFailed(failure)
        if exits := {name: exit for name, p in self.processes.items() if (exit := p.poll())}:
            raise JobFailed(self.diagnosis.of_exits(exits))
        self.diagnosis.scan()
        if hit := self.diagnosis.fatal:
            raise JobFailed(
                self.diagnosis.explain(hit.failure(f"{hit.process} logged a fatal error"))
            )

    def fail(self, failure: Failure) -> JobFailed:
        """The error for a symptom, under a more exact fault if the logs show one."""
        return JobFailed(self.diagnosis.explain(failure))

    def pause(self, seconds: float = TICK_SECONDS) -> None:
        end = time.monotonic() + seconds
        self.check()
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, TICK_SECONDS))
            self.check()

    def call(self, blocking: Callable[[], T]) -> T:
        """Keep watching during a call that may not return."""
        future = in_the_background(blocking)
        while not wait([future], TICK_SECONDS).done:
            self.check()
        return future.result()


def in_the_background(blocking: Callable[[], T]) -> Future[T]:
    pool = ThreadPoolExecutor(1)
    future = pool.submit(blocking)
    pool.shutdown(wait=False)
    return future


def stop_all(processes: Iterable[Handle]) -> None:
    """Nothing is saved by a server that has been measured, so none gets long to leave."""
    left = list(processes)
    for act in map(methodcaller, ("terminate", "kill")):
        for process in left:
            act(process)
        end = time.monotonic() + GRACE_SECONDS
        while (left := [p for p in left if not p.poll()]) and time.monotonic() < end:
            time.sleep(TICK_SECONDS / 5)
