"""The objects that a job consists of."""

import json
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

import yaml

from infersweep.backends.base import JobRequest, Slot
from infersweep.backends.kubernetes.profile import STORAGE, KubernetesProfile
from infersweep.backends.mounts import Bind

Object = dict[str, Any]

ACCOUNT = "infersweep"
MAIN = "main"  # our container, beside which a cluster may put others
RUN_LABEL, JOB_LABEL, SLOT_LABEL, NODE_LABEL = (
    f"infersweep/{name}" for name in ("run", "job", "process", "node")
)
UID_LABEL = "batch.kubernetes.io/controller-uid"
DEVICES_GROUP = "resource.k8s.io"
OWNER_VARIABLE = "INFERSWEEP_JOB_UID"
# How long a finished Job stays, for a CLI to see why it ended. Its pods go with it at the latest.
LINGER_SECONDS = 20
# A sidecar would keep an idle courier's pod for ever. One that is still needed is made again.
COURIER_SECONDS = 24 * 3600
_MULTUS = "k8s.v1.cni.cncf.io/"


def run_folder(run: str) -> PurePosixPath:
    return STORAGE / f"run-{run}"


def launch_script(request: JobRequest, slot: Slot) -> PurePosixPath:
    return run_folder(request.run) / request.folder / "scratch" / f"launch-{slot.name}.sh"


def monitor_job(profile: KubernetesProfile, request: JobRequest, account: str) -> Object:
    """Suspended, until what it owns has been created too."""
    folder = run_folder(request.run) / request.folder
    command = shlex.join([profile.python, "-m", request.module, str(folder)])
    script = f"exec {command} >>{shlex.quote(f'{folder}/logs/monitor.log')} 2>&1"
    spec = _pod_spec(profile, profile.runner_image, ["sh", "-c", script], request)
    spec |= {"serviceAccountName": account, "automountServiceAccountToken": True}
    spec["terminationGracePeriodSeconds"] = 30
    container = spec["containers"][0]
    uid = {"fieldRef": {"fieldPath": f"metadata.labels['{UID_LABEL}']"}}
    container["env"].append({"name": OWNER_VARIABLE, "valueFrom": uid})
    container["resources"] = {"requests": dict(profile.runner_resources)}
    deadline = request.time_limit + request.queue_limit + request.behind
    job = _job(profile, request.name, _labels(request), spec, deadline)
    job["spec"] |= {"suspend": True, "ttlSecondsAfterFinished": LINGER_SECONDS}
    return job


def courier_job(profile: KubernetesProfile, name: str, argv: Sequence[str]) -> Object:
    spec = _pod_spec(profile, profile.runner_image, argv, None)
    return _job(profile, name, {JOB_LABEL: name}, spec, COURIER_SECONDS)


def server_pod(
    profile: KubernetesProfile, request: JobRequest, slot: Slot, owner: str, round: int
) -> Object:
    """It waits for its command, which holds addresses that exist only once every pod does."""
    script = launch_script(request, slot)
    # Listing the folder makes a network file system look again.
    gate = f"until [ -f {script} ]; do sleep 0.1; ls {script.parent} >/dev/null; done; . {script}"
    spec = _pod_spec(profile, slot.image or profile.runner_image, ["sh", "-c", gate], request)
    container = spec["containers"][0]
    if slot.gpus:
        amounts = {**profile.resources, profile.gpu_resource: str(len(slot.gpus))}
        container["resources"] = {"requests": amounts, "limits": dict(amounts)}
    size = {"sizeLimit": profile.shared_memory} if profile.shared_memory else {}
    spec["volumes"].append({"name": "shm", "emptyDir": {"medium": "Memory", **size}})
    container["volumeMounts"].append({"name": "shm", "mountPath": "/dev/shm"})
    spec["activeDeadlineSeconds"] = math.ceil(request.time_limit + request.queue_limit)
    # To Kueue each distinct affinity is a role, and older releases allow a group only eight.
    spec["affinity"] |= {} if profile.queue else _affinity(request, slot)
    if profile.host_network:
        spec |= {"hostNetwork": True, "dnsPolicy": "ClusterFirstWithHostNet"}
    if profile.scheduler_name:
        spec["schedulerName"] = profile.scheduler_name
    labels = {**_labels(request), SLOT_LABEL: slot.name, NODE_LABEL: str(slot.node)}
    metadata = owned_by(f"{request.name}-{slot.name}-{round}", request, owner)
    metadata |= pod_metadata(profile, labels, bool(slot.gpus))
    if profile.queue:  # Kueue admits a group whole.
        metadata["labels"] |= {
            "kueue.x-k8s.io/queue-name": profile.queue,
            "kueue.x-k8s.io/pod-group-name": f"{request.name}-{round}",
        }
        metadata["annotations"] |= {
            "kueue.x-k8s.io/pod-group-total-count": str(len(request.slots)),
            "kueue.x-k8s.io/retriable-in-group": "false",
        }
    spec = overlaid(spec, profile.overlay)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def secret(request: JobRequest, owner: str, values: Mapping[str, str]) -> Object:
    metadata = owned_by(request.name, request, owner)
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": dict(values)}


def owned_by(name: str, request: JobRequest, owner: str) -> Object:
    job = {"apiVersion": "batch/v1", "kind": "Job", "name": request.name, "uid": owner}
    return {"name": name, "ownerReferences": [job]}


def as_yaml(objects: Sequence[Object]) -> str:
    plain = json.loads(json.dumps(objects))  # so that shared parts do not become anchors
    return yaml.safe_dump_all(plain, explicit_start=True, sort_keys=False, width=200)


def volumes_of(profile: KubernetesProfile) -> Iterator[tuple[Object, str, bool]]:
    """Each volume of the profile but its storage, with its path and whether that is read-only."""
    for bind in map(Bind.parse, profile.mounts):
        # With a type, a path that is missing is an error and not a new empty folder.
        yield {"hostPath": {"path": bind.source, "type": "Directory"}}, bind.target, bind.read_only
    for claim, path in profile.claims.items():
        yield {"persistentVolumeClaim": {"claimName": claim}}, path, False
    if profile.cache and (folder := profile.cache_folder) and not profile.is_on_a_volume(folder):
        if folder == profile.cache:
            yield {"hostPath": {"path": folder, "type": "DirectoryOrCreate"}}, folder, False
        else:
            yield {"persistentVolumeClaim": {"claimName": profile.cache}}, folder, False


def _labels(request: JobRequest) -> dict[str, str]:
    return {RUN_LABEL: request.run, JOB_LABEL: request.name}


def pod_metadata(profile: KubernetesProfile, labels: Mapping[str, str], gpus: bool) -> Object:
    """Further networks go with the `resources` that they need, to the pods with GPUs."""
    annotations = {k: v for k, v in profile.annotations.items() if gpus or _MULTUS not in k}
    return {"labels": {**profile.labels, **labels}, "annotations": annotations}


def _job(
    profile: KubernetesProfile, name: str, labels: Mapping[str, str], pod: Object, deadline: float
) -> Object:
    template = {
        "metadata": pod_metadata(profile, labels, gpus=False),
        "spec": overlaid(pod, profile.overlay),
    }
    spec: Object = {"backoffLimit": 0, "ttlSecondsAfterFinished": 0, "template": template}
    spec["activeDeadlineSeconds"] = math.ceil(deadline)
    metadata = {"name": name, "labels": dict(labels)}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": spec}


def _pod_spec(
    profile: KubernetesProfile, image: str, argv: Sequence[str], request: JobRequest | None
) -> Object:
    storage: Object = {"hostPath": {"path": profile.storage.host_path, "type": "DirectoryOrCreate"}}
    if profile.storage.claim:
        storage = {"persistentVolumeClaim": {"claimName": profile.storage.claim}}
    sources = [(storage, str(STORAGE), False), *volumes_of(profile)]
    references = {name: dict(key) for name, key in profile.secret_refs.items()}
    if request:
        references = {n: {"name": request.name, "key": n} for n in request.secrets} | references
    container = {
        "name": MAIN,
        "image": profile.pinned_source(image),
        "imagePullPolicy": profile.image_pull_policy,
        "command": [word.replace("$", "$$") for word in argv],  # The kubelet expands $(NAME).
        "env": [{"name": n, "valueFrom": {"secretKeyRef": ref}} for n, ref in references.items()],
        "volumeMounts": [
            {"name": f"volume-{index}", "mountPath": target, "readOnly": read_only}
            for index, (_, target, read_only) in enumerate(sources)
        ],
    }
    return {
        "affinity": _keeping_off(request) if request else {},
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        # A Service called vllm would set VLLM_PORT.
        "enableServiceLinks": False,
        # Else the program is process 1, which ignores SIGTERM and reaps no orphan.
        "shareProcessNamespace": True,
        "nodeSelector": dict(profile.node_selector),
        "tolerations": list(profile.tolerations),
        "imagePullSecrets": [{"name": name} for name in profile.pull_secrets],
        "volumes": [{"name": f"volume-{i}", **source} for i, (source, _, _) in enumerate(sources)],
        "containers": [container],
    }


def _keeping_off(request: JobRequest) -> Object:
    def term(nodes: Sequence[str]) -> Object:
        fields = [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in nodes]
        return {"matchFields": fields}

    rules: Object = {}
    if request.exclude:
        required = {"nodeSelectorTerms": [term(request.exclude)]}
        rules["requiredDuringSchedulingIgnoredDuringExecution"] = required
    if request.shun:
        preferred = [{"weight": 100, "preference": term(request.shun)}]
        rules["preferredDuringSchedulingIgnoredDuringExecution"] = preferred
    return {"nodeAffinity": rules} if rules else {}


def _affinity(request: JobRequest, slot: Slot) -> Object:
    """Lean the scheduler towards the planned placement."""

    def preference(operator: str) -> Object:
        selector = {
            "matchLabels": {JOB_LABEL: request.name},
            "matchExpressions": [
                {"key": NODE_LABEL, "operator": "Exists"},
                {"key": NODE_LABEL, "operator": operator, "values": [str(slot.node)]},
            ],
        }
        term = {"labelSelector": selector, "topologyKey": "kubernetes.io/hostname"}
        weighted = [{"weight": 100, "podAffinityTerm": term}]
        return {"preferredDuringSchedulingIgnoredDuringExecution": weighted}

    return {"podAffinity": preference("In"), "podAntiAffinity": preference("NotIn")}


def overlaid(base: Any, over: Any) -> Any:
    """Mappings merge, and so do list entries of one name. Other entries are added."""
    if isinstance(base, dict) and isinstance(over, dict):
        merged = {**base, **{key: overlaid(base.get(key), value) for key, value in over.items()}}
        return {key: value for key, value in merged.items() if value is not None}
    if isinstance(base, list) and isinstance(over, list):
        entries = {_identity(entry): entry for entry in base}
        for entry in over:
            entries[_identity(entry)] = overlaid(entries.get(_identity(entry)), entry)
        return list(entries.values())
    return over


def _identity(entry: Any) -> str:
    return str(entry.get("name", entry) if isinstance(entry, dict) else entry)
