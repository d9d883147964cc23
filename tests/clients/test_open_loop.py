"""Rates, timestamps and goodput, against a server with fixed slots and a fixed service time."""

import json
import signal
import time

import pytest

from support.project import noted, wait_for
from support.traffic import CAPACITY, CHAT, lines, rate_of, served, slotted, stamped

BEHIND = "fell behind its schedule"


def lag_of(row):
    """A busy host may hold the client up, and the row must then say so."""
    lag = row["metrics"]["send_lag"]
    assert noted(row, BEHIND) == (lag > 0.05)
    return lag


def test_a_rate_is_kept_and_an_overload_is_stopped_early(project):
    load = {**CHAT, "arrival": "constant", "duration": 30}
    workloads = {"calm": {**load, "duration": 4, "warmup_per_user": 1}, "hard": load}
    topologies = [
        {"shape": "agg", "request_rate": 5, "workloads": ["calm"]},
        {"shape": "agg", "request_rate": [1.2 * CAPACITY, 20], "workloads": ["hard"]},
    ]
    project.recipe(slotted(project), workloads=workloads, topologies=topologies)
    calm, over, higher = project.run()
    assert (calm["status"], calm["overloaded"], calm["pareto"]) == ("ok", False, True)
    assert (calm["concurrency"], calm["request_rate"], calm["metrics"]["requests"]) == (None, 5, 20)
    within = 0.05 + lag_of(calm) / 4
    assert rate_of(served(project, calm)[5:]) == pytest.approx(5, rel=within)
    assert calm["metrics"]["sent_rate"] == pytest.approx(5, rel=within)

    assert (over["status"], over["overloaded"]) == ("ok", True)
    assert not (over["pareto"] or over["best"] or over["metrics"]["failed_requests"])
    assert noted(over, "the server was overloaded")
    assert len(project.load_requests()) - 25 < 360 / 2
    assert higher["status"] == "skipped"
    assert higher["message"] == "the server was overloaded at request rate 12"
    assert " overloaded" in project.output.stdout


def test_attainment_is_what_the_servers_log_shows_and_failures_are_misses(project):
    """Bursts queue for two slots, so that first tokens come a second apart."""
    project.write("t.jsonl", stamped(*[0] * 6, *[4] * 4))
    load = {"type": "replay", "trace": "t.jsonl", "pace": "timestamps", "max_error_rate": 0.2}
    server = slotted(project, slots=2, ttft=0.1, tpot=0.9, **{"fail-every": 10})
    workloads = {"w": {**load, "goodput": {"ttft": "1.8s"}}}
    project.recipe(server, workloads=workloads, target="slo_attainment>99%")
    (row,) = project.run()
    log, metrics = served(project), row["metrics"]
    good = sum(each["began"] is not None and each["began"] - each["came"] < 1.8 for each in log)
    assert (len(log), good, metrics["failed_requests"]) == (10, 7, 1)
    assert metrics["slo_attainment"] == good / 10 or lag_of(row) > 0.3
    assert metrics["request_goodput"] == pytest.approx(
        10 * metrics["slo_attainment"] / metrics["duration"]
    )
    assert metrics["p90_ttft"] <= metrics["p95_ttft"] <= metrics["p99_ttft"]
    assert noted(row, "10 requests are too few", "299") and not row["best"]
    assert "no point of w meets the target" in project.output.stdout


def test_timestamps_are_kept_at_each_speed_and_a_turn_is_due_at_its_own(project):
    times = [10, 10.1, 10.1, 10.6, 11.4, 12]
    project.write("t.jsonl", stamped(*reversed(times), 99))
    turn = {"session_id": "s", "input_length": 20, "output_length": 11}
    project.write("turns.jsonl", lines({**turn, "timestamp": 0}, {**turn, "timestamp": 100}))
    workloads = {
        "t": {"type": "replay", "trace": "t.jsonl", "speed": [1, 2], "duration": 5},
        "turns": {"type": "replay", "trace": "turns.jsonl", "pace": "timestamps"},
    }
    project.recipe(slotted(project, slots=99), workloads=workloads, topologies=[{"shape": "agg"}])
    *rows, turns = project.run()
    for row, speed in zip(rows, (1, 2), strict=True):
        came = [each["came"] for each in served(project, row)]
        expected = [(at - times[0]) / speed for at in times]
        assert (row["status"], row["speed"], row["concurrency"]) == ("ok", speed, None)
        assert [at - came[0] for at in came] == pytest.approx(expected, abs=0.15 + lag_of(row))
    # The second waits 1 s for the first one's answer. That is the server's doing, not the client's.
    assert turns["metrics"]["p99.9_ttft"] > 1.05 > 0.9 > lag_of(turns)


def test_a_client_that_is_held_up_says_so_and_counts_the_wait(project):
    load = {**CHAT, "arrival": "constant", "requests": 30}
    topologies = [{"shape": "agg", "request_rate": 5}]
    project.recipe(slotted(project, slots=99), workloads={"w": load}, topologies=topologies)
    cli = project.start_run()
    ledger = wait_for(
        lambda: next(project.latest.glob("jobs/*/1/artifacts/*/schedule.jsonl"), None)
    )
    (sender,) = (
        p
        for p in project.leftovers()
        if any(f.path == str(ledger.resolve()) for f in p.open_files())
    )
    wait_for(ledger.with_name("window.jsonl").exists)
    sender.send_signal(signal.SIGSTOP)
    held = time.monotonic()
    wait_for(lambda: time.monotonic() > held + 1)
    sender.send_signal(signal.SIGCONT)
    project.finish(cli)
    (row,) = project.results()
    assert (row["status"], row["metrics"]["requests"]) == ("ok", 30)
    assert row["metrics"]["p99.9_ttft"] > lag_of(row) > 0.7
    assert (
        max(each["began"] - each["came"] for each in served(project)) < row["metrics"]["p99.9_ttft"]
    )


def test_a_rate_over_conversations_and_a_rate_that_is_capped(project):
    turn = {"input_length": 10, "output_length": 2}
    project.write("t.jsonl", lines(*({**turn, "session_id": s} for s in "aabb")))
    workloads = {
        "t": {"type": "replay", "trace": "t.jsonl", "requests": 8},
        "w": {**CHAT, "requests": 4},
    }
    topologies = [
        {"shape": "agg", "request_rate": 3, "workloads": ["t"]},
        {"shape": "agg", "request_rate": 300, "max_concurrency": 1, "workloads": ["w"]},
    ]
    project.recipe(slotted(project), workloads=workloads, topologies=topologies)
    talk, capped = project.run()
    assert (talk["status"], talk["metrics"]["requests"]) == ("ok", 8)
    assert (
        max(
            len(json.dumps(each["messages"]).split('"assistant"'))
            for each in project.load_requests()
        )
        == 2
    )
    assert (capped["concurrency"], capped["request_rate"], capped["overloaded"]) == (1, 300, False)
    assert noted(capped, "of 300", "waited in no metric")
