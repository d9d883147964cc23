"""Lines for a person: progress, findings and annotations."""

import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import IO, TYPE_CHECKING

from infersweep.orchestrator.cli import actions
from infersweep.orchestrator.runs.logs import one_line

if TYPE_CHECKING:
    from infersweep import Comparison, Finding


def say(text: str) -> None:
    with suppress(OSError):  # A closed pipe or terminal is no reason to abandon the jobs.
        print(one_line(text), file=sys.stderr, flush=True)


def show_findings(findings: Sequence["Finding"], out: IO[str]) -> None:
    for f in findings:
        if actions.in_actions():
            print(
                actions.annotation(f.severity, f.rule, one_line(f.message), f.file, f.line),
                file=out,
            )
        else:
            print(one_line(str(f)), file=out)


def annotate_losses(comparison: "Comparison") -> None:
    failing = (*comparison.regressions, *comparison.newly_failed, *comparison.lost)
    if not actions.in_actions():
        return
    for entry in failing:
        print(actions.annotation("error", "regression", one_line(str(entry))))
