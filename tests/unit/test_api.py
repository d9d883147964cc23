"""The Python API as far as it starts nothing, the log, and the tables of names and metrics."""

import logging
import os
import re
from dataclasses import replace

import pytest
import yaml

import infersweep
from infersweep.backends.base import Address
from infersweep.orchestrator.model.metrics import METRICS
from infersweep.orchestrator.model.names import NAMES, ROUTER, WORKER
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.monitor.server.processes import Starter
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.orchestrator.runs.records import Assignment
from infersweep.runners.routers import ROUTERS
from support.project import ROOT, TINY, point_ids

RECIPE = {
    "version": 1,
    "name": "r",
    "model": "a/b",
    "engine": "vllm",
    "args": {"no-enable-prefix-caching": True, "gpu_memory_utilization": 0.9, "tag": "007"},
    "env": {"N": 1},
    "workloads": {"w": TINY},
    "topologies": [{"shape": "agg", "tp": 2, "concurrency": (1, 2)}],
}


def test_a_dict_plans_as_its_file_does(project):
    file = project.write("r.yaml", yaml.safe_dump(RECIPE))
    profile = {"backend": "slurm", "gpus_per_node": 8}
    changes = {"args.max-num-seqs": 64, "env.A": "null", "args.tag": None, "args.sizes": [1, 2.5]}
    plans = [
        infersweep.plan(RECIPE, cluster=profile, set=changes),
        infersweep.plan(file, cluster=project.write("c.yaml", profile), set=changes),
        infersweep.plan({"extends": file}, cluster=profile, set=changes),
    ]
    assert len({tuple(point_ids(plan.jobs)) for plan in plans}) == 1
    (process,) = plans[0].jobs[0].server.processes
    assert process.flags().items() >= {"--max-num-seqs": "64", "--sizes": "1 2.5"}.items()
    assert ("--tag" in process.argv, process.env["A"], plans[0].findings) == (False, "null", [])
    assert plans[0].estimate.server_starts == 1
    assert point_ids(infersweep.plan(RECIPE, concurrency=range(1, 3)).jobs) == point_ids(
        infersweep.plan(RECIPE).jobs
    )


def cycle():
    loop = {}
    loop["a"] = loop
    return loop


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"nmae": "x"}, "recipe['nmae']: unknown key `nmae`; did you mean `name`?"),
        ({"topologies": [{"shape": "agg", "concurrency": 1, "tp": 0}]}, "['topologies'][0]['tp']"),
        ({"args": {"a-b": 1, "a_b": 2}}, "`a-b` is repeated"),
        ({"args": {"port": 1}}, "recipe['args']['port']: `port` follows from"),
        ({"args": {"a": "${nope}"}}, "unknown name `nope`"),
        ({"args": {"a": "\0"}}, "a NUL character"),
        ({"args": {"a": object()}}, "has no meaning here"),
        ({"args": cycle()}, "nesting is over the limit"),
    ],
)
def test_a_dict_is_checked_as_a_file_is(change, said):
    with pytest.raises(infersweep.InputError, match=re.escape(said)):
        infersweep.plan(RECIPE | change)


def test_a_lint_error_makes_no_run_and_prints_nothing(tmp_path, capfd):
    plan = infersweep.plan(RECIPE, set={"args.max-model-len": 8})
    assert [finding.rule for finding in plan.findings] == ["context-short"]
    with pytest.raises(infersweep.LintError) as caught:
        plan.submit(tmp_path / "runs")
    assert (caught.value.findings, list(tmp_path.iterdir())) == (plan.findings, [])
    assert capfd.readouterr() == ("", "")


def test_an_error_that_is_passed_over_is_logged(project, caplog):
    project.write("runs/20260101-000000-aaaa/plan.json", "{")
    with caplog.at_level(logging.INFO, "infersweep"):
        assert infersweep.plan(RECIPE, runs=project.folder / "runs").estimate.points_timed == 0
    assert "is damaged" in caplog.text
    project.recipe()
    assert project.cli("plan", "recipe.yaml").stderr == ""
    for argv in (("--verbose", "plan", "recipe.yaml"), ("plan", "recipe.yaml", "-v")):
        assert "is damaged" in project.cli(*argv).stderr


def test_a_failing_nvidia_smi_is_not_a_machine_without_gpus(project):
    script = "#!/bin/sh\necho 'Driver/library version mismatch'; exit 18"
    project.write("bin/nvidia-smi", script).chmod(0o755)
    project.env["PATH"] = f"{project.folder}/bin:{os.environ['PATH']}"
    project.env.pop("CUDA_VISIBLE_DEVICES", None)
    project.recipe()
    assert "on this machine (unknown)" in project.cli("plan", "recipe.yaml").stdout
    assert "version mismatch" in project.cli("run", "recipe.yaml", status=2).stderr
    assert not (project.folder / "runs").exists()


def test_plan_shows_the_clients_commands_when_asked(project):
    project.recipe(concurrency=4, eval={"tasks": project.sums_task()})
    assert "scripted_server.py" not in project.cli("plan", "recipe.yaml").stdout
    shown = project.cli("plan", "recipe.yaml", "--commands").stdout
    assert re.search(r"run_aiperf.py profile .* --concurrency 4 .* --request-count 8", shown)
    assert "scripted_server.py --host ${agg-0.host}" in shown
    assert '"num_concurrent": 4' in shown


def test_every_name_of_the_table_gets_a_value(tmp_path):
    def words(place):
        return ["x", *(f"{n.name}=${{{n.name}}}" for n in NAMES if place in n.places)]

    recipe = RECIPE | {"engine": "command", "command": words(WORKER), "args": None}
    recipe["router"] = {"type": "command", "command": words(ROUTER)}
    recipe["topologies"] = [{"shape": "1p1d", "tp": 2, "concurrency": 1}]
    cluster = load_cluster({"backend": "local", "gpus_per_node": 1})
    (job,) = infersweep.plan(recipe, cluster={"backend": "local", "gpus_per_node": 1}).jobs
    request = request_for(job, cluster, "run", 1)
    addresses = {s.name: Address("h", dict.fromkeys(s.ports, 1)) for s in request.slots}
    assignment = Assignment(cluster, request, job)
    starter = Starter(AttemptFolder(tmp_path), assignment, None, addresses, tmp_path)
    for process in job.server.processes:
        _, *filled = starter.command(process).argv
        assert filled
        assert all(re.fullmatch(r"\w+=[^$]+", word) for word in filled), filled


def test_a_name_that_nothing_can_bind_is_refused_at_planning(monkeypatch):
    plain = ROUTERS["none"]

    def front(deployment):
        return replace(plain.front(deployment), worker_env={"NATS": "${nats.host}"})

    monkeypatch.setitem(ROUTERS, "none", replace(plain, front=front))
    with pytest.raises(infersweep.InputError, match=r"gives `\$\{nats.host\}` a value"):
        infersweep.plan(RECIPE)


@pytest.mark.parametrize("version", ["v1", "v3"])
def test_every_metric_that_a_client_gives_is_in_the_table(version):
    rows = infersweep.open_run(ROOT / "tests/formats" / version).rows()
    stored = {name for row in rows for name in row["metrics"] if "," not in name}
    assert stored | {"avg_power_w", "total_power_w"} <= METRICS.keys()
