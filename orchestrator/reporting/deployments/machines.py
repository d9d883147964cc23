"""A deployment on plain machines, as a shell script or a Compose file."""

import math
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from infersweep.backends import ports
from infersweep.backends.kubernetes.manifests import as_yaml
from infersweep.backends.local import containers
from infersweep.backends.local.allocation import LOOPBACK
from infersweep.backends.mounts import Bind
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.plan import Process
from infersweep.orchestrator.recipe.cluster import LocalCluster
from infersweep.orchestrator.reporting.deployments.blueprint import (
    Blueprint,
    entry_command,
    filled,
    spelled,
    variable,
)
from infersweep.orchestrator.runs.logs import count

LISTEN, SCRATCH = "LISTEN_ON", "SCRATCH"
USUAL_GPUS = 8  # of a machine, where the profile does not say
# A named volume keeps the weights and the compiled kernels from start to start. It takes the
# permissions of the image's folder, in which any user may write.
CACHE_VOLUME, CACHE_ENV = "llm-cache:/var/tmp", {"XDG_CACHE_HOME": "/var/tmp/cache"}
_SHARED = "/scratch"
_AWAIT = """\
await() {
  until (: <>"/dev/tcp/$1/$2") 2>/dev/null; do
    [ "$(jobs -rp | wc -l)" = "$started" ] || exit 1
    sleep 1
  done
}"""


@dataclass(frozen=True)
class Placed:
    """A process of one replica, whose GPUs on its machine are the `devices`."""

    process: Process
    devices: Sequence[str]
    scratch: str


def _placed(plan: Blueprint, processes: Sequence[Process], scratch: str) -> list[Placed]:
    """As many replicas as a machine holds, each on its own GPUs and ports."""
    if any(process.mpi and process.node for process in processes):
        raise refuse(Where("--format"), "a worker spans nodes by MPI; use --format dynamo")
    is_spread = plan.job.nodes > 1 and not isinstance(plan.cluster, LocalCluster)
    room = 1 if is_spread else (plan.cluster.gpus_per_node or USUAL_GPUS) // plan.job.gpus
    copies = max(1, min(plan.replicas, room))
    owners = replace(plan.job.server, processes=tuple(processes)).ports()
    labels = [f"{name}.{label}" for name, own in owners.items() for label in own]
    labels.sort(key=lambda label: label != f"{plan.entry}.port")
    if plan.port + ports.BLOCK * len(labels) * copies > 2**16:
        raise refuse(Where("--port"), "leaves no room for the ports after it; choose a lower one")
    planned = sorted((process.node, gpu) for process in processes for gpu in process.gpus)
    placed, entries = [], []
    for copy in range(copies):
        first = plan.port + ports.BLOCK * len(labels) * copy
        names = {label: str(first + ports.BLOCK * index) for index, label in enumerate(labels)}
        names |= {"job": f"{plan.name}-{copy}", "tmp": f"{scratch}/{copy}"}
        names["scratch"] = f"{scratch}/{copy}"
        for process in processes:
            host = variable(f"NODE{process.node}") if is_spread else LOOPBACK
            names[f"{process.name}.host"] = host
        entries.append(str(first))
        for process in processes:
            names["python"] = plan.python_of(process)
            listen = variable(LISTEN) if process.name == plan.entry and not is_spread else None
            own = filled(process, names.__getitem__, listen)
            own = replace(own, files={f"{names['scratch']}/{k}": v for k, v in own.files.items()})
            own = replace(own, env={**CACHE_ENV, **own.env}) if own.image else own
            devices = [str(gpu) for gpu in sorted({g for n, g in planned if n == process.node})]
            if not is_spread:
                devices = [str(copy * len(planned) + gpu) for gpu in range(len(planned))]
                gpus = tuple(planned.index((process.node, gpu)) for gpu in process.gpus)
                own = replace(own, node=0, gpus=gpus)
            name = f"{own.name}-copy-{copy}" if copy else own.name
            placed.append(Placed(replace(own, name=name), devices, names["scratch"]))
    plan.usage += _usage(plan, entries, is_spread)
    return placed


def _usage(plan: Blueprint, entries: Sequence[str], is_spread: bool) -> Iterator[str]:
    if is_spread:
        yield (
            f"Run it on each of {plan.job.nodes} nodes, with the node's number from 0 as its "
            "argument, and their addresses in NODE0, NODE1 and so on. It serves at the port "
            f"{plan.port} of NODE0."
        )
    else:
        listed = f"the port{'s' * (len(entries) > 1)} {', '.join(entries)}"
        yield f"It serves at {listed} of this machine alone. {LISTEN}=0.0.0.0 lets others reach it."
    if plan.replicas > 1:
        times = math.ceil(plan.replicas / len(entries))
        more = f" Run it {times} times, each on machines of its own." if times > 1 else ""
        yield f"It starts {count(len(entries), 'replica')}.{more} Put a load balancer before them."


def _env(plan: Blueprint, placed: Placed, is_alone: bool) -> dict[str, str]:
    """A container numbers NVIDIA's GPUs from 0. A lone process keeps the caller's choice."""
    process = placed.process
    if not (plan.has_gpus and process.gpus) or (
        is_alone and not (process.image and plan.has_amd_gpus)
    ):
        return dict(process.env)
    is_renumbered = process.image and not plan.has_amd_gpus
    visible = (str(gpu) if is_renumbered else placed.devices[gpu] for gpu in process.gpus)
    return {**process.env, plan.cluster.device_variable: ",".join(visible)}


def as_shell(plan: Blueprint) -> str:
    placed = _placed(plan, plan.processes, variable(SCRATCH))
    nodes = sorted({each.process.node for each in placed})
    lines = ["set -e", f"{LISTEN}=${{{LISTEN}:-{LOOPBACK}}}"]
    if len(nodes) > 1:
        lines[1] = ": " + " ".join(f'"${{NODE{node}:?}}"' for node in nodes)
    if any(map(_uses_scratch, placed)):
        folders = dict.fromkeys(_quoted(each.scratch) for each in placed)
        lines += [f"{SCRATCH}=$(mktemp -d)", f"mkdir {' '.join(folders)}"]
    for name, text in (item for each in placed for item in each.process.files.items()):
        content = spelled(text, lambda x: re.sub(r"[\\$`]", r"\\\g<0>", x), "${{{}}}".format)
        lines += [f"cat >{_quoted(name)} <<EOF", content.rstrip("\n"), "EOF"]
    if len(placed) == 1:
        lines += ["", *_start(plan, placed[0], is_alone=True)]
    else:
        lines += ["", "started=0", "trap 'kill $(jobs -p) 2>/dev/null || :; wait' EXIT", _AWAIT]
        lines += (*_in_stages(plan, placed, len(nodes) > 1), "", "wait -n")
    return f"#!/usr/bin/env bash\n{plan.header()}" + "\n".join(lines) + "\n"


def _in_stages(plan: Blueprint, placed: Sequence[Placed], is_spread: bool) -> Iterator[str]:
    """Each stage starts once the one before it listens."""
    stages = sorted({each.process.stage for each in placed})
    for stage in stages:
        own = [each for each in placed if each.process.stage == stage]
        for each in own:
            block = ["(", *_start(plan, each, is_alone=False), ") &", "started=$((started + 1))"]
            if is_spread:
                block = [f'if [ "${{1:?}}" = {each.process.node} ]; then', *block, "fi"]
            yield from ("", f"# {each.process.name}", *block)
        for each in own if stage != stages[-1] else ():
            if found := re.match(r"\w+://(.*):(\d+)", each.process.health or ""):
                yield f"await {_quoted(found[1])} {found[2]}"


def _uses_scratch(placed: Placed) -> bool:
    process = placed.process
    return any(
        variable(SCRATCH) in x for x in (*process.argv, *process.env.values(), *process.files)
    )


def _start(plan: Blueprint, placed: Placed, *, is_alone: bool) -> Iterator[str]:
    process, env = placed.process, _env(plan, placed, is_alone)
    if process.image:
        program, *arguments = entry_command(process)
        run = [*_docker_run(plan, placed, env), f"--entrypoint={program}"]
        yield _lines(["exec", *run]) + " \\\n  " + _lines([process.image, *arguments])
        return
    if process.cwd:
        yield f"cd {_quoted(process.cwd)}"
    yield from (f"export {name}={_quoted(value)}" for name, value in env.items())
    yield from process.setup
    yield _lines(["exec", *process.argv])


def _docker_run(plan: Blueprint, placed: Placed, env: dict[str, str]) -> Iterator[str]:
    cluster, process = plan.cluster, placed.process
    is_podman = isinstance(cluster, LocalCluster) and cluster.container == "podman"
    yield from ("podman" if is_podman else "docker", "run", "--rm", "--init")
    yield from ("--network=host", "--ipc=host", "--security-opt=label=disable", "--pids-limit=-1")
    if plan.has_gpus and process.gpus:
        nvidia = containers.nvidia_options(placed.devices, by_cdi=is_podman)
        yield from containers.AMD_OPTIONS if plan.has_amd_gpus else nvidia
    scratch = [Bind(variable(SCRATCH), variable(SCRATCH))] if _uses_scratch(placed) else []
    yield from (
        f"--mount={containers.mount_option(b)}" for b in (*plan.binds_of(process), *scratch)
    )
    yield f"--volume={CACHE_VOLUME}"
    yield from [f"--workdir={process.cwd}"] if process.cwd else ()
    yield from (f"--env={name}" for name in plan.secrets)
    yield from (f"--env={name}={value}" for name, value in env.items())
    yield from cluster.container_options if isinstance(cluster, LocalCluster) else ()


def _lines(words: Sequence[str]) -> str:
    """A flag on each line."""
    first, *rest = words
    return _quoted(first) + "".join(
        (" \\\n  " if word.startswith("--") else " ") + _quoted(word) for word in rest
    )


def _quoted(text: str) -> str:
    return spelled(text, shlex.quote, '"${{{}}}"'.format) or "''"


def as_compose(plan: Blueprint) -> str:
    if plan.job.nodes > 1 and not isinstance(plan.cluster, LocalCluster):
        message = f"Compose runs on one machine, and this needs {plan.job.nodes}"
        raise refuse(Where("--format"), f"{message}; use shell, kubernetes or dynamo")
    placed = _placed(plan, plan.in_images("Compose"), _SHARED)
    document: dict[str, Any] = {
        "name": plan.name,
        "services": {each.process.name: _service(plan, each, placed) for each in placed},
        "volumes": {CACHE_VOLUME.partition(":")[0]: {}, "scratch": {}},
    }
    if files := {k: v for each in placed for k, v in each.process.files.items()}:
        document["configs"] = {_config(k): {"content": _composed(v)} for k, v in files.items()}
    return plan.header() + as_yaml([document])


def _service(plan: Blueprint, placed: Placed, every: Sequence[Placed]) -> dict[str, Any]:
    process = placed.process
    env = _env(plan, placed, is_alone=len(every) == 1)
    mounts = [
        {"type": "bind", "source": _composed(bind.source), "target": _composed(bind.target)}
        | {"read_only": bind.read_only}
        for bind in plan.binds_of(process)
    ]
    service = {
        "image": _composed(process.image or ""),
        "entrypoint": list(map(_composed, entry_command(process))),
        "environment": dict.fromkeys(plan.secrets) | {k: _composed(v) for k, v in env.items()},
        "working_dir": process.cwd and _composed(process.cwd),
        "network_mode": "host",
        "ipc": "host",
        "init": True,
        "restart": "unless-stopped",
        "depends_on": [each.process.name for each in every if each.process.stage < process.stage],
        "volumes": [CACHE_VOLUME, f"scratch:{_SHARED}", *mounts],
        "configs": [{"source": _config(name), "target": name} for name in process.files],
    }
    if plan.has_gpus and process.gpus and plan.has_amd_gpus:
        service |= {"devices": ["/dev/kfd", "/dev/dri"], "security_opt": ["seccomp=unconfined"]}
    elif plan.has_gpus and process.gpus:
        gpus = {"driver": "nvidia", "device_ids": list(placed.devices), "capabilities": ["gpu"]}
        service["deploy"] = {"resources": {"reservations": {"devices": [gpus]}}}
    return {key: value for key, value in service.items() if value}


def _config(path: str) -> str:
    return path.removeprefix(f"{_SHARED}/").replace("/", "-")


def _composed(text: str) -> str:
    return spelled(text, lambda x: x.replace("$", "$$"), lambda name: f"${{{name}:-{LOOPBACK}}}")
