"""The checks by which a planned sweep becomes a run."""

import logging
from collections.abc import Sequence
from pathlib import Path

from infersweep.orchestrator.checking.checker import Say, Warn, checked, with_digests
from infersweep.orchestrator.checking.preflight import preflight
from infersweep.orchestrator.control.gating import baseline_for
from infersweep.orchestrator.control.priming import primed, read_prior
from infersweep.orchestrator.history.reuse import find_reusable
from infersweep.orchestrator.inputs.errors import InputError, Problem, Where, refuse
from infersweep.orchestrator.lint.linter import Finding, lint
from infersweep.orchestrator.planning.commits import commits_of
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.runs.folder import RunFolder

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
    searching = primed(sweep, hints, say)
    parts = [each.freeze_in for each in (searching, against) if each]
    run = RunFolder.create(
        runs, sweep.cluster, sweep.jobs, parts, searches=searching.searches, **how
    )
    _log.info("created %s, with %d point(s) reused", run.path, len(reused))
    return run
