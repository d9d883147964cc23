"""Makes a run of a planned sweep: its checks, its baseline, and the set-up of its searches."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from infersweep.orchestrator.checking.checker import Say, Warn, checked, with_digests
from infersweep.orchestrator.checking.preflight import preflight
from infersweep.orchestrator.history import entries
from infersweep.orchestrator.history.nights import lineage
from infersweep.orchestrator.history.priors import hinted
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.comparison import OTHER_START
from infersweep.orchestrator.history.regression.expected import Expected
from infersweep.orchestrator.history.reuse import find_reusable
from infersweep.orchestrator.history.samples import Sample, load_samples, run_samples
from infersweep.orchestrator.history.summaries import Summary
from infersweep.orchestrator.inputs.errors import InputError, Problem, Where, refuse
from infersweep.orchestrator.lint.linter import Finding, lint
from infersweep.orchestrator.model.search import Search
from infersweep.orchestrator.planning.commits import commits_of
from infersweep.orchestrator.planning.recipe_text import without_pace
from infersweep.orchestrator.planning.searches import searches_of
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.state import JobState
from infersweep.orchestrator.search.points import point_on

_log = logging.getLogger(__name__)


class LintError(InputError):
    """`submit` found lint errors, and submitted nothing. `findings` holds those errors."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = list(findings)
        problems = (Problem(Where(f.file, f.line), f"{f.message} [{f.rule}]") for f in findings)
        super().__init__(*problems)


def create(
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
) -> RunFolder | None:
    """A run that is ready to be supervised. None if the sweep has no job."""
    # What cannot run is bad input, and `preflight` says so.
    findings = [f for f in lint(sweep.files, sweep.cluster, sweep.drafts) if f.rule != "cannot-run"]
    warn(findings)
    if errors := [each for each in findings if each.severity == "error"]:
        raise LintError(errors)
    if (baseline or nightly) and (traced := [f for f in sweep.files if f.recipe.profiling]):
        message = (
            "a profiled point has no figures to gate; remove `profiling`, or use a plain `run`"
        )
        raise refuse(traced[0].where("profiling"), message)
    preflight(sweep.files, sweep.cluster, sweep.jobs, runs)
    against = baseline_for(sweep, baseline, nightly) if baseline else None
    hints = read_prior(sweep, prior) if prior else None
    sweep = with_digests(sweep, warn)
    if check:
        sweep = checked(sweep, runs, say, warn)
    if not sweep.jobs:
        return None
    reused = find_reusable(runs, sweep.cluster, sweep.jobs, say) if reuse else {}
    commits = commits_of({job.source for job in sweep.jobs})
    how = {"fail_fast": fail_fast, "reused": reused, "commits": commits}
    searching = set_up_searches(sweep, hints, say)
    parts = [each.freeze_in for each in (searching, against) if each]
    run = RunFolder.create(
        runs, sweep.cluster, sweep.jobs, parts, searches=searching.searches, **how
    )
    _log.info("created %s, with %d point(s) reused", run.path, len(reused))
    return run


@dataclass(frozen=True)
class Baseline:
    samples: Sequence[Sample]
    expected: Expected

    def freeze_in(self, run: RunFolder) -> None:
        storage.write(run.expected, self.expected)
        bare = [replace(each, commands=()) for each in self.samples]
        storage.write(run.baseline, bare, list[Sample])


def baseline_for(sweep: Sweep, path: Path, nightly: bool) -> Baseline:
    """A nightly is held to the nights before its baseline too. Another run learns only their noise.

    A nightly that has no point in common is run all the same, so that it can be accepted.
    """
    samples, good = load_samples(path), _good_nights(path) if path.is_dir() else []
    if nightly:
        from infersweep.orchestrator.history.regression.noise import (
            expect,  # numpy is slow to import.
        )

        expected = expect(good)
    else:
        expected = replace(gate.noise_in(good, samples), coverage="some")
    if sweep.only_changes:
        expected = replace(expected, coverage="any")
    elif not nightly:
        dry_run = gate.compare(samples, planned_samples(sweep), expected=expected)
        if dry_run.lost:
            fix = OTHER_START if dry_run.other_start else "name another"
            raise refuse(Where(str(path)), f"has no ok point in common with this sweep; {fix}")
    return Baseline(samples, replace(expected, confirmed=True))


def planned_samples(sweep: Sweep) -> list[Sample]:
    run = RunFolder.imagined(Path(), sweep.cluster, sweep.jobs)
    return run_samples(run, [JobState(job, {}) for job in sweep.jobs])


def _good_nights(baseline: Path) -> list[Summary]:
    return list(lineage(baseline))[::-1]


@dataclass(frozen=True)
class SearchSetup:
    """`candidates` has, for each search, the recipe of each curve."""

    searches: tuple[Search, ...]
    candidates: dict[str, list[str]]

    def freeze_in(self, run: RunFolder) -> None:
        if self.searches:
            storage.write(run.candidates, self.candidates, dict[str, list[str]])


def read_prior(sweep: Sweep, paths: Sequence[Path]) -> list[entries.Entry]:
    if not any(file.recipe.search for file in sweep.files):
        raise refuse(Where("--prior"), "is a hint for a search; add --search, or leave it out")
    return [entry for path in paths for entry in entries.read(path)]


def set_up_searches(sweep: Sweep, prior: Sequence[entries.Entry] | None, say: Say) -> SearchSetup:
    """`prior` is None if none was given."""
    searches, candidates = [], {}
    for search, drafts in searches_of(sweep):
        candidates[search.recipe] = list(map(without_pace, drafts))
        searches.append(search if prior is None else _hinted(search, sweep, prior, say))
    return SearchSetup(tuple(searches), candidates)


def _hinted(search: Search, sweep: Sweep, prior: Sequence[entries.Entry], say: Say) -> Search:
    jobs, sources = {job.id: job for job in sweep.jobs}, []
    for curve in search.curves:
        point = point_on(job := jobs[curve.job], curve, curve.rungs[0])
        sources.append(entries.source_of(job, point, point.coordinates[0], sweep.cluster))
    search, used = hinted(search, sources, prior)
    if covered := sum(bool(curve.hints) for curve in search.curves):
        settings = "; ".join(map(str, used))
        say(f"the prior has hints for {covered} of {len(sources)} curve(s), from {settings}")
    else:
        say(f"note: the prior has none of the sizes and loads of {search.recipe}, and is not used")
    return search
