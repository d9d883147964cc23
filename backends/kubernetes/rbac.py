"""The least access that infersweep needs."""

from collections.abc import Iterator, Sequence

from infersweep.backends.kubernetes.manifests import ACCOUNT, DEVICES_GROUP, Object
from infersweep.backends.kubernetes.profile import KubernetesProfile

GROUP = "rbac.authorization.k8s.io"
USER = "infersweep-user"
Rule = tuple[str, str, tuple[str, ...]]  # API group, resource, verbs

MONITOR_RULES: tuple[Rule, ...] = (
    ("", "pods", ("create", "list", "deletecollection")),
    ("", "events", ("list",)),
)
# Only to tell a job that can never fit from one that has to wait.
CLUSTER_RULES: tuple[Rule, ...] = (
    ("", "nodes", ("list",)),
    (DEVICES_GROUP, "deviceclasses", ("list",)),
)


def user_rules(profile: KubernetesProfile, secrets: bool) -> Iterator[Rule]:
    yield "batch", "jobs", ("create", "get", "list", "patch", "delete")
    yield "", "pods", ("get", "list", "delete")
    yield "", "pods/exec", ("get", "create")
    yield "", "pods/portforward", ("get", "create")  # to reach what `serve` holds
    yield "", "events", ("list",)
    yield "", "serviceaccounts", ("get",)
    if profile.storage.claim:
        yield "", "persistentvolumeclaims", ("get",)
    if secrets:
        yield "", "secrets", ("create",)


def monitor_objects(profile: KubernetesProfile, metadata: Object) -> list[Object]:
    """A service account, its role and their binding, all with this metadata."""
    metadata = {**metadata, "namespace": profile.namespace}
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}
    subject = {"kind": "ServiceAccount", "name": metadata["name"], "namespace": profile.namespace}
    return [account, *_granted("Role", metadata, MONITOR_RULES, subject)]


def objects(profile: KubernetesProfile, user: str | None) -> list[Object]:
    """The objects that grant our rights. With no `user`, the CLI's go to a service account."""
    found = monitor_objects(profile, {"name": profile.service_account or ACCOUNT})
    metadata = {"name": USER, "namespace": profile.namespace}
    subject: Object = {"kind": "User", "name": user, "apiGroup": GROUP}
    if not user:
        found.append({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})
        subject = {"kind": "ServiceAccount", **metadata}
    found += _granted("Role", metadata, list(user_rules(profile, bool(profile.secrets))), subject)
    name = f"{USER}-{profile.namespace}"
    return found + _granted("ClusterRole", {"name": name}, CLUSTER_RULES, subject)


def _granted(kind: str, metadata: Object, rules: Sequence[Rule], subject: Object) -> list[Object]:
    head = {"apiVersion": f"{GROUP}/v1", "kind": kind, "metadata": metadata}
    listed = [{"apiGroups": [g], "resources": [r], "verbs": list(verbs)} for g, r, verbs in rules]
    role = {"apiGroup": GROUP, "kind": kind, "name": metadata["name"]}
    binding = {**head, "kind": f"{kind}Binding", "roleRef": role, "subjects": [subject]}
    return [{**head, "rules": listed}, binding]
