"""What a pod's status and events say of it. Its phase alone misleads."""

import re
from collections.abc import Mapping, Sequence

from kubernetes.utils import parse_quantity

from infersweep.backends.base import BackendError, Cause, Exit, JobRequest
from infersweep.backends.errors import swallowing
from infersweep.backends.images import is_refusal
from infersweep.backends.kubernetes.api import KubernetesApi, Refusal
from infersweep.backends.kubernetes.manifests import MAIN, Object
from infersweep.backends.kubernetes.profile import KubernetesProfile

_NO_IMAGE = ("ErrImageNeverPull", "InvalidImageName")
_PULL_FAILED = ("ErrImagePull", "ImagePullBackOff")
_NO_MOUNT = re.compile(r"not found(?! in the list of registered)|does not exist|no such file", re.I)
# The kubelet waits twice as long after each try, so these take about 2.5, 1 and 12 minutes.
MAX_PULLS, MAX_MISSING_MOUNTS, MAX_MOUNTS = 5, 8, 13
# How long some pods may hold GPUs while another has no node. An autoscaler looks at a pod with
# GPUs once that is 30 s old, and gives a new node 15 minutes.
GATHER_SECONDS, AUTOSCALER_SECONDS, NEW_NODE_SECONDS = 2.0, 90.0, 15 * 60.0
_NODE_IS_COMING = ("TriggeredScaleUp", "Nominated")
_NO_NODE = re.compile(
    r"0/(\d+) nodes are available: \1 node\(s\) didn't (match Pod's node|satisfy plugin)"
)
_QUOTA = re.compile(r"requested: (.*), used: .*, limited: (.*)")


def state(pod: Object) -> Object:
    statuses = pod["status"].get("containerStatuses") or []
    found: Object = next((s["state"] for s in statuses if s["name"] == MAIN), {})
    return found


def is_running(pod: Object) -> bool:
    return "running" in state(pod) and bool(pod["status"].get("podIP"))


def is_over(pod: Object) -> bool:
    """The scheduler and quotas no longer count it, though its record may stay for a while."""
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def condition(holder: Object, kind: str, status: str) -> Object | None:
    conditions = holder.get("status", {}).get("conditions") or []
    return next((c for c in conditions if (c["type"], c["status"]) == (kind, status)), None)


def is_unschedulable(pod: Object) -> bool:
    return (condition(pod, "PodScheduled", "False") or {}).get("reason") == "Unschedulable"


def ending(pod: Object | None) -> Exit | None:
    """A pod that is being deleted has ended, though it may yet exit 0."""
    if pod is None:
        return Exit(-15, "was evicted or deleted", Cause.PREEMPTED)
    status, terminated = pod["status"], state(pod).get("terminated")
    if disrupted := condition(pod, "DisruptionTarget", "True"):
        lost = disrupted.get("reason") in ("DeletionByTaintManager", "DeletionByPodGC")
        cause = Cause.NODE_FAILURE if lost else Cause.PREEMPTED
        return Exit(-15, f"was evicted: {disrupted.get('message')}", cause)
    if terminated and terminated.get("reason") == "OOMKilled":
        return Exit(137, "was OOMKilled", Cause.OUT_OF_MEMORY)
    if status.get("reason") == "DeadlineExceeded":
        return Exit(-15, "ran out of time", Cause.TIME_LIMIT)
    if status.get("reason") == "Evicted" or pod["metadata"].get("deletionTimestamp"):
        return Exit(
            -15, f"was evicted or deleted {status.get('message', '')}".strip(), Cause.PREEMPTED
        )
    if terminated:
        said = terminated.get("message") if terminated.get("reason") == "StartError" else ""
        return Exit(terminated["exitCode"], f"could not start: {said}" if said else "")
    if status.get("phase") == "Failed":  # The kubelet turned it down.
        return Exit(1, f"{status.get('reason')}: {status.get('message')}", Cause.NODE_FAILURE)
    return None


def why_waiting(profile: KubernetesProfile, pod: Object, events: Sequence[Object]) -> str:
    """Raises `BackendError` if waiting will not help."""
    waiting = state(pod).get("waiting") or {}
    reason, message = waiting.get("reason", "Pending"), waiting.get("message", "")
    own = about(pod, events)
    pulls = sum(_times(event) for event in own if event["reason"] == "Pulling")
    if reason in _NO_IMAGE or (
        reason in _PULL_FAILED and (is_refusal(message) or pulls >= MAX_PULLS)
    ):
        raise BackendError(f"{reason}: {message}", Cause.IMAGE_MISSING)
    if reason == "CreateContainerConfigError" and "failed to sync" not in message:
        raise BackendError(f"{reason}: {message}", Cause.REFUSED)
    for event in (event for event in own if event["reason"] == "FailedMount"):
        said = event["message"]
        tries = MAX_MISSING_MOUNTS if _NO_MOUNT.search(said) else MAX_MOUNTS
        if "type check failed" in said or _times(event) >= tries:
            raise BackendError(f"FailedMount: {said}", Cause.MOUNT_MISSING)
    if unplaced := condition(pod, "PodScheduled", "False"):
        message = unplaced.get("message", "").partition(" preemption:")[0]
        if re.search(r"persistentvolumeclaim \S+ not found", message):
            raise BackendError(f"FailedMount: {message}", Cause.MOUNT_MISSING)
        if _NO_NODE.match(message) and not profile.autoscaled:
            raise BackendError(f"it never fits: {message}", Cause.NEVER_FITS)
        return str(message)
    return str(reason)


def telling_reasons(profile: KubernetesProfile, waiting: Sequence[Object]) -> list[str]:
    """Those of the events that bear on these pods. A busy namespace has too many to fetch all."""
    pulling = any(state(pod).get("waiting", {}).get("reason") in _PULL_FAILED for pod in waiting)
    scaling = profile.autoscaled and any(map(is_unschedulable, waiting))
    return ["FailedMount", *["Pulling"] * pulling, *_NODE_IS_COMING * scaling]


def patience(
    profile: KubernetesProfile, unplaced: Sequence[Object], events: Sequence[Object]
) -> float:
    """For how many seconds a job's other pods may hold their GPUs while these have no node."""
    if not profile.autoscaled:
        return GATHER_SECONDS
    coming = any(e["reason"] in _NODE_IS_COMING for pod in unplaced for e in about(pod, events))
    return NEW_NODE_SECONDS if coming else AUTOSCALER_SECONDS


def why_not_started(
    profile: KubernetesProfile, job: Object, owned: Sequence[Object], events: Sequence[Object]
) -> str:
    """Why the one pod of a Job is not running. The Job shows as active whatever the reason."""
    if owned:
        return why_waiting(profile, owned[0], events)
    refusals = [event for event in about(job, events) if event["reason"] == "FailedCreate"]
    return why_refused(refusals[-1]["message"], {}) if refusals else "Pending"


def why_refused(message: str, totals: Mapping[str, int]) -> str:
    """Why a pod could not be created. Only a quota that others are using is worth a wait.

    `totals` is what the whole job needs, of which the message shows one pod's part.
    """
    if not (quota := _QUOTA.search(message)):
        raise BackendError(message, Cause.REFUSED)
    asked, limits = (dict(item.split("=") for item in part.split(",")) for part in quota.groups())
    for name, limit in limits.items():
        needed = totals.get(re.sub(r"^(requests|limits)\.", "", name)) or parse_quantity(
            asked[name]
        )
        if needed > parse_quantity(limit):
            raise BackendError(f"it never fits: {message}", Cause.NEVER_FITS)
    return message


def about(holder: Object, events: Sequence[Object]) -> list[Object]:
    return [e for e in events if e["involvedObject"].get("uid") == holder["metadata"]["uid"]]


def account(name: str, pods: Sequence[Object], events: Sequence[Object]) -> str:
    """What would be lost with a job's objects, for its logs."""
    lines = [
        f"{event['metadata']['creationTimestamp']} {subject} {event['reason']}: {event['message']}"
        for event in events
        if (subject := event["involvedObject"].get("name", "")).startswith(name)
    ]
    lines += [
        f"{pod['metadata']['name']} on {pod['spec'].get('nodeName')}: {state(pod)}" for pod in pods
    ]
    return "".join(f"{line}\n" for line in lines)


def capacity(profile: KubernetesProfile, api: KubernetesApi) -> list[int] | None:
    """The GPUs of each node that the profile's pods may go to.

    None if we may not see that, or if a class of devices hands them out, which no node counts.
    """
    with swallowing(Refusal, doing="counting the nodes' GPUs"):
        gpus = [
            int(node["status"].get("allocatable", {}).get(profile.gpu_resource, 0))
            for node in api.items("node")
            if profile.node_selector.items() <= node["metadata"].get("labels", {}).items()
        ]
        classes = api.device_classes() if gpus and not any(gpus) else ()
        return None if any(profile.gpu_resource in _names(each) for each in classes) else gpus
    return None


def _names(device_class: Object) -> tuple[str | None, ...]:
    """The names by which a pod can ask for its devices as it does for any resource."""
    own = f"deviceclass.resource.kubernetes.io/{device_class['metadata']['name']}"
    return own, device_class.get("spec", {}).get("extendedResourceName")


def fits(request: JobRequest, gpus: Sequence[int]) -> bool:
    """Whether the job would fit these nodes if they were empty."""
    free = sorted(gpus)
    for wanted in sorted((len(slot.gpus) for slot in request.slots), reverse=True):
        node = next((index for index, count in enumerate(free) if count >= wanted), None)
        if node is None:
            return False
        free[node] -= wanted
    return True


def _times(event: Object) -> int:
    return int(event.get("count") or 1)
