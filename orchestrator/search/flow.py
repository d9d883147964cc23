"""How many of a server's users are being answered. The others wait for prefill, or for room."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from infersweep.orchestrator.model.metrics import (
    DECODE_QUEUE,
    INTERACTIVITY,
    KV_TOKENS,
    PREFILL_KV_TOKENS,
    THROUGHPUT,
)
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.search import Crew, Curve, Trial
from infersweep.orchestrator.search.gaussian import Array
from infersweep.orchestrator.sizing.speed import PREFILL_SHARES

# A worker's users, closely enough to interpolate.
BATCHES = np.geomspace(0.02, 16384, 160)
# A prefill worker that has shown no limit is taken to manage so many times what it was asked for.
HEADROOM = 3
# A cache may be so many times as large as was guessed.
ROOMIER = 1.5
# Decode workers are full if this share of their requests is waiting.
QUEUED = 0.2


def answered(curve: Curve, metrics: Metrics) -> float | None:
    """The users who were being answered, on average, by Little's law."""
    if not (metrics.get(INTERACTIVITY) and metrics.get(THROUGHPUT)):
        return None
    isl, osl = metrics.get("mean_isl", curve.work.isl), metrics.get("mean_osl", curve.work.osl)
    return metrics[THROUGHPUT] * curve.size.gpus * osl / (isl + osl) / metrics[INTERACTIVITY]


def capacity_of(crew: Crew, curves: Sequence[Curve], trials: Sequence[Trial]) -> float | None:
    """The tokens of one such worker: as one of them has reported, or else as guessed."""
    for trial in reversed(trials):
        for role, other in curves[trial.curve].crews.items():
            reported = trial.metrics.get(PREFILL_KV_TOKENS if role == "prefill" else KV_TOKENS)
            if reported and other.worker == crew.worker:
                return reported
    return crew.kv_tokens


@dataclass(frozen=True)
class _Prefill:
    """A worker's `rates` of requests, up to the most that it manages, and what it then `holds`."""

    rates: Array
    holds: Array

    @classmethod
    def measured(cls, seen: Sequence[tuple[float, float]]) -> "_Prefill":
        """From what it held, and its rate. Each request more adds a prompt's time to the wait."""
        holds, rates = np.array(sorted(seen)).T
        seconds, best = holds / rates, rates.max()
        least = max(best, 1 / seconds.min())
        lighter = np.flatnonzero(holds < holds[-1] / 1.5)
        most = least
        if lighter.size:
            each = (seconds[-1] - seconds[lighter[-1]]) / (holds[-1] - holds[lighter[-1]])
            most = max(least, 1 / max(each, 1 / (HEADROOM * best)))
        rates = np.maximum.accumulate(rates)
        return cls(np.array([0, *rates, most]), np.array([0, *holds, most * seconds[-1]]))


class Flow:
    """A trial's `curve` is its place among the curves, which have one load and one kind of pace."""

    def __init__(self, curves: Sequence[Curve], trials: Sequence[Trial]) -> None:
        self._curves, self._trials = curves, trials
        # For each curve that is one of several splits, the number of the first of those.
        self.splits = {number: members[0] for members in families(curves) for number in members}
        seen, self._full = defaultdict(list), dict[object, float]()
        self._busiest = defaultdict[object, float](float)
        for trial in trials:
            curve, metrics = curves[trial.curve], trial.metrics
            users, worker = answered(curve, metrics) or 0, curve.writing.worker
            self._busiest[worker] = max(self._busiest[worker], users / curve.writing.workers)
            if not (trial.curve in self.splits and users):
                continue
            if (queue := metrics.get(DECODE_QUEUE, 0)) >= QUEUED * (users + queue):
                self._full[worker] = users / curve.writing.workers
            rate = users * metrics[INTERACTIVITY] / curve.work.osl / curve.reading.workers
            holds = max(trial.level - users - queue, 0.01 * users) / curve.reading.workers
            seen[curve.reading.worker].append((holds, rate))
        self._prefills = {worker: _Prefill.measured(own) for worker, own in seen.items()}

    def foretells(self, number: int) -> bool:
        """Whether it is a split of which the prefill workers have been measured."""
        return number in self.splits and self._curves[number].reading.worker in self._prefills

    def served_in(self, trial: Trial) -> float:
        """At a concurrency."""
        curve = self._curves[trial.curve]
        measured = answered(curve, trial.metrics) if trial.curve in self.splits else None
        return min(trial.level, measured or self._most(curve))

    def served(self, number: int, levels: Array, tpot: Callable[[Array], Array]) -> Array | None:
        """At these concurrencies, given the time for a token with so many users being answered.

        None if nothing is known of its prefill workers.
        """
        most = self._most(curve := self._curves[number])
        if number not in self.splits:
            return np.minimum(levels, most)
        if not (prefill := self._prefill(curve.reading)):
            return None
        users, readers = BATCHES * curve.writing.workers, curve.reading.workers
        rates = np.maximum.accumulate(users / tpot(users)) / curve.work.osl / readers
        most = min(most, np.interp(prefill.rates[-1], rates, users))
        sent = users + readers * np.interp(rates, prefill.rates, prefill.holds)
        return np.minimum(np.interp(levels, sent, users), most)

    def _most(self, curve: Curve) -> float:
        """The users for whom it has room. A capacity that a trial has exceeded is not believed."""
        crew = curve.writing
        tokens = capacity_of(crew, self._curves, self._trials)
        fit = tokens / crew.user_tokens if tokens and crew.user_tokens else math.inf
        fit *= ROOMIER if tokens == crew.kv_tokens else 1
        if self._busiest[crew.worker] > fit:
            fit = math.inf
        return crew.workers * max(1, self._full.get(crew.worker, fit))

    def _prefill(self, crew: Crew) -> _Prefill | None:
        if crew.worker in self._prefills or not crew.speed:
            return self._prefills.get(crew.worker)
        rate = max(PREFILL_SHARES) / crew.speed.prompt
        return _Prefill(np.array([0, rate]), np.array([0, crew.gpus / crew.shards]))


def families(curves: Sequence[Curve]) -> list[list[int]]:
    """The numbers of the curves that are splits of the same prefill and decode workers.

    Their users are all at one of the two, which those of a conversation or of a rate are not.
    """
    found = defaultdict(list)
    for number, curve in enumerate(curves):
        if "prefill" in curve.crews and not (curve.is_open or curve.work.has_a_cliff):
            found[curve.question, curve.kind, curve.reading.worker, curve.writing.worker].append(
                number
            )
    return [members for members in found.values() if len(members) > 1]


def guessed_tpot(curve: Curve, users: Array) -> Array:
    """With so many being answered."""
    crew, stall = curve.writing, 0 if curve.size.disaggregated else 1 / curve.work.osl
    assert crew.speed
    return np.asarray(crew.speed.tpot(np.maximum(users / crew.workers, 1), stall))


def guessed_users(curve: Curve, rates: Array) -> Array:
    """Those who are being answered at these rates of requests."""
    users = BATCHES * curve.writing.workers
    return np.interp(rates, users / guessed_tpot(curve, users) / curve.work.osl, users)
