"""Breaks things at seeded, random moments, and then accounts for every point."""

import json
import os
import random
import shutil
import signal
from contextlib import suppress
from subprocess import STDOUT, TimeoutExpired

import psutil
import pytest

from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.runs import storage
from support.project import TINY, Project, wait_for
from support.sites import TESTBEDS

SEED = int(os.environ.get("CHAOS_SEED", "1"))


def victims(project, site, word):
    ids = site.run_ids()
    found = []
    for process in psutil.process_iter(["cmdline", "name"]):
        line = " ".join(process.info["cmdline"] or ())
        ours = f"{project.folder}/" in line or any(id in line for id in ids)
        if (
            ours
            and word in line
            and "keeper" not in line
            and process.info["name"].startswith("python")
        ):
            found.append(process)
    return found


@pytest.fixture
def project(request, tokenizer):
    """Its runs are on a small disk, which was mounted before the nodes booted."""
    folder = TESTBEDS / "chaos" / request.node.callspec.params["site"]
    assert (folder / "runs").is_mount(), "use `make chaos`"
    project = Project(folder, shutil.copytree(tokenizer, folder / "tokenizer"))
    yield project
    project.close()


def fill(disk, cli):
    """Until the sweep has stopped."""
    with (disk / "filler").open("wb", buffering=0) as filler:
        while cli.poll() is None:
            with suppress(OSError):
                while True:
                    filler.write(bytes(2**16))
            with suppress(TimeoutExpired):
                cli.wait(0.05)
    (disk / "filler").unlink()


def strike(project, site, cli, kind, chance):
    """False if there was nothing of that kind to break just then."""
    if kind == "tear":
        files = sorted(project.latest.glob("jobs/*/*/*.json"))
        results = sorted(project.latest.glob("jobs/*/*/points/*.json"))
        for file in [chance.choice(results), chance.choice(files)] if results else ():
            os.truncate(file, file.stat().st_size // 2)
        return bool(results)
    if kind in ("hang-up", "disk") and cli.poll() is not None:
        return False
    if kind == "disk":
        fill(project.folder / "runs", cli)
        return True
    if kind == "hang-up":
        cli.send_signal(signal.SIGHUP)
        with suppress(TimeoutExpired):
            assert cli.wait(1) != -signal.SIGHUP
        return True
    if kind == "cli":
        alive = cli.poll() is None
        cli.kill()
        cli.wait()
        return alive
    if kind == "node":
        if not (running := [nodes for _, state, nodes in site.jobs() if state == "RUNNING"]):
            return False
        site.testbed("node-down", running[0])
        site.testbed("node-up", running[0])
        return True
    word = "orchestrator.monitor" if kind == "monitor" else "scripted_server"
    for process in victims(project, site, word)[:1]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
            return True
    return False


@pytest.mark.on("local", "slurm", "kubernetes")
@pytest.mark.parametrize("kills", [4, pytest.param(14, marks=pytest.mark.full_range)])
def test_chaos(project, site, kills):
    chance = random.Random(SEED)
    site.configure(max_jobs=1)
    workloads = {f"w{n}": {**TINY, "isl": 16 + n} for n in range(kills // 4 + 1)}
    project.recipe({"ttft": 0.1}, concurrency=[1, 2], workloads=workloads, retries=3)
    kinds = ["cli", "monitor", "worker", "tear", "hang-up", "disk"]
    kinds += ["node"] * (site.keys["backend"] == "slurm")
    plan = [kinds[n % len(kinds)] for n in range(kills)]
    chance.shuffle(plan)
    quiet = {"stdout": (project.folder / "cli.log").open("a"), "stderr": STDOUT}
    cli = project.start("run", "recipe.yaml", *project.options, **quiet)
    wait_for(project.latest.exists, "the run's folder")

    struck = missed = 0
    while struck < kills:
        assert missed < 100, (project.folder / "cli.log").read_text()
        if cli.poll() is not None:
            if all(row["status"] == "ok" for row in project.results()):
                check(project, site)  # The sweep outran the chaos, so there is another.
                project.latest.unlink()
                cli = project.start("run", "recipe.yaml", *project.options, **quiet)
                wait_for(project.latest.exists, "the run's folder")
            else:
                cli = project.start("resume", "runs/latest", **quiet)
        with suppress(TimeoutExpired):
            cli.wait(chance.uniform(0.2, 10))
        hit = strike(project, site, cli, plan[struck], chance)
        struck, missed = struck + hit, 0 if hit else missed + 1
    cli.wait(600)
    for _ in range(2):  # The first may only be following a job that was dying.
        project.start("resume", "runs/latest", **quiet).wait(600)
    assert "Traceback" not in (project.folder / "cli.log").read_text()
    check(project, site)


def check(project, site):
    rows = project.results()
    assert {row["status"] for row in rows} == {"ok"}
    for row in rows:
        files = project.latest.glob(f"jobs/*/*/points/{row['id']}.json")
        (result,) = filter(None, (storage.read_if_whole(file, Result) for file in files))
        lines = (x for file in project.latest.glob("jobs/*/*/commands.jsonl") for x in file.open())
        whole = (json.loads(line) for line in lines if line.endswith("\n"))
        starts = [each["time"] for each in whole if each["name"] == f"client-{row['id']}"]
        assert max(starts) < result.finished
    site.assert_nothing_left()
