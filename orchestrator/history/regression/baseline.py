"""What a run's own gate makes of it."""

from collections.abc import Sequence

from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.comparison import Comparison
from infersweep.orchestrator.history.regression.expected import Expected
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.results.sources import baseline_of
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.records import AcceptedLoss
from infersweep.orchestrator.runs.state import JobState


def verdict_of(run: RunFolder, states: Sequence[JobState]) -> Comparison | None:
    """The gate's verdict when the run ended, or else so far. None if it has no baseline."""
    if kept := storage.read_if_whole(run.comparison, Comparison):
        return kept
    if not (baseline := baseline_of(run)):
        return None
    return gate.compare(baseline, read_rows(run, states), expected=expected_of(run))


def expected_of(run: RunFolder) -> Expected | None:
    return storage.read(run.expected, Expected)


def acceptance_of(run: RunFolder) -> str | None:
    accepted = storage.read(run.accepted, AcceptedLoss)
    return accepted.reason if accepted else None
