"""What a run's files tell its search."""

import time
from collections.abc import Collection, Iterator

from infersweep.orchestrator.model.faults import OF_THE_FLAGS, Failure, Fault
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.search import Knowledge, Search, Shortage, Trial
from infersweep.orchestrator.runs.gpu_time import seconds_held, seconds_to_start
from infersweep.orchestrator.runs.outcomes import outcome_of
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.state import JobState, States
from infersweep.orchestrator.search.points import OF_THE_LOAD, curve_numbers, trial_of
from infersweep.runners.server.signatures import SMALL_SHARE_TEXTS


def knowledge_of(search: Search, states: States) -> Knowledge:
    """`states` are those of its jobs and their twins, by id."""
    numbers, trials, closed = curve_numbers(search), list(_wrong_answers(search, states)), {}
    shortages, unlucky = {}, set()
    for state in (state for state in states.values() if state.job.kind == "benchmark"):
        for point in state.job.points:
            status, result = outcome_of(state, point)
            if status is Status.CANCELLED:
                closed[state.job.id] = "its job was cancelled"
                unlucky.add(state.job.id)
            elif result.failure and (why := _of_the_server(state, point, result.failure.fault)):
                closed[state.job.id] = why
                if result.failure.fault not in OF_THE_FLAGS:
                    unlucky.add(state.job.id)
                if result.failure.fault is Fault.GPU_OOM:
                    shortages[state.job.id] = _shortage(state.job, result.failure)
            elif status is Status.OK or result.failure:
                curve = numbers[state.job.id, point.measure, point.pace.kind]
                start = max((each.number for each in state.attempts_at(point)), default=0)
                trials.append(trial_of(curve, point, result, start))
    attempts = (attempt for state in states.values() for attempt in state.attempts)
    starts = tuple(filter(None, map(seconds_to_start, attempts)))
    spent = spent_by(states.values())
    return Knowledge(
        tuple(trials), starts, spent, closed, tuple(shortages.values()), tuple(sorted(unlucky))
    )


def spent_by(states: Collection[JobState]) -> float:
    """The GPU-seconds that the jobs have held until now."""
    now = time.time()
    return sum(s.job.gpus * seconds_held(attempt, now) for s in states for attempt in s.attempts)


def _of_the_server(state: JobState, point: Point, fault: Fault) -> str | None:
    """What has become of it, if the point's fault says nothing of its pace."""
    last = state.attempts_at(point)[-1]
    if point.id in last.results:
        return None
    if not (last.progress and last.progress.ready):
        return f"its server did not start ({fault})"
    return None if fault in OF_THE_LOAD else f"its job failed ({fault})"


def _shortage(job: Job, failure: Failure) -> Shortage:
    role = next((each.role for each in job.server.processes if each.name == failure.process), "")
    said = " ".join((failure.message, *failure.evidence))
    return Shortage(job.id, role, any(text in said for text in SMALL_SHARE_TEXTS))


def _wrong_answers(search: Search, states: States) -> Iterator[Trial]:
    twins = (state for state in states.values() if state.job.kind == "eval")
    failures = (
        (s.job.id, outcome_of(s, point)[1].failure) for s in twins for point in s.job.points
    )
    wrong = {id for id, failure in failures if failure and failure.fault is Fault.ACCURACY}
    for number, curve in enumerate(search.curves):
        if wrong.intersection(search.twins.get(curve.job, ())):
            yield Trial(number, 0, trouble="its twin missed the floor")
