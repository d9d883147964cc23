"""What a run's own gate makes of it."""

from collections.abc import Sequence
from dataclasses import replace

from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.comparison import Comparison
from infersweep.orchestrator.history.regression.expected import Expected
from infersweep.orchestrator.history.regression.matching import match
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.results.sources import baseline_of, load_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.records import AcceptedLoss
from infersweep.orchestrator.runs.state import JobState


def verdict_of(run: RunFolder, states: Sequence[JobState]) -> Comparison | None:
    """The gate's verdict when the run ended, or else so far. None if it has no baseline."""
    if kept := storage.read_if_whole(run.comparison, Comparison):
        return kept if kept.baseline else replace(kept, baseline=_name_of(baseline_of(run)))
    if not (baseline := baseline_of(run)):
        return None
    return gate.compare(baseline, read_rows(run, states), expected=expected_of(run))


def expected_of(run: RunFolder) -> Expected | None:
    return storage.read(run.expected, Expected)


def acceptance_of(run: RunFolder) -> str | None:
    accepted = storage.read(run.accepted, AcceptedLoss)
    return accepted.reason if accepted else None


def standard_set_by(run: RunFolder) -> list[Row]:
    """The rows that later runs are held to, if this one is their baseline.

    To accept a run is to accept what it showed. A point that it did not measure keeps the result
    of the run's own baseline.
    """
    rows = load_rows(run.path)
    if not acceptance_of(run) or not (older := baseline_of(run)):
        return rows
    unmeasured = {row.key for row in rows} - {row.key for row in rows if row.status.is_well}
    partners = match({row.key: row for row in older}, {row.key: row for row in rows})
    kept = [row for row in older if row.status == "ok" and partners.get(row.key) in unmeasured]
    replaced = {partners[row.key] for row in kept}
    return [*(row for row in rows if row.key not in replaced), *kept]


def _name_of(baseline: Sequence[Row] | None) -> str:
    """Earlier releases did not store it with the verdict."""
    return baseline[0].run if baseline else ""
