"""SGLang, alone, behind its own router, or as a Dynamo worker."""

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

_KINDS = {"tp": "tensor", "pp": "pipeline", "dp": "data", "ep": "expert"}
_PLACED = ("nnodes", "node-rank", "dist-init-addr", "nccl-port", "disaggregation-bootstrap-port")

USUAL_SHARE = 0.85  # of a GPU's memory, roughly: it depends on the GPU and on other flags.
# Without these it shows neither its queues nor what came from its cache.
REPORTS = ("enable-metrics", "enable-cache-report")
# The first release to refuse --enable-dp-attention. Every one before it takes that flag.
ATTN_DP_SIZE = "1.0"
_LAST_OLD_BUILD = "20261030"  # the day of 0.5.23
_LAST_OLD_DYNAMO = "1.7"  # Dynamo's images before this one hold 0.5.


def complete(deployment: Deployment, worker: Worker) -> Worker:
    sizes, typed = worker.parallelism, worker.args.get("enable-dp-attention")
    # Data parallelism is of attention unless the recipe says not, and then tp counts every rank.
    attention = sizes.dp > 1 and typed is not False
    by_size = attention and not typed and not before(deployment.release, ATTN_DP_SIZE)
    parsers = base.parser_flags(deployment)
    if deployment.routing.type == "dynamo" and before(deployment.routing.version, "1.3"):
        parsers.pop("reasoning-parser", None)  # It exits when given both.
    args: dict[str, Any] = {
        "tensor-parallel-size": sizes.tp * sizes.dp if attention else sizes.tp,
        "pipeline-parallel-size": sizes.pp > 1 and sizes.pp,
        "attn-dp-size" if by_size else "data-parallel-size": sizes.dp > 1 and sizes.dp,
        "expert-parallel-size": sizes.ep > 1 and sizes.ep,
        "enable-dp-attention": attention and not by_size,
        **dict.fromkeys(REPORTS, True),
        **parsers,
        **thinking.dynamo_flags(deployment, worker),
        **worker.args,
        **base.context(deployment, worker.args, "context-length"),
    }
    env = dict(worker.env)
    mode = thinking.left_to_set(deployment, worker)
    if mode is not None and deployment.routing.type != "dynamo":
        env["SGLANG_DEFAULT_THINKING"] = str(int(mode))
    return replace(worker, args=args, env=env)


def program(deployment: Deployment, worker: Worker, seat: Seat) -> Program:
    behind_dynamo = deployment.routing.type == "dynamo"
    args = {
        **worker.args,
        "model-path": deployment.model,
        "served-model-name": deployment.served_name,
        "host": "${host}",
        "port": "${engine_port}" if behind_dynamo else "${port}",  # Dynamo has the main one.
        "nccl-port": "${nccl_port}",
    }
    if worker.role != "agg":
        args["disaggregation-mode"] = worker.role
    if worker.role == "prefill":
        args["disaggregation-bootstrap-port"] = "${leader_bootstrap_port}"
    if len(worker.seats) > 1:
        args |= {"nnodes": len(worker.seats), "node-rank": seat.rank}
        args["dist-init-addr"] = "${leader}:${leader_port}"
    module = "dynamo.sglang" if behind_dynamo else "sglang.launch_server"
    health = OWN_HEALTH if seat.rank == 0 and not behind_dynamo else None
    argv = ("${python}", "-m", module, *flags.render(args))
    # Each node tells of its own data-parallel ranks.
    metrics = "/metrics" if worker.parallelism.dp > 1 else None
    env = {"SGLANG_HOST_IP": "${host}"}
    return Program(argv, env, health, registers=seat.rank == 0, metrics=metrics)


def _gpus(args: Args) -> int:
    # Context parallelism of prefill turns attention's data parallelism on by itself.
    shared = args.get("enable-dp-attention") or any(
        v is True and "prefill-c" in f for f, v in args.items()
    )
    replicas = 1 if shared else number(args, "data-parallel-size")
    return number(args, "tensor-parallel-size") * number(args, "pipeline-parallel-size") * replicas


def _memory(args: Args) -> MemoryUse:
    share, offloads = amount(args, "mem-fraction-static"), args.get("enable-hierarchical-cache")
    gigabytes = amount(args, "hicache-size") if offloads else None
    return MemoryUse(
        **common_use(args, args.get("kv-cache-dtype")),
        share=share or USUAL_SHARE,
        most_share=share or 0.95,
        step_tokens=0,  # Its share leaves that room already.
        cache_tokens=number(args, "max-total-tokens", 0) or None,
        cache_shards=number(args, "dcp-size"),
        offload_bytes=1e9 * (gigabytes or 0) * _gpus(args),
        offload_ratio=(amount(args, "hicache-ratio") or 2) if offloads and not gigabytes else 0,
        shares_mlp=bool(args.get("enable-dp-attention") or args.get("attn-dp-size")),
    )


def release_in(image: str) -> str | None:
    """Images are tagged by release, by the day of the build, or by NVIDIA's year and month."""
    name = image.partition("@")[0].rpartition("/")[2]
    if "ai-dynamo" in image:
        return "0.5" if before(re.split("[:+]", name)[-1], _LAST_OLD_DYNAMO) else None
    if found := re.search(r"(?:(?<![a-z])v|(?<![a-z\d.])(?=0\.))(\d\.\d+\.\d+)", name):
        return found[1]
    if found := re.search(r"(?<!\d)20(\d{6})(?!\d)|:(2\d\.\d\d)", name):
        day = "20" + (found[1] or found[2].replace(".", ""))
        return "0.5" if day <= _LAST_OLD_BUILD else None
    return None


def _profiler_request(capture: Capture) -> dict[str, Any]:
    return {
        "output_dir": capture.folder,
        "start_step": capture.start_step,
        "num_steps": capture.steps,
        "activities": ["CPU", "GPU"] if capture.tool == TORCH else ["CUDA_PROFILER"],
        "with_stack": False,
    }


ENGINE = Engine(
    program,
    complete,
    routers=("none", "dynamo", "sglang", "command"),
    derived={
        **base.ADDRESS_FLAGS,
        **dict.fromkeys(_PLACED, "the placement"),
        **dict.fromkeys(("model", "model-path", "served-model-name"), "`model`"),
        "disaggregation-mode": "the topology's shape",
    },
    aliases={
        short + suffix: f"{kind}-parallel-size"
        for short, kind in _KINDS.items()
        for suffix in ("", "-size")
    },
    reset_path=lambda _: "/flush_cache?timeout=3",
    adapter_flag="lora-paths",
    adapters_follow_the_model=True,
    context_flag="context-length",
    gpus=_gpus,
    caches_prefixes=lambda args: not args.get("disable-radix-cache"),
    package="sglang",
    tunables=tunables.SGLANG,
    memory=_memory,
    release_in=release_in,
    profiler=Profiler(request=_profiler_request, key_variable="SGLANG_ADMIN_API_KEY"),
)
