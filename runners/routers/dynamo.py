"""NVIDIA Dynamo's frontend, with the services through which it finds its workers."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from infersweep.runners import flags
from infersweep.runners.launch import (
    OWN_HEALTH,
    Deployment,
    Front,
    Helper,
    Program,
    Role,
    Routing,
    Unsupported,
    url_of,
)
from infersweep.runners.releases import before, is_known
from infersweep.runners.routers import replicas
from infersweep.runners.server.errors import NotReady

if TYPE_CHECKING:
    from infersweep.runners.server.openai import Api

# The first release with each.
FILE_DISCOVERY = "0.7"
DISCOVERY_VARIABLE = "1.0"
MODE_FLAG = "1.0"
STREAM_INTERFACE = "1.1"
STREAM_ADDRESS = "1.6"
PUBLISH_METRICS = "1.6"
WITHOUT_NATS = "1.6"  # the first that has been seen to run without

# The release in which each flag came and went, as read from the published wheels.
FLAG_RELEASES: dict[str, tuple[str | None, str | None]] = {
    "dyn-chat-processor": ("1.0", None),
    "router-kv-events": ("1.0", None),
    "router-queue-threshold": ("1.0", None),
    "router-min-initial-workers": ("1.1", None),
    "router-queue-policy": ("1.1", None),
    "router-kv-overlap-score-credit": ("1.2", None),
    "router-session-affinity-ttl-secs": ("1.3", None),
    "dyn-default-thinking-mode": ("1.4", None),
    "router-session-affinity-mode": ("1.5", None),
    "router-ttl": (None, "1.1"),
    "router-durable-kv-events": ("1.0", "1.4"),
    "router-reset-states": (None, "1.4"),
    "router-snapshot-threshold": (None, "1.4"),
}

_OWN_ADDRESS = ("DYN_TCP_RPC_HOST", "DYN_EVENT_PLANE_HOST", "DYN_SYSTEM_HOST")
_COMPONENTS = {
    "prefill": "prefill",
    "decode": "decode",
    "backend": "decode",
    "tensorrt_llm": "decode",
}


def front(deployment: Deployment) -> Front:
    routing = deployment.routing
    env = dict.fromkeys(_OWN_ADDRESS, "${host}")
    if stream_host := _stream_host(routing):
        env["DYN_TCP_RESPONSE_STREAM_HOST"] = stream_host
    helpers = []
    if routing.discovery == "file" and not before(routing.version, FILE_DISCOVERY):
        env["DYN_FILE_KV"] = "${scratch}/discovery"
        old = before(routing.version, DISCOVERY_VARIABLE)
        env["DYN_STORE_KV" if old else "DYN_DISCOVERY_BACKEND"] = "file"
    else:
        env["ETCD_ENDPOINTS"] = url_of("etcd")
        helpers.append(_etcd())
    if _needs_nats(routing):
        env["NATS_SERVER"] = "nats://${nats.host}:${nats.port}"
        helpers.append(_nats())
    else:
        env["DYN_EVENT_PLANE"] = "zmq"
    if taken := {"http-host", "http-port"} & routing.args.keys():
        raise Unsupported(f"the router's `{taken.pop()}` comes with the allocation; remove it")
    own = {**routing.args, "http-host": "${host}", "http-port": "${port}"}
    argv = ("${python}", "-m", "dynamo.frontend", *flags.render(own))
    routers = replicas.front(deployment, Program(argv, {**env, **routing.env}, OWN_HEALTH))
    return replace(
        routers,
        helpers=(*helpers, *routers.helpers),
        worker_env={**env, "DYN_SYSTEM_PORT": "${port}"},
        metrics=routers.rosters,
    )


def install_command(version: str | None, index: str | None = None, once: bool = False) -> str:
    """`once` is for a container that several tasks share.

    The variable stands for --break-system-packages, a flag that pip before 23.0.1 refuses.
    """
    packages = (
        f"{name}=={version}" if version else name for name in ("ai-dynamo", "ai-dynamo-runtime")
    )
    more = ("--extra-index-url", index) if index else ()
    pip = shlex.join(["python3", "-m", "pip", "install", "--quiet", *more, *packages])
    install = f"PIP_BREAK_SYSTEM_PACKAGES=1 {pip}"
    if not once:
        return install
    mark = "mark=$(python3 -c 'import sys; print(sys.prefix)')/.dynamo-installed"
    return f'{mark}\nif [ ! -e "$mark" ]; then {install}; touch "$mark"; fi'


def role_flags(routing: Routing, role: Role) -> dict[str, Any]:
    """How a vLLM worker or a mocker is told its role."""
    if role == "agg":
        return {}
    if before(routing.version, MODE_FLAG):
        return {f"is-{role}-worker": True}
    return {"disaggregation-mode": role}


def _stream_host(routing: Routing) -> str | None:
    """Where answers are received. None leaves it to Dynamo, which goes by the default route.

    Some releases take only an interface's name, and then bind its last address. That fails where
    it is a link-local one of IPv6, so the one name that is safe in every release is loopback's.
    """
    version = routing.version
    if is_known(version) and (
        before(version, STREAM_INTERFACE) or not before(version, STREAM_ADDRESS)
    ):
        return "${host}"
    return "lo" if routing.interface == "lo" else None


def _needs_nats(routing: Routing) -> bool:
    if routing.nats is not None:
        return routing.nats
    return before(routing.version, WITHOUT_NATS) or routing.args.get("request-plane") == "nats"


def _etcd() -> Helper:
    clients, peers = "http://${host}:${port}", "http://127.0.0.1:${peer_port}"
    args = {
        "data-dir": "${tmp}/etcd",
        "listen-client-urls": clients,
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
    }
    program = Program(("etcd", *flags.render(args)), health=OWN_HEALTH)
    return Helper("etcd", "etcd", program, early=True, in_image=False)


def _nats() -> Helper:
    args = {
        "addr": "${host}",
        "port": "${port}",
        "http_port": "${http_port}",
        "store_dir": "${tmp}",
    }
    argv = ("nats-server", "--config", "${scratch}/nats.conf", "--jetstream", *flags.render(args))
    # Its default limit of 1 MB is less than a long prompt's tokens.
    files = {"nats.conf": "max_payload: 64MB\n"}
    program = Program(argv, health="http://${host}:${http_port}/healthz", files=files)
    return Helper("nats", "nats", program, early=True, in_image=False)


def registered(api: "Api", url: str, model: str) -> Mapping[str, int]:
    """How many prefill and decode workers the frontend can use. Aggregated ones count as decode.

    `/health` is 200 with no worker at all, so its instances are counted. Newer releases also say
    what the frontend has taken in, which can lag behind.
    """
    try:
        instances = api.get(f"{url}/health").json()["instances"]
        workers = {
            (_COMPONENTS.get(each["component"]), each["instance_id"])
            for each in instances
            if each["endpoint"] == "generate"
        }
        counts = {role: sum(r == role for r, _ in workers) for role in ("prefill", "decode")}
        ready = api.get(f"{url}/v1/models/{quote(model)}/ready", also=(404, 405, 503))
        if ready.status_code == 503:
            return dict.fromkeys(counts, 0)
        for space in ready.json()["namespaces"].values() if ready.is_success else ():
            for kind, pool in space["worker_types"].items():
                role = "prefill" if kind == "prefill" else "decode"
                counts[role] = min(counts[role], pool["workers"])
    except (ValueError, LookupError, TypeError) as error:
        raise NotReady(f"{url} does not list its workers as Dynamo does") from error
    return counts
