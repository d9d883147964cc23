"""Finds the first value of a key that shows a loss, with as few server starts as it can."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from infersweep.orchestrator.checking.checker import Say
from infersweep.orchestrator.control.supervision.attempts import cost_of
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.expected import Expected
from infersweep.orchestrator.history.regression.matching import match
from infersweep.orchestrator.history.regression.symptoms import Symptom, last_failure, symptoms
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.planner import with_points
from infersweep.orchestrator.planning.sweep import Releases, Sweep, plan_sweep
from infersweep.orchestrator.results.points import medians
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import planned_rows
from infersweep.orchestrator.results.sources import load_rows

# Runs a sweep to its end, and gives its folder.
Measure = Callable[[Sweep], Path]
# A bisection is told that there is a loss, so it calls none unsure.
_AS_MEASURED = Expected(confirmed=True)
PROBES = "bisect"  # the folder of their runs


@dataclass(frozen=True)
class Bracket:
    """The first bad value comes after `good`, and no later than `bad`.

    Neither end is assumed, so `good` starts before the list and `bad` after it.
    """

    good: int
    bad: int
    next: int | None


def narrowed(count: int, bad: Mapping[int, bool | None]) -> Bracket:
    """`bad` has what is known of each value by its place, and None where nothing could be."""
    high = min((n for n, is_bad in bad.items() if is_bad), default=count)
    low = max((n for n, is_bad in bad.items() if is_bad is False and n < high), default=-1)
    untried = (n for n in range(low + 1, high) if n not in bad)
    return Bracket(low, high, min(untried, key=lambda n: abs(2 * n - low - high), default=None))


@dataclass(frozen=True)
class Probe:
    """One value that was tried. Its `verdict` is good, bad or unknown."""

    value: str
    verdict: str
    figure: str
    run: str


@dataclass(frozen=True)
class Bisection:
    """The outcome of `Plan.bisect`.

    `first_bad` is None if no value shows the loss, or if several `suspects` are left. Each of the
    `probes` has a `value`, a `verdict` of good, bad or unknown, a `figure` and a `run`.
    """

    key: str
    first_bad: str | None
    suspects: Sequence[str]
    last_good: str | None
    probes: Sequence[Probe]


@dataclass
class Bisector:
    """`sweeps` has the plan for each value. With `confirm`, bad takes two servers that show it."""

    key: str
    values: Sequence[str]
    sweeps: Sequence[Sweep]
    measure: Measure
    say: Callable[[str], None]
    confirm: bool = False
    on_probe: Callable[[Probe], object] | None = None
    symptom: Symptom | None = None
    probes: list[Probe] = field(default_factory=list)
    _reference: Sequence[Row] = ()

    @classmethod
    def of(
        cls, options: SweepOptions, key: str, values: Sequence[str], measure: Measure, say: Say
    ) -> Self:
        if len(values) < 2 or len(set(values)) < len(values):
            raise refuse(Where("--values"), "give two or more, the oldest first and none twice")
        settings = [*(options.settings or ()), "search=none"]
        sweeps = [plan_sweep(replace(options, settings=[*settings, f"{key}={x}"])) for x in values]
        if len({tuple(p.id for job in sweep.jobs for p in job.points) for sweep in sweeps}) == 1:
            message = f"`{key}` changes no point; name it where it is set, like topologies.0.{key}"
            raise refuse(Where("--key"), message)
        first, last = (planned_rows(sweep.cluster, sweep.jobs) for sweep in (sweeps[0], sweeps[-1]))
        gate.require_images_ran(first, last, Where("--key"))
        return cls(key, values, sweeps, measure, say)

    def run(self, runs: Path) -> Bisection:
        bad: dict[int, bool | None] = {}
        if failure := last_failure(
            runs, planned_rows(self.sweeps[-1].cluster, self.sweeps[-1].jobs)
        ):
            self._choose(failure[1], self.sweeps[-1], f"in {failure[0]}")
        if not self.symptom:
            self.say(f"no run in {runs} shows a loss, so {self.values[0]} is taken to be good")
            self._take_as_good()
            bad[0] = False
        while (bounds := narrowed(len(self.values), bad)).next is not None:
            symptom, place = self.symptom, bounds.next
            bad[place] = self._probe(place)
            if bad[place] and self.confirm and not (again := self._probe(place)):
                bad[place], self.symptom = again, symptom
        suspects = self.values[bounds.good + 1 : bounds.bad + 1]
        first = suspects[0] if len(suspects) == 1 and bounds.bad < len(self.values) else None
        last_good = self.values[bounds.good] if bounds.good >= 0 else None
        return Bisection(self.key, first, suspects, last_good, self.probes)

    def _take_as_good(self) -> None:
        run = self.measure(self.sweeps[0])
        self._reference = load_rows(run)
        if not any(row.status == "ok" for row in self._reference):
            message = f"no point is ok with {self.values[0]}; start --values with one that works"
            raise refuse(Where(str(run)), message)
        self._record(0, False, run, self._reference)

    def _probe(self, place: int) -> bool | None:
        sweep = self.sweeps[place]
        if self.symptom and not _ids(self.symptom, sweep):
            self._record(place, None, "", ())
            return None
        run = self.measure(_only(self.symptom, sweep) if self.symptom else sweep)
        rows = load_rows(run)
        if self.symptom:
            rows = [row for row in rows if row.id in _ids(self.symptom, sweep)]
            bad = self.symptom.shows_in(rows or load_rows(run))
        elif (verdict := gate.compare(self._reference, rows, expected=_AS_MEASURED)).regressions:
            self._choose(symptoms(self._reference, rows, verdict), sweep, "there")
            bad = True
        else:
            bad = None if verdict.failed or not verdict.matched else False
        self._record(place, bad, run, rows)
        return bad

    def _choose(self, found: Sequence[Symptom], sweep: Sweep, where: str) -> None:
        costs = {p.id: cost_of(job, p) for job in sweep.jobs for p in job.points}
        priced = [(costs[min(ids)], each) for each in found if (ids := _ids(each, sweep))]
        if priced:
            _, self.symptom = min(priced, key=lambda pair: pair[0])
            self.say(f"the cheapest point that showed the loss {where} is {self.symptom.good.key}")

    def _record(self, place: int, bad: bool | None, run: Path | str, rows: Sequence[Row]) -> None:
        verdict = {True: "bad", False: "good", None: "unknown"}[bad]
        self.probes.append(Probe(self.values[place], verdict, self._figure(rows), str(run)))
        if self.on_probe:
            self.on_probe(self.probes[-1])

    def _figure(self, rows: Sequence[Row]) -> str:
        points, metric = medians(rows), self.symptom and self.symptom.metric
        if failed := [point for point in points if point.status != "ok"]:
            return gate.problem_of(failed[0]) or failed[0].status
        if len(points) == 1 and metric and metric in points[0].metrics:
            return f"{metric} {points[0].metrics[metric]:.4g}"
        return f"{len(points)} point(s)" if points else "it does not have that point"


def _ids(symptom: Symptom, sweep: Sweep) -> set[str]:
    """The ids of the point's repeats in this sweep."""
    planned = planned_rows(sweep.cluster, sweep.jobs)
    key = match({symptom.good.key: symptom.good}, {row.key: row for row in planned}).get(
        symptom.good.key
    )
    return {row.id for row in planned if row.key == key}


def _only(symptom: Symptom, sweep: Sweep) -> Sweep:
    """It stays so if the engine's release has it planned again."""
    ids, replan = _ids(symptom, sweep), sweep.replan
    kept = ((job, [point for point in job.points if point.id in ids]) for job in sweep.jobs)

    def again(releases: Releases) -> Sweep:
        return _only(symptom, replan(releases) if replan else sweep)

    jobs = [with_points(job, points) for job, points in kept if points]
    return replace(sweep, jobs=jobs, replan=again, reserve=())
