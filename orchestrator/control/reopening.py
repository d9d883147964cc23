"""What `resume` makes due again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.records import Answer
from infersweep.orchestrator.runs.results import point_row
from infersweep.orchestrator.runs.state import Attempt, JobState, note_answers


def reopen(run: RunFolder, states: Sequence[JobState], failed: bool) -> None:
    """Every point that was never measured, and with `failed` the failed ones.

    A search that gets a point back is taken up again.
    """
    due = [(state, list(_unfinished(state, failed))) for state in states]
    if searches := {state.job.recipe for state, points in due if points and state.answer}:
        kept = {name: own for name, own in run.read_answers().items() if name not in searches}
        storage.write(run.answers, kept, dict[str, Answer])
        note_answers(run, states)
    for state, points in due:
        for attempt, ids in _by_attempt(state, points):
            if attempt.ending:
                attempt.ending = replace(attempt.ending, retry=ids, reopened=True)
                storage.write(attempt.folder.ending, attempt.ending)


def _unfinished(state: JobState, failed: bool) -> Iterator[Point]:
    for point in state.job.points:
        row = point_row(state, point)
        unconfirmed = state.doubted(row.id) and not row.first_metrics
        settled = row.measured or row.is_evidence
        if unconfirmed or (not row.status.is_well and (failed or not settled)):
            yield point


def _by_attempt(
    state: JobState, points: Sequence[Point]
) -> Iterator[tuple[Attempt, tuple[str, ...]]]:
    """The job's last has them all, unless a search has given each attempt other points."""
    ids = defaultdict(list)
    for point in points:
        for attempt in (state.attempts_at(point) if state.search else state.attempts)[-1:]:
            ids[state.attempts.index(attempt)].append(point.id)
    return ((state.attempts[number], tuple(own)) for number, own in ids.items())
