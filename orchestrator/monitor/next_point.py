"""Which point a monitor measures next, given the results that it has."""

import itertools
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.model.search import Knowledge
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import seconds_held, seconds_to_start
from infersweep.orchestrator.runs.records import Briefing, Ending
from infersweep.orchestrator.runs.state import Attempt
from infersweep.orchestrator.search.points import curve_numbers, point_on, trial_of
from infersweep.orchestrator.search.skips import skipped


def points_for(context: Context, results: Mapping[str, Result]) -> Iterator[Point]:
    """`results` is to grow by each point's, before the next is asked for."""
    if briefing := context.assignment.briefing:
        return _searched(context, briefing)
    return (p for p in context.job.points if p.id not in skipped([context.job], results))


def _searched(context: Context, briefing: Briefing) -> Iterator[Point]:
    from infersweep.orchestrator.search.tuning.policy import policy_for  # numpy is slow to import.

    job, search = context.job, briefing.search
    yield briefing.first
    while step := policy_for(search, _known(RunFolder(context.folder.run), briefing)).on(job.id):
        point = point_on(job, search.curves[step.curve], step.level, step.repeat)
        context.save(context.folder.choice(point.id), point)
        yield point


def _known(run: RunFolder, briefing: Briefing) -> Knowledge:
    """The briefing, plus what this job and the jobs beside it have found since."""
    known, numbers, now = briefing.known, curve_numbers(briefing.search), time.time()
    trials, starts, spent = list(known.trials), list(known.starts), known.spent
    told = {trial.point for trial in trials}
    for job, gpus in {curve.job: curve.size.gpus for curve in briefing.search.curves}.items():
        for attempt in _attempts(run, job, briefing.ended.get(job, 0)):
            for result in (each for each in attempt.results.values() if each.point not in told):
                point = attempt.chosen[result.point]
                curve = numbers[job, point.measure, point.pace.kind]
                trials.append(trial_of(curve, point, result, attempt.number))
            starts += filter(None, [seconds_to_start(attempt)])
            spent += gpus * seconds_held(attempt, now)
    return replace(known, trials=tuple(trials), starts=tuple(starts), spent=spent)


def _attempts(run: RunFolder, job: str, after: int) -> Iterator[Attempt]:
    for folder in (run.attempt(job, number) for number in itertools.count(after + 1)):
        if not folder.assignment.exists():
            return
        attempt = Attempt(folder, frozenset(), is_searched=True)
        attempt.ending = storage.read_if_whole(folder.outcome, Ending)
        attempt.refresh()
        yield attempt
