"""Exported manifests, on a real Kubernetes."""

import json

import pytest
import yaml

from support import engines
from support.engines import VLLM
from support.exports import NODES, measured
from support.project import ROUTER
from support.sites import Local

pytestmark = pytest.mark.on("kubernetes")


def measured_as_an_endpoint(project, site, recipe):
    """The best point's row, and then that of its deployment, measured from this machine."""
    (winner,) = project.run("--no-check")
    manifests = project.cli("export", "--format", "kubernetes", "--port", 9000).stdout
    site.kubectl("apply", "--validate=strict", "-f", "-", input=manifests)
    site.kubectl("wait", "--for=condition=Available", "--timeout=400s", "deployments", "--all")
    service = json.loads(site.kubectl("get", "service", winner["recipe"], "-o", "json"))
    keys = yaml.safe_load(recipe.read_text())
    kept = {key: keys[key] for key in ("version", "name", "model", "workloads", "topologies")}
    project.write("recipe.yaml", kept | {"endpoint": f"http://{service['spec']['clusterIP']}:9000"})
    Local(project).configure(client_python=site.keys.get("client_python"))
    (again,) = project.run("--no-check")
    return winner["metrics"], again["metrics"]


def test_a_router_and_its_workers_serve_as_they_were_measured(project, site):
    topologies = [{"shape": "1p1d", "concurrency": 2}]
    server = {"ttft": 0.6, "tpot": 0.2, "note": "$(POD_IP) $HOME"}
    recipe = project.recipe(server, router=ROUTER, topologies=topologies)
    winner, again = measured_as_an_endpoint(project, site, recipe)
    for name in ("total_tput", "median_intvty", "median_ttft"):
        assert again[name] == pytest.approx(winner[name], rel=0.2)
    assert '"$(POD_IP) $HOME"' in site.kubectl("logs", "deployment/scripted-decode-0")

    # The API server knows neither custom kind, but judges the pods within them.
    spanning = measured(project, {"tp": 16}, NODES).export(format="kubernetes")
    group = next(yaml.safe_load_all(spanning))["spec"]["leaderWorkerTemplate"]
    pods = [group["leaderTemplate"]["spec"], group["workerTemplate"]["spec"]]
    run = measured(project, {"shape": "1p1d"}, NODES, engine="trtllm", router="dynamo")
    *_, graph = yaml.safe_load_all(run.export(format="dynamo"))
    for spec in (service["extraPodSpec"] for service in graph["spec"]["services"].values()):
        spec["containers"] = [{"name": "main", **spec.pop("mainContainer")}]
        pods.append(spec)
    head = {"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "part-"}}
    documents = [{**head, "spec": spec} for spec in pods]
    options = ("--dry-run=server", "--validate=strict", "-f", "-")
    assert site.kubectl("create", *options, input=yaml.safe_dump_all(documents)).count("part-") == 5


@pytest.mark.full_range
@pytest.mark.real_client
def test_real_vllm_serves_as_it_was_measured(project, site):
    load = {"type": "fixed", "isl": 160, "osl": 32, "duration": 20}
    env = {"GLOO_SOCKET_IFNAME": "eth0", "USER": "vllm"}
    recipe = engines.recipe(site, VLLM, {}, env=env, workloads={"short": load})
    winner, again = measured_as_an_endpoint(project, site, recipe)
    print({name: (winner[name], again[name]) for name in ("total_tput", "median_intvty")})
    assert again["total_tput"] == pytest.approx(winner["total_tput"], rel=0.15)
