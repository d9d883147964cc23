"""TensorRT-LLM, under `trtllm-serve` or as a Dynamo worker. Its settings go in a file."""

import json
from dataclasses import replace
from typing import Any

from infersweep.runners import flags
from infersweep.runners.engines import base, thinking
from infersweep.runners.engines.base import Engine, number
from infersweep.runners.engines.memory import MemoryUse, amount, common_use, section
from infersweep.runners.launch import OWN_HEALTH, Args, Deployment, Program, Seat, Worker
from infersweep.runners.profilers import TORCH, Capture, Profiler
from infersweep.runners.releases import before, is_known
from infersweep.runners.routers import dynamo

# Settings of the server around the engine, which only the command line reaches.
_FLAGS = (
    *("dyn-", "request-plane", "event-plane", "publish-"),
    *("tool-parser", "conversation-affinity", "kv-block-size"),
)


def complete(deployment: Deployment, worker: Worker) -> Worker:
    sizes, parsers = worker.parallelism, base.parser_flags(deployment)
    if tools := parsers.pop("tool-call-parser", None):
        parsers["tool-parser"] = tools
    args: dict[str, Any] = {
        # Its only data parallelism is that of attention, across the tensor-parallel ranks.
        "tensor-parallel-size": sizes.tp * sizes.dp,
        "pipeline-parallel-size": sizes.pp,
        **({"enable-attention-dp": True} if sizes.dp > 1 else {}),
        **({"moe-expert-parallel-size": sizes.ep} if sizes.ep > 1 else {}),
        **({"cache-transceiver-config": {"backend": "DEFAULT"}} if worker.role != "agg" else {}),
        **_reports(deployment, worker),
        **parsers,
        **thinking.dynamo_flags(deployment, worker),
        **worker.args,
        **base.context(deployment, worker.args, "max-seq-len"),
    }
    return replace(worker, args=args)


def _reports(deployment: Deployment, worker: Worker) -> dict[str, bool]:
    """The options without which it shows neither its queue nor its cache."""
    routing = deployment.routing
    if routing.type != "dynamo":
        return dict.fromkeys(("return-perf-metrics", "enable-iter-perf-stats"), True)
    has_flag = is_known(routing.version) and not before(routing.version, dynamo.PUBLISH_METRICS)
    is_typed = any(flag.startswith("publish-") for flag in worker.args)
    return {"publish-metrics": True} if has_flag and not is_typed else {}


def program(deployment: Deployment, worker: Worker, seat: Seat) -> Program:
    args = {flag: value for flag, value in worker.args.items() if flag.startswith(_FLAGS)}
    # A recipe's null deletes, so the engine's own is written "null".
    settings = {
        flag.replace("-", "_"): None if value == "null" else value
        for flag, value in worker.args.items()
        if flag not in args and not (value is False and flag == "max-seq-len")
    }
    name = f"trtllm-{worker.role}-${{worker}}.yaml"
    files = {name: json.dumps(settings, indent=1, sort_keys=True)}
    argv: tuple[str, ...]
    if behind_dynamo := deployment.routing.type == "dynamo":
        args |= {"model-path": deployment.model, "served-model-name": deployment.served_name}
        args["extra-engine-args"] = f"${{scratch}}/{name}"
        args["disaggregation-mode"] = worker.role != "agg" and worker.role
        argv = ("${python}", "-m", "dynamo.trtllm", *flags.render(args))
    else:
        args |= {
            "host": "${host}",
            "port": "${port}",
            "extra-llm-api-options": f"${{scratch}}/{name}",
        }
        args |= {"served-model-name": deployment.served_name}
        spelled = {flag.replace("-", "_"): value for flag, value in args.items()}
        argv = ("trtllm-serve", deployment.model, *flags.render(spelled))
    mpi, leads = deployment.in_steps or len(worker.seats) > 1, seat.rank == 0
    env = {"TRTLLM_NO_USAGE_STATS": "1"}
    if "load_balancer" in str(worker.args.get("moe-config")):
        env["TRTLLM_EPLB_SHM_NAME"] = f"eplb-${{job}}-{worker.role}-${{worker}}"
    return Program(
        argv=("trtllm-llmapi-launch", *argv) if mpi else argv,
        env=env,
        health=OWN_HEALTH if leads and not behind_dynamo else None,
        registers=leads,
        files=files,
        mpi=mpi,
        metrics="/prometheus/metrics" if leads and not behind_dynamo else None,
    )


def _caches_prefixes(args: Args) -> bool:
    return section(args, "kv-cache-config").get("enable_block_reuse") is not False


def _gpus(args: Args) -> int:
    tp, pp, cp = (
        number(args, f"{kind}-parallel-size") for kind in ("tensor", "pipeline", "context")
    )
    return tp * pp * cp


def _memory(args: Args) -> MemoryUse:
    cache = section(args, "kv-cache-config")
    return MemoryUse(
        **common_use(args, cache.get("dtype")),
        share=0.97,
        cache_share=amount(cache, "free_gpu_memory_fraction") or 0.9,
        step_tokens=number(args, "max-num-tokens", 8192),
        cache_tokens=number(cache, "max_tokens", 0) or None,
        offload_bytes=number(cache, "host_cache_size", 0) * _gpus(args),
    )


def _profiler_env(capture: Capture) -> dict[str, str]:
    """It counts steps from its own start, so the first is that of the probe for its readiness."""
    first = capture.start_step + 1
    env = {"TLLM_PROFILE_START_STOP": f"{first}-{first + capture.steps}"}
    if capture.tool == TORCH:
        env["TLLM_TORCH_PROFILE_TRACE"] = f"{capture.folder}/trace.json"
    return env


ENGINE = Engine(
    program,
    complete,
    routers=("none", "dynamo", "command"),
    derived={
        **base.ADDRESS_FLAGS,
        **dict.fromkeys(("model", "model-path", "served-model-name"), "`model`"),
        "disaggregation-mode": "the topology's shape",
    },
    aliases={
        "tp-size": "tensor-parallel-size",
        "pp-size": "pipeline-parallel-size",
        "ep-size": "moe-expert-parallel-size",
    },
    context_flag="max-seq-len",
    gpus=_gpus,
    caches_prefixes=_caches_prefixes,
    memory=_memory,
    package="tensorrt-llm",
    profiler=Profiler(env=_profiler_env),
)
