"""The real aiperf and lm_eval, against a server whose timing and accuracy are known."""

import json
import os
import socket
import subprocess
import sys

import pytest

from infersweep.orchestrator.model.metrics import METRICS
from support.project import CORPUS, SERVER, TINY, needs_corpus, wait_for


def prompts(project):
    return [json.dumps(r["messages"]) for r in project.load_requests()]


def test_load_and_twin_give_the_known_values(project):
    project.recipe(
        {"ttft": 0.5, "tpot": 0.05, "wrong-every": 4, "bundle": 4},
        thinking=True,
        workloads={"chat": {**TINY, "isl": 100, "osl": 21, "warmup_per_user": 1}},
        topologies=[{"shape": "agg", "tp": 2, "concurrency": [1, 4]}],
        eval={"tasks": [project.sums_task()], "min_score": 0.7},
    )
    one, four, twin = project.run()

    for row, users in ((one, 1), (four, 4)):
        metrics = row["metrics"]
        assert (row["status"], row["gpus"], row["attempts"], row["fault"]) == ("ok", 2, 1, None)
        assert (metrics["requests"], metrics["mean_isl"], metrics["mean_osl"]) == (
            2 * users,
            100,
            21,
        )
        # Each user gets 21 tokens in 0.5 + 20 * 0.05 = 1.5 s: one, and then four at a time.
        known = {
            "median_ttft": 0.5,
            "median_tpot": 0.05,
            "median_itl": 0.2,
            "median_e2el": 1.5,
            "median_intvty": 20,
            "output_tput_per_gpu": users * 21 / 1.5 / 2,
            "input_tput_per_gpu": users * 100 / 1.5 / 2,
            "tput_per_gpu": users * 121 / 1.5 / 2,
        }
        assert {name: metrics[name] for name in known} == pytest.approx(known, rel=0.15)
        rates = [metrics[f"{x}tput_per_gpu"] * 2 for x in ("input_", "output_", "")]
        assert rates == pytest.approx([metrics["request_throughput"] * n for n in (100, 21, 121)])
        assert metrics["median_ttft"] <= metrics["p99_ttft"] <= metrics["p99.9_ttft"]
        assert metrics["peak_concurrency"] == users
        assert metrics.keys() <= METRICS.keys()
        assert (project.latest / row["artifacts"] / "server_metrics_export.json").is_file()
    assert four["pareto"]
    assert (twin["kind"], twin["workload"], twin["concurrency"]) == ("eval", "sums", 4)
    assert twin["metrics"]["score"] == 0.75
    assert twin["metrics"]["stderr"] == pytest.approx((0.75 * 0.25 / 19) ** 0.5)

    assert len(set(prompts(project))) == len(prompts(project)) >= 15
    measured = [r for r in project.requests() if r["load"] or "plus" in str(r)]
    assert all(request["chat_template_kwargs"]["thinking"] is True for request in measured)
    assert (measured[0]["ignore_eos"], measured[-1]["max_tokens"]) == (True, 12288)
    assert len(project.server_pids()) == 2
    assert not project.leftovers()

    # What ran is on record, and the other commands read it.
    assert json.loads((project.latest / "plan.json").read_text())["tools"]["aiperf"]
    lines = (project.latest / "jobs" / one["job"] / "1/commands.jsonl").read_text().splitlines()
    server, *clients = map(json.loads, lines)
    assert server["argv"][2:5] == ["--host", "127.0.0.1", "--port"]
    assert ["--no-gpu-telemetry" in client["argv"] for client in clients] == [True, True]
    assert "chat at 4: ok" in project.output.stderr
    assert "\x1b" not in project.output.stderr + project.output.stdout
    assert project.output.stdout == project.cli("results", "runs/latest").stdout
    assert project.cli("status", "runs/latest").stdout.endswith("\n3 ok\n")
    assert project.cli("logs", "runs/latest", "--process", "agg").stdout.count("started:") == 2


def test_lengths_are_drawn_from_the_range(project):
    workload = {**TINY, "isl": 100, "osl": 50, "range_ratio": 0.8, "requests_per_user": 40}
    project.recipe(workloads={"ranged": workload})
    project.run()
    sent = project.load_requests()
    inputs = {len(request["messages"][0]["content"].split()) for request in sent}
    outputs = {request["max_completion_tokens"] for request in sent}
    assert 80 <= min(inputs) < 85 < 95 < max(inputs) <= 100
    assert 40 <= min(outputs) < max(outputs) <= 50


def test_the_recorded_command_sends_the_same_prompts_from_a_cold_start(project, endpoint):
    unset = dict.fromkeys(("engine", "command", "args"))
    project.env["KEY"] = "right-s3cret"
    project.recipe(endpoint=endpoint[1], api_key_env="KEY", **unset)
    project.run()
    warm = prompts(project)
    (commands,) = project.latest.glob("jobs/*/1/commands.jsonl")
    command = json.loads(commands.read_text().splitlines()[-1])
    argv = [str(project.tokenizer) if x == "infersweep/tokenizer" else x for x in command["argv"]]
    env = project.env | {k: v for k, v in command["env"].items() if k.startswith("INFERSWEEP_")}
    del env["HF_HUB_OFFLINE"]  # with which aiperf takes a folder for a hub's model
    subprocess.run(argv, env=env, cwd=project.folder, check=True, capture_output=True)
    assert prompts(project)[len(warm) :][:2] == warm[:2] != []


@needs_corpus
def test_bundled_gsm8k_by_name(project):
    """The server always says 18."""
    files = {"test": "test.jsonl", "train": "train-first-100.jsonl"}
    splits = {s: (CORPUS / "gsm8k" / name).read_text().splitlines() for s, name in files.items()}
    project.cache_dataset(
        "openai/gsm8k", "main", **{s: map(json.loads, x) for s, x in splits.items()}
    )
    project.recipe(concurrency=8, eval={"tasks": ["gsm8k"], "limit": 100})

    (row,) = project.run("--twins-only")
    questions = splits["test"][:100]
    right = sum(json.loads(line)["answer"].endswith("#### 18") for line in questions)
    assert (row["metrics"]["score"], row["metrics"]["samples"]) == (right / 100, 100)
    assert right > 0


@pytest.fixture
def endpoint(project):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    argv = [sys.executable, SERVER, "--port", str(port), "--key-env", "KEY"]
    argv += ["--journal", project.folder / "journal"]
    with subprocess.Popen(argv, env={**os.environ, "KEY": "right-s3cret"}) as server:
        with socket.socket() as probe:
            wait_for(lambda: probe.connect_ex(("127.0.0.1", port)) == 0)
        yield server, f"http://127.0.0.1:{port}/v1"
        server.terminate()


def test_an_endpoint_gets_its_key_and_no_file_does(project, endpoint):
    server, url = endpoint
    unset = dict.fromkeys(("engine", "command", "args"))
    project.recipe(endpoint=url, api_key_env="MY_KEY", eval={"tasks": project.sums_task()}, **unset)
    project.env["MY_KEY"] = "wrong-s3cret"  # which the server echoes
    rows = project.run(status=1)
    assert all("HTTP 401" in row["message"] for row in rows)
    assert "s3cret" not in project.output.stdout + project.output.stderr

    project.env["MY_KEY"] = "right-s3cret"
    headers = {"Authorization": "Bearer ${MY_KEY}"}
    project.recipe(endpoint=url, headers=headers, eval={"tasks": project.sums_task()}, **unset)
    assert [row["status"] for row in project.run()] == ["ok", "ok"]
    assert server.poll() is None
    files = [file for file in (project.folder / "runs").rglob("*") if file.is_file()]
    assert not [file for file in files if b"s3cret" in file.read_bytes()]
