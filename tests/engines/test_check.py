"""The engines' own parsers, which judge a recipe before a server starts."""

import socket
import subprocess
from dataclasses import replace

import psutil
import pytest

import infersweep
from infersweep.orchestrator.checking.checker import check
from infersweep.runners.engines import ENGINES, mooncake
from infersweep.runners.engines.tunables import Tunable
from infersweep.runners.launch import Store
from support import engines
from support.engines import SGLANG, VLLM, line_of
from support.project import wait_for


def test_vllm_and_its_router_refuse_what_is_misspelt(project, site):
    router = {"type": "vllm", "args": {"polcy": "random"}}
    topology = {
        "shape": "1p1d",
        "prefill": {"args": {"max-num-sequences": 8}},
        "decode": {"args": {"compilation-config": {"cudagraph_mod": "NONE"}}},
    }
    env = {"VLLM_ATTENTION_BACKEND": "FLASHINFER"}
    tune = {"prefill.args.stream-interval": [4, "often"]}
    path = engines.recipe(site, VLLM, topology, env=env, router=router, tune=tune)
    said = project.finish(project.start_run(), status=2).stderr
    for typed, message in {
        "max-num-sequences": "vllm 0.31.0+cpu has no flag `--max-num-sequences`; "
        "the nearest is `--max-num-seqs`",
        "compilation-config": "vllm 0.31.0+cpu rejects its command: argument --compilation-config",
        "stream-interval": "vllm 0.31.0+cpu rejects its command: argument --stream-interval",
        "polcy": "vllm-router 0.1.17 has no flag `--polcy`; the nearest is `--policy`",
        "VLLM_ATTENTION": "warning: vllm 0.31.0+cpu does not read `VLLM_ATTENTION_BACKEND`",
    }.items():
        assert f"recipe.yaml:{line_of(path, typed)}: {message}" in said
    assert said.count("does not read") == 1
    assert not (project.folder / "runs").exists()


def test_sglang_refuses_what_it_has_removed_and_a_good_verdict_is_kept(project, site):
    env = {"SGLANG_NO_SUCH_THING": "1"}
    path = engines.recipe(site, SGLANG, {}, env=env)
    doctor = ("doctor", "recipe.yaml", *project.options)
    first, second = project.cli(*doctor), project.cli(*doctor)
    assert ("checking" in first.stderr, "checking" in second.stderr) == (True, False)
    assert "ok   commands: accepted by sglang 1.0.1" in second.stdout
    unread = f"warn recipe.yaml:{line_of(path, 'NO_SUCH')}: sglang 1.0.1 does not read"
    assert unread in second.stdout
    assert second.stdout.count("warn") == 1

    engines.recipe(
        site, SGLANG, {}, {"disable-cuda-graph": True}, {"SGLANG_USE_CUDA_IPC_TRANSPORT": "1"}
    )
    said = project.cli(*doctor, status=1).stdout
    assert f"FAIL recipe.yaml:{line_of(path, 'cuda-graph')}: sglang 1.0.1 rejects" in said
    assert "use --disable-decode-cuda-graph" in said
    assert f"FAIL recipe.yaml:{line_of(path, 'CUDA_IPC')}: sglang 1.0.1 refuses" in said


@pytest.mark.parametrize("name", [pytest.param("vllm", marks=pytest.mark.full_range), "sglang"])
def test_the_engines_take_every_value_of_auto(project, site, monkeypatch, name):
    """On a GPU and on a CPU, and one flag that no release has is left out."""
    engine = {"engine": name, "args": {}, "env": {"vllm": VLLM, "sglang": SGLANG}[name]["env"]}
    made_up = Tunable("no-such-flag", (1,), explores=True)
    table = (*ENGINES[name].tunables, made_up)
    monkeypatch.setitem(ENGINES, name, replace(ENGINES[name], tunables=table))
    keys = {"matrix": {"labels.hardware": ["cpu", "gpu"]}, "tune": "auto"}
    keys["eval"] = {"tasks": "inferencex-gsm8k", "min_score": 0.5, "max_tokens": 64}
    path = engines.recipe(site, engine, {"concurrency": "1..2048"}, **keys)
    sweep = infersweep.plan(project.folder / path, cluster=site.keys, kind="benchmark")._sweep
    sweep, verdicts = check(sweep, project.folder / "runs")
    assert not verdicts.problems
    assert {each.tweak[0] for each in sweep.tryouts} == {f"args.{each.flag}" for each in table}
    assert [each.tweak[0] for each in sweep.tryouts if each.name in sweep.refused] == [
        "args.no-such-flag"
    ]


def test_transformers_accepts_the_quickstart_and_blames_only_what_is_misspelt(project, site):
    site.configure(programs={"transformers": str(engines.HOME / "vllm/bin/transformers")})
    said = project.cli("doctor", "quickstart", *project.options).stdout
    assert "ok   commands: accepted by transformers" in said

    misspelt = {"engine": "transformers", "args": {"device": "cpu", "cb-num-blokcs": 8}}
    path = project.recipe(command=None, **misspelt)
    said = project.cli("doctor", "recipe.yaml", *project.options, status=1).stdout
    (failure,) = (line for line in said.splitlines() if line.startswith("FAIL"))
    assert failure.startswith(f"FAIL recipe.yaml:{line_of(path, 'blokcs')}: transformers")
    assert failure.endswith("has no flag `--cb-num-blokcs`; the nearest is `--cb-num-blocks`")


def test_mooncakes_master_listens_only_on_its_address():
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        ports = a.getsockname()[1], b.getsockname()[1]
    _, *argv = mooncake.master(Store({}, (), None)).program.argv
    for name, value in {"host": "127.0.0.1", "port": ports[0], "metrics_port": ports[1]}.items():
        argv = [word.replace(f"${{{name}}}", str(value)) for word in argv]
    master = psutil.Popen(
        [engines.HOME / "vllm/bin/mooncake_master", *argv], stderr=subprocess.DEVNULL
    )

    def listening():
        family = (master, *master.children(recursive=True))
        return {tuple(c.laddr) for p in family for c in p.net_connections() if c.status == "LISTEN"}

    try:
        wait_for(lambda: len(listening()) >= 2, "both of its ports", 60)
        assert listening() == {("127.0.0.1", port) for port in ports}
    finally:
        for process in (*master.children(recursive=True), master):
            process.kill()
        master.wait()
