"""The real aiperf, against streams that end badly, bundle their tokens or are buffered."""

import sys

import pytest

from support.project import TINY, noted
from support.traffic import lines

ENDINGS = {
    "error": "the engine died",
    "error_object": "the engine died",
    "error_event": "the engine died",
    "abort": "finish_reason abort",
    "no_usage": "no token counts",
    "no_tokens": "no token counts",
    "cut": "ended before the answer did",
    "torn": "torn chunk",
    "reset": "ClientPayloadError",
}


def fixed(flaw, **keys):
    return {**TINY, "isl": 40, "osl": 20, **keys, "body": {"flaw": flaw}}


def test_a_request_counts_only_if_it_finished(sweep):
    flaws = {end: {"end": end, "every": 2, "tpot": 0.002} for end in ENDINGS}
    workloads = {end: fixed(flaw, requests_per_user=4) for end, flaw in flaws.items()}
    workloads["allowed"] = fixed(flaws["error"] | {"every": 4}, requests_per_user=4)
    workloads["allowed"]["max_error_rate"] = 0.25
    workloads["short"] = fixed({"end": "stop", "every": 12}, requests_per_user=12)
    *rows, allowed, short = sweep(workloads=workloads, status=1)
    for row in rows:
        assert (row["fault"], row["message"]) == ("request_errors", "2 of 4 requests failed")
        assert ENDINGS[row["workload"]] in row["evidence"][0]
        assert (row["metrics"]["mean_osl"], row["pareto"]) == (20, False)
    metrics = allowed["metrics"]
    assert (allowed["status"], metrics["failed_requests"], metrics["mean_osl"]) == ("ok", 1, 20)
    assert metrics["output_tput"] / metrics["request_throughput"] == pytest.approx(20)
    assert noted(allowed, "1 of 4 requests failed")
    assert noted(short, "1 of 12 answers were not of the length")


def test_the_pace_is_true_or_there_is_none(sweep, project):
    """The server writes 50 tokens a second."""
    flaws = {
        "silent": {"silent_from": 25, "no_object": True},
        "counted": {"bundle": 10},
        "estimated": {"bundle": 10, "strict": True},
        "buffered": {"buffer": 1000},
        "buffered_in_part": {"buffer": 12},
        "replayed": {"buffer": 1000, "replay_gap": 0.002},
    }
    workloads = {name: fixed({**flaw, "tpot": 0.02}, osl=50) for name, flaw in flaws.items()}
    workloads["slowing"] = fixed({"tpot": 0.004, "slows_after": 3}, requests_per_user=6)
    silent, counted, estimated, *buffered, slowing = sweep(workloads=workloads)
    for row in (silent, counted, estimated):
        assert row["metrics"]["median_intvty"] == pytest.approx(50, rel=0.12)
        assert (row["pareto"], noted(row, "estimate")) == (True, row is estimated)
        assert not noted(row, "during the point")
    # TPOT is for each token, and ITL for each chunk.
    assert counted["metrics"]["median_itl"] == pytest.approx(0.2, rel=0.12)
    for row in buffered:
        assert (row["status"], row["pareto"], noted(row, "buffering")) == ("ok", False, True)
        assert not [name for name in row["metrics"] if name.endswith(("intvty", "tpot", "itl"))]
    assert noted(slowing, "the server slowed down")
    for format in ("csv", "inferencex"):
        assert project.cli("results", "--format", format).stdout.count("turn off buffering") == 3


def test_one_probe_finds_a_server_that_ignores_the_output_length_or_counts_nothing(sweep, project):
    workloads = {"less": fixed({"writes": 7}), "more": fixed({"writes": 10**6})}
    workloads["uncounted"] = fixed({"end": "no_usage", "strict": True})
    rows = sweep(workloads=workloads, concurrency="1..64", status=1)
    assert [row["fault"] for row in rows] == ["length_mismatch"] * 14 + ["request_errors"] * 7
    assert rows[0]["message"] == "answers had 7 tokens, -65% from what was asked"
    assert not project.load_requests()


def test_a_late_event_loop_is_named_as_the_cause(sweep, project):
    """Every sender of aiperf is held up as it opens a connection."""
    hook = """
        import sys, time
        sys.addaudithook(lambda event, _: event == "socket.connect" and time.sleep(0.4))
    """
    project.write("hook/sitecustomize.py", "\n".join(x.strip() for x in hook.splitlines()))
    workload = fixed({"tpot": 0.01}, client_args={"connection-reuse-strategy": "never"})
    workload["client_env"] = {"PYTHONPATH": str(project.folder / "hook")}
    (row,) = sweep(workloads={"w": workload})
    assert noted(row, "aiperf's event loop was", "give the client more CPUs")


def test_another_aiperf_is_refused(project):
    info = "other/aiperf-0.14.0.dist-info"
    project.write(f"{info}/METADATA", "Name: aiperf\nVersion: 0.14.0\n")
    python = f'#!/bin/sh\nPYTHONPATH={project.folder}/other exec {sys.executable} "$@"\n'
    project.write("python", python).chmod(0o755)
    project.write("c.yaml", {"backend": "local", "client_python": str(project.folder / "python")})
    project.recipe()
    said = project.cli("run", "recipe.yaml", "--cluster", "c.yaml", status=2).stderr
    assert "this is aiperf 0.14.0, with which numbers could be wrong" in said
    (row,) = project.run("--cluster", "c.yaml", "--no-check", status=1)
    assert (row["fault"], "install aiperf==" in row["message"]) == ("bad_argument", True)


def test_a_load_that_did_not_arrive_or_whose_server_froze_is_not_ok(sweep, project):
    project.write("t.jsonl", lines({"input_length": 4000, "output_length": 4}))
    capped = fixed({"tpot": 0.01}, client_args={"workers-max": 1})
    timed = fixed({"tpot": 0.01, "freezes_at": 5}, duration=2, start="together")
    del timed["requests_per_user"]
    workloads = {
        "cut": {"type": "replay", "trace": "t.jsonl"},
        "capped": capped | {"client_env": {"AIPERF_HTTP_CONNECTION_LIMIT": "1"}},
        "timed": timed | {"client_args": {"benchmark-grace-period": 0.5}},
    }
    keys = {"env": {"CUTS_AT": 1000}, "timeouts": {"stall": 8}, "concurrency": 2}
    cut, capped, timed = sweep("--no-check", workloads=workloads, status=1, **keys)
    assert (cut["fault"], timed["fault"]) == ("context_exceeded", "hung")
    assert "waited for one of the client's own connections" in capped["message"]
