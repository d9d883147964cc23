"""A plan, as a program handles it, and the checks by which it becomes a run.

What only submitting needs is imported then, so that `infersweep plan` starts quickly.
"""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infersweep.orchestrator.history.estimate import Estimate, estimate
from infersweep.orchestrator.inputs.errors import InputError, Problem, Where
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder

if TYPE_CHECKING:
    from infersweep.orchestrator.control.run import Run
    from infersweep.orchestrator.lint.linter import Finding

StrPath = str | os.PathLike[str]

_log = logging.getLogger(__name__)


class LintError(InputError):
    """`submit` found lint errors, and submitted nothing. `findings` holds those errors."""

    def __init__(self, findings: Sequence["Finding"]) -> None:
        self.findings = list(findings)
        problems = (Problem(Where(f.file, f.line), f"{f.message} [{f.rule}]") for f in findings)
        super().__init__(*problems)


class Plan:
    """The jobs and points that recipes come to on a cluster. Get one from `plan`."""

    def __init__(self, sweep: Sweep, runs: StrPath = "runs") -> None:
        self._sweep, self._runs = sweep, Path(runs)

    def __repr__(self) -> str:
        points = sum(len(job.points) for job in self.jobs)
        return f"<Plan of {points} point(s) in {len(self.jobs)} job(s)>"

    @property
    def jobs(self) -> Sequence[Job]:
        """Each has an `id`, `recipe`, `topology`, `gpus`, `nodes` and `points`.

        A point has an `id`, `workload`, `concurrency` and `coordinates`.
        """
        return self._sweep.jobs

    @cached_property
    def findings(self) -> list["Finding"]:
        """What `infersweep lint` finds. `submit` adds the warnings of the engines' own checks."""
        from infersweep.orchestrator.lint.linter import lint

        return lint(self._sweep.files, self._sweep.cluster, self._sweep.drafts)

    @cached_property
    def estimate(self) -> Estimate:
        """The server starts and GPU-hours of the whole plan, timed by earlier runs if it can be."""
        return estimate(self.jobs, self._runs)

    def submit(
        self,
        runs: StrPath | None = None,
        *,
        reuse: bool = False,
        fail_fast: bool = False,
        baseline: StrPath | None = None,
        check: bool = True,
    ) -> "Run":
        """Check the plan, make a new run in the folder `runs`, and start it in the background.

        It blocks only for the checks, in which an engine's parser may need a short job with no GPU.
        The options are those of `infersweep run`, and `runs` defaults to that of `plan`. Each call
        makes another run.

        Raises `LintError` or `InputError` before any GPU is asked for, and then makes no run.
        """
        from infersweep.orchestrator.control.run import Run

        def keep(found: Sequence["Finding"]) -> None:
            self.findings += [each for each in found if each not in self.findings]

        where = self._runs if runs is None else Path(runs)
        against = None if baseline is None else Path(baseline)
        options: dict[str, Any] = {"reuse": reuse, "fail_fast": fail_fast, "check": check}
        run = create(self._sweep, where, baseline=against, warn=keep, **options)
        return Run(run or RunFolder.create(where, self._sweep.cluster, ())).resume()


def create(
    sweep: Sweep,
    runs: Path,
    *,
    fail_fast: bool = False,
    reuse: bool = False,
    baseline: Path | None = None,
    check: bool = True,
    say: Callable[[str], None] = _log.info,
    warn: Callable[[Sequence["Finding"]], None],
) -> RunFolder | None:
    """A run that is ready to be supervised. None if the sweep has no job."""
    from infersweep.orchestrator.checking.preflight import preflight
    from infersweep.orchestrator.checking.sweeps import checked
    from infersweep.orchestrator.history.reuse import find_reusable
    from infersweep.orchestrator.history.samples import Sample, load_samples

    # What cannot run is bad input, and `preflight` says so.
    findings = [each for each in Plan(sweep).findings if each.rule != "cannot-run"]
    warn(findings)
    if errors := [each for each in findings if each.severity == "error"]:
        raise LintError(errors)
    preflight(sweep.files, sweep.cluster, sweep.jobs, runs)
    samples = load_samples(baseline) if baseline else None
    if check:
        sweep = checked(sweep, runs, say, warn)
    if not sweep.jobs:
        return None
    reused = find_reusable(runs, sweep.cluster, sweep.jobs) if reuse else {}
    run = RunFolder.create(runs, sweep.cluster, sweep.jobs, fail_fast=fail_fast, reused=reused)
    if samples:
        storage.write(run.baseline, [replace(each, commands=()) for each in samples], list[Sample])
    _log.info("created %s, with %d point(s) reused", run.path, len(reused))
    return run
