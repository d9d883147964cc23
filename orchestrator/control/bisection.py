"""Finds the first value of a key that shows a loss, with as few server starts as it can."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from infersweep.orchestrator.control.creation import planned_samples
from infersweep.orchestrator.control.supervision.attempts import cost_of
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.matching import match
from infersweep.orchestrator.history.regression.symptoms import Symptom, last_failure, symptoms
from infersweep.orchestrator.history.samples import Sample, load_samples
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.planning.planner import with_points
from infersweep.orchestrator.planning.sweep import Releases, Sweep
from infersweep.orchestrator.results.points import medians

# Runs a sweep to its end, and gives its folder.
Measure = Callable[[Sweep], Path]


@dataclass(frozen=True)
class Bounds:
    """The first bad value comes after `good`, and no later than `bad`.

    Neither end is assumed, so `good` starts before the list and `bad` after it.
    """

    good: int
    bad: int
    next: int | None


def narrowed(count: int, bad: Mapping[int, bool | None]) -> Bounds:
    """`bad` has what is known of each value by its place, and None where nothing could be."""
    high = min((n for n, is_bad in bad.items() if is_bad), default=count)
    low = max((n for n, is_bad in bad.items() if is_bad is False and n < high), default=-1)
    untried = (n for n in range(low + 1, high) if n not in bad)
    return Bounds(low, high, min(untried, key=lambda n: abs(2 * n - low - high), default=None))


@dataclass(frozen=True)
class Probe:
    """One value that was tried. Its `verdict` is good, bad or unknown."""

    value: str
    verdict: str
    figure: str
    run: str


@dataclass
class Bisection:
    """`sweeps` has the plan for each value. With `confirm`, bad takes two servers that show it."""

    values: Sequence[str]
    sweeps: Sequence[Sweep]
    measure: Measure
    say: Callable[[str], None]
    confirm: bool = False
    witness: Symptom | None = None
    probes: list[Probe] = field(default_factory=list)
    _reference: Sequence[Sample] = ()

    def run(self, runs: Path) -> Bounds:
        bad: dict[int, bool | None] = {}
        if failure := last_failure(runs, planned_samples(self.sweeps[-1])):
            self._choose(failure[1], self.sweeps[-1], f"in {failure[0]}")
        if not self.witness:
            self.say(f"no run in {runs} shows a loss, so {self.values[0]} is taken to be good")
            self._take_as_good()
            bad[0] = False
        while (bounds := narrowed(len(self.values), bad)).next is not None:
            witness, place = self.witness, bounds.next
            bad[place] = self._probe(place)
            if bad[place] and self.confirm and not (again := self._probe(place)):
                bad[place], self.witness = again, witness
        return bounds

    def _take_as_good(self) -> None:
        run = self.measure(self.sweeps[0])
        self._reference = load_samples(run)
        if not any(sample.status == "ok" for sample in self._reference):
            message = f"no point is ok with {self.values[0]}; start --values with one that works"
            raise refuse(Where(str(run)), message)
        self._record(0, False, run, self._reference)

    def _probe(self, place: int) -> bool | None:
        sweep = self.sweeps[place]
        if self.witness and not _ids(self.witness, sweep):
            self._record(place, None, "", ())
            return None
        run = self.measure(_only(self.witness, sweep) if self.witness else sweep)
        samples = load_samples(run)
        if self.witness:
            samples = [sample for sample in samples if sample.point in _ids(self.witness, sweep)]
            bad = self.witness.shows_in(samples or load_samples(run))
        elif (verdict := gate.compare(self._reference, samples)).regressions:
            self._choose(symptoms(self._reference, samples, verdict), sweep, "there")
            bad = True
        else:
            bad = None if verdict.failed or not verdict.matched else False
        self._record(place, bad, run, samples)
        return bad

    def _choose(self, found: Sequence[Symptom], sweep: Sweep, where: str) -> None:
        costs = {p.id: cost_of(job, p) for job in sweep.jobs for p in job.points}
        priced = [(costs[min(ids)], each) for each in found if (ids := _ids(each, sweep))]
        if priced:
            _, self.witness = min(priced, key=lambda pair: pair[0])
            self.say(f"the cheapest point that showed the loss {where} is {self.witness.good.key}")

    def _record(
        self, place: int, bad: bool | None, run: Path | str, samples: Sequence[Sample]
    ) -> None:
        verdict = {True: "bad", False: "good", None: "unknown"}[bad]
        self.probes.append(Probe(self.values[place], verdict, self._figure(samples), str(run)))

    def _figure(self, samples: Sequence[Sample]) -> str:
        points, metric = medians(samples), self.witness and self.witness.metric
        if failed := [point for point in points if point.status != "ok"]:
            return failed[0].message or failed[0].status
        if len(points) == 1 and metric and metric in points[0].metrics:
            return f"{metric} {points[0].metrics[metric]:.4g}"
        return f"{len(points)} point(s)" if points else "it does not have that point"


def _ids(witness: Symptom, sweep: Sweep) -> set[str]:
    """Of the point's repeats in this sweep."""
    planned = planned_samples(sweep)
    key = match({witness.good.key: witness.good}, {s.key: s for s in planned}).get(witness.good.key)
    return {sample.point for sample in planned if sample.key == key}


def _only(witness: Symptom, sweep: Sweep) -> Sweep:
    """It stays so if the engine's release has it planned again."""
    ids, replan = _ids(witness, sweep), sweep.replan
    kept = ((job, [point for point in job.points if point.id in ids]) for job in sweep.jobs)

    def again(releases: Releases) -> Sweep:
        return _only(witness, replan(releases) if replan else sweep)

    return replace(sweep, jobs=[with_points(job, own) for job, own in kept if own], replan=again)
