"""A deployment on Kubernetes: its own objects, or a DynamoGraphDeployment."""

import math
import re
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from infersweep.backends import ports
from infersweep.backends.kubernetes import manifests
from infersweep.backends.kubernetes.manifests import MAIN, Object
from infersweep.backends.kubernetes.profile import KubernetesProfile, Storage
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.plan import Process
from infersweep.orchestrator.recipe.cluster import KubernetesCluster
from infersweep.orchestrator.reporting.deployments.blueprint import (
    Blueprint,
    entry_command,
    filled,
    spelled,
    variable,
)
from infersweep.orchestrator.runs.caches import cache_env
from infersweep.runners.engines.base import SPANNING_FLAGS
from infersweep.runners.flags import flag_name

POD_IP, LEADER = "POD_IP", "LWS_LEADER_ADDRESS"
FILES = "/etc/llm"
PROBE_SECONDS = 5
DYNAMO_PORT = 8000
_APP, _PART = "app.kubernetes.io/name", "app.kubernetes.io/component"
_ENTRY = "infersweep/entry"
# Dynamo's operator gives each pod its addresses, and its way to find the others.
_OPERATORS = re.compile(
    r"DYN_.*_HOST|DYN_(SYSTEM_PORT|FILE_KV|STORE_KV|DISCOVERY_BACKEND|EVENT_PLANE)|ETCD_ENDPOINTS"
    r"|NATS_SERVER"
)


class _Pods:
    """Makes the pods of a plan. What it was measured with on Kubernetes carries over."""

    def __init__(self, plan: Blueprint) -> None:
        self._plan, cluster = plan, plan.cluster
        self.profile = cluster if isinstance(cluster, KubernetesCluster) else self._plain_profile()
        own = plan.job.server.ports().values()
        labels = sorted({label for labels in own for label in labels} - {"port"})
        self._ports = {x: plan.port + ports.BLOCK * n for n, x in enumerate(["port", *labels])}
        if max(self._ports.values()) >= 2**16:
            raise refuse(
                Where("--port"), "leaves no room for the ports after it; choose a lower one"
            )
        if self.profile.cache in (None, "none") and not plan.job.server.paths:
            plan.usage.append("Each new pod downloads the model, unless you mount a cache for it.")
        if needed := [x for x in plan.secrets if x not in self.profile.secret_refs]:
            plan.usage.append(f"It reads {', '.join(needed)} from a Secret called {plan.name}.")

    def _plain_profile(self) -> KubernetesProfile:
        plan = self._plan
        binds = {str(b): None for process in plan.processes for b in plan.binds_of(process)}
        if binds:
            plan.usage.append("Its hostPath volumes have to exist on every node.")
        return KubernetesProfile(
            gpus_per_node=1,
            runner_image="",
            storage=Storage(host_path="/"),
            gpu_resource="amd.com/gpu" if plan.has_amd_gpus else "nvidia.com/gpu",
        ).model_copy(update={"mounts": tuple(binds)})

    def placed(self, process: Process, group: str, leader: str, listen: str | None) -> Process:
        """`group` starts the names of its replica's Services. `leader` is its worker's first."""

        def lookup(name: str) -> str:
            owner, _, attribute = name.rpartition(".")
            if attribute == "host" and owner == process.name:
                return variable(POD_IP)
            if attribute == "host":
                return variable(LEADER) if owner == leader else f"{group}-{owner}"
            others = {"python": self._plan.python_of(process), "scratch": FILES, "tmp": "/tmp"}
            return str(self._ports[attribute]) if owner else others.get(name, group)

        own = filled(process, lookup, listen)
        # No variable is filled into a file, where its own address can only be one to bind.
        files = {name: spelled(text, str, lambda _: "0.0.0.0") for name, text in own.files.items()}
        return replace(own, files=files)

    def spec(self, process: Process, command: Sequence[str], files: str) -> Object:
        """`files` names the ConfigMap that has the process's files."""
        profile = self.profile
        size = {"sizeLimit": profile.shared_memory} if profile.shared_memory else {}
        volumes = [({"emptyDir": {"medium": "Memory", **size}}, "/dev/shm", False)]
        volumes += manifests.volumes_of(profile)
        if process.files:
            volumes.append(({"configMap": {"name": files}}, FILES, True))
        container = {
            "name": MAIN,
            "image": self._image(process),
            "imagePullPolicy": profile.image_pull_policy,
            "command": list(map(_expanded, command)),
            "workingDir": process.cwd if profile.is_on_a_volume(process.cwd or "") else None,
            "env": list(self._env(process)),
            "resources": {"limits": self.resources(process)},
            "volumeMounts": [
                {"name": f"volume-{index}", "mountPath": path, "readOnly": read_only}
                for index, (_, path, read_only) in enumerate(volumes)
            ],
            **self._probes(process),
        }
        spec = {
            "enableServiceLinks": False,  # A Service called vllm would set VLLM_PORT.
            "nodeSelector": dict(profile.node_selector),
            "tolerations": list(profile.tolerations),
            "imagePullSecrets": [{"name": name} for name in profile.pull_secrets],
            "containers": [{key: value for key, value in container.items() if value}],
            "volumes": [
                {"name": f"volume-{i}", **source} for i, (source, *_) in enumerate(volumes)
            ],
        }
        if profile.host_network:
            self._plan.differs.append(
                "Pods are not on their nodes' network, since ports are fixed."
            )
        spec = {key: value for key, value in spec.items() if value or value is False}
        return dict(manifests.overlaid(spec, profile.overlay))

    def resources(self, process: Process) -> dict[str, str]:
        if not (process.gpus and self._plan.has_gpus):
            return {}
        return {**self.profile.resources, self.profile.gpu_resource: str(len(process.gpus))}

    def _image(self, process: Process) -> str | None:
        """A node cannot run an image by the id that it has on another machine."""
        names = {digest: name for name, digest in self._plan.cluster.digests.items()}
        return names.get(process.image or "", process.image)

    def _env(self, process: Process) -> Iterator[Object]:
        yield {"name": POD_IP, "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}
        for name in self._plan.secrets:
            source: Object = {"name": self._plan.name, "key": name, "optional": name == "HF_TOKEN"}
            source = dict(self.profile.secret_refs.get(name) or source)
            yield {"name": name, "valueFrom": {"secretKeyRef": source}}
        cluster = self._plan.cluster
        kept = cache_env(process, cluster) if cluster is self.profile and cluster.cache else {}
        yield from ({"name": k, "value": _expanded(v)} for k, v in {**process.env, **kept}.items())

    def _probes(self, process: Process) -> Object:
        if not (found := re.fullmatch(r"(\w+)://.*:(\d+)(.*)", process.health or "")):
            return {}
        scheme, port, path = found[1], int(found[2]), found[3]
        probe: Object = {"httpGet": {"path": path, "port": port}}
        if scheme == "tcp":
            probe = {"tcpSocket": {"port": port}}
        probe |= {"periodSeconds": PROBE_SECONDS, "timeoutSeconds": PROBE_SECONDS}
        deadlines = self._plan.job.deadlines
        starting, stalled = (
            math.ceil(x / PROBE_SECONDS) for x in (deadlines.startup, deadlines.stall)
        )
        return {
            "startupProbe": probe | {"failureThreshold": starting},
            "readinessProbe": probe,
            "livenessProbe": probe | {"failureThreshold": stalled},
        }

    def template(self, labels: dict[str, str], process: Process, spec: Object) -> Object:
        metadata = manifests.pod_metadata(self.profile, labels, bool(process.gpus))
        return {"metadata": {key: value for key, value in metadata.items() if value}, "spec": spec}


def _expanded(text: str) -> str:
    """The kubelet fills in $(NAME), and takes $$ for a dollar."""
    return spelled(text, lambda plain: plain.replace("$", "$$"), "$({})".format)


def _object(version: str, kind: str, name: str, **fields: object) -> Object:
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, **fields}


def _units(processes: Sequence[Process]) -> list[list[Process]]:
    """The processes of each worker together, and each other process alone."""
    units: dict[object, list[Process]] = defaultdict(list)
    for process in processes:
        units[process.name if process.worker is None else (process.role, process.worker)] += [
            process
        ]
    return list(units.values())


def as_kubernetes(plan: Blueprint) -> str:
    """A lone worker is scaled by `replicas`. A router names its workers, so those are copied."""
    if plan.job.router == "dynamo" or any(p.mpi and p.node for p in plan.processes):
        fix = "use --format dynamo" if plan.job.router == "dynamo" else "serve it behind Dynamo"
        raise refuse(Where("--format"), f"this server needs Dynamo's operator; {fix}")
    units, pods = _units(plan.in_images("Kubernetes")), _Pods(plan)
    groups, replicas = [plan.name], plan.replicas
    if len(units) > 1 and plan.replicas > 1:
        groups, replicas = [f"{plan.name}-{copy}" for copy in range(plan.replicas)], 1
    objects = [
        each
        for group in groups
        for unit in units
        for each in _unit(plan, pods, group, unit, replicas)
    ]
    port = {"name": "http", "port": plan.port, "targetPort": plan.port}
    service = {"selector": {_APP: plan.name, _ENTRY: "true"}, "ports": [port]}
    objects.append(_object("v1", "Service", plan.name, spec=service))
    plan.usage.append(f"It serves at the port {plan.port} of the Service {plan.name}.")
    if any(len(unit) > 1 for unit in units):
        plan.usage.append("It needs the LeaderWorkerSet controller, of release 0.6 or later.")
    return plan.header() + manifests.as_yaml(objects)


def _unit(
    plan: Blueprint, pods: _Pods, group: str, unit: Sequence[Process], replicas: int
) -> Iterator[Object]:
    first = unit[0].name
    name, is_entry = f"{group}-{first}", first == plan.entry
    listen = "0.0.0.0" if is_entry else None
    leader = pods.placed(unit[0], group, first, listen)
    followers = [pods.placed(process, group, first, None) for process in unit[1:]]
    if leader.files:
        yield _object("v1", "ConfigMap", name, data=dict(leader.files))
    labels = {_APP: plan.name, _PART: name}
    spec = pods.spec(leader, entry_command(leader), name)
    template = pods.template(labels | ({_ENTRY: "true"} if is_entry else {}), leader, spec)
    if followers:
        spec = pods.spec(followers[0], _by_rank(followers), name)
        together = {
            "size": len(unit),
            "restartPolicy": "RecreateGroupOnPodRestart",
            "leaderTemplate": template,
            "workerTemplate": pods.template({_APP: plan.name}, followers[0], spec),
        }
        # The controller makes a Service of the set's own name.
        yield _object(
            *("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet", f"{name}-nodes"),
            spec={"replicas": replicas, "leaderWorkerTemplate": together},
        )
    else:
        spec = {"replicas": replicas, "selector": {"matchLabels": labels}, "template": template}
        yield _object("apps/v1", "Deployment", name, spec=spec)
    if not is_entry:  # With no address of its own, it leads to every port of the pod.
        yield _object("v1", "Service", name, spec={"clusterIP": "None", "selector": labels})


def _by_rank(followers: Sequence[Process]) -> Sequence[str]:
    """One command for all of a worker's other nodes, whose flags differ by their rank."""
    if len(followers) == 1:
        return entry_command(followers[0])
    cases = (
        f"{rank}) exec {shlex.join(entry_command(process))} ;;"
        for rank, process in enumerate(followers, 1)
    )
    return "sh", "-c", "\n".join(['case "$LWS_WORKER_INDEX" in', *cases, "esac"])


def as_dynamo(plan: Blueprint) -> str:
    if plan.job.router != "dynamo":
        fix = "measure it with `router: dynamo`, or use --format kubernetes"
        raise refuse(Where("--format"), f"this point was not measured behind Dynamo; {fix}")
    if any(process.role == "mooncake" for process in plan.processes):
        raise refuse(Where("--format"), "a Mooncake store has no place in it; use --format shell")
    if plan.port != DYNAMO_PORT:
        message = f"Dynamo's operator expects {DYNAMO_PORT}; leave this option out"
        raise refuse(Where("--port"), message)
    kept = [process for process in plan.processes if process.is_with_the_engine]
    if not all(process.image for process in kept):
        raise refuse(Where("--format"), "Dynamo's operator needs an image; name one with --image")
    pods, roles = _Pods(plan), defaultdict(list)
    for unit in _units(kept):
        roles[unit[0].role].append(unit)
    objects, services = [], {}
    for role, units in sorted(roles.items(), key=lambda item: item[0] != "router"):
        process = _for_the_operator(pods, plan.name, units[0])
        if process.files:
            objects.append(
                _object("v1", "ConfigMap", f"{plan.name}-{role}", data=dict(process.files))
            )
        service = _dynamo_service(pods, process, f"{plan.name}-{role}")
        if (nodes := len({each.node for each in units[0]})) > 1:
            service["multinode"] = {"nodeCount": nodes}
        services["Frontend" if role == "router" else role] = service | {
            "replicas": len(units) * plan.replicas
        }
    plan.differs.append(
        "Dynamo's operator sets the addresses, finds the workers, and joins the nodes of each."
    )
    plan.usage.append(f"It serves at the port {plan.port} of the Service {plan.name}-frontend.")
    spec = {"backendFramework": plan.job.engine, "services": services}
    objects.append(_object("nvidia.com/v1alpha1", "DynamoGraphDeployment", plan.name, spec=spec))
    return plan.header() + manifests.as_yaml(objects)


def _for_the_operator(pods: _Pods, name: str, unit: Sequence[Process]) -> Process:
    """One process for a node of the worker, without what the operator adds."""
    first, argv, drops = unit[0], [], False
    for word in first.argv[1:] if first.argv[0] == "trtllm-llmapi-launch" else first.argv:
        drops = flag_name(word) in SPANNING_FLAGS if word.startswith("--") else drops
        argv += [] if drops else [word]
    gpus = tuple(gpu for process in unit if process.node == first.node for gpu in process.gpus)
    env = {key: value for key, value in first.env.items() if not _OPERATORS.fullmatch(key)}
    process = replace(first, argv=tuple(argv), env=env, gpus=gpus, health=None)
    return pods.placed(process, name, first.name, "0.0.0.0")


def _dynamo_service(pods: _Pods, process: Process, files: str) -> Object:
    command = entry_command(replace(process, image=None))
    spec = pods.spec(process, command, files)
    (container,) = (each for each in spec.pop("containers") if each["name"] == MAIN)
    # The operator makes the shared memory, and adds its flags to `args`.
    del container["name"], container["volumeMounts"][0], spec["volumes"][0]
    limits, words = container.pop("resources")["limits"], container["command"]
    container["command"], container["args"] = words[:3], words[3:]
    service: Object = {"componentType": "frontend" if process.role == "router" else "worker"}
    if process.role in ("prefill", "decode"):
        service["subComponentType"] = process.role
    if gpus := limits.pop(pods.profile.gpu_resource, None):
        own = {"gpu": gpus, "gpuType": pods.profile.gpu_resource}
        service["resources"] = {"limits": own | ({"custom": limits} if limits else {})}
    if pods.profile.shared_memory:
        service["sharedMemory"] = {"size": pods.profile.shared_memory}
    spec["mainContainer"] = {key: value for key, value in container.items() if value}
    return service | {"extraPodSpec": {k: v for k, v in spec.items() if v or v is False}}
