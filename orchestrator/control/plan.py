"""A plan, as a program handles it."""

import os
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from infersweep.orchestrator.control.creation import create
from infersweep.orchestrator.control.run import Run
from infersweep.orchestrator.history.estimate import Estimate, estimate_on
from infersweep.orchestrator.lint.linter import Finding, lint
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.runs.folder import RunFolder

StrPath = str | os.PathLike[str]


class Plan:
    """The jobs and points that recipes come to on a cluster. Get one from `plan`."""

    def __init__(self, sweep: Sweep, runs: StrPath = "runs") -> None:
        self._sweep, self._runs = sweep, Path(runs)

    def __repr__(self) -> str:
        points = sum(len(job.points) for job in self.jobs)
        return f"<Plan of {points} point(s) in {len(self.jobs)} job(s)>"

    @property
    def jobs(self) -> Sequence[Job]:
        """The jobs, each with an `id`, `recipe`, `topology`, `gpus`, `nodes` and `points`.

        A point has an `id`, `workload`, `coordinates`, and a `concurrency`, `request_rate` or
        `speed`.
        """
        return self._sweep.jobs

    @cached_property
    def findings(self) -> list[Finding]:
        """What `infersweep lint` finds. `submit` adds the warnings of the engines' own checks."""
        return lint(self._sweep.files, self._sweep.cluster, self._sweep.drafts)

    @cached_property
    def estimate(self) -> Estimate:
        """The server starts, GPU-hours and cost of the plan, timed by earlier runs if it can be."""
        return estimate_on(self._sweep.cluster, self.jobs, self._runs)

    def submit(
        self,
        runs: StrPath | None = None,
        *,
        reuse: bool = False,
        fail_fast: bool = False,
        baseline: StrPath | None = None,
        check: bool = True,
        prior: StrPath | Sequence[StrPath] = (),
    ) -> Run:
        """Check the plan, make a new run in the folder `runs`, and start it in the background.

        It blocks only for the checks, in which an engine's parser may need a short job with no GPU.
        The options are those of `infersweep run`, and `runs` defaults to that of `plan`. Each call
        makes another run, which has no rows if `changed_since` has left no point.

        Raises `LintError` or `InputError` before any GPU is asked for, and then makes no run.
        """

        def keep(found: Sequence[Finding]) -> None:
            self.findings += [each for each in found if each not in self.findings]

        where = self._runs if runs is None else Path(runs)
        against = None if baseline is None else Path(baseline)
        run = create(
            self._sweep,
            where,
            reuse=reuse,
            fail_fast=fail_fast,
            baseline=against,
            check=check,
            prior=list(map(Path, [prior] if isinstance(prior, str | os.PathLike) else prior)),
            warn=keep,
        )
        return Run(run or RunFolder.create(where, self._sweep.cluster, ())).resume()
