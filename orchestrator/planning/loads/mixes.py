"""From the demands of several workloads to that of their mix."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from infersweep.orchestrator.inputs.document import merge
from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.model.plan import Criteria
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.planning.loads.demands import Demand
from infersweep.orchestrator.recipe.schema import RecipeFile
from infersweep.orchestrator.recipe.workloads import Workload
from infersweep.runners.clients.aiperf.command import is_agentic
from infersweep.runners.drivers.mixes import LEEWAY
from infersweep.runners.loads import FixedLoad, LoadClass, MixLoad, ReplayLoad, trace_in

MOST_CLASSES = 32
# A mix with no length of its own measures at least so many requests of each class.
LEAST_OF_A_CLASS = 10
# What the mix decides for all of its classes.
_OF_THE_MIX = (
    *("requests_per_user", "warmup_per_user", "precision", "duration", "requests", "start"),
    *("arrival", "burstiness", "pace", "speed"),
)
# What it decides for those that do not say.
_UNLESS_SET = ("goodput", "max_error_rate")


def member(file: RecipeFile, mix: str, name: str) -> Workload:
    """A workload as it is sent within a mix."""
    outer, own = file.recipe.workloads[mix], file.recipe.workloads[name]
    taken = {key: getattr(outer, key) for key in _UNLESS_SET if key not in own.model_fields_set}
    usual = {key: Workload.model_fields[key].default for key in _OF_THE_MIX}
    body = merge(dict(outer.body), dict(own.body))
    return own.model_copy(update={**usual, **taken, "body": body, "scenario": "none"})


def demand(
    file: RecipeFile,
    name: str,
    classes: Mapping[str, tuple[float, Demand]],
    traffic: Mapping[str, Any],
) -> Demand:
    """`classes` has the share and the demand of each, and `traffic` the mix's own fields."""
    parts = tuple(part for _, part in classes.values())
    _check_members(file, name, parts)
    loads = tuple(_as_class(own, *pair) for own, pair in classes.items())
    needed = max(traffic["tail_requests"], *(_requests_for(file, each) for each in loads))
    own = {
        "body": {},
        "goodput": {},
        "tail_requests": needed,
        **_client(file, name, parts, traffic),
    }
    criteria = Criteria(
        max_error_rate=max(part.criteria.max_error_rate for part in parts),
        classes=tuple(part.criteria for part in parts),
    )
    return Demand(
        name,
        MixLoad(classes=loads, **{**traffic, **own}),
        criteria,
        isl=_most(part.isl for part in parts),
        osl=_most(part.osl for part in parts),
        context=_most(part.context for part in parts),
        notes=tuple(note for part in parts for note in part.notes),
        parts=parts,
    )


def _most(lengths: Iterable[int | None]) -> int | None:
    known = list(lengths)
    return None if None in known else max(filter(None, known), default=None)


def _as_class(name: str, share: float, part: Demand) -> LoadClass:
    """It has no length of its own, so that a mix is the same however its members run alone."""
    assert isinstance(part.load, FixedLoad | ReplayLoad)
    load = replace(
        part.load,
        requests_per_user=0,
        warmup_per_user=0,
        requests=None,
        duration=None,
        precision=None,
        elastic=False,
        tail_requests=0,
    )
    return LoadClass(name, share, load, part.turns)


def _requests_for(file: RecipeFile, own: LoadClass) -> int:
    """Those of the whole mix with which the class has enough for its figures and its targets."""
    targets = (x for x in map(parse_target, file.recipe.target) if x.load_class == own.name)
    needed = (target.requests_needed + LEEWAY * own.turns for target in targets)
    return math.ceil(max([LEAST_OF_A_CLASS, LEEWAY * own.turns, *needed]) / own.share)


def _check_members(file: RecipeFile, name: str, parts: Iterable[Demand]) -> None:
    """aiperf builds the prompts of one trace, and plays an agent's only by itself."""
    traces = [(part.name, trace) for part in parts if (trace := trace_in(part.load))]
    for number, (member, trace) in enumerate(traces):
        where = file.where("workloads", name, "of", member)
        if not trace.files or is_agentic(trace.source) or not trace.is_staggered:
            fix = "use another format, or a fixed workload with `turns`"
            raise refuse(where, f"a mix takes no WEKA trace, `dataset` or `payload`; {fix}")
        if number:
            fix = "join the two files, or use a fixed workload or prompts for one"
            raise refuse(where, f"a mix takes one trace, and has {traces[0][0]} already; {fix}")


def _client(
    file: RecipeFile, name: str, parts: Iterable[Demand], traffic: Mapping[str, Any]
) -> dict[str, Any]:
    """One client sends all classes, so they must agree on its settings unless the mix has some."""
    found = {}
    for field, key in (("args", "client_args"), ("env", "client_env")):
        given = [value for part in parts if (value := getattr(part.load, field))]
        if not traffic[field] and any(value != given[0] for value in given):
            message = f"its workloads differ in `{key}`, and share one client; give the mix its own"
            raise refuse(file.where("workloads", name, "of"), message)
        found[field] = traffic[field] or next(iter(given), traffic[field])
    return found
