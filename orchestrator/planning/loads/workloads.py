"""From a recipe's workloads to loads, with their traces read and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.inputs.document import merge
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.notes import Note
from infersweep.orchestrator.model.plan import Criteria
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.planning.loads.traces import (
    TRACE_DRIFT,
    Reader,
    Trace,
    TraceOptions,
    read_trace,
)
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile
from infersweep.orchestrator.recipe.settings import resolve_now
from infersweep.orchestrator.recipe.workloads import Workload
from infersweep.runners import flags
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.clients.aiperf.command import SCENARIO
from infersweep.runners.engines import ENGINES, thinking
from infersweep.runners.launch import Role
from infersweep.runners.loads import FixedLoad, Load, ReplayLoad

# Room for the chat template, as InferenceX leaves it.
CONTEXT_MARGIN = 256
# The most by which the guess of a text's tokens may be too high.
GUESS_FACTOR = 4
# The requests for each user, where a recipe gives none. Staggered users send up to three more
# around their window, and so no more in all than users who start together.
ROUNDS, ELASTIC_ROUNDS = 10, 9
SEVERAL = ("n", "best_of")


@dataclass(frozen=True)
class Demand:
    """A load, and the lengths that a server needs to serve it. None is unknown."""

    name: str
    load: Load
    criteria: Criteria
    isl: int | None
    osl: int | None
    context: int | None
    least_context: int | None = None  # with no margin
    notes: tuple[Note, ...] = ()

    def least_for(self, role: Role) -> int:
        """The least context that can work, or 0. A prefill worker writes one token."""
        if self.load.type == "fixed":
            return self.load.prompt_length + (1 if role == "prefill" else self.load.osl)
        return self.least_context or 0


def request_body(recipe: Recipe, base: Mapping[str, Any], typed: Mapping[str, Any]) -> Any:
    """What every request carries. The thinking mode reaches all clients through here."""
    body = dict(base)
    if recipe.thinking is not None:
        body["chat_template_kwargs"] = thinking.template_kwargs(recipe.thinking)
    return resolve_now(merge(body, dict(typed)))


def demand(file: RecipeFile, name: str, read: Reader = read_trace) -> Demand:
    """`read` may remember traces, which the cells of a matrix share."""
    recipe = file.recipe
    workload = recipe.workloads[name]
    exact_length = ENGINES[recipe.engine or "command"].exact_length
    traffic = {
        "body": request_body(recipe, exact_length, workload.body),
        "args": flags.render(resolve_now(workload.client_args)),
        "env": {key: templates.expand_now(v) for key, v in workload.client_env.items() if v},
        "goodput": workload.goodput.model_dump(exclude_none=True) if workload.goodput else {},
        "burstiness": workload.gap_shape,
        "requests": workload.requests,
        "duration": workload.duration,
        "start": workload.start or "staggered",
    }
    if several := next(
        (key for key in SEVERAL if traffic["body"].get(key, 1) not in (1, None)), None
    ):
        message = (
            f"with `{several}`, the tokens of several choices would be timed as one; remove it"
        )
        raise refuse(file.where("workloads", name, "body", several), message)
    if workload.type != "replay":
        traffic |= _counts(recipe, workload)
    criteria = Criteria(
        max_error_rate=workload.max_error_rate,
        exact_length=exact_length.items() <= traffic["body"].items(),
        thinking=recipe.thinking,
    )
    if workload.type != "fixed":
        where = file.where("workloads", name, "file" if workload.file else "trace")
        trace = read(_asked(workload, traffic["args"]), where) if not workload.dataset else None
        return _replay(file, name, trace, traffic, criteria)
    load = FixedLoad(
        isl=workload.isl,
        osl=workload.osl,
        range_ratio=float(workload.range_ratio),
        prefix_length=workload.prefix_length,
        **traffic,
    )
    isl, osl = load.prompt_length, load.osl
    criteria = replace(criteria, longest=(isl, osl), max_cache_hit=workload.max_cache_hit)
    return Demand(name, load, criteria, isl, osl, isl + osl + CONTEXT_MARGIN)


def _counts(recipe: Recipe, workload: Workload) -> dict[str, Any]:
    """How many requests a fixed load, or a file of prompts, sends and measures."""
    is_staggered = workload.start != "together"
    has_a_length = workload.requests_per_user or workload.requests or workload.duration
    is_elastic = is_staggered and not has_a_length
    warmup = workload.warmup_per_user
    if warmup is None:
        warmup = 1 if is_staggered or workload.precision else 2
    return {
        "requests_per_user": workload.requests_per_user
        or (ELASTIC_ROUNDS if is_elastic else ROUNDS),
        "warmup_per_user": warmup,
        "precision": workload.precision,
        "elastic": is_elastic,
        "tail_requests": max((parse_target(x).requests_needed for x in recipe.target), default=0),
    }


def _asked(workload: Workload, args: tuple[str, ...]) -> TraceOptions:
    path = workload.file or workload.trace
    assert path
    return TraceOptions(
        path=path,
        format="prompts" if workload.file else workload.format,
        args=args,
        stamped=bool(workload.speeds),
        duration=workload.duration,
        conversations=workload.conversations,
        max_context=workload.max_context,
        osl=workload.osl or None,
        max_osl=workload.max_osl,
        time_unit=workload.time_unit,
    )


def _replay(
    file: RecipeFile, name: str, trace: Trace | None, traffic: dict[str, Any], criteria: Criteria
) -> Demand:
    workload, isl, osl = file.recipe.workloads[name], None, None
    context, conversations = workload.max_context, workload.conversations
    least = context
    source = trace.loader if trace else (workload.dataset or "").replace("-", "_")
    if trace:
        extent = trace.extent
        if extent.verbatim and workload.cache_bust != "none":
            message = "a `payload` is sent as it is, with no marker; set `cache_bust: none`"
            raise refuse(Where(str(workload.trace), extent.verbatim), message)
        isl, osl, least = extent.isl, extent.osl, extent.context
        context = context or int(extent.context * TRACE_DRIFT) + CONTEXT_MARGIN
        if workload.type == "replay" and not (workload.duration or workload.requests):
            conversations = conversations or extent.conversations
        traffic = {**traffic, "turns": trace.requests, "span": extent.span}

    if least:
        longest = isl or max(1, least - 2 * CONTEXT_MARGIN)
        answer = min(
            least - longest, workload.max_osl or least, CONTEXT_MARGIN if not isl else least
        )
        if trace and trace.extent.guessed:  # Nothing is refused on a generous guess.
            criteria = replace(criteria, most_input=longest)
            longest, answer = (
                max(1, longest // GUESS_FACTOR),
                workload.osl or answer // GUESS_FACTOR,
            )
            least = longest + answer
        criteria = replace(criteria, longest=(longest, max(1, answer)))
    if workload.speeds and not (trace and source != "weka"):
        fix = "remove `pace` and `speed`, or use a trace of another format"
        message = f"aiperf plays this only at a concurrency; {fix}"
        raise refuse(file.where("workloads", name, "pace"), message)
    scenario = _scenario(file, name, source, traffic["body"])
    if scenario or (trace and trace.extent.verbatim):
        if workload.start == "staggered":
            message = "a `payload` takes no marker to keep the warm-up apart; set `start: together`"
            raise refuse(file.where("workloads", name, "start"), message)
        traffic = {**traffic, "start": "together"}
    load = ReplayLoad(
        source=source,
        conversations=conversations,
        scenario=scenario,
        cache_bust=workload.cache_bust or ("conversation" if scenario else "point"),
        starts=aiperf.SCENARIO_STARTS if scenario else None,
        think_time=workload.think_time,
        max_osl=workload.max_osl,
        max_context=workload.max_context,
        stamped=bool(workload.speeds),
        files=trace.files if trace else None,
        **traffic,
    )
    return Demand(name, load, criteria, isl, osl, context, least, trace.notes if trace else ())


def _scenario(file: RecipeFile, name: str, source: str, body: Mapping[str, Any]) -> str | None:
    workload, can_run = file.recipe.workloads[name], body.get("ignore_eos") is True
    if workload.scenario == SCENARIO and not can_run:
        message = "the scenario needs a server that takes `ignore_eos`; set `scenario: none`"
        raise refuse(file.where("workloads", name, "scenario"), message)
    suits = aiperf.is_agentic(source) and can_run and workload.duration and workload.think_time
    suits = suits and workload.cache_bust in (None, "conversation")
    suits = suits and workload.start != "staggered"
    return SCENARIO if (workload.scenario or (suits and SCENARIO)) == SCENARIO else None
