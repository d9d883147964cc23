"""The check by the engines and the clients themselves, as `run`, `serve` and `doctor` make it."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from infersweep.orchestrator.checking import clients
from infersweep.orchestrator.checking.checker import Checker, RecipeKey, Verdicts
from infersweep.orchestrator.checking.questions import Question, questions
from infersweep.orchestrator.cli import linting, progress
from infersweep.orchestrator.cli.sweep import Sweep
from infersweep.orchestrator.inputs.errors import InputError, Problem
from infersweep.orchestrator.lint.linter import finding_of


def check(sweep: Sweep, runs: Path) -> tuple[Sweep, Verdicts]:
    """The sweep is planned again where the engine turns out to be another release."""
    checker = Checker(sweep.cluster, runs, progress.say)
    asked, followed = _questions(sweep), dict[RecipeKey, str]()
    with _sigterm_interrupts():
        for _ in range(2):  # The release may be known beforehand, or only from the first answers.
            if sweep.replan and (releases := checker.releases(asked)) != followed:
                sweep, followed = sweep.replan(releases), dict(releases)
                asked = _questions(sweep)
            checker.ask(asked)
        verdicts = checker.verdicts(asked)
        for case in clients.cases(sweep.files, sweep.jobs):
            progress.say(f"checking {case.point.workload} with {case.client}")
            found = clients.judge(case, sweep.cluster)
            if isinstance(found, Problem):
                verdicts.problems.append(found)
            elif found and found.rule not in case.file.recipe.waive:
                verdicts.notes.append(found)
    return sweep, verdicts


def checked(sweep: Sweep, runs: Path) -> Sweep:
    """Warns of what could not be checked, and refuses what was rejected."""
    sweep, verdicts = check(sweep, runs)
    linting.show(list(map(finding_of, verdicts.notes)), sys.stderr)
    if verdicts.problems:
        raise InputError(*verdicts.problems)
    if verdicts.accepted:
        progress.say(f"accepted by {', '.join(verdicts.accepted)}")
    return sweep


@contextmanager
def _sigterm_interrupts() -> Iterator[None]:
    """As on Ctrl-C, the parsers' jobs are then called off."""
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


def _questions(sweep: Sweep) -> list[Question]:
    return list(questions(sweep.drafts, sweep.cluster, sweep.jobs))
