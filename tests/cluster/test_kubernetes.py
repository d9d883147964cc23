"""What is particular to Kubernetes."""

import json
import sys
import time

import pytest
import yaml

from support.project import ROUTER, wait_for

pytestmark = pytest.mark.on("kubernetes")
SERVERS = "infersweep/process"


def failure(project, site):
    (row,) = project.run(status=1)
    site.assert_nothing_left()
    return row["fault"], row["message"]


def quota(site, hard):
    metadata = {"name": "limits"}
    site.apply(
        {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": metadata, "spec": {"hard": hard}}
    )
    wait_for(lambda: site.kubectl("get", "quota", "limits", "-o", "jsonpath={.status.hard}"))


def test_a_sweep_through_a_claim_with_every_pod_setting(project, site):
    name = site.namespace
    size = {"accessModes": ["ReadWriteMany"], "storageClassName": ""}
    volume = {**size, "capacity": {"storage": "1Gi"}, "hostPath": {"path": str(site.storage)}}
    claim = {**size, "resources": {"requests": {"storage": "1Gi"}}, "volumeName": name}
    for kind, spec in (("PersistentVolume", volume), ("PersistentVolumeClaim", claim)):
        site.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    site.kubectl("create", "secret", "generic", "hub", "--from-literal=token=by-reference")
    site.configure(
        storage={"claim": name},
        secret_refs={"SHOW_TOKEN": {"name": "hub", "key": "token"}},
        node_selector={"kubernetes.io/hostname": "testbed"},
        tolerations=[
            {"key": "gpu", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 5}
        ],
        pull_secrets=["hub"],
        shared_memory="64Mi",
        host_network=True,
        resources={"memory": "1Gi"},
        scheduler_name="default-scheduler",
        queue="team",
        overlay={"containers": [{"name": "main", "env": [{"name": "SHOW_OVERLAY", "value": "1"}]}]},
    )
    project.recipe(eval={"tasks": project.sums_task()})
    assert "ok   storage: ReadWriteMany" in project.cli("doctor", *project.options).stdout
    rendered = project.cli("plan", "recipe.yaml", *project.options, "--twins-only", "--render")
    _, shown = yaml.safe_load_all(rendered.stdout)

    cli = project.start_run("--twins-only")
    (pod,) = wait_for(lambda: site.pods(SERVERS), "the server's pod")
    # A finalizer, such as Kueue adds, keeps the record of a pod that holds nothing any more.
    finalizers = "patch", "pod", pod["metadata"]["name"], "--type=merge", "--patch"
    site.kubectl(*finalizers, json.dumps({"metadata": {"finalizers": ["example.com/keep"]}}))
    project.finish(cli)
    assert (len(site.pods(SERVERS)), site.holding()) == (1, [])
    site.kubectl(*finalizers, json.dumps({"metadata": {"finalizers": None}}))
    assert pod["metadata"]["ownerReferences"][0]["kind"] == "Job"
    assert pod["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] == "team"
    limits = {"memory": "1Gi", "nvidia.com/gpu": "1"}
    for spec in (pod["spec"], shown["spec"]):
        assert (spec["containers"][0]["resources"]["limits"], spec["hostNetwork"]) == (limits, True)
    assert project.servers()["agg-0"]["env"] == {"SHOW_OVERLAY": "1", "SHOW_TOKEN": "*" * 12}
    assert project.results()[0]["metrics"]["score"] == 1
    assert "Started: Started container" in project.logs("pods")
    assert list(site.storage.glob("run-*/jobs/*/1/points/*.json"))


def test_an_admin_needs_no_manifest_first(project, site):
    site.kubectl("delete", "serviceaccount,role,rolebinding", "infersweep")
    project.recipe({"crash-at-start": True})
    assert "infersweep rbac" in failure(project, site)[1]
    project.env["KUBECONFIG"] = str(site.admin)
    assert failure(project, site) == ("crashed", "agg-0 exited with status 3")
    wait_for(lambda: "isw-" not in site.kubectl("get", "serviceaccounts,roles,rolebindings"))


@pytest.mark.alone
def test_two_20_gpu_jobs_on_32_both_finish(project, site):
    topologies = [{"shape": "5agg", "tp": 4, "concurrency": 1, "env": {"JOB": n}} for n in "ab"]
    project.recipe(topologies=topologies, router=ROUTER)
    assert [row["status"] for row in project.run()] == ["ok", "ok"]
    assert "Insufficient nvidia.com/gpu" in project.output.stderr
    site.assert_nothing_left()


@pytest.mark.alone
@pytest.mark.full_range
def test_waiting_behind_the_runs_own_job_is_no_timeout(project, site):
    topologies = [{"shape": "agg", "tp": 1, "concurrency": 1, "env": {"JOB": n}} for n in "ab"]
    quota(site, {"requests.nvidia.com/gpu": 1})
    hold = f"until [ -e {project.folder}/go ]; do sleep 1; done"
    project.recipe(topologies=topologies, setup=hold, timeouts={"queue": "16s"})

    def progress():
        return [json.loads(f.read_text()) for f in project.latest.glob("jobs/*/1/progress.json")]

    cli = project.start_run()
    wait_for(lambda: len(progress()) == 2, "both monitors")
    wait_for(lambda: all(time.time() > x["started"] + 24 for x in progress()), "the queue's limit")
    project.write("go", "")
    project.finish(cli)
    assert [row["status"] for row in project.results()] == ["ok", "ok"]
    assert max(each["allocated"] - each["started"] for each in progress()) > 24


@pytest.mark.alone
def test_a_job_that_waits_holds_no_gpu(project, site):
    container = {"name": "c", "image": "localhost/base:1", "command": ["sleep", "600"]}
    container["resources"] = {"limits": {"nvidia.com/gpu": 20}}
    spec = {"containers": [container], "terminationGracePeriodSeconds": 0}
    site.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "other"}, "spec": spec})
    topologies = [{"shape": "2agg", "tp": 8, "concurrency": 1}]
    project.recipe(topologies=topologies, router=ROUTER, timeouts={"queue": "25s"})
    cli = project.start_run()
    wait_for(lambda: site.pods(SERVERS), "a first try")
    wait_for(lambda: not site.pods(SERVERS) and site.holding(), "the job to give way")
    project.finish(cli, status=1)
    site.kubectl("delete", "pod", "other")
    (row,) = project.results()
    assert (row["fault"], "Insufficient nvidia.com/gpu" in row["message"]) == (
        "queue_timeout",
        True,
    )


@pytest.mark.parametrize(
    ("recipe", "profile", "fault", "cause"),
    [
        ({"image": "localhost/absent:1"}, {}, "image_missing", "ErrImageNeverPull"),
        ({"model": "/no/such/model"}, {}, "model_missing", "exited"),
        ({}, {"runner_image": "localhost/absent:1"}, "image_missing", "ErrImageNeverPull"),
        ({}, {"claims": {"absent": "/data"}}, "model_missing", 'claim "absent" not found'),
        (
            {},
            {"mounts": ["/no/such/folder"]},
            "model_missing",
            "/no/such/folder is not a directory",
        ),
        (
            {},
            {"secret_refs": {"A": {"name": "absent", "key": "a"}}},
            "bad_argument",
            '"absent" not found',
        ),
        (
            {"command": [sys.executable, "-c", "x = b'x' * 2**30", "${port}"]},
            {"resources": {"memory": "64Mi"}},
            "host_oom",
            "OOMKilled",
        ),
    ],
    ids=["image", "model", "runner-image", "claim", "mount", "secret", "oom"],
)
def test_a_stuck_or_dead_pod_is_named_by_its_cause(project, site, recipe, profile, fault, cause):
    site.configure(**profile)
    project.recipe(**recipe)
    found, message = failure(project, site)
    assert (found, cause in message) == (fault, True), message


def test_a_missing_image_ends_every_job_on_it(project, site):
    site.configure(max_jobs=1)
    project.recipe(
        {"own": "${concurrency}"}, concurrency=[1, 2], image="localhost/absent:1", retries=3
    )
    assert [row["fault"] for row in project.run(status=1)] == ["image_missing"] * 2
    assert project.output.stderr.count("submitted as") == 1


def test_a_bad_node_is_kept_away_from(project, site):
    project.recipe({"crash-at-start": True, "last-words": "No space left on device"}, retries=1)
    assert failure(project, site)[0] == "queue_timeout"  # for there is no other node
    assert "bad_node: agg-0 exited" in project.output.stderr


def test_what_never_fits(project, site):
    project.recipe(topologies=[{"shape": "agg", "tp": 40, "concurrency": 1}])
    assert "never fits: it needs 40 GPUs" in project.finish(project.start_run(), status=2).stderr
    quota(site, {"requests.nvidia.com/gpu": 3})
    project.recipe(topologies=[{"shape": "2agg", "tp": 2, "concurrency": 1}], router=ROUTER)
    fault, message = failure(project, site)
    assert (fault, "exceeded quota: limits" in message) == ("queue_timeout", True)


def test_an_evicted_worker(project, site):
    project.recipe({"hold-from": 2, "ttft": 0.3, "flawed-starts": 1}, concurrency=[1, 4], retries=1)
    cli = project.start_run()
    project.await_log("holding a request")
    name = site.pods(SERVERS)[0]["metadata"]["name"]
    eviction = json.dumps(
        {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    )
    path = f"/api/v1/namespaces/{site.namespace}/pods/{name}/eviction"
    site.kubectl("create", "--raw", path, "-f", "-", input=eviction)
    assert "preempted: agg-0 was evicted" in project.finish(cli).stderr
    assert [(row["status"], row["attempts"]) for row in project.results()] == [("ok", 1), ("ok", 2)]
    site.assert_nothing_left()


@pytest.mark.alone
def test_an_api_restart_and_a_token_that_stops_working(project, site):
    site.kubectl("create", "secret", "generic", "session")
    site.sign_in("--bound-object-kind=Secret", "--bound-object-name=session")
    project.recipe({"ttft": 1}, concurrency=[1, 2, 4])
    cli = project.start_run()
    project.await_log("measuring")
    site.kubectl("delete", "secret", "session")  # which revokes the token
    site.sign_in()
    site.testbed("restart-api", 3)
    said = project.finish(cli).stderr
    assert "does not answer" in said
    assert "Unauthorized" in said
    assert [(row["status"], row["attempts"]) for row in project.results()] == [("ok", 1)] * 3
    site.assert_nothing_left()


def test_a_sidecar_that_is_put_first_blocks_nothing(project, site):
    sidecar = {"name": "mesh", "image": "localhost/base:1", "command": ["sleep", "3600"]}
    site.configure(
        overlay={"containers": [sidecar | {"imagePullPolicy": "Never"}]},
        labels={"team": "a"},
        annotations={"kubectl.kubernetes.io/default-container": "mesh"},
    )
    project.recipe({"start-after": 3})
    cli = project.start_run("--no-check")
    (pod,) = wait_for(lambda: site.pods(f"{SERVERS},team=a"), "the server's pod")
    assert list(pod["metadata"]["annotations"].values()) == ["mesh"]
    project.finish(cli)
    site.assert_nothing_left()


def test_a_deleted_namespace_ends_the_run(project, site):
    project.env["KUBECONFIG"] = str(site.admin)  # The user's own account would go with it.
    project.recipe({"never-completes": True})
    cli = project.start_run()
    project.await_log("holding a request")
    site.kubectl("delete", "namespace", site.namespace, "--wait=false")
    project.finish(cli, status=1)
    assert project.cli("cancel", "runs/latest").stdout in ("1 cancelled\n", "1 failed\n")


@pytest.mark.alone
def test_with_an_autoscaler_a_job_that_half_fits_keeps_its_pods(project, site):
    site.configure(autoscaled=True)
    project.recipe(
        topologies=[{"shape": "agg", "tp": 40, "concurrency": 1}], timeouts={"queue": "10s"}
    )
    assert failure(project, site)[0] == "queue_timeout"
    assert "-agg-0-1 " in project.logs("pods")
    assert "-agg-0-2 " not in project.logs("pods")  # which a second round would have
