"""The real aiperf, against a server that batches as an engine does."""

import json
import statistics
import sys

import pytest

import infersweep
from support import batching
from support.project import SERVER, noted
from support.traffic import CHAT, lines, served, slotted

# With shorter answers, one more prompt read during an answer would slow it by nearly 3%.
USERS, ISL, OSL = 8, 400, 48
# Slower than a GPU, so that a busy host matters little.
STEP, PER_TOKEN = 0.03, 2e-4
LOAD = {"type": "fixed", "isl": ISL, "osl": OSL}


def batched(project, step_tokens, **keys):
    server = [sys.executable, SERVER.with_name("batching_server.py"), "${port}"]
    command = list(map(str, [*server, step_tokens, STEP, PER_TOKEN]))
    project.recipe(command=command, args=None, concurrency=USERS, **keys)
    return batching.independent(batching.Engine(step_tokens, STEP, PER_TOKEN), USERS, ISL, OSL)


def assert_agrees(row, true):
    metrics = row["metrics"]
    assert (row["status"], row["start"]) == ("ok", "staggered")
    for name in ("median_intvty", "tput_per_gpu"):
        assert metrics[name] == pytest.approx(true[name], rel=0.03)
        assert 0 < metrics[f"{name}_margin"] < 0.2
    assert metrics["mean_concurrency"] > 0.95 * USERS
    assert (metrics["mean_isl"], metrics["mean_osl"]) == (pytest.approx(ISL, abs=2), OSL)


def test_staggered_users_get_what_independent_ones_do_and_a_wave_does_not(project, nvml):
    project.env |= nvml | {"CUDA_VISIBLE_DEVICES": "3"}
    wave = LOAD | {"start": "together", "requests_per_user": 3, "warmup_per_user": 0}
    true = batched(project, 65536, workloads={"steady": LOAD, "wave": wave})
    steady, wave = project.run()
    assert_agrees(steady, true)
    metrics = steady["metrics"]
    assert metrics["p99.9_ttft"] < wave["metrics"]["median_ttft"]
    assert wave["metrics"]["median_intvty"] > 1.2 * true["median_intvty"]
    assert wave["metrics"]["requests"] == 3 * USERS

    requests = infersweep.open_run(project.latest).requests(steady["id"])
    measured = requests[requests.measured]
    assert (len(measured), measured.warmup.any()) == (metrics["requests"], False)
    assert requests.warmup.sum() >= USERS
    assert measured.ttft.median() == pytest.approx(metrics["median_ttft"], rel=1e-3)
    assert measured.tpot.median() == pytest.approx(metrics["median_tpot"], rel=1e-3)

    assert (metrics["gpu_busy"], metrics["gpu_memory_gib"]) == (pytest.approx(0.63), 73)
    assert metrics["joules_per_output_token"] == pytest.approx(503 / metrics["output_tput"])
    shown = json.loads(project.cli("show", "runs/latest", steady["id"], "--json").stdout)
    assert 0 < max(filter(None, shown["timeline"]["processes"]["agg-0"]["cpu"])) < 2


def test_prompts_from_a_file_are_measured_alike_in_steps_that_hold_less_than_one(project):
    prompts = ({"prompt": f"{n} " * (ISL - 1)} for n in range(20))
    project.write("prompts.jsonl", lines(*prompts))
    load = {"type": "prompts", "file": "prompts.jsonl", "osl": OSL}
    true = batched(project, 256, workloads={"own": load})
    assert_agrees(project.run()[0], true)


def test_a_replay_holds_its_load_until_its_last_conversation_has_ended(project):
    """The last request is four times as long as the others."""
    lengths = [3] * 11 + [12]
    project.write("t.jsonl", lines(*({"input_length": 20, "output_length": n} for n in lengths)))
    workloads = {"t": {"type": "replay", "trace": "t.jsonl"}}
    project.recipe(slotted(project), concurrency=4, workloads=workloads)
    metrics = project.run()[0]["metrics"]
    assert (metrics["requests"], metrics["mean_osl"]) == (12, statistics.mean(lengths))
    assert metrics["mean_concurrency"] > 3.5
    last = next(each for each in served(project) if each["ended"] - each["came"] > 1.1)
    assert sum(last["came"] + 0.6 < each["came"] < last["ended"] for each in served(project)) >= 3


def test_the_throughput_at_a_rate_leaves_out_the_filling_and_the_draining(project):
    """A request takes 2 s, and so does the sending of all that are measured."""
    load = {**CHAT, "osl": 20, "arrival": "constant", "requests": 20}
    topologies = [{"shape": "agg", "request_rate": 10}]
    project.recipe(slotted(project, slots=99), workloads={"w": load}, topologies=topologies)
    (row,) = project.run()
    within = 0.05 + row["metrics"]["send_lag"] / 2
    assert row["metrics"]["output_tput"] == pytest.approx(200, rel=within)
    assert row["metrics"]["mean_concurrency"] == pytest.approx(20, rel=0.1 + within)


def test_a_tail_in_a_target_gets_the_requests_that_it_needs(project):
    workloads = {"w": {"type": "fixed", "isl": 16, "osl": 2}}
    project.recipe({"ttft": 0.02}, concurrency=4, workloads=workloads, target="p99_ttft<10s")
    (row,) = project.run()
    assert (row["metrics"]["requests"] >= 299, row["best"]) == (True, True)
    assert not noted(row, "too few") and "too few" not in project.output.stderr
