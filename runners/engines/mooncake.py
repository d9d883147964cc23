"""A Mooncake master, for workers that move or offload their KV cache through it."""

import json

from infersweep.runners.launch import Helper, Program, Store

MASTER = "${mooncake.host}:${mooncake.port}"
_ADDRESS_FLAGS = ("rpc_address", "metrics_host", "http_metadata_server_host")


def master(store: Store) -> Helper:
    argv = (
        *("mooncake_master", "--port=${port}", "--metrics_port=${metrics_port}"),
        # It would listen on every interface. A release that lacks a flag passes over it.
        *(f"--{flag}=${{host}}" for flag in _ADDRESS_FLAGS),
        f"--undefok={','.join(_ADDRESS_FLAGS)}",
        *store.options,
    )
    config = json.dumps({**store.config, "master_server_address": MASTER}, indent=1, sort_keys=True)
    files = {"mooncake.json": config} if store.config else {}
    program = Program(argv, health="tcp://${host}:${port}", files=files)
    return Helper("mooncake", "mooncake", program, early=True, image=store.image)


def worker_env(store: Store) -> dict[str, str]:
    env = {"MOONCAKE_MASTER": MASTER, "MOONCAKE_LOCAL_HOSTNAME": "${host}"}
    return env | ({"MOONCAKE_CONFIG_PATH": "${scratch}/mooncake.json"} if store.config else {})
