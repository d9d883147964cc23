"""Rules for whether a load can answer what is asked of it, and for what it passes to aiperf."""

import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from infersweep.orchestrator.lint.subject import Found, Subject
from infersweep.orchestrator.model.metrics import ATTAINMENT
from infersweep.orchestrator.model.targets import Target, bearing_on, parse_target
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.loads import (
    Benchmark,
    Destination,
    EvalLoad,
    MixLoad,
    ReplayLoad,
    Traffic,
    class_names,
    parts_of,
    planned_requests,
)
from infersweep.runners.pace import Pace

_ANY_SERVER = Destination("", "", "", False, 0)
# aiperf adds what is typed to what we give.
_ADDITIVE = ("--extra-inputs", "--no-server-metrics", "--no-gpu-telemetry")
_PACING = ("--concurrency", "--arrival-", "--request-rate", "--benchmark-", "--fixed-schedule")
_OTHER_FILES = "would change the files that results are read from"
_OURS = "is set by infersweep, from the recipe's own keys"
_UNFIT = {
    "--api-key": "would be recorded with the run, unlike `api_key_env`",
    "--num-profile-runs": "would run the point several times, which `repeats` does",
    "--request-cancellation-rate": "would leave requests unfinished",
    "--no-streaming": "would leave no time to the first token",
    "--profile-export-prefix": _OTHER_FILES,
    "--profile-export-file": _OTHER_FILES,
    "--export-level summary": _OTHER_FILES,
    **dict.fromkeys(("--model-names", "-m", "-u"), _OURS),
}


def few_requests(subject: Subject) -> Found:
    """Its words name no point, so that all topologies come to one finding."""
    for text, draft in itertools.product(subject.recipe.target, subject.drafts):
        load, name = draft.demand.load, draft.demand.name
        if isinstance(load, EvalLoad):
            continue
        where = subject.file.where("workloads", name)
        for target in bearing_on([parse_target(text)], name, class_names(load)):
            share, parts = _meant(load, target)
            if target.base == ATTAINMENT and not any(part.goodput for part in parts):
                own = target.load_class or name
                yield where, f"{own} has no `goodput`, so it never meets `{text}`; give it one"
            elif 0 < share * _requests(load, draft.pace) < (needed := target.requests_needed):
                said = f"some points of {name} have too few requests to decide `{text}`"
                yield where, f"{said}, which takes {needed}; give it more"


def _meant(load: Benchmark, target: Target) -> tuple[float, Sequence[Traffic]]:
    """The share of the requests that a target is on, and their loads."""
    classes = load.classes if isinstance(load, MixLoad) else ()
    own = next((each for each in classes if each.name == target.load_class), None)
    return (own.share, [own.load]) if own else (1, parts_of(load))


def _requests(load: Benchmark, pace: Pace) -> int:
    """0 if that is not known beforehand."""
    whole = load.turns if isinstance(load, ReplayLoad) and not load.duration else 0
    return planned_requests(load, pace) or whole


def left_out(subject: Subject) -> Found:
    for demand in subject.demands:
        for note in demand.notes:
            yield subject.file.where("workloads", demand.name, "trace"), note.text


def unknown_adapter(subject: Subject) -> Found:
    if not (flag := subject.engine.adapter_flag):
        return
    served, worker = subject.launch.blank.served_name, subject.workers[-1]
    words = {served, *re.split(r"""[\s"'=,{}\[\]]+""", str(worker.args.get(flag)))}
    for demand in subject.demands:
        for name, where in demand.adapters.items():
            if name.removeprefix(f"{served}:") not in words:
                yield where, f"`{name}` is neither the model {served} nor an adapter in `{flag}`"


def throttled_schedule(subject: Subject) -> Found:
    for demand in subject.demands:
        if not isinstance(demand.load, EvalLoad) and "--fixed-schedule" in demand.load.args:
            where = subject.file.where("workloads", demand.name, "client_args", "fixed-schedule")
            yield where, "aiperf's `--fixed-schedule` is held back by the concurrency"


def clashes(subject: Subject) -> Found:
    for demand, pace in {
        (d.demand.name, d.pace.kind): (d.demand, d.pace) for d in subject.drafts
    }.values():
        if isinstance(load := demand.load, EvalLoad) or not load.args:
            continue
        given = aiperf.arguments(_ANY_SERVER, load, pace, 0, Path(), Path())[: -len(load.args)]
        ours = {word for word in given if word.startswith("--") and word not in _ADDITIVE}
        for flag, value in zip(load.args, (*load.args[1:], ""), strict=True):
            why = _UNFIT.get(flag) or _UNFIT.get(f"{flag} {value}")
            if pace.is_open and flag.startswith(_PACING):
                why = "would change the pace of an open loop"
            if why := why or (_OURS if flag in ours else None):
                where = subject.file.where(
                    "workloads", demand.name, "client_args", flag.lstrip("-")
                )
                yield where, f"aiperf's `{flag}` {why}"
