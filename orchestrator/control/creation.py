"""Makes a run of a planned sweep: its checks, its baseline, and the set-up of its searches."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from infersweep.orchestrator.checking.checker import Say, Warn, checked, unless_waived, with_digests
from infersweep.orchestrator.checking.downloads import Meter, download_models
from infersweep.orchestrator.checking.preflight import preflight, preflight_again
from infersweep.orchestrator.history.estimate import recent_timings
from infersweep.orchestrator.history.nights import lineage
from infersweep.orchestrator.history.priors import hinted
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.baseline import standard_set_by
from infersweep.orchestrator.history.regression.comparison import OTHER_START
from infersweep.orchestrator.history.regression.expected import Expected
from infersweep.orchestrator.history.reuse import find_reusable
from infersweep.orchestrator.history.summaries import Summary
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.lint.linter import LintError, lint
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job, Point, Profiling
from infersweep.orchestrator.model.search import Search
from infersweep.orchestrator.planning.commits import commits_of
from infersweep.orchestrator.planning.drafts import Demands, Draft
from infersweep.orchestrator.planning.planner import with_points
from infersweep.orchestrator.planning.profilers import objection
from infersweep.orchestrator.planning.recipe_text import without_pace
from infersweep.orchestrator.planning.searches import searches_of
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.planning.tuning.variants import Seed
from infersweep.orchestrator.reporting.tunings import scope_of
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import planned_rows
from infersweep.orchestrator.results.sources import (
    can_take_a_baseline,
    load_rows,
    load_table,
    store_baseline,
)
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import start_key
from infersweep.orchestrator.runs.state import JobState
from infersweep.runners.loads import MixLoad, files_of

_log = logging.getLogger(__name__)

# For a server that no earlier run has timed. None is ready sooner, together with its clients.
QUICKEST_START_SECONDS = 5.0


def create_run(
    sweep: Sweep,
    runs: Path,
    *,
    fail_fast: bool = False,
    reuse: bool = False,
    baseline: Path | None = None,
    nightly: bool = False,
    check: bool = True,
    prior: Sequence[Path] = (),
    say: Say = _log.info,
    warn: Warn,
    meter: Meter = lambda *_: None,
) -> RunFolder | None:
    """A run that is ready to be supervised. None if the sweep has no job."""
    # What cannot run is bad input, and `preflight` says so.
    findings = [
        f for f in lint(sweep.files, sweep.cluster, sweep.written) if f.rule != "cannot-run"
    ]
    warn(findings)
    if errors := [each for each in findings if each.severity == "error"]:
        raise LintError(errors)
    if (baseline or nightly) and (traced := [f for f in sweep.files if f.recipe.profiling]):
        message = (
            "a profiled point has no figures to gate; remove `profiling`, or use a plain `run`"
        )
        raise refuse(traced[0].where("profiling"), message)
    preflight(sweep.files, sweep.cluster, sweep.as_written, runs)
    _check_budgets(sweep, runs)
    against = baseline_for(sweep, baseline, nightly) if baseline else None
    hints = read_prior(sweep, prior) if prior else None
    sweep = with_digests(sweep, say, warn)
    if check:
        sweep = checked(sweep, runs, say, warn)
    if not sweep.jobs:
        return None
    loads = {name for job in sweep.jobs if job.kind == "benchmark" for name in job.servers}
    reserve = tuple(twin for twin in sweep.reserve if not loads.isdisjoint(twin.servers))
    reused = find_reusable(runs, sweep.cluster, (*sweep.jobs, *reserve), say) if reuse else {}
    to_run = [
        job for job in sweep.startable if job.hold or {p.id for p in job.points} - reused.keys()
    ]
    warn(unless_waived(download_models(sweep, to_run, runs, meter), sweep))
    commits = commits_of({job.source for job in sweep.jobs})
    how = {"fail_fast": fail_fast, "reused": reused, "commits": commits, "reserve": reserve}
    searching = set_up_searches(sweep, hints, say)
    parts = [each.freeze_in for each in (searching, against) if each]
    run = RunFolder.create(
        runs, sweep.cluster, sweep.jobs, parts, searches=searching.searches, **how
    )
    _log.info("created %s, with %d point(s) reused", run.path, len(reused))
    return run


@dataclass(frozen=True)
class Baseline:
    rows: Sequence[Row]
    expected: Expected

    @classmethod
    def at(cls, path: Path) -> "Baseline":
        rows = standard_set_by(RunFolder.open(path)) if path.is_dir() else load_rows(path)
        noise = gate.noise_in(_good_nights(path) if path.is_dir() else [], rows)
        return cls(rows, replace(noise, coverage="some", confirmed=True))

    def check(self, planned: Sequence[Row], path: Path) -> None:
        gate.require_images_ran(self.rows, planned, Where(str(path)))
        if (dry_run := gate.compare(self.rows, planned, expected=self.expected)).lost:
            fix = OTHER_START if dry_run.other_start else "name another"
            raise refuse(Where(str(path)), f"has no ok point in common with this sweep; {fix}")

    def freeze_in(self, run: RunFolder) -> None:
        storage.write(run.expected, self.expected)
        store_baseline(run, self.rows)


def baseline_for(sweep: Sweep, path: Path, nightly: bool) -> Baseline:
    """A nightly is held to the nights before its baseline too. Another run learns only their noise.

    A nightly that has no point in common is run all the same, so that it can be accepted.
    """
    if nightly:
        from infersweep.orchestrator.history.regression.noise import (
            expect,  # numpy is slow to import.
        )

        found = Baseline(standard_set_by(RunFolder.open(path)), expect(_good_nights(path)))
    else:
        found = Baseline.at(path)
    if sweep.only_changes:
        return replace(found, expected=replace(found.expected, coverage="any"))
    if not nightly:
        found.check(planned_rows(sweep.cluster, sweep.jobs), path)
    return found


def add_baseline(run: RunFolder, path: Path) -> None:
    """Gates a run that exists, so that resuming it measures again whatever is flagged."""
    if not can_take_a_baseline(run):
        why = "has a baseline already" if run.baseline.exists() else "is from an earlier release"
        raise refuse(Where(str(run.path)), f"{why}; `run` its recipe again with --baseline")
    (baseline := Baseline.at(path)).check(
        planned_rows(run.manifest.cluster, run.manifest.jobs), path
    )
    baseline.freeze_in(run)


def _good_nights(baseline: Path) -> list[Summary]:
    return list(lineage(baseline))[::-1]


@dataclass(frozen=True)
class SearchSetup:
    """`candidates` has, for each search, the recipe of each curve. One that tunes has `seeds`."""

    searches: tuple[Search, ...]
    candidates: dict[str, list[str]]
    seeds: dict[str, list[Seed]]

    def freeze_in(self, run: RunFolder) -> None:
        if self.searches:
            storage.write(run.candidates, self.candidates, dict[str, list[str]])
        if self.seeds:
            storage.write(run.seeds, self.seeds, dict[str, list[Seed]])


def read_prior(sweep: Sweep, paths: Sequence[Path]) -> list[Row]:
    if not any(file.recipe.search for file in sweep.files):
        raise refuse(Where("--prior"), "is a hint for a search; add --search, or leave it out")
    return [point for path in paths for point in load_table(path)]


def set_up_searches(sweep: Sweep, prior: Sequence[Row] | None, say: Say) -> SearchSetup:
    """`prior` is None if none was given."""
    searches, candidates, seeds = [], {}, {}
    for search, drafts in searches_of(sweep):
        candidates[search.recipe] = list(map(without_pace, drafts))
        if search.is_tuned:
            seeds[search.recipe] = list(_seeds(search, drafts, candidates[search.recipe], sweep))
        if drafts[0].file.recipe.tune:
            say(scope_of(search))
        searches.append(search if prior is None else _hinted(search, sweep, prior, say))
    return SearchSetup(tuple(searches), candidates, seeds)


def _seeds(
    search: Search, drafts: Sequence[Draft], texts: Sequence[str], sweep: Sweep
) -> Iterator[Seed]:
    jobs = {job.id: job for job in sweep.jobs}
    for curve, draft, text in zip(search.curves, drafts, texts, strict=True):
        twins = (
            sweep.draft_of(p).demand for id in search.twins[curve.job] for p in jobs[id].points
        )
        demands = Demands((draft.demand,), tuple({each.name: each for each in twins}.values()))
        yield Seed(text, demands, draft.file.recipe.engine_version)


def _hinted(search: Search, sweep: Sweep, prior: Sequence[Row], say: Say) -> Search:
    planned = {(r.job, r.measure): r for r in reversed(planned_rows(sweep.cluster, sweep.jobs))}
    search, used = hinted(search, [planned[c.job, c.measure] for c in search.curves], prior)
    if covered := sum(bool(curve.hints) for curve in search.curves):
        settings = "; ".join(used)
        say(f"the prior has hints for {covered} of {len(search.curves)} curve(s), from {settings}")
    else:
        say(f"note: the prior has none of the sizes and loads of {search.recipe}, and is not used")
    return search


def _check_budgets(sweep: Sweep, runs: Path) -> None:
    """A search that cannot pay for one start would hold GPUs, and measure nothing."""
    budgets = {file.recipe.name: file for file in sweep.files if file.recipe.search}
    timings = recent_timings(runs) if budgets else {}
    for name, file in budgets.items():
        servers = (job for job in sweep.jobs if job.recipe == name and job.server.processes)
        starts = (job.gpus * timings.get(start_key(job), QUICKEST_START_SECONDS) for job in servers)
        least, budget = (
            min(starts, default=0) / 3600,
            file.recipe.search and file.recipe.search.budget,
        )
        if budget and budget < least:
            message = (
                f"starting one server takes at least {least:.3g} GPU-hours; raise the `budget`"
            )
            raise refuse(file.where("search", "budget"), message)


def create_profiler_run(run: RunFolder, job: Job, point: Point, profiling: Profiling) -> RunFolder:
    """It repeats a point of `run` and lies within it, where no gate, trend or reuse looks."""
    where, cluster = Where(str(run.path)), run.manifest.cluster
    if job.kind != "benchmark":
        raise refuse(where, "a twin has no load to profile; name a load point")
    if why := objection(job.engine):
        raise refuse(where, why)
    point = replace(_from_the_run(point, run), id=digest(point.id, profiling), repeat=0, terms=())
    job = replace(with_points(job, [point]), stop=None, profiling=profiling)
    preflight_again(run, [JobState(job, {})], failed=False)
    return RunFolder.create(run.profiled, cluster, [job], commits=run.manifest.commits)


def _from_the_run(point: Point, run: RunFolder) -> Point:
    """The point with the run's own copy of its trace, since the original may have changed."""

    def kept(load: Any) -> Any:
        if isinstance(load, MixLoad):
            return replace(load, classes=tuple(replace(x, load=kept(x.load)) for x in load.classes))
        for files in files_of(load):
            load = replace(load, files=replace(files, root=str(run.path / files.folder), parsed=()))
        return load

    return replace(point, load=kept(point.load))
