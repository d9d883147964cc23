"""vLLM, alone or as a Dynamo worker."""

import math
import re
from dataclasses import replace
from typing import Any

from infersweep.runners import flags
from infersweep.runners.engines import base, thinking, tunables
from infersweep.runners.engines.base import Engine, number
from infersweep.runners.engines.memory import MemoryUse, amount, common_use
from infersweep.runners.launch import OWN_HEALTH, Args, Deployment, Program, Seat, Worker
from infersweep.runners.profilers import TORCH, Capture, Profiler
from infersweep.runners.releases import before
from infersweep.runners.routers import dynamo
from infersweep.runners.routers import vllm as router

# Leaving one of these out does not turn it off.
ON_BY_DEFAULT = ("enable-prefix-caching", "enable-chunked-prefill", "async-scheduling")
SIZE_FLAGS = tuple(
    f"{kind}-parallel-size" for kind in ("tensor", "pipeline", "data", "prefill-context")
)
SHORT_FLAGS = {
    "q": "quantization",
    "n": "nnodes",
    "r": "node-rank",
    "ep": "enable-expert-parallel",
    "dcp": "decode-context-parallel-size",
    "pcp": "prefill-context-parallel-size",
    "dpa": "data-parallel-address",
    "dpb": "data-parallel-backend",
    "dpe": "data-parallel-external-lb",
    "dph": "data-parallel-hybrid-lb",
    "dpl": "data-parallel-size-local",
    "dpm": "data-parallel-multi-port-external-lb",
    "dpn": "data-parallel-rank",
    "dpp": "data-parallel-rpc-port",
    "dpr": "data-parallel-start-rank",
    "ac": "attention-config",
    "asc": "api-server-count",
    "cc": "compilation-config",
    "dc": "diffusion-config",
    "sc": "speculative-config",
}
USUAL_SHARE = 0.92  # of a GPU's memory. Earlier releases took 0.9.
NIXL = {"kv_connector": "NixlConnector", "kv_role": "kv_both"}
KV_ROLES = {"prefill": "kv_producer", "decode": "kv_consumer"}
_PLACED = ("nnodes", "node-rank", "master-addr", "master-port", "headless", "device-ids")
_PLACED_DP = ("size-local", "start-rank", "rank", "address", "rpc-port")


def complete(deployment: Deployment, worker: Worker) -> Worker:
    sizes, routing = worker.parallelism, deployment.routing
    args: dict[str, Any] = {
        "tensor-parallel-size": sizes.tp,
        "pipeline-parallel-size": sizes.pp > 1 and sizes.pp,
        "data-parallel-size": sizes.dp > 1 and sizes.dp,
        "enable-expert-parallel": sizes.ep > 1,
        **base.parser_flags(deployment),
        **thinking.dynamo_flags(deployment, worker),
    }
    if "tool-call-parser" in args:
        args["enable-auto-tool-choice"] = True
    behind_dynamo, mode = routing.type == "dynamo", thinking.left_to_set(deployment, worker)
    if mode is not None and not behind_dynamo:
        args["default-chat-template-kwargs"] = thinking.template_kwargs(mode)
    # Dynamo's earlier releases chose the connector themselves.
    if worker.role != "agg" and not (behind_dynamo and before(routing.version, dynamo.MODE_FLAG)):
        args["kv-transfer-config"] = {**NIXL, "kv_role": KV_ROLES[worker.role]}
    args |= {**worker.args, **base.context(deployment, worker.args, "max-model-len")}
    args |= {f"no-{flag}": True for flag in ON_BY_DEFAULT if args.get(flag) is False}
    return replace(worker, args=args)


def program(deployment: Deployment, worker: Worker, seat: Seat) -> Program:
    behind_dynamo = deployment.routing.type == "dynamo"
    args = {**_spanning(worker, seat, behind_dynamo), **worker.args}
    args["served-model-name"] = deployment.served_name
    serves = not args.get("headless")
    env = {"VLLM_HOST_IP": "${host}", "VLLM_NO_USAGE_STATS": "1"}
    if worker.role != "agg" or "Nixl" in str(args.get("kv-transfer-config")):
        env |= {
            "VLLM_NIXL_SIDE_CHANNEL_HOST": "${host}",
            "VLLM_NIXL_SIDE_CHANNEL_PORT": "${nixl_port}",
        }
    if router.pushes_kv(worker):
        env["VLLM_MOONCAKE_BOOTSTRAP_PORT"] = "${leader_bootstrap_port}"
    if behind_dynamo:
        env["DYN_VLLM_KV_EVENT_PORT"] = "${events_port}"
        args |= {"model": deployment.model, **dynamo.role_flags(deployment.routing, worker.role)}
        return Program(
            ("${python}", "-m", "dynamo.vllm", *flags.render(args)), env, registers=serves
        )
    if serves:
        args |= {"host": "${host}", "port": "${port}"}
    argv = ("vllm", "serve", deployment.model, *flags.render(args))
    return Program(argv, env, OWN_HEALTH if serves else None, registers=serves)


def _spanning(worker: Worker, seat: Seat, behind_dynamo: bool) -> dict[str, Any]:
    """The flags by which the processes of one worker find each other."""
    dp = number(worker.args, "data-parallel-size")
    local = len(seat.gpus) * dp // worker.parallelism.gpus  # whole ranks on this seat
    args: dict[str, Any] = {}
    if dp > 1 and local and (behind_dynamo or len(worker.seats) > 1):
        args["data-parallel-address"] = "${leader}"
        args["data-parallel-rpc-port"] = "${leader_rpc_port}"
    if len(worker.seats) > 1 and not local:
        args |= {"nnodes": len(worker.seats), "node-rank": seat.rank, "headless": seat.rank > 0}
        args |= {"master-addr": "${leader}", "master-port": "${leader_port}"}
    elif args and worker.per_rank:
        args["data-parallel-rank"] = seat.rank
    elif args:
        # Dynamo routes to each node itself. Alone, the head serves for all.
        args |= {"data-parallel-size-local": local, "data-parallel-hybrid-lb": behind_dynamo}
        if behind_dynamo or seat.rank:
            args |= {"data-parallel-start-rank": seat.rank * local, "headless": not behind_dynamo}
    return args


def _gpus(args: Args) -> int:
    return math.prod(number(args, flag) for flag in SIZE_FLAGS)


def _caches_prefixes(args: Args) -> bool:
    return not args.get("no-enable-prefix-caching")


def _memory(args: Args) -> MemoryUse:
    share = amount(args, "gpu-memory-utilization")
    fixed = number(args, "kv-cache-memory-bytes", 0) or number(args, "kv-cache-memory", 0)
    blocks = number(args, "num-gpu-blocks-override", 0)
    return MemoryUse(
        **common_use(args, args.get("kv-cache-dtype")),
        share=share or USUAL_SHARE,
        most_share=1 if fixed or blocks else share or USUAL_SHARE + 0.01,
        step_tokens=number(args, "max-num-batched-tokens", 8192),
        cache_bytes=fixed or None,
        cache_tokens=blocks * number(args, "block-size", 16) or None,
        cache_shards=number(args, "decode-context-parallel-size", number(args, "dcp")),
        context=number(args, "max-model-len", 0),
        sequences=number(args, "max-num-seqs", 1024),
        offload_bytes=2**30 * (amount(args, "kv-offloading-size") or 0),
    )


def _reset_path(worker: Worker) -> str | None:
    """It is among the routes for development, which let anyone run code, so we do not open it."""
    if worker.env.get("VLLM_SERVER_DEV_MODE", "0") == "0":
        return None
    connector = str(worker.args.get("kv-transfer-config", ""))
    offloads = worker.args.get("kv-offloading-size") or re.search("Offload|Store|Cache", connector)
    return "/reset_prefix_cache" + ("?reset_external=true" if offloads else "")


def _profiler_flags(capture: Capture) -> Args:
    config: dict[str, Any] = {"profiler": "cuda"}
    if capture.tool == TORCH:
        config = {"profiler": "torch", "torch_profiler_dir": capture.folder}
        # The frontend counts no steps, and Python's stacks make a trace many times larger.
        config |= {"ignore_frontend": True, "torch_profiler_with_stack": False}
    steps = {"delay_iterations": capture.start_step, "max_iterations": capture.steps}
    return {"profiler-config": config | steps}


ENGINE = Engine(
    program,
    complete,
    routers=("none", "dynamo", "vllm", "sglang", "command"),
    derived={
        **base.ADDRESS_FLAGS,
        **dict.fromkeys((*_PLACED, *(f"data-parallel-{x}" for x in _PLACED_DP)), "the placement"),
        **dict.fromkeys(("model", "served-model-name"), "`model`"),
        "disaggregation-mode": "the topology's shape",
    },
    aliases={"tp": SIZE_FLAGS[0], "pp": SIZE_FLAGS[1], "dp": SIZE_FLAGS[2]},
    reset_path=_reset_path,
    adapter_flag="lora-modules",
    context_flag="max-model-len",
    gpus=_gpus,
    caches_prefixes=_caches_prefixes,
    memory=_memory,
    package="vllm",
    tunables=tunables.VLLM,
    profiler=Profiler(flags=_profiler_flags, request=lambda _: {}),
)
