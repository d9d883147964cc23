"""A run that is watched from outside, and a point that is looked into afterwards."""

import json
import os
import pty
import signal
from contextlib import suppress

from support.project import TINY, wait_for


def status(project):
    return json.loads(project.cli("status", "--json").stdout)


def test_a_running_point_shows_its_requests_and_a_watcher_changes_nothing(project):
    workloads = {"long": {**TINY, "requests_per_user": 5000}}
    server = {"slots": 1, "ttft": 0.1, "fail-every": 5}
    project.recipe(server, concurrency=4, workloads=workloads)
    project.cli("run", "recipe.yaml", "--detach", "--no-check")

    scripted = project.start("status", "--follow", "--json")
    seen = (json.loads(line) for line in scripted.stdout)
    now = next(x for x in seen if (at := x["jobs"][0]["point"]) and at["requests_done"] > 40)
    (job,) = now["jobs"]
    assert (now["state"], job["state"], job["point"]["requests_planned"]) == (
        "running",
        "running",
        20_000,
    )
    assert job["scheduler_id"]
    assert 0.15 < job["point"]["errors"] / job["point"]["requests_done"] < 0.35
    assert 0 < job["point"]["tput_per_gpu"] <= 200  # 20 tokens in 0.1 s or more
    assert now["left"] > 1000
    assert 0 < 3600 * now["gpu_hours"] < now["elapsed"]

    terminal, its_end = pty.openpty()
    project.env |= {"TERM": "xterm", "COLUMNS": "160"}
    watcher, drawn = project.start("status", "--follow", stdout=its_end), b""
    os.close(its_end)
    while b"requests done" not in drawn:
        drawn += os.read(terminal, 2**16)
    assert all(x.encode() in drawn for x in ("so far", " left", "GPU-minutes", job["scheduler_id"]))
    watcher.send_signal(signal.SIGINT)
    with suppress(OSError), open(terminal, "rb") as rest:  # noqa: PTH123 (a descriptor)
        rest.read()
    project.finish(watcher, status=130)
    assert status(project)["state"] == "running"

    logged = project.start("status", "--follow")
    assert "1 pending" in logged.stdout.readline()
    project.cli("cancel", "runs/latest")
    assert [*seen][-1]["state"] == "cancelled"
    assert project.finish(logged).stdout.splitlines()[-1] == "1 cancelled"
    project.finish(scripted)
    wait_for(lambda: not project.leftovers())

    shown = project.cli("show", "runs/latest", "long", "4").stdout
    assert "Bound by the prefill queue" in shown
    assert "agg-0 waiting" in shown
    assert "scripted_server.py" in shown
