"""An srt-slurm role: its GPUs, its flags and its environment."""

import re
from dataclasses import dataclass
from typing import Any

from infersweep.orchestrator.foreign.reader import FALSE, TRUE, Reader, located, rewritten, whole
from infersweep.orchestrator.inputs.document import Items, Table, Text, respelled, where_of
from infersweep.orchestrator.inputs.errors import Remark, Where, refuse
from infersweep.orchestrator.inputs.templates import escape
from infersweep.runners.engines import ENGINES, sglang, vllm
from infersweep.runners.flags import flag_name
from infersweep.runners.releases import before

LONG = {"prefill": "prefill", "decode": "decode", "agg": "aggregated"}
_PLACEHOLDERS = {"{job_id}": "${job}", "{node}": "${host}", "{run_name}": "${job}"}
_MOCKER_KEYS = (
    *("engine_type", "decode_speedup_ratio", "num_gpu_blocks_override", "max_num_seqs"),
    *("max_num_batched_tokens", "block_size", "num_workers", "startup_time", "preemption_mode"),
    *("kv_transfer_bandwidth", "kv_cache_dtype", "data_parallel_size"),
)


@dataclass(frozen=True)
class Role:
    """`settings` is the role's part of a native topology."""

    name: str
    workers: int
    gpus: int
    served_name: Any
    settings: dict[str, Any]


def roles(reader: Reader, engine: str, per_node: int) -> list[Role]:
    found: list[Role] = []
    for name in LONG:
        nodes, workers = (reader.number(f"resources.{name}_{key}") for key in ("nodes", "workers"))
        gpus = reader.number(f"resources.gpus_per_{name}")
        if workers:
            # Decode workers with no nodes of their own share prefill's, and are as large.
            gpus = gpus or nodes * per_node // workers or (found[0].gpus if found else per_node)
            args = _args(reader, engine, name)
            served = args.pop("served-model-name", None)
            _drop_derived(reader, engine, args)
            sizes = take_sizes(engine, args, gpus, str(reader.peek("model.container")))
            settings = {**sizes, "args": args, "env": _env(reader, name)}
            found.append(Role(name, workers, gpus, served, settings))
    if [role.name for role in found] not in (["agg"], ["prefill", "decode"]):
        message = "give either agg_workers, or prefill_workers and decode_workers"
        raise refuse(reader.where("resources"), f"the workers make no topology; {message}")
    return found


def flags(reader: Reader, typed: Table, *, keep_false: bool = False, aliases: Any = None) -> Table:
    """The flags as srt-slurm passes them: false and null are left out, and `${` means nothing."""
    args = Table(typed.where)
    for key, value in typed.items():
        name, where = flag_name(key), where_of(key, typed.where)
        name = aliases.get(name, name) if aliases else name
        flag = respelled(key, name, where)
        if name in args and (earlier := args.pop(name)) != value:
            reader.notes.append(repeat_note(flag, earlier, value))
        if isinstance(value, Text) and not value.quoted and value.lower() in TRUE + FALSE:
            value = rewritten(value, str(value.lower() in TRUE).lower())
            if value == "false" and not keep_false:
                continue
        if value is not None or keep_false:
            args[flag] = Text("null", where, True) if value is None else _literal(value)
    return args


def repeat_note(key: Text, first: Any, last: Any) -> Remark:
    shown = (f"`{value}`" if isinstance(value, str) else "a section" for value in (last, first))
    return Remark(
        "repeated-key", key.where, "`{}` is repeated: {} here wins over {}".format(key, *shown)
    )


def environment(*tables: Table) -> dict[Any, Any]:
    env = {}
    for key, value in (item for table in tables for item in table.items()):
        if isinstance(value, Text) and "{" in value:
            text = escape(value)
            for theirs, ours in _PLACEHOLDERS.items():
                text = re.sub(r"(?<!\$)" + re.escape(theirs), ours, text)
            value = rewritten(value, text)
        env[key] = value
    return env


def _literal(value: Any) -> Any:
    if isinstance(value, Table):
        return Table(value.where, ((key, _literal(item)) for key, item in value.items()))
    if isinstance(value, Items):
        return Items(value.where, map(_literal, value))
    if isinstance(value, Text) and (value.startswith("/model") or "${" in value):
        return rewritten(value, re.sub(r"^/model(?=/|$)", "${model}", escape(value)))
    return value


def _env(reader: Reader, role: str) -> dict[Any, Any]:
    paths = ("backend.mooncake_kv_store.env", f"backend.{LONG[role]}_environment", "environment")
    return environment(*map(reader.table, paths))


def _args(reader: Reader, engine: str, role: str) -> Table:
    typed = reader.table(f"backend.{engine}_config.{LONG[role]}")
    args = flags(reader, typed, keep_false=engine == "trtllm", aliases=ENGINES[engine].aliases)
    # false stands where infersweep would derive a flag that srt-slurm does not.
    more: dict[str, Any] = dict.fromkeys(filter(None, [ENGINES[engine].context_flag]), False)
    if reader.peek("frontend.type") in (None, "dynamo") and engine != "mocker":
        more["request-plane"] = reader.text("dynamo.request_plane", "tcp")
    if engine == "vllm":
        more |= _connector(reader, args, role)
    elif engine == "sglang":  # Those that are on were typed so, and stay.
        more |= dict.fromkeys(set(sglang.REPORTS) & set(map(flag_name, typed)), False)
    elif engine == "trtllm":
        more["publish-events-and-metrics"] = (
            reader.switch("backend.publish_events_and_metrics") or None
        )
    elif engine == "mocker":
        more |= {flag_name(key): reader.take(f"backend.{key}") for key in _MOCKER_KEYS}
        more["speedup-ratio"] = reader.take("backend.speedup_ratio", 100)
        for key in ("enable_prefix_caching", "enable_chunked_prefill"):
            more[f"no-{flag_name(key)}"] = not reader.switch(f"backend.{key}", True) or None
    if engine in ("vllm", "sglang"):
        more["kv-events-config"] = _kv_events(reader, engine, role)
    args.update(
        {key: value for key, value in located(more, typed.where).items() if key not in args}
    )
    return args


def _connector(reader: Reader, args: Table, role: str) -> dict[str, Any]:
    backend = reader.peek("backend")
    reader.take("backend.connector")
    name = args.pop("connector", backend.get("connector", "nixl") if role != "agg" else None)
    known = {"nixl": "NixlConnector", "lmcache": "LMCacheConnectorV1", "kvbm": "DynamoConnector"}
    if str(name).lower() in ("none", "null"):
        return {"kv-transfer-config": False} if role != "agg" else {}
    config = {"kv_connector": known.get(name), "kv_role": "kv_both"}
    if name == "nixl" and role != "agg":
        config["kv_role"] = vllm.KV_ROLES[role]
    elif name == "kvbm":
        config["kv_connector_module_path"] = "kvbm.vllm_integration.connector"
    return {"kv-transfer-config": config if name in known else name}


def _kv_events(reader: Reader, engine: str, role: str) -> dict[str, Any] | None:
    chosen = reader.take("backend.kv_events_config", False)
    own = chosen.get(LONG[role]) if isinstance(chosen, dict) else role != "agg" and chosen
    if not isinstance(own, dict) and str(own).lower() not in TRUE:
        return None
    config = {
        "publisher": "zmq",
        "topic": "kv-events",
        "enable_kv_cache_events": engine == "vllm" or None,
    }
    return {
        **config,
        **(own if isinstance(own, dict) else {}),
        "endpoint": "tcp://*:${events_port}",
    }


def _drop_derived(reader: Reader, engine: str, args: Table) -> None:
    """Ports and the model's path are the tool's to choose, in srt-slurm too."""
    for key in [
        key for key in args if key in ENGINES[engine].derived and key != "data-parallel-size"
    ]:
        del args[key]
        if not key.endswith(("port", "host", "model", "model-path", "disaggregation-mode")):
            message = f"`{key}` is not honoured; it follows from the placement"
            reader.notes.append(Remark("not-honoured", where_of(key, args.where), message))


def take_sizes(engine: str, args: Table, gpus: int, image: str) -> dict[str, Any]:
    """Move the parallel sizes out of the flags, into the terms of a topology."""

    def size(flag: str) -> int:
        return whole(args.pop(flag, 1), Where(""))

    if engine == "mocker":
        dp = size("data-parallel-size")
        return {"tp": max(1, gpus // dp), "dp": dp if dp > 1 else None}
    tp, pp, dp, ep = size("tensor-parallel-size"), size("pipeline-parallel-size"), 1, 1
    if engine == "vllm":
        dp = size("data-parallel-size")
        if tp * dp > 1 and args.pop("enable-expert-parallel", None):
            ep = tp * dp
    elif engine == "sglang":
        ep, ranks = (
            size("expert-parallel-size"),
            whole(args.get("data-parallel-size", 1), args.where),
        )
        if args.get("enable-dp-attention") and ranks > 1 and tp % ranks == 0:
            del args["data-parallel-size"]
            tp, dp = tp // ranks, ranks
            # Where the image's name does not bring this spelling back, it stays as typed.
            if before(sglang.release_in(image), sglang.ATTN_DP_SIZE):
                del args["enable-dp-attention"]
    else:
        # Left out, it is the engine's to choose, and so not the same as 1.
        ep = size("moe-expert-parallel-size") if args.get("moe-expert-parallel-size") != "1" else 1
        if tp > 1 and args.get("enable-attention-dp") == "true":
            del args["enable-attention-dp"]
            tp, dp = 1, tp
    sizes = {name: n for name, n in (("tp", tp), ("pp", pp), ("dp", dp), ("ep", ep)) if n > 1}
    return sizes | ({"gpus": gpus} if tp * pp * dp != gpus else {})
