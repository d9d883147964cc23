"""`doctor`'s checks: access, capacity, and storage as a pod sees it."""

from collections.abc import Iterator, Sequence

from infersweep.backends import doctor
from infersweep.backends.base import BackendError, NotNow
from infersweep.backends.doctor import Check, Need
from infersweep.backends.kubernetes import pods, rbac
from infersweep.backends.kubernetes.api import KubernetesApi
from infersweep.backends.kubernetes.manifests import ACCOUNT
from infersweep.backends.kubernetes.profile import STORAGE, KubernetesProfile
from infersweep.backends.kubernetes.transfer import Transfer


def examine(
    profile: KubernetesProfile, api: KubernetesApi, transfer: Transfer, needs: Sequence[Need]
) -> Iterator[Check]:
    step = "access"
    try:
        lacking = list(_lacking(profile, api))
        yield Check(step, not lacking, f"may not {', '.join(lacking)}" if lacking else "")
        step = "the monitor's service account"
        name = profile.service_account or ACCOUNT
        if api.read("service_account", name):
            yield Check(step, True, name)
        else:
            own = not profile.service_account and _may(profile, api, rbac.GROUP, "roles", "create")
            yield Check(step, own, "one for each job" if own else "apply `infersweep rbac`")
        step = "capacity"
        yield _capacity(profile, api)
        step = "storage"
        if profile.storage.claim:
            claim = api.call("read", "persistent_volume_claim", name=profile.storage.claim)
            modes = claim["spec"]["accessModes"]
            shared = "" if "ReadWriteMany" in modes else ", so every pod must land on one node"
            yield Check(step, True, ", ".join(modes) + shared)
        step = "a pod of the runner image"
        probe = f"{STORAGE}/.doctor"
        needs = [
            Need("the storage is writable", ("sh", "-c", f"touch {probe} && rm {probe}")),
            *needs,
        ]
        output = transfer.execute(["sh", "-c", doctor.script(needs)])
        yield from doctor.read(needs, output.decode(errors="replace"))
    except (NotNow, BackendError) as error:
        yield Check(step, False, str(error))
    finally:
        transfer.close()


def _lacking(profile: KubernetesProfile, api: KubernetesApi) -> Iterator[str]:
    for group, resource, verbs in rbac.user_rules(profile, bool(profile.secrets)):
        yield from (f"{v} {resource}" for v in verbs if not _may(profile, api, group, resource, v))


def _may(
    profile: KubernetesProfile, api: KubernetesApi, group: str, resource: str, verb: str
) -> bool:
    resource, _, subresource = resource.partition("/")
    what = {"group": group, "resource": resource, "subresource": subresource, "verb": verb}
    body = {"spec": {"resourceAttributes": {**what, "namespace": profile.namespace}}}
    return bool(api.call("create", "self_subject_access_review", body=body)["status"]["allowed"])


def _capacity(profile: KubernetesProfile, api: KubernetesApi) -> Check:
    if (gpus := pods.capacity(profile, api)) is None:
        return Check("capacity", True, "unknown: nodes may not be listed, or do not count GPUs")
    fit = sum(count >= profile.gpus_per_node for count in gpus)
    detail = f"{fit} nodes have {profile.gpus_per_node} or more {profile.gpu_resource}"
    return Check("capacity", fit > 0 or profile.autoscaled, f"{detail}; {sum(gpus)} in all")
