"""Rules for whether a load can answer what is asked of it."""

from infersweep.orchestrator.lint.subject import Found, Subject
from infersweep.orchestrator.model.metrics import ATTAINMENT
from infersweep.orchestrator.model.targets import parse_target
from infersweep.runners.loads import EvalLoad, FixedLoad, ReplayLoad, planned_requests
from infersweep.runners.pace import Pace


def few_requests(subject: Subject) -> Found:
    """Its words name no point, so that all topologies come to one finding."""
    for text in subject.recipe.target:
        target = parse_target(text)
        for draft in subject.drafts:
            load, name = draft.demand.load, draft.demand.name
            where = subject.file.where("workloads", name)
            if isinstance(load, EvalLoad):
                continue
            if target.metric == ATTAINMENT and not load.goodput:
                yield where, f"{name} has no `goodput`, so it never meets `{text}`; give it one"
            elif 0 < _requests(load, draft.pace) < target.requests_needed:
                needed = target.requests_needed
                said = f"some points of {name} have too few requests to decide `{text}`"
                yield where, f"{said}, which takes {needed}; give it more"


def _requests(load: FixedLoad | ReplayLoad, pace: Pace) -> int:
    """0 if that is not known beforehand."""
    whole = load.turns if isinstance(load, ReplayLoad) and not load.duration else 0
    return planned_requests(load, pace) or whole


def left_out(subject: Subject) -> Found:
    for demand in subject.demands:
        for note in demand.notes:
            yield subject.file.where("workloads", demand.name, "trace"), note


def throttled_schedule(subject: Subject) -> Found:
    for demand in subject.demands:
        if not isinstance(demand.load, EvalLoad) and "--fixed-schedule" in demand.load.args:
            where = subject.file.where("workloads", demand.name, "client_args", "fixed-schedule")
            yield where, "aiperf's `--fixed-schedule` is held back by the concurrency"
