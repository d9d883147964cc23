"""SGLang, alone, behind its own router, or as a Dynamo worker."""

from dataclasses import replace
from typing import Any

from infersweep.runners import flags, thinking
from infersweep.runners.engines import base
from infersweep.runners.engines.base import Engine, number
from infersweep.runners.launch import OWN_HEALTH, Args, Deployment, Program, Seat, Worker
from infersweep.runners.releases import before

_KINDS = {"tp": "tensor", "pp": "pipeline", "dp": "data", "ep": "expert"}
_PLACED = ("nnodes", "node-rank", "dist-init-addr", "nccl-port", "disaggregation-bootstrap-port")


def complete(deployment: Deployment, worker: Worker) -> Worker:
    sizes = worker.parallelism
    # Data parallelism is of attention unless the recipe says not, and then tp counts every rank.
    attention = sizes.dp > 1 and worker.args.get("enable-dp-attention") is not False
    parsers = base.parser_flags(deployment)
    if deployment.routing.type == "dynamo" and before(deployment.routing.version, "1.3"):
        parsers.pop("reasoning-parser", None)  # It exits when given both.
    args: dict[str, Any] = {
        "tensor-parallel-size": sizes.tp * sizes.dp if attention else sizes.tp,
        "pipeline-parallel-size": sizes.pp > 1 and sizes.pp,
        "data-parallel-size": sizes.dp > 1 and sizes.dp,
        "expert-parallel-size": sizes.ep > 1 and sizes.ep,
        "enable-dp-attention": attention,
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
    return Program(argv, {"SGLANG_HOST_IP": "${host}"}, health, registers=seat.rank == 0)


def _gpus(args: Args) -> int:
    # Context parallelism of prefill turns attention's data parallelism on by itself.
    shared = args.get("enable-dp-attention") or any(
        v is True and "prefill-c" in f for f, v in args.items()
    )
    replicas = 1 if shared else number(args, "data-parallel-size")
    return number(args, "tensor-parallel-size") * number(args, "pipeline-parallel-size") * replicas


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
    reset_path="/flush_cache",
    context_flag="context-length",
    gpus=_gpus,
    caches_prefixes=lambda args: not args.get("disable-radix-cache"),
)
