"""A measured point as a deployment."""

import json
import shutil
import subprocess

import pytest
import yaml
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import infersweep
from infersweep.orchestrator.cli.app import app
from support.exports import NODES, ONE_BOX, PINNED, header_of, measured, started_by
from support.launches import flags_of
from support.project import ROOT, plan

AWKWARD = "a 'b' \"c\" $(touch pwned) `id` ; \\ $HOME $(POD_IP)\nEOF\n# next"
BARE = {**ONE_BOX, "container": "none"}
DRAFTS = {"method": "eagle3", "num_speculative_tokens": 3}
FOR_THE_BENCHMARK = {
    "args": {"load-format": "dummy", "speculative-config": DRAFTS, "max-num-seqs": 64, "O3": True},
    "env": {"VLLM_SERVER_DEV_MODE": 1, "NOTE": AWKWARD},
    "acceptance": {"length": 2.5},
}


def objects(text):
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text)}


def container_of(template):
    (container,) = template["spec"]["containers"]
    return container


def test_a_script_has_the_measured_flags_without_those_of_the_benchmark(project):
    run = measured(project, {"tp": 2}, BARE, target="median_intvty>20", **FOR_THE_BENCHMARK)
    argv, env = started_by(project, script := run.export(port=9000))
    assert argv[:4] == ["vllm", "serve", "a/b", "-O3"]
    assert flags_of(argv) == {
        "host": "127.0.0.1",
        "port": 9000,
        "max-num-seqs": 64,
        "served-model-name": "a/b",
        "speculative-config": DRAFTS,
        "tensor-parallel-size": 2,
    }
    assert (env["NOTE"], "VLLM_SERVER_DEV_MODE" in env) == (AWKWARD, False)
    header = header_of(script)
    assert "a/b on 2 GPUs (h100): agg tp2, chat at 8" in header
    assert "tput_per_gpu 800 tok/s/GPU" in header
    assert "median_intvty 50 tok/s/user, which meets >20" in header
    for change in ("Dummy", "Synthetic", "cut to the test load, at 1536", "routes", "did not run"):
        assert change in header.partition("What differs")[2]
    assert flags_of(started_by(project, script, LISTEN_ON="::")[0])["host"] == "::"
    assert "misses >20" in header_of(run.export("32"))


@pytest.mark.parametrize(
    ("args", "asked", "served"),
    [
        ({"max-model-len": 32768}, None, 32768),
        ({"max-model-len": "${isl + osl + 20}"}, None, None),
        ({}, 8192, 8192),
        ({"max-model-len": False}, 8192, 8192),
    ],
)
def test_only_a_context_that_was_cut_to_the_load_goes(project, args, asked, served):
    run = measured(project, args=args)
    argv, _ = started_by(project, run.export(max_context=asked))
    assert flags_of(argv).get("max-model-len") == served


def test_the_context_of_a_file_of_prompts_goes_too(project):
    project.write("p.jsonl", json.dumps({"prompt": "word " * 3000}))
    run = measured(project, workloads={"w": {"type": "prompts", "file": "p.jsonl", "osl": 100}})
    assert "--max-model-len" not in run.export()


def test_other_engines_lose_their_synthetic_settings(project):
    args = {"speculative-num-steps": 3, "load-format": "dummy"}
    script = measured(project, engine="sglang", args=args, acceptance={"length": 2}).export()
    assert [
        x for x in ("SIMULATE", "dummy", "--context-length") if x in script.split("set -e")[1]
    ] == []
    args = {"speculative_config": {"max_draft_len": 3}, "load_format": "dummy", "note": AWKWARD}
    run = measured(project, {}, {**NODES, "container": "none"}, engine="trtllm", args=args)
    argv, _ = started_by(project, run.export(max_context=4096))
    assert argv[0] == "trtllm-serve"
    written = json.loads((project.folder / flags_of(argv)["extra_llm_api_options"]).read_text())
    assert (written["note"], written["max_seq_len"], "load_format" in written) == (AWKWARD, 4096, 0)


def test_a_container_runs_the_digest_and_gets_its_secrets_by_name(project, monkeypatch):
    monkeypatch.setenv("VLLM_API_KEY", "hunter2-hunter2")
    run = measured(project, {"tp": 2}, api_key_env="VLLM_API_KEY", env={"NOTE": AWKWARD})
    argv, _ = started_by(project, run.export())
    options, command = argv[: argv.index(PINNED)], argv[argv.index(PINNED) + 1 :]
    assert {'--gpus="device=0,1"', "--env=VLLM_API_KEY", f"--env=NOTE={AWKWARD}"} <= set(options)
    assert {"--volume=llm-cache:/var/tmp", "--env=XDG_CACHE_HOME=/var/tmp/cache"} <= set(options)
    assert (options[-1], command[:2]) == ("--entrypoint=vllm", ["serve", "a/b"])
    for format in ("shell", "compose", "kubernetes"):
        assert "hunter2" not in (text := run.export(format=format, image="other/engine:2"))
        assert "The image is other/engine:2" in header_of(text)


@pytest.mark.parametrize("format", ["shell", "compose", "kubernetes"])
def test_an_engine_is_found_beside_its_interpreter_in_the_image(project, format):
    run = measured(project, cluster=ONE_BOX | {"engine_python": "/opt/engine/bin/python"})
    assert "export PATH=/opt/engine/bin:" in run.export(format=format)


@pytest.mark.parametrize(
    ("topology", "rate", "replicas", "loop"),
    [
        ({}, 200, 30, "a closed loop"),  # 8.4 req/s, of which 80% is 6.72
        ({"concurrency": None, "request_rate": [2, 8, 32]}, 200, 32, "an open loop"),
        ({"concurrency": None, "request_rate": [2, 8, 32]}, 6.4, 1, "an open loop"),
    ],
)
def test_a_rate_sets_the_replicas(project, topology, rate, replicas, loop):
    cluster = {**ONE_BOX, "gpu_hour_price": 2.5}
    run = measured(project, {"tp": 2, **topology}, cluster, target="p99_ttft<1s")
    text = run.export(format="kubernetes", rate=rate)
    assert objects(text)["Deployment", "chat-8b-agg-0"]["spec"]["replicas"] == replicas
    for fact in (f"and {2 * replicas} GPUs", f"costs ${5 * replicas:.2f}", "20%", loop):
        assert fact in header_of(text)
    with pytest.raises(infersweep.InputError, match="no sound result within its targets"):
        run.export("32", rate=rate)


def test_replicas_on_one_machine_share_no_gpu_and_no_port(project):
    text = measured(project, {"tp": 2}).export(format="compose", rate=200)
    services = yaml.safe_load(text)["services"].values()
    gpus = [x["deploy"]["resources"]["reservations"]["devices"][0]["device_ids"] for x in services]
    assert gpus == [["0", "1"], ["2", "3"], ["4", "5"], ["6", "7"]]
    assert [flags_of(x["entrypoint"])["port"] for x in services] == [8000, 8064, 8128, 8192]
    assert "need 8 replicas" in header_of(text)
    assert "It starts 4 replicas. Run it 2 times" in header_of(text)


def test_a_router_finds_its_workers_by_their_services(project):
    run = measured(project, {"shape": "1p2d"}, router="vllm", env={"NOTE": AWKWARD})
    made = objects(run.export(format="kubernetes"))
    templates = {n: x["spec"]["template"] for (k, n), x in made.items() if k == "Deployment"}
    router, worker = (container_of(templates[f"chat-8b-{x}"]) for x in ("router", "decode-1"))
    urls = [word for word in router["command"] if word.startswith("http")]
    assert urls == [f"http://chat-8b-{x}:8000" for x in ("prefill-0", "decode-0", "decode-1")]
    for (kind, name), each in made.items():
        labels = {n: t["metadata"]["labels"].items() for n, t in templates.items()}
        if kind == "Service":
            chosen = [n for n in labels if each["spec"]["selector"].items() <= labels[n]]
            assert chosen == ["chat-8b-router" if name == "chat-8b" else name]
    assert (flags_of(router["command"])["host"], flags_of(worker["command"])["host"]) == (
        "0.0.0.0",
        "$(POD_IP)",
    )
    assert {"name": "NOTE", "value": AWKWARD.replace("$", "$$")} in worker["env"]
    assert (worker["image"], worker["resources"]) == (PINNED, {"limits": {"nvidia.com/gpu": "1"}})
    assert worker["startupProbe"]["httpGet"] == {"path": "/health", "port": 8000}


def test_a_worker_that_spans_nodes_is_a_leader_worker_set(project):
    run = measured(project, {"tp": 16}, NODES)
    (made, _) = objects(run.export(format="kubernetes")).values()
    group = made["spec"]["leaderWorkerTemplate"]
    assert (made["kind"], group["size"]) == ("LeaderWorkerSet", 4)
    leader, follower = (container_of(group[f"{x}Template"]) for x in ("leader", "worker"))
    assert flags_of(leader["command"])["node-rank"] == 0
    expanded = follower["command"][2].replace("$(LWS_LEADER_ADDRESS)", "one").replace("$$", "$")
    flags = flags_of(started_by(project, expanded, LWS_WORKER_INDEX="2")[0])
    assert (flags["node-rank"], flags["master-addr"], flags["headless"]) == (2, "one", True)
    assert flags["master-port"] == flags_of(leader["command"])["master-port"]
    nodes = {f"NODE{n}": f"10.0.0.{n}" for n in range(4)}
    flags = flags_of(started_by(project, run.export(), "3", **nodes)[0])
    assert (flags["node-rank"], flags["master-addr"]) == (3, "10.0.0.0")


def test_dynamos_operator_gets_each_role_without_what_it_adds_itself(project):
    topology = {"shape": "2p1d", "prefill": {"tp": 2}, "decode": {"tp": 8}}
    run = measured(project, topology, NODES, engine="sglang", router="dynamo")
    (graph,) = objects(run.export(format="dynamo", rate=50)).values()
    services = graph["spec"]["services"]
    assert {name: each["replicas"] for name, each in services.items()} == {
        "Frontend": 2,
        "prefill": 4,
        "decode": 2,
    }
    decode = services["decode"]
    assert (decode["multinode"], decode["resources"]["limits"]["gpu"]) == ({"nodeCount": 2}, "4")
    main = decode["extraPodSpec"]["mainContainer"]
    assert (main["image"], main["command"]) == (PINNED, ["python3", "-m", "dynamo.sglang"])
    flags = flags_of(main["args"])
    assert (flags["tensor-parallel-size"], flags["disaggregation-mode"]) == (8, "decode")
    assert flags.keys().isdisjoint({"nnodes", "node-rank", "dist-init-addr"})
    assert [x for x in main["env"] if x["name"].startswith(("DYN_", "ETCD_"))] == []


@pytest.mark.parametrize(
    ("keys", "options", "said"),
    [
        ({"image": None}, ["--format", "compose"], "name one with --image"),
        ({}, ["--format", "dynamo"], "was not measured behind Dynamo"),
        ({"router": "dynamo"}, ["--format", "kubernetes"], "use --format dynamo"),
        ({"engine": "mocker"}, [], "is simulated"),
        ({"engine": None, "endpoint": "http://127.0.0.1:9"}, [], "is of an endpoint"),
        ({}, ["--port", "70000"], "is no port"),
        ({}, ["--rate", "0"], "is not above zero"),
        ({"target": "p99_ttft<1ms"}, [], "has no point `best`; name one"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_a_fix(project, keys, options, said):
    run = measured(project, **keys)
    assert said in str(CliRunner().invoke(app, ["export", str(run.path), *options]).exception)


def test_a_run_of_the_first_release_is_exported(project):
    shutil.copytree(ROOT / "tests/formats/v1", project.latest)
    script = infersweep.open_run(project.latest).export("short 4")
    assert subprocess.run(["bash", "-n"], input=script, text=True).returncode == 0
    assert "tput_per_gpu 98.6" in header_of(script)


_TEXT = st.text("ab 1.-_/=,:;'\"\\$`{}()*?#~!&|<>\né", min_size=1).filter(
    lambda text: not text.lstrip().startswith(("-", "{")) and "${" not in text
)
_JSON = st.dictionaries(st.sampled_from("kl"), _TEXT | st.booleans() | st.integers(), min_size=1)
_VALUES = st.one_of(st.just(True), st.integers(-5, 5), _TEXT, _JSON, st.lists(_TEXT, min_size=2))
_SERVERS = [
    ({"tp": 4}, {"engine": "vllm"}),
    ({"tp": 2, "dp": 2, "ep": True}, {"engine": "vllm", "image": None}),
    ({"dp": 4, "ep": True}, {"engine": "sglang"}),
    ({"shape": "2agg"}, {"engine": "sglang", "router": "sglang", "image": None}),
    ({"shape": "1p2d", "decode": {"tp": 2}}, {"engine": "vllm", "router": "vllm"}),
    ({"shape": "1p1d"}, {"engine": "vllm", "router": "dynamo"}),
    ({"tp": 2}, {"engine": "trtllm"}),
]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=25)
@given(
    st.sampled_from(_SERVERS),
    st.dictionaries(st.sampled_from(["alpha", "beta-size", "gamma.key"]), _VALUES),
    st.dictionaries(st.sampled_from(["A", "B_2"]), _TEXT),
)
@example(_SERVERS[0], {"alpha": ["1\n", "a\n$ b\n```\nc \\ \n\u00a0"]}, {})
def test_importing_an_exported_script_gives_the_same_flags(project, server, args, env):
    topology, keys = server
    context = {"vllm": "max-model-len", "sglang": "context-length", "trtllm": "max-seq-len"}
    args = {**args, context[keys["engine"]]: 32768}
    script = project.write(
        "serve.sh", measured(project, topology, args=args, env=env, **keys).export()
    )
    shutil.rmtree(project.folder / "new", ignore_errors=True)
    (recipe,) = infersweep.import_recipes(script, project.folder / "new")
    (before,), (after,) = (plan(x) for x in (project.folder / "recipe.yaml", recipe))
    assert not after.blockers
    assert [(p.name, p.argv, p.env, p.files, p.gpus) for p in after.server.processes] == [
        (p.name, p.argv, p.env, p.files, p.gpus) for p in before.server.processes
    ]
