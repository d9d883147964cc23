"""The check by the engines and the clients themselves, as `run`, `serve` and `doctor` make it."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from infersweep.orchestrator.checking import clients
from infersweep.orchestrator.checking.checker import Checker, RecipeKey, Verdicts
from infersweep.orchestrator.checking.pinning import pinned
from infersweep.orchestrator.checking.questions import Question, questions
from infersweep.orchestrator.inputs.errors import InputError, Problem
from infersweep.orchestrator.lint.linter import Finding, finding_of
from infersweep.orchestrator.planning.sweep import Sweep

_log = logging.getLogger(__name__)

Say = Callable[[str], None]
Warn = Callable[[Sequence[Finding]], None]
_log_findings: Warn = partial(_log.info, "%s")


def with_digests(sweep: Sweep, warn: Warn = _log_findings) -> Sweep:
    cluster, notes = pinned(sweep.cluster, sweep.jobs)
    waived = {file.source for file in sweep.files if "no-digest" in file.recipe.waive}
    warn([finding_of(note) for note in notes if note.where.file not in waived])
    return replace(sweep, cluster=cluster)


def check(sweep: Sweep, runs: Path, say: Say = _log.info) -> tuple[Sweep, Verdicts]:
    """The sweep is planned again where the engine turns out to be another release."""
    checker = Checker(sweep.cluster, runs, say)
    asked, followed = _questions(sweep), dict[RecipeKey, str]()
    for _ in range(2):  # The release may be known beforehand, or only from the first answers.
        if sweep.replan and (releases := checker.releases(asked)) != followed:
            sweep, followed = replace(sweep.replan(releases), cluster=sweep.cluster), dict(releases)
            asked = _questions(sweep)
        checker.ask(asked)
    verdicts = checker.verdicts(asked)
    for case in clients.cases(sweep.files, sweep.jobs, sweep.cluster):
        say(f"checking {case.point.workload} with {case.client}")
        found = clients.judge(case, sweep.cluster)
        if isinstance(found, Problem):
            verdicts.problems.append(found)
        elif found and found.rule not in case.file.recipe.waive:
            verdicts.notes.append(found)
    return sweep, verdicts


def checked(
    sweep: Sweep,
    runs: Path,
    say: Say = _log.info,
    warn: Warn = _log_findings,
) -> Sweep:
    """Warns of what could not be checked, and refuses what was rejected."""
    sweep, verdicts = check(sweep, runs, say)
    warn(list(map(finding_of, verdicts.notes)))
    if verdicts.problems:
        raise InputError(*verdicts.problems)
    if verdicts.accepted:
        say(f"accepted by {', '.join(verdicts.accepted)}")
    return sweep


def _questions(sweep: Sweep) -> list[Question]:
    return list(questions(sweep.drafts, sweep.cluster, sweep.jobs))
