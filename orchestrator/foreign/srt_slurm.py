"""One srt-slurm recipe as a native one."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from infersweep.orchestrator.foreign import srt_benchmarks, srt_cluster, srt_workers
from infersweep.orchestrator.foreign.reader import Reader, Translation, located, rewritten
from infersweep.orchestrator.foreign.srt_benchmarks import benchmark
from infersweep.orchestrator.foreign.srt_workers import LONG, Role
from infersweep.orchestrator.inputs import document, shipped
from infersweep.orchestrator.inputs.document import Table, merge
from infersweep.orchestrator.inputs.errors import refuse, suggest
from infersweep.runners.engines import thinking

ENGINES = ("sglang", "vllm", "trtllm", "mocker")
ROUTERS = {
    "dynamo": "dynamo",
    "sglang": "sglang",
    "sglang-router": "sglang",
    "vllm-router": "vllm",
}
NO_ROUTER = ("vllm", "trtllm_serve", "none")
_IN_PROFILE = "set {} in a native cluster profile"
HINTS = {
    "slurm": _IN_PROFILE.format("`account`, `partition` and `time_limit`"),
    "frontend.nginx_container": _IN_PROFILE.format("`service_image`"),
    "benchmark.env.HF_TOKEN": "export it, and it reaches every process",
    "benchmark.env.HF_": _IN_PROFILE.format("`env`"),
    "benchmark.use_chat_template": "aiperf always sends chat requests",
    "benchmark.custom_tokenizer": "if aiperf cannot load the model's, --set `model.tokenizer`",
    "benchmark.client_placement": "clients run on the first node",
    "infra.etcd_nats_dedicated_node": "services run on the first node",
    "profiling": "every worker is traced for its steps, under the benchmark's own load",
    "identity": "the run records versions itself",
}


def is_recipe(root: Table) -> bool:
    return "topologies" not in root and bool(root.keys() & {"resources", "base"})


def translate(root: Table) -> Translation:
    reader = Reader(_first_layout(root))
    engine = reader.text("backend.type", "sglang").lower()
    if engine not in ENGINES:
        raise refuse(
            reader.where("backend.type"), f"`{engine}` is not known; {suggest(engine, ENGINES)}"
        )
    per_node = reader.number("resources.gpus_per_node", 4) or 4
    roles, load = srt_workers.roles(reader, engine, per_node), benchmark(reader)
    topology = _topology(reader, roles, per_node)
    users = "max_concurrency" if load.request_rate else "concurrency"
    topology |= {users: load.concurrency, "request_rate": load.request_rate}
    topology["kinds"] = ["eval"] if load.eval else None
    missing, model = dict(load.missing), _model(reader, roles)
    native = {
        "version": 1,
        "name": reader.required("name"),
        "model": model,
        "image": _image(reader),
        "engine": engine,
        "router": _router(reader, topology, missing),
        "thinking": thinking.of_server(
            *(located(roles[-1].settings[k], root.where) for k in ("args", "env"))
        ),
        "gpus_per_node": per_node,
        "labels": {"hardware": reader.text("resources.gpu_type")},
        "acceptance": _acceptance(str(model["id"]), roles[-1]),
        "mooncake": _mooncake(reader),
        "setup": _setup(reader, missing),
        "slurm": srt_cluster.of_recipe(reader),
        "workloads": {load.name: load.workload},
        "topologies": [
            located({**topology, "missing": missing or None}, reader.where("resources"))
        ],
        "eval": load.eval,
        "profiling": srt_benchmarks.of_recipe(reader),
        "timeouts": {"startup": _startup_seconds(reader)},
    }
    reader.take("schema")
    reader.take("infra.nats_max_payload_mb")  # NATS gets the most that it allows.
    for path in ("resources.het_jobs", "infra.etcd_nats_dedicated_node", "enable_config_dump"):
        reader.accept(path, "false")
    reader.accept("frontend.orchestrator_placement", "head")
    reader.accept("benchmark.client_placement", "head")
    sweep = reader.take("sweep") if isinstance(reader.peek("sweep"), str) else ""
    return replace(reader.finish(native, HINTS), sweep=sweep)


def _first_layout(root: Table) -> Table:
    """`schema: 2` spells the same things by role."""
    if not root.keys() & {"roles", "engine"}:
        return root
    reader = Reader(root)
    engine = reader.peek("engine")
    backend: dict[str, Any] = dict(engine) if isinstance(engine, dict) else {"type": engine}
    resources, left = {}, {}
    for name in LONG.keys() & reader.table("roles").keys():
        role = dict(reader.table(f"roles.{name}"))
        nodes = role.pop("nodes", None)
        resources[f"{name}_nodes"] = 0 if nodes == "colocate" else nodes
        resources[f"{name}_workers"] = role.pop("workers", 1)
        resources[f"gpus_per_{name}"] = role.pop("gpus", None)
        backend[f"{LONG[name]}_environment"] = role.pop("env", None)
        backend.setdefault(f"{backend['type'] or 'sglang'}_config", {})[LONG[name]] = role.pop(
            "args", None
        )
        if events := role.pop("kv_events", None):
            backend.setdefault("kv_events_config", {})[LONG[name]] = events
        left[name] = role
    source = {
        "version": reader.peek("dynamo.source.pypi"),
        "hash": reader.peek("dynamo.source.rev"),
    }
    source["wheel"] = reader.peek("dynamo.source.wheel")
    moved = located(
        {"backend": backend, "resources": resources, "roles": left, "dynamo": source}, root.where
    )
    moved["dynamo"]["source"] = None
    kept = Table(root.where, (item for item in root.items() if item[0] not in ("roles", "engine")))
    merged: Table = merge(kept, moved)
    return merged


def _topology(reader: Reader, roles: Sequence[Role], per_node: int) -> dict[str, Any]:
    first, total = roles[0], sum(role.workers * role.gpus for role in roles)
    colocated = reader.switch("backend.allow_prefill_decode_colocation")
    across = reader.switch("backend.allow_prefill_decode_colocation_across_nodes")
    shares = reader.peek("resources.decode_nodes") == "0" or (
        colocated and (across or total <= per_node)
    )
    spread = reader.switch("resources.spread_workers")
    _check_nodes(reader, roles, per_node, shares)
    topology: dict[str, Any] = {
        "shape": "agg" if first.workers == 1 else f"{first.workers}agg",
        **first.settings,
    }
    if first.name == "prefill":
        topology = {
            "shape": f"{first.workers}p{roles[1].workers}d",
            **{r.name: r.settings for r in roles},
        }
    topology["placement"] = "spread" if spread else "packed" if shares else "separate"
    if reader.text("backend.dp_launch_mode") == "per_gpu":
        topology["dp_launch"] = "per_rank"
    apart = sum(role.workers * math.ceil(role.gpus / per_node) for role in roles)
    nodes = apart if spread else math.ceil(total / per_node)
    routers = reader.number("frontend.num_additional_frontends", 9) + 1
    several = reader.switch("frontend.enable_multiple_frontends", True) and min(routers, nodes) > 1
    topology["router"] = {"replicas": min(routers, nodes) if several else None}
    return topology


def _check_nodes(reader: Reader, roles: Sequence[Role], per_node: int, shares: bool) -> None:
    """srt-slurm asks for just these nodes, and fails once it has them."""
    asked = sum(reader.number(f"resources.{role.name}_nodes") for role in roles)
    gpus = [role.workers * role.gpus for role in roles]
    needed = sum(math.ceil(each / per_node) for each in ([sum(gpus)] if shares else gpus))
    if 0 < asked < needed:
        message = f"it asks for {asked} node(s), but its workers need {needed} and get them"
        reader.note("node-count", "resources", message)


def _model(reader: Reader, roles: Sequence[Role]) -> dict[str, Any]:
    path = reader.required("model.path")
    names = [role.served_name for role in roles if role.served_name]
    if len(set(names)) > 1:
        reader.note(
            "not-honoured", "backend", f"the roles name the model differently; all serve {names[0]}"
        )
    return {
        "id": rewritten(path, path.removeprefix("hf:")),
        "precision": reader.text("model.precision"),
        "served_name": names[0] if names else Path(path.removeprefix("hf:")).name,
    }


def _image(reader: Reader) -> Any:
    image = reader.text("model.container")
    return rewritten(image, image.removeprefix("docker://").replace("#", "/")) if image else None


def _router(
    reader: Reader, topology: dict[str, Any], missing: dict[str, str]
) -> dict[str, Any] | None:
    kind = reader.text("frontend.type", "dynamo")
    if kind == "vllm" and topology["shape"] != "agg":
        kind = "vllm-router"  # One server needs no router, but several cannot do without.
    if kind != "dynamo":
        reader.accept("dynamo.install", "false")
    if kind not in ROUTERS:
        del topology["router"]
        if kind not in NO_ROUTER:
            missing["router"] = (
                f"the `{kind}` frontend is not built in; give it as a `command` router"
            )
        return None
    args = srt_workers.flags(reader, reader.table("frontend.args"))
    env = srt_workers.environment(reader.table("environment"), reader.table("frontend.env"))
    topology["router"] |= {"args": args or None, "env": env or None}
    header = reader.text("frontend.nginx_session_affinity_header", "X-Dynamo-Session-ID")
    router = {
        "type": ROUTERS[kind],
        "affinity": header if reader.switch("frontend.nginx_session_affinity") else None,
    }
    if kind == "dynamo":
        if (plane := reader.text("dynamo.request_plane", "tcp")) != "tcp":
            topology["router"]["args"] = {**args, "request-plane": plane}
        version = reader.text("dynamo.wheel") or reader.text("dynamo.version")
        commit = reader.text("dynamo.hash") or (
            reader.switch("dynamo.top_of_tree") and "its main branch"
        )
        install = reader.switch("dynamo.install", True)
        if commit and install:
            missing["dynamo"] = (
                f"Dynamo would be built from {commit}; put that in the image or `setup`"
            )
        # Of a release that is not named, nothing is known but that srt-slurm gave it NATS.
        unknown = not version and reader.peek("backend.type") != "mocker"
        router |= {
            "version": version,
            "install": (install and not commit) or None,
            "nats": unknown or None,
        }
    return router


def _mooncake(reader: Reader) -> dict[str, Any] | None:
    if reader.peek("backend.mooncake_kv_store") is None:
        return None
    return {
        "config": reader.table("backend.mooncake_kv_store.store_config") or None,
        "options": reader.items("backend.mooncake_kv_store.master_extra_args") or None,
        "image": reader.text("backend.mooncake_kv_store.container"),
    }


def _setup(reader: Reader, missing: dict[str, str]) -> list[str] | None:
    """srt-slurm keeps such scripts in `configs` or its `patches`, at the top of its checkout."""
    if not (name := reader.text("setup_script")):
        return None
    above = Path(reader.root.where.file).resolve().parents
    for folder in (top / own for top in above for own in ("configs", "configs/patches")):
        if (script := folder / name).is_file():
            return [f"bash <<'END_OF_SETUP'\n{script.read_text(errors='replace')}\nEND_OF_SETUP"]
    missing["setup"] = f"there is no configs/{name} above the recipe; put it there"
    return None


def _startup_seconds(reader: Reader) -> int:
    attempts = reader.number("health_check.max_attempts", 180)
    return attempts * reader.number("health_check.interval_seconds", 10)


def _acceptance(model: str, role: Role) -> Table | None:
    """A shipped family's table, for the linter to check a pinned length against."""
    if "synthetic_acceptance_length" not in str(role.settings["args"].get("speculative-config")):
        return None
    spelled = re.sub(r"[^a-z0-9]", "", model.lower())
    return next((table for name, table in _tables().items() if name in spelled), None)


@cache
def _tables() -> dict[str, Table]:
    families = {
        path.stem: document.read(path) for path in (shipped.RECIPES / "families").glob("*.yaml")
    }
    return {
        re.sub(r"[^a-z0-9]", "", n): f["acceptance"]
        for n, f in families.items()
        if "acceptance" in f
    }
