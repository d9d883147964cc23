"""What has become of each point of a job, going by the files of its attempts."""

from collections.abc import Sequence

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.runs.records import Reused, Status
from infersweep.orchestrator.runs.state import Attempt, JobState

_TORN = Failure(Fault.CRASHED, "the file of its result is damaged, and `resume` measures it again")


def outcome_of(state: JobState, point: Point) -> tuple[Status, Result]:
    last, own = latest_of(point, state.attempts_at(point), state.reused.get(point.id))
    return status_of(point, own, last, False, state)


def latest_of(
    point: Point, attempts: Sequence[Attempt], reused: Reused | None
) -> tuple[Attempt | None, Result | None]:
    if attempts:
        return attempts[-1], attempts[-1].results.get(point.id)
    return None, reused.result if reused else None


def status_of(
    point: Point, own: Result | None, last: Attempt | None, cancelled: bool, state: JobState
) -> tuple[Status, Result]:
    """A point's status, from the point's own result, or else from how its last attempt ended."""
    if own and not own.failure:
        return Status.PROFILED if own.traces else Status.OK, own
    if own and own.failure and own.failure.fault is Fault.HOPELESS:
        return Status.SKIPPED, own
    if point.id in state.skipped:
        return Status.SKIPPED, Result(point.id)
    blank, ending = Result(point.id), last.ending if last else None
    again = state.ending or (state.attempts[-2].ending if len(state.attempts) > 1 else None)
    if state.search:  # Its next attempt may be for other points.
        is_due = ending and point.id in ending.retry
    else:
        is_due = again and point.id in again.retry and not state.live
    if not last or is_due:
        return Status.CANCELLED if cancelled else Status.PENDING, blank
    if own and own.failure:
        # Its attempt goes on, and will be followed by another for it.
        waits = not ending and own.failure.fault is Fault.CRASHED
        return (Status.PENDING, blank) if waits else (Status.FAILED, own)
    if not ending:
        return Status.PENDING, blank
    failure = _TORN if point.id in last.torn else ending.failure
    return Status.FAILED if failure else Status.CANCELLED, Result(point.id, failure)
