"""What is asked of an engine and its workers, with a stand-in that can be made to misbehave."""

import json
import re
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from support.engines import line_of, tools
from support.project import ROUTER, SERVER, TINY

# Laid out as SGLang is, as far as its parser and its launcher go.
SERVER_ARGS = """
import argparse, os
def prepare_server_args(argv):
    print("parsed", file=open(os.environ["PARSED"], "a"))
    parser = argparse.ArgumentParser()
    for flag in "model-path served-model-name host port nccl-port context-length".split():
        parser.add_argument(f"--{flag}")
    for flag in ("tensor-parallel-size", "data-parallel-size", "max-running-requests"):
        parser.add_argument(f"--{flag}", type=int)
    for flag in "enable-dp-attention enable-metrics enable-cache-report".split():
        parser.add_argument(f"--{flag}", action="store_true")
    os.environ.get("SGLANG_KNOWN")
    return parser.parse_args(argv)
"""


@pytest.fixture
def install(project):
    """An environment of its own, named by a relative path, with a release of the stand-in."""
    venv.create(project.folder / "env", symlinks=True)
    site = Path(sysconfig.get_path("purelib", vars={"base": project.folder / "env"}))
    project.write(site / "ours.pth", sysconfig.get_path("purelib"))
    project.write(site / "sglang/srt/server_args.py", SERVER_ARGS)
    project.write(site / "sglang/launch_server.py", SERVER.read_text())
    project.use_stand_in(engine_python="env/bin/python")
    project.cache_revision("scripted/model", "a" * 40)
    project.env["PARSED"] = str(project.folder / "parsed")

    def release(version):
        for old in site.glob("sglang-*"):
            old.rename(site / f"sglang-{version}.dist-info")
        project.write(
            site / f"sglang-{version}.dist-info/METADATA", f"Name: sglang\nVersion: {version}\n"
        )
        return site

    return release


def sglang(project, **keys):
    return project.recipe(**{"engine": "sglang", "command": None, "args": {}, **keys})


def parsed(project):
    return len((project.folder / "parsed").read_text().split())


def test_the_launch_follows_the_installed_release_whose_verdict_is_kept(project, install):
    install("0.5.17")
    sglang(project, topologies=[{"shape": "agg", "dp": 2, "concurrency": 1}])
    (row,) = project.run()
    assert "--enable-dp-attention" in project.servers()["agg-0"]["argv"]
    assert tools(project)["engine"] == "sglang 0.5.17"
    assert row["notes"][-1] == "the prefix cache of agg-0 could not be reset (HTTP 404)"
    asked = parsed(project)
    assert [(r["id"], r["reused"]) for r in project.run("--reuse")] == [(row["id"], True)]
    assert parsed(project) == asked

    install("0.5.18")
    assert [(r["id"], r["reused"]) for r in project.run("--reuse")] == [(row["id"], False)]
    assert parsed(project) > asked

    project.cache_revision("scripted/model", "b" * 40)
    said = project.cli("plan", "recipe.yaml", "--reuse", *project.options).stdout
    assert "would be reused" not in said


def test_an_engine_that_is_not_installed_is_refused(project):
    sglang(project)
    said = project.cli("run", "recipe.yaml", status=2).stderr
    assert "sglang.launch_server is not installed where the jobs run; install it" in said


def test_a_rejection_names_the_line_and_starts_nothing(project, install):
    install("0.5.17")
    overrides = [{"when": {"concurrency": 2}, "args": {"max-running-requests": "many"}}]
    path = sglang(
        project,
        concurrency=[1, 2],
        args={"max-runing-requests": 4},
        env={"SGLANG_KNOWN": "1", "SGLANG_GONE": "1", "NCCL_DEBUG": "INFO"},
        overrides=overrides,
    )
    project.cli("lint", "recipe.yaml", *project.options)
    assert not (project.folder / "parsed").exists()
    lines = project.finish(project.start_run(), status=2).stderr.splitlines()
    assert [line for line in lines if "sglang 0.5.17" in line] == [
        f"recipe.yaml:{line_of(path, 'GONE')}: warning: sglang 0.5.17 does not read `SGLANG_GONE`; "
        "remove it, or use the flag that has replaced it [unread-variable]",
        f"error: recipe.yaml:{line_of(path, 'runing')}: sglang 0.5.17 has no flag "
        "`--max-runing-requests`; the nearest is `--max-running-requests`",
        f"error: recipe.yaml:{line_of(path, 'many')}: sglang 0.5.17 rejects its command: "
        "argument --max-running-requests: invalid int value: 'many'",
    ]
    assert not (project.folder / "runs").exists()
    assert len(project.run("--no-check", "--concurrency", "1")) == 1


def test_the_flags_that_a_parser_suggests_are_not_blamed(project, install):
    install("0.5.17")
    sglang(project, args={"enable": True})
    said = project.cli("run", "recipe.yaml", *project.options, status=2).stderr
    assert re.findall("has no flag `(.*?)`", said) == ["--enable"]


def test_a_parser_that_cannot_be_asked_warns_and_the_run_goes_on(project, install):
    project.write(install("0.5.17") / "sglang/srt/server_args.py", "import libcuda")
    sglang(project)
    assert [row["status"] for row in project.run()] == ["ok"]
    why = "could not check sglang.launch_server's flags: ModuleNotFoundError: No module named"
    assert why in project.output.stderr


def test_an_interpreter_that_is_not_there_is_refused(project):
    project.write("c.yaml", {"backend": "local", "engine_python": "/no/such/python"})
    sglang(project)
    said = project.cli("run", "recipe.yaml", "--cluster", "c.yaml", status=2).stderr
    assert "there is no program /no/such/python" in said


def test_each_worker_is_reset_and_never_the_router(project):
    vllm = project.write("vllm", f'#!/bin/sh\nexec {sys.executable} {SERVER} "$@"\n')
    vllm.chmod(0o755)
    project.use_stand_in(programs={"vllm": str(vllm)})
    topologies = [{"shape": "1p1d", "concurrency": 1}]
    server = {"resets": True, "received": 0.75}
    project.recipe(server, engine="vllm", command=None, router=ROUTER, topologies=topologies)
    (row,) = project.run("--no-check", "--set", "env.VLLM_SERVER_DEV_MODE=1")
    assert [project.logs(x).count("reset the cache") for x in ("prefill-0", "decode-0")] == [1, 1]
    assert row["metrics"]["kv_transfer_rate"] == 0.75


@pytest.mark.stand_in
def test_a_decode_worker_that_is_sent_no_kv_fails_the_point(project):
    topologies = [{"shape": "1p1d", "concurrency": 1}]
    project.recipe({"received": 0}, router=ROUTER, topologies=topologies)
    (row,) = project.run(status=1)
    assert (row["fault"], row["metrics"]["kv_transfer_rate"]) == ("kv_transfer", 0)
    assert not project.load_requests()


@pytest.mark.stand_in
def test_each_check_that_cannot_be_made_leaves_a_note(project):
    workloads = {"w": {**TINY, "body": {"flaw": {"no_cache_figure": True}}}}
    project.recipe({"no-metrics": True, "ttft": 0.2, "tpot": 0.02}, workloads=workloads)
    (row,) = project.run()
    assert "could not check a `command`" in project.output.stderr
    assert row["notes"][:2] == [
        "no metrics from agg-0, so no counter was checked there",
        "the server gives no cache figure, so a warm cache was not ruled out",
    ]
    assert json.dumps(tools(project)).count("engine") == 0
