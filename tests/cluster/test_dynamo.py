"""The real Dynamo frontend, with its own mockers as workers."""

import json
import signal

import pytest

from support import engines
from support.project import ROOT, wait_for


def derived(project, **keys):
    project.write("recipe.yaml", {"extends": "mocker-disagg", "retries": 0, **keys})


@pytest.mark.on("slurm", also=["local", "kubernetes"])
@pytest.mark.real_client
def test_the_shipped_disaggregated_sweep(project, site, smol):
    site.configure(models=smol, max_jobs=2)
    derived(project)
    rows = project.run("--concurrency", "4")
    assert [(r["shape"], r["gpus"], r["workload"]) for r in rows] == [
        *(
            (s, g, w)
            for s, g in (("1p1d", 8), ("1p3d", 8), ("2p5d", 14))
            for w in ("short", "agent")
        ),
        *((s, g, "capitals") for s, g in (("1p1d", 8), ("1p3d", 8), ("2p5d", 14))),
    ]
    assert all(row["status"] == "ok" and row["simulated"] for row in rows)
    assert project.output.stdout.count("ok (simulated)") == 9
    metrics = rows[4]["metrics"]
    assert (metrics["mean_osl"], metrics["requests"], metrics["peak_concurrency"]) == (32, 16, 4)
    assert metrics["output_tput_per_gpu"] == pytest.approx(metrics["output_tput"] / 10)
    scraped = json.loads(
        (project.latest / rows[4]["artifacts"] / "server_metrics_export.json").read_text()
    )
    assert len(scraped["summary"]["endpoints_successful"]) == 8  # the frontend and each worker
    site.assert_nothing_left()


@pytest.mark.full_range
@pytest.mark.on("slurm")
@pytest.mark.real_client
def test_the_whole_range(project, site, smol):
    site.configure(models=smol, max_jobs=1)
    derived(project)
    print(project.finish(project.start_run(), seconds=3600).stdout)
    rows = project.results()
    assert [row["status"] for row in rows] == ["ok"] * 63
    for row in (row for row in rows if row["workload"] == "short"):
        assert ("sustained" in str(row["notes"])) == (
            row["metrics"]["mean_concurrency"] < 0.8 * row["concurrency"]
        )


def earlier(project, site, smol, release, named):
    """Returns the options for one short point."""
    site.configure(discovery="etcd")
    (path,) = smol.values()  # Its frontend would look for any other name on the hub.
    env = {"PYTHONPATH": str(ROOT / f".venv/dynamo-{release}")}
    router = {"type": "dynamo", "env": env, **({"version": release} if named else {})}
    derived(project, model=path, router=router, env=env)
    return "--shape", "1p3d", "--concurrency", "2", "--workload", "short"


@pytest.mark.on("local")
@pytest.mark.parametrize(
    ("release", "named"),
    [("1.0.2", True), ("1.2.1", False), pytest.param("1.4.0", True, marks=pytest.mark.full_range)],
)
@pytest.mark.real_client
def test_an_earlier_release_whether_or_not_the_recipe_names_it(project, site, smol, release, named):
    (row,) = project.run(*earlier(project, site, smol, release, named))
    assert row["metrics"]["requests"] == 8
    assert engines.tools(project)["router"] == f"ai-dynamo {release}"
    assert f"by dynamo.mocker {release}, dynamo.frontend {release}" in project.output.stderr
    assert ("nats-server" in project.logs("nats")) == named


@pytest.mark.on("slurm")
@pytest.mark.real_client
def test_an_earlier_release_finds_its_own_address_on_a_cluster(project, site, smol):
    (row,) = project.run(*earlier(project, site, smol, "1.4.0", named=False))
    assert row["metrics"]["requests"] == 8


@pytest.mark.on("slurm")
def test_a_frontend_that_finds_no_address_is_not_waited_for(project, site, smol):
    """The testbed's nodes have no default route."""
    (row,) = project.run(*earlier(project, site, smol, "1.2.1", named=True), "--no-check", status=1)
    assert "Failed to resolve local IP address" in row["evidence"][0]


@pytest.mark.on("local", also=["kubernetes"])
def test_ready_takes_every_planned_worker(project, site, smol):
    site.configure(models=smol)
    # The third decode worker waits to be let in. The others could serve without it.
    door = project.folder / "door"
    derived(project, setup=[f'until [ "$WHO" != 2 ] || [ -e {door} ]; do sleep 0.1; done'])
    options = ("--shape", "1p3d", "--concurrency", "2", "--twins-only")
    cli = project.start_run(*options, "--set", "env.WHO=${worker}")
    project.await_log("waiting: the router has 2 of 3 decode workers")
    assert "completion" not in project.logs("monitor")
    door.touch()
    project.finish(cli)


@pytest.mark.on("local")
@pytest.mark.real_client
def test_a_worker_that_disappears_under_load_fails_the_point(project, site, smol):
    site.configure(models=smol, discovery="etcd")
    derived(project, workloads={"short": {"requests_per_user": 5000}})
    cli = project.start_run("--shape", "1p3d", "--concurrency", "2", "--workload", "short")
    project.await_log("AIPerf System is PROFILING")
    workers = [
        p
        for p in project.leftovers()
        if p.cmdline()[1:5] == ["-m", "dynamo.mocker", "--disaggregation-mode", "decode"]
    ]
    workers[0].send_signal(signal.SIGSTOP)  # It lives on, but its lease runs out.
    project.finish(cli, status=1)
    (row,) = project.results()
    assert row["message"] == "a worker disappeared: the router has 2 of 3 decode workers"
    wait_for(lambda: not project.leftovers(), "every process to go")
