"""The real aiperf, against streams that end badly, bundle their tokens or are buffered."""

import sys
from importlib.metadata import distribution

import pytest

from support.project import TINY, noted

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
        "plain": {},
        "counted": {"bundle": 10},
        "estimated": {"bundle": 10, "strict": True},
        "buffered": {"buffer": 1000},
        "buffered_in_part": {"buffer": 12},
        "replayed": {"buffer": 1000, "replay_gap": 0.002},
    }
    workloads = {name: fixed({**flaw, "tpot": 0.02}, osl=50) for name, flaw in flaws.items()}
    workloads["slowing"] = fixed({"tpot": 0.004, "slows_after": 3}, requests_per_user=6)
    plain, counted, estimated, *buffered, slowing = sweep(workloads=workloads)
    for row in (plain, counted, estimated):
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


def test_another_aiperf_runs_unpatched_and_the_row_says_so(sweep, project):
    info = "other/aiperf-0.14.0.dist-info"
    project.write(f"{info}/METADATA", "Name: aiperf\nVersion: 0.14.0\n")
    project.write(f"{info}/entry_points.txt", distribution("aiperf").read_text("entry_points.txt"))
    python = f'#!/bin/sh\nPYTHONPATH={project.folder}/other exec {sys.executable} "$@"\n'
    project.write("python", python).chmod(0o755)
    project.write("c.yaml", {"backend": "local", "client_python": str(project.folder / "python")})
    flaws = {"well": {}, "uncounted": {"end": "no_usage", "every": 2}}
    workloads = {name: fixed(flaw, start="together") for name, flaw in flaws.items()}
    workloads["staggered"] = fixed({})
    well, uncounted, staggered = sweep("--cluster", "c.yaml", workloads=workloads, status=1)
    assert well["status"] == "ok"
    assert noted(well, "patches to aiperf were skipped", "this is 0.14.0")
    assert uncounted["message"] == "1 of 2 requests failed"
    assert "a load with no `start: together`" in staggered["message"]
