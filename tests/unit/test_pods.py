"""What Kubernetes is sent, and what is made of states that the test cluster cannot produce."""

import json
from types import SimpleNamespace

import pytest
import yaml

from infersweep.backends.base import BackendError
from infersweep.backends.kubernetes import courier, pods
from infersweep.orchestrator.recipe.cluster import load_cluster
from support.project import ROOT

PROFILE = {
    "backend": "kubernetes",
    "gpus_per_node": 4,
    "runner_image": "r:1",
    "storage": {"claim": "c"},
}
NO_DRIVER = "driver name fsx.csi.aws.com not found in the list of registered CSI drivers"
# What Kueue's SpecShape hashes into a pod's role, of the fields that we set.
SHAPE = ("nodeSelector", "affinity", "tolerations")


def rendered(project, **keys):
    project.write("c.yaml", PROFILE | keys)
    options = ("--cluster", "c.yaml", "--shape", "2p5d", "--no-twins", "--render")
    _, *rest = objects = list(
        yaml.safe_load_all(project.cli("plan", "minimax-m3-gb300", *options).stdout)
    )
    return objects[0], [each for each in rest if each and each["kind"] == "Pod"]


def test_the_shipped_2p5d_has_few_roles_and_its_networks_only_where_gpus_are(project):
    networks, mesh = {"k8s.v1.cni.cncf.io/networks": "ib0,ib1"}, {"example.com/mesh": "off"}
    labels = {"team": "a", "infersweep/job": "theirs"}
    job, servers = rendered(project, queue="q", labels=labels, annotations=networks | mesh)
    roles = set()
    for pod in servers:
        metadata, resources = pod["metadata"], pod["spec"]["containers"][0].get("resources")
        roles.add(json.dumps([resources, *map(pod["spec"].get, SHAPE)]))
        assert (
            metadata["labels"].items()
            >= {"team": "a", "infersweep/job": job["metadata"]["name"]}.items()
        )
        assert metadata["annotations"].items() >= mesh.items()
        assert (metadata["annotations"].items() >= networks.items()) == bool(resources)
    assert len(servers) > 8 > len(roles)
    assert job["spec"]["template"]["metadata"]["annotations"] == mesh


def pod_with(reason, message=""):
    waiting = {"waiting": {"reason": reason, "message": message}}
    status = {"containerStatuses": [{"name": "main", "state": waiting}]}
    return {"metadata": {"uid": "1", "creationTimestamp": "2020-01-01T00:00:00Z"}, "status": status}


def event(reason, count=1, message=""):
    return {"involvedObject": {"uid": "1"}, "reason": reason, "count": count, "message": message}


@pytest.mark.parametrize(
    ("pod", "seen", "cause"),
    [
        (pod_with("ContainerCreating"), event("FailedMount", 9, NO_DRIVER), None),
        (pod_with("ContainerCreating"), event("FailedMount", 13, NO_DRIVER), "mount_missing"),
        (pod_with("ContainerCreating"), event("FailedMount", 1, 'secret "a" not found'), None),
        (
            pod_with("ContainerCreating"),
            event("FailedMount", 8, 'secret "a" not found'),
            "mount_missing",
        ),
        (pod_with("ImagePullBackOff", "unexpected EOF"), event("Pulling"), None),
        (pod_with("ImagePullBackOff", "unexpected EOF"), event("Pulling", 5), "image_missing"),
        (pod_with("ErrImagePull", "manifest unknown"), event("Pulling"), "image_missing"),
    ],
)
def test_what_may_mend_itself_gets_its_tries(pod, seen, cause):
    profile, found = load_cluster(PROFILE), None
    fetched = [seen] if seen["reason"] in pods.telling_reasons(profile, [pod]) else []
    try:
        pods.why_waiting(profile, pod, fetched)
    except BackendError as error:
        found = error.cause
    assert found == cause


def test_an_autoscaler_is_given_time_to_decide_and_more_to_bring_a_node():
    fixed, scaled = load_cluster(PROFILE), load_cluster(PROFILE | {"autoscaled": True})
    pod, coming = pod_with("Pending"), [event("TriggeredScaleUp")]
    assert pods.patience(fixed, [pod], coming) == 2
    assert 30 < pods.patience(scaled, [pod], []) < pods.patience(scaled, [pod], coming) == 900


def test_aiperfs_prompts_stay_on_the_storage_and_a_trace_of_that_name_does_not(project):
    names = (
        "jobs/a/1/artifacts/p/inputs.json",
        "jobs/a/1/artifacts/p/x.json",
        "inputs/1/inputs.json",
    )
    for name in names:
        project.write(name, "{}")
    assert set(courier.listing(project.folder, ["jobs", "inputs"], False)) == set(names[1:])


def test_the_runner_image_is_installed_where_there_is_a_compiler():
    _, build, final = (ROOT / "Dockerfile").read_text().split("\nFROM ")
    assert build.index("build-essential") < build.index("pip install")
    assert ("COPY --from=build" in final, "pip install" in final) == (True, False)


@pytest.mark.parametrize(("resource", "gpus"), [("nvidia.com/gpu", None), ("other.com/gpu", [0])])
def test_gpus_that_a_class_of_devices_hands_out_are_not_counted_as_none(resource, gpus):
    node = {"metadata": {}, "status": {"allocatable": {"cpu": "8"}}}
    classes = [{"metadata": {"name": "gpu"}, "spec": {"extendedResourceName": resource}}]
    api = SimpleNamespace(items=lambda _: [node], device_classes=lambda: classes)
    assert pods.capacity(load_cluster(PROFILE), api) == gpus
