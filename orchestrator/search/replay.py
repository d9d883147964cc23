"""A whole search, on measurements that a function gives in place of servers."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from infersweep.orchestrator.model.search import Knowledge, Search, Trial
from infersweep.orchestrator.search.policy import Policy, Step
from infersweep.orchestrator.search.standing import Contender


@dataclass(frozen=True)
class Course:
    """The `steps` in order, those that needed a server start, and each question's winner."""

    steps: list[Step]
    starts: list[Step]
    winners: list[Contender]


def replay(search: Search, measure: Callable[[Step], Trial]) -> Course:
    """One server at a time."""
    steps: list[Step] = []
    starts: list[Step] = []
    known, up = Knowledge(), ""
    while True:
        policy = Policy(search, known)
        if not (step := policy.on(up)):
            if not (step := policy.to_start() or policy.to_confirm()):
                return Course(steps, starts, policy.standing.leaders())
            starts.append(step)
        trial = replace(measure(step), repeat=step.repeat)
        crashed = trial.trouble and not trial.metrics and not search.curves[step.curve].is_open
        up = "" if crashed else search.curves[step.curve].job
        steps.append(step)
        known = Knowledge((*known.trials, trial))
