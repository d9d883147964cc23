"""From a recipe's workloads to loads, with their traces read and checked."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.inputs.document import merge
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.plan import Criteria
from infersweep.orchestrator.model.targets import bearing_on, parse_target
from infersweep.orchestrator.planning.loads import mixes
from infersweep.orchestrator.planning.loads.demands import Demand
from infersweep.orchestrator.planning.loads.traces import (
    TRACE_DRIFT,
    Reader,
    Trace,
    TraceOptions,
    read_trace,
)
from infersweep.orchestrator.recipe.lengths import mean_of
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile
from infersweep.orchestrator.recipe.settings import resolve_now
from infersweep.orchestrator.recipe.workloads import Workload
from infersweep.runners import flags
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.clients.aiperf.command import SCENARIO
from infersweep.runners.clients.prompt_files import ends_by_itself
from infersweep.runners.clients.traces import OTHER_CLASS, Extent
from infersweep.runners.drivers.mixes import STRATA, Lengths
from infersweep.runners.engines import ENGINES, thinking
from infersweep.runners.loads import TURN_TOKENS, FixedLoad, ReplayLoad

# Room for the chat template, as InferenceX leaves it.
CONTEXT_MARGIN = 256
# The most by which the guess of a text's tokens may be too high.
GUESS_FACTOR = 4
# The requests for each user, where a recipe gives none. Staggered users send up to three more
# around their window, and so no more in all than users who start together.
ROUNDS, ELASTIC_ROUNDS = 10, 9
# An answer that comes back as history may have this many times its tokens, once it has been text.
ANSWER_DRIFT = 1.5
SEVERAL = ("n", "best_of")


def request_body(recipe: Recipe, base: Mapping[str, Any], typed: Mapping[str, Any]) -> Any:
    """What every request carries. The thinking mode reaches all clients through here."""
    body = dict(base)
    if recipe.thinking is not None:
        body["chat_template_kwargs"] = thinking.template_kwargs(recipe.thinking)
    return resolve_now(merge(body, dict(typed)))


def demand(file: RecipeFile, name: str, read: Reader = read_trace) -> Demand:
    """`read` may remember traces, which the cells of a matrix share."""
    workload = file.recipe.workloads[name]
    classes: dict[str, tuple[float, Demand]] = {}
    for member, share in workload.of.items():
        classes[member] = share, _alone(file, member, mixes.member(file, name, member), read)
    if workload.file:
        classes = _classes_of_lines(file, name, read)
    if not classes:
        return _alone(file, name, workload, read)
    return mixes.demand(file, name, classes, _traffic(file, name, workload))


def _classes_of_lines(file: RecipeFile, name: str, read: Reader) -> dict[str, tuple[float, Demand]]:
    """Empty unless a line of the file names its class."""
    workload, counts = file.recipe.workloads[name], Counter[str]()
    asked = _asked(workload, _traffic(file, name, workload)["args"])
    trace = read(asked, where := file.where("workloads", name, "file"))
    if not any(named := trace.extent.variety.classes):
        return {}
    for load_class, count in named.items():
        counts[load_class or OTHER_CLASS] += count
    if len(counts) > mixes.MOST_CLASSES:
        said = f"its lines name {len(counts)} classes, and a mix has at most {mixes.MOST_CLASSES}"
        raise refuse(where, f"{said}; if `class` means something else there, rename it")
    alone = partial(_alone, file, name, workload, read)
    return {own: (count / counts.total(), alone(own)) for own, count in sorted(counts.items())}


def _alone(
    file: RecipeFile, name: str, workload: Workload, read: Reader, only: str | None = None
) -> Demand:
    """Of a file of prompts, it may be `only` one class."""
    traffic = _traffic(file, name, workload)
    exact_length = ENGINES[file.recipe.engine or "command"].exact_length
    criteria = Criteria(
        max_error_rate=workload.max_error_rate,
        exact_length=exact_length.items() <= traffic["body"].items(),
        thinking=file.recipe.thinking,
    )
    if workload.type == "fixed":
        return _fixed(file, name, workload, traffic, replace(criteria, random_text=True))
    where = file.where("workloads", name, "file" if workload.file else "trace")
    trace = None
    if not workload.dataset:
        trace = read(replace(_asked(workload, traffic["args"]), only=only), where)
    return _replay(file, name, workload, trace, traffic, criteria)


def _traffic(file: RecipeFile, name: str, workload: Workload) -> dict[str, Any]:
    """The fields that all kinds of load have."""
    recipe = file.recipe
    has_lengths = workload.osl or workload.type == "replay"
    is_forced = has_lengths and not ends_by_itself(resolve_now(workload.body))
    exact_length = ENGINES[recipe.engine or "command"].exact_length if is_forced else {}
    body = request_body(recipe, exact_length, workload.body)
    if several := next((key for key in SEVERAL if body.get(key, 1) not in (1, None)), None):
        said = f"with `{several}`, the tokens of several choices would be timed as one"
        raise refuse(file.where("workloads", name, "body", several), f"{said}; remove it")
    return {
        "body": body,
        "args": flags.render(resolve_now(workload.client_args)),
        "env": {key: templates.expand_now(v) for key, v in workload.client_env.items() if v},
        "goodput": workload.goodput.model_dump(exclude_none=True) if workload.goodput else {},
        "burstiness": workload.gap_shape,
        "requests": workload.requests,
        "duration": workload.duration,
        "start": workload.start or "staggered",
        **({} if workload.type == "replay" else _counts(recipe, name, workload)),
    }


def _fixed(
    file: RecipeFile, name: str, workload: Workload, traffic: Mapping[str, Any], criteria: Criteria
) -> Demand:
    load = FixedLoad(
        isl=mean_of(workload.isl),
        osl=mean_of(workload.osl),
        isl_distribution=workload.isl if isinstance(workload.isl, Lengths) else None,
        osl_distribution=workload.osl if isinstance(workload.osl, Lengths) else None,
        range_ratio=float(workload.range_ratio),
        prefix_length=workload.prefix_length,
        conversation_turns=workload.turns,
        think_seconds=workload.think_seconds,
        adapters=tuple(workload.adapters),
        **traffic,
    )
    if load.has_distributions:
        load = replace(load, tail_requests=max(load.tail_requests, STRATA))
    isl, osl = load.longest_prompt, load.outputs.most
    criteria = replace(
        criteria, longest=(isl, osl), max_cache_hit=workload.max_cache_hit, models=load.adapters
    )
    drift = (workload.turns - 1) * (TURN_TOKENS + round((ANSWER_DRIFT - 1) * osl))
    adapters = dict.fromkeys(load.adapters, file.where("workloads", name, "adapters"))
    context = isl + osl + drift + CONTEXT_MARGIN
    return Demand(name, load, criteria, isl, osl, context, adapters=adapters, turns=workload.turns)


def _counts(recipe: Recipe, name: str, workload: Workload) -> dict[str, Any]:
    """How many requests a load that is no replay sends and measures."""
    is_staggered = workload.start != "together"
    has_a_length = workload.requests_per_user or workload.requests or workload.duration
    is_elastic = is_staggered and not has_a_length
    warmup = workload.warmup_per_user
    if warmup is None:
        warmup = 1 if is_staggered or workload.precision else 2
    targets = bearing_on(map(parse_target, recipe.target), name)
    return {
        "requests_per_user": workload.requests_per_user
        or (ELASTIC_ROUNDS if is_elastic else ROUNDS),
        "warmup_per_user": warmup,
        "precision": workload.precision,
        "elastic": is_elastic,
        "tail_requests": max((target.requests_needed for target in targets), default=0),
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
        osl=mean_of(workload.osl) or None,
        max_osl=workload.max_osl,
        time_unit=workload.time_unit,
    )


def _replay(
    file: RecipeFile,
    name: str,
    workload: Workload,
    trace: Trace | None,
    traffic: dict[str, Any],
    criteria: Criteria,
) -> Demand:
    isl = osl = None
    context, conversations = workload.max_context, workload.conversations
    least = context
    source = trace.loader if trace else (workload.dataset or "").replace("-", "_")
    is_made_up = not trace.extent.guessed if trace else aiperf.is_agentic(source)
    criteria = replace(criteria, random_text=is_made_up)
    if trace:
        extent = trace.extent
        if extent.verbatim and workload.cache_bust != "none":
            message = "a `payload` is sent as it is, with no marker; set `cache_bust: none`"
            raise refuse(Where(str(workload.trace), extent.verbatim), message)
        isl, osl, least = extent.isl, extent.osl, extent.context
        context = context or _context_for(workload, extent)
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
                min(trace.extent.variety.lengths) if workload.file else answer // GUESS_FACTOR,
            )
            least = longest + answer
        criteria = replace(criteria, longest=(longest, max(1, answer)))
    if workload.speeds and not (trace and source != "weka"):
        fix = "remove `pace` and `speed`, or use a trace of another format"
        message = f"aiperf plays this only at a concurrency; {fix}"
        raise refuse(file.where("workloads", name, "pace"), message)
    scenario = _scenario(file, name, workload, source, traffic["body"])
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
        think_time=bool(workload.think_time),
        max_osl=workload.max_osl,
        max_context=workload.max_context,
        stamped=bool(workload.speeds),
        files=trace.files if trace else None,
        **traffic,
    )
    found = Demand(name, load, criteria, isl, osl, context, least)
    return _with_its_file(found, load, trace) if trace else found


def _context_for(workload: Workload, extent: Extent) -> int | None:
    """None if an answer has no limit, for then any context of ours could cut it off."""
    if workload.file and 0 in extent.variety.lengths:
        return None
    return int(extent.context * TRACE_DRIFT) + extent.variety.media + CONTEXT_MARGIN


def _with_its_file(demand: Demand, load: ReplayLoad, trace: Trace) -> Demand:
    """The demand, with what the file's own lines ask for."""
    extent, variety = trace.extent, trace.extent.variety
    criteria = replace(demand.criteria, models=tuple(variety.models))
    if load.is_of_prompts:
        is_uneven = variety.end_by_themselves or variety.lengths != {load.osl}
        load = replace(load, is_uneven=is_uneven)
        criteria = replace(
            criteria, exact_length=criteria.exact_length and not variety.end_by_themselves
        )
    path = str(Path(trace.files.root, trace.files.names[0]))
    return replace(
        demand,
        load=load,
        criteria=criteria,
        notes=trace.notes,
        adapters={name: Where(path, line) for name, line in variety.models.items()},
        turns=max(1, round(extent.requests / extent.conversations)),
    )


def _scenario(
    file: RecipeFile, name: str, workload: Workload, source: str, body: Mapping[str, Any]
) -> str | None:
    can_run = body.get("ignore_eos") is True
    if workload.scenario == SCENARIO and not can_run:
        message = "the scenario needs a server that takes `ignore_eos`; set `scenario: none`"
        raise refuse(file.where("workloads", name, "scenario"), message)
    suits = aiperf.is_agentic(source) and can_run and workload.duration and workload.think_time
    suits = suits and workload.cache_bust in (None, "conversation")
    suits = suits and workload.start != "staggered"
    return SCENARIO if (workload.scenario or (suits and SCENARIO)) == SCENARIO else None
