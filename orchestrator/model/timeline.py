"""What a server and its requests did in the course of one point, in a fixed number of slices."""

import itertools
import statistics
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple, TypeVar

from infersweep.runners.clients.aiperf.live import Timing
from infersweep.runners.server.gauges import Gauges

FILE = "timeline.json"  # among the point's artifacts
SLICES = 60
LATENCIES = ("ttft", "tpot", "e2el")

# A value for each slice. It is None where nothing was seen.
Series = Sequence[float | None]
T = TypeVar("T")


class Reading(NamedTuple):
    time: float
    gauges: Gauges


class Sensed(NamedTuple):
    """What a sensor read of one process. `gpus` has `busy`, `gib` and `watts` for each of them."""

    time: float
    cores: float
    frontend: float
    gpus: Mapping[str, Mapping[str, float]]

    @property
    def gpu_busy(self) -> float | None:
        return _of(statistics.fmean, (figures.get("busy") for figures in self.gpus.values()))


@dataclass(frozen=True)
class Usage:
    """One process of the server, with its children. `cpu` is in cores.

    `frontend` is how near the process that takes requests is to its limit of CPU, from 0 to 1.
    """

    role: str
    cpu: Series
    frontend: Series
    gpu_busy: Series


@dataclass(frozen=True)
class Track:
    """One worker. `preemptions` are counted within each slice, and the other series are means."""

    role: str
    waiting: Series
    running: Series
    kv_usage: Series
    cache_hit_rate: Series
    preemptions: Series
    most_running: float | None = None
    has_a_queue: bool = False  # among its gauges, though no reading may have fallen in the slices


@dataclass(frozen=True)
class Timeline:
    """Each slice lasts `step` seconds. `latencies` are medians of the requests that began in it."""

    start: float
    step: float
    latencies: Mapping[str, Series]
    workers: Mapping[str, Track]
    processes: Mapping[str, Usage] = field(default_factory=dict)


def timeline_of(
    readings: Mapping[tuple[str, str], Sequence[Reading]],
    requests: Sequence[Timing],
    start: float,
    end: float,
    sensed: Mapping[tuple[str, str], Sequence[Sensed]] | None = None,
) -> Timeline:
    """`readings` and `sensed` go by the role and the name of a process."""
    seen = (sum(start <= each.time <= end for each in own) for own in readings.values())
    slicer = _Slicer(start, end, min(SLICES, max(seen, default=0) or len(requests) or 1))
    begun = slicer.sort((request.start, request.latencies) for request in requests)
    latencies = {
        name: [_of(statistics.median, (each.get(name) for each in own)) for own in begun]
        for name in LATENCIES
    }
    workers = {name: _track(role, own, slicer) for (role, name), own in readings.items()}
    usage = {name: _usage(role, own, slicer) for (role, name), own in (sensed or {}).items()}
    return Timeline(start, slicer.step, latencies, workers, usage)


class _Slicer:
    def __init__(self, start: float, end: float, count: int) -> None:
        self._start, self._end, self._count = start, end, count
        self.step = (end - start) / count

    def sort(self, timed: Iterable[tuple[float, T]]) -> list[list[T]]:
        """Into the slices. What lies outside them is left out."""
        slices: list[list[T]] = [[] for _ in range(self._count)]
        for time, item in timed:
            if self._start <= time <= self._end:
                index = int((time - self._start) / (self.step or 1))
                slices[min(index, self._count - 1)].append(item)
        return slices


def _means(slices: Sequence[Sequence[object]], name: str) -> Series:
    return [_of(statistics.fmean, map(attrgetter(name), own)) for own in slices]


def _usage(role: str, readings: Sequence[Sensed], slicer: _Slicer) -> Usage:
    slices = slicer.sort((reading.time, reading) for reading in readings)
    return Usage(role, *(_means(slices, name) for name in ("cores", "frontend", "gpu_busy")))


def _track(role: str, readings: Sequence[Reading], slicer: _Slicer) -> Track:
    slices = slicer.sort(readings)

    def growth(name: str) -> Series:
        """A counter with labels appears only once it has counted something."""
        counts = [(time, getattr(gauges, name)) for time, gauges in readings]
        grown = (
            (time, max(0, now - (before or 0)))
            for (_, before), (time, now) in itertools.pairwise(counts)
            if now is not None
        )
        return [sum(own) if own else None for own in slicer.sort(grown)]

    hits = zip(growth("cached"), growth("looked_up"), strict=True)
    return Track(
        role,
        waiting=_means(slices, "waiting"),
        running=_means(slices, "running"),
        kv_usage=_means(slices, "kv_usage"),
        cache_hit_rate=[round(min(1, (hit or 0) / of), 3) if of else None for hit, of in hits],
        preemptions=growth("preemptions"),
        most_running=_of(max, (gauges.running for own in slices for gauges in own)),
        has_a_queue=any(gauges.waiting is not None for _, gauges in readings),
    )


def _of(statistic: Callable[[list[float]], float], values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return float(f"{statistic(known):.4g}") if known else None
