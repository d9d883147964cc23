"""From a recipe's workloads to loads, with their traces read and checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.inputs.document import merge
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.identity import files_digest
from infersweep.orchestrator.model.plan import Gates
from infersweep.orchestrator.recipe.schema import Recipe, RecipeFile
from infersweep.orchestrator.recipe.settings import resolve_now
from infersweep.orchestrator.recipe.workloads import Workload
from infersweep.runners import flags, thinking
from infersweep.runners.clients import aiperf, traces
from infersweep.runners.clients.aiperf import SCENARIO, WEKA_DATASETS
from infersweep.runners.engines import ENGINES
from infersweep.runners.loads import Files, FixedLoad, Load, ReplayLoad

# Room for the chat template, as InferenceX leaves it.
CONTEXT_MARGIN = 256
# A trace's text is made from token counts, and grows a little when it is tokenized again.
TRACE_DRIFT = 1.05


@dataclass(frozen=True)
class Demand:
    """A load, and the lengths that a server needs to serve it. None is unknown."""

    name: str
    load: Load
    gates: Gates
    isl: int | None
    osl: int | None
    context: int | None
    least_context: int | None = None  # with no margin


def request_body(recipe: Recipe, base: Mapping[str, Any], typed: Mapping[str, Any]) -> Any:
    """What every request carries. The thinking mode reaches all clients through here."""
    body = dict(base)
    if recipe.thinking is not None:
        body["chat_template_kwargs"] = thinking.template_kwargs(recipe.thinking)
    return resolve_now(merge(body, dict(typed)))


def demand(file: RecipeFile, name: str) -> Demand:
    recipe = file.recipe
    workload = recipe.workloads[name]
    exact_length = ENGINES[recipe.engine or "command"].exact_length
    traffic = {
        "body": request_body(recipe, exact_length, workload.body),
        "args": flags.render(resolve_now(workload.client_args)),
        "env": {key: templates.expand_now(v) for key, v in workload.client_env.items() if v},
    }
    gates = Gates(
        max_error_rate=workload.max_error_rate,
        exact_length=exact_length.items() <= traffic["body"].items(),
        thinking=recipe.thinking,
    )
    if workload.type == "replay":
        return _replay(file, name, workload, traffic, gates)
    isl, osl = workload.isl, workload.osl
    load = FixedLoad(
        isl=isl,
        osl=osl,
        range_ratio=float(workload.range_ratio),
        requests_per_user=workload.requests_per_user,
        warmup_per_user=workload.warmup_per_user,
        **traffic,
    )
    gates = replace(gates, longest=(isl, osl), max_cache_hit=workload.max_cache_hit)
    return Demand(name, load, gates, isl, osl, isl + osl + CONTEXT_MARGIN)


def _replay(
    file: RecipeFile, name: str, workload: Workload, traffic: dict[str, Any], gates: Gates
) -> Demand:
    isl = osl = files = None
    context, conversations = workload.max_context, workload.conversations
    least = context
    source = (workload.dataset or "").replace("-", "_")
    if trace := workload.trace:
        source = workload.format or ("mooncake" if trace.suffix.lower() == ".jsonl" else "weka")
        where = file.where("workloads", name, "trace")
        block = aiperf.block_size(traffic["args"])
        files, extent = _read_trace(trace, source, workload.max_context, block, where)
        if extent.verbatim and workload.cache_bust != "none":
            message = "a `payload` is sent as it is, with no marker; set `cache_bust: none`"
            raise refuse(Where(str(trace), extent.verbatim), message)
        isl, osl, least = extent.isl, extent.osl, extent.context
        context = context or int(extent.context * TRACE_DRIFT) + CONTEXT_MARGIN
        conversations = conversations or (None if workload.duration else extent.conversations)

    if least:
        longest = isl or max(1, least - 2 * CONTEXT_MARGIN)
        answer = min(
            least - longest, workload.max_osl or least, CONTEXT_MARGIN if not isl else least
        )
        gates = replace(gates, longest=(longest, max(1, answer)))
    can_run_scenario = traffic["body"].get("ignore_eos") is True
    if workload.scenario == SCENARIO and not can_run_scenario:
        message = "the scenario needs a server that takes `ignore_eos`; set `scenario: none`"
        raise refuse(file.where("workloads", name, "scenario"), message)
    agentic = source == "weka" or source.startswith(WEKA_DATASETS)
    suits = agentic and can_run_scenario and workload.duration and workload.think_time
    suits = suits and workload.cache_bust in (None, "conversation")
    scenario = SCENARIO if (workload.scenario or (suits and SCENARIO)) == SCENARIO else None
    load = ReplayLoad(
        source=source,
        files=files,
        duration=workload.duration,
        conversations=conversations,
        scenario=scenario,
        cache_bust=workload.cache_bust or ("conversation" if scenario else "point"),
        starts=aiperf.SCENARIO_STARTS if scenario else None,
        think_time=workload.think_time,
        max_osl=workload.max_osl,
        max_context=workload.max_context,
        **traffic,
    )
    return Demand(name, load, gates, isl, osl, context, least)


def _read_trace(
    trace: Path, format: str, max_context: int | None, block: int, where: Where
) -> tuple[Files, traces.Extent]:
    if not trace.exists():
        raise refuse(where, f"there is no {trace}; give a path relative to this file")
    members = sorted(trace.glob("*.json")) if trace.is_dir() else [trace]
    if not members or (trace.is_dir() and format != "weka"):
        message = f"{trace} is no {format} trace; name a file, or a folder of WEKA *.json files"
        raise refuse(where, message)
    try:
        extent = traces.measure(format, members, max_context, block)
        names = tuple(dict.fromkeys(str(p.relative_to(trace.parent)) for p in (trace, *members)))
        parsed = names[-len(members) :]
        digest = files_digest(trace.parent, names, parsed)
        return Files(str(trace.parent), names, digest, parsed), extent
    except traces.BadTrace as error:
        raise refuse(Where(str(error.file), error.line), str(error)) from error
    except OSError as error:
        raise refuse(where, f"{error.filename}: {error.strerror}; make it readable") from error
