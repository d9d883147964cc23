"""The real aiperf replays traces to a server that caches prefixes."""

import json

import pytest

from infersweep.orchestrator.inputs import shipped
from support.project import CORPUS, SHARING_TRACE, needs_corpus, noted

DEMO = str(shipped.RECIPES / "traces/demo")


def replay(trace, **keys):
    return {"type": "replay", "trace": trace, "think_time": False, **keys}


def hits(rows):
    return [row["metrics"]["cache_hit_rate"] for row in rows]


def test_prefixes_are_shared_within_a_point_and_never_between(sweep, project):
    """The trace is saved as Notepad does it."""
    project.write("t.jsonl", "\ufeff" + SHARING_TRACE.replace("\n", "\r\n\r\n"))
    workloads = {
        "default": replay("t.jsonl"),
        "conversation": replay("t.jsonl", cache_bust="conversation"),
        "none": replay("t.jsonl", cache_bust="none"),
        "evicting": replay("t.jsonl", body={"flaw": {"no_cache": True}}),
        "twice": replay("t.jsonl", conversations=10),
    }
    rows = sweep(workloads=workloads, repeats=2)
    share = 2560 / 9615
    assert hits(rows) == pytest.approx(
        [share, share, 0, 0, share, 1, 0, 0, share, share], abs=0.005
    )
    allowed = [row["metrics"]["theoretical_cache_hit_rate"] for row in rows[::2]]
    assert allowed == pytest.approx([share, 0, share, share, share])
    assert [noted(row, "the trace allows 27%") for row in rows[::2]] == [0, 0, 0, 1, 0]
    (copy,) = project.latest.glob("inputs/*/t.jsonl")
    assert copy.read_text() == SHARING_TRACE


def weka(project, name, **keys):
    """Eight turns that each add a block, with a subagent that starts from the first."""
    turns = [
        {"t": n / 20, "type": "s", "model": "m", "in": 64 * (n + 3), "out": 2, "api_time": 0.01}
        | {"hash_ids": list(range(1, n + 4))}
        for n in range(8)
    ]
    trace = {"id": name, "models": ["m"], "block_size": 64, "hash_id_scope": "local", **keys}
    agent = {"t": 0.02, "type": "subagent", "agent_id": "a", "subagent_type": "x", "models": ["m"]}
    agent |= {"status": "completed", "requests": [{**turns[0], "t": 0.02, "hash_ids": [7, 8, 9]}]}
    project.write(
        f"weka/{name}.json", json.dumps({**trace, "requests": [turns[0], agent, *turns[1:]]})
    )


def test_no_point_finds_a_system_prompt_or_a_subagent_warm(sweep, project):
    weka(project, "one", system_tokens=128)
    scenario = {"type": "replay", "trace": "weka", "duration": "1s"}
    scenario["client_args"] = {"benchmark-grace-period": 1}
    scenario["body"] = {"user": "scenario"}
    first, second, *timed = sweep(workloads={"w": replay("weka"), "s": scenario}, repeats=2)
    assert first["metrics"]["requests"] == 9
    assert first["metrics"]["cache_hit_rate"] == second["metrics"]["cache_hit_rate"] > 0.5
    first_hits = {}
    for request in project.load_requests():
        if "user" in request and (opening := request["messages"][0])["role"] == "system":
            first_hits.setdefault(opening["content"].split()[0], request["cached"])
    assert list(first_hits.values()) == [0] * len(timed)


def test_the_scenario_is_inferencexs(sweep, project):
    for name in "abcd":
        weka(project, name)
    project.write("c.yaml", {"backend": "local", "dataset_cache": "kept"})
    scenario = {"type": "replay", "trace": "weka", "duration": "1s"}
    rows = sweep("--cluster", "c.yaml", workloads={"s": scenario}, concurrency=[1, 2])
    firsts = []
    for row in rows:
        assert noted(row, "needs its fork of aiperf")
        assert noted(row, "not a valid submission under the scenario (unsafe_override)")
        artifacts = project.latest / row["artifacts"]
        given = json.loads((artifacts / "profile_export_aiperf.json").read_text())["input_config"]
        (phase,) = given["phases"]
        assert [phase[f"trajectory_start_{x}_ratio"] for x in ("min", "max")] == [0.25, 0.75]
        records = map(json.loads, (artifacts / "profile_export.jsonl").read_text().splitlines())
        warmed = (r["metadata"] for r in records if r["metadata"]["benchmark_phase"] == "warmup")
        firsts.append({(about["conversation_id"], about["turn_index"]) for about in warmed})
    assert firsts[0]
    assert firsts[0] <= firsts[1]  # The first lane joins the same trace at the same turn.

    # The prompts were built once, before any point, and the next run finds them.
    assert project.logs("client-*").count("dataset cache HIT") == 2
    (kept,) = project.folder.glob("kept/*/*/dataset.dat")
    built = kept.stat().st_mtime_ns
    sweep("--cluster", "c.yaml", workloads={"s": scenario})
    assert [file.stat().st_mtime_ns for file in project.folder.glob("kept/**/dataset.dat")] == [
        built
    ]


def test_a_request_that_outlives_a_timed_replay_is_noted(sweep):
    """The warm-up is over within six answers, in whatever order the first requests arrive."""
    keys = {"body": {"flaw": {"end": "hang", "every": 8}}, "duration": "2s"}
    workload = replay(DEMO, client_args={"benchmark-grace-period": 0.5}, **keys)
    (row,) = sweep(workloads={"w": workload}, concurrency=2)
    assert noted(row, "request(s) were still open at the end")


@needs_corpus
def test_the_corpus_traces_replay(project):
    quick = {"type": "replay", "think_time": False, "max_osl": 4}
    lines = (CORPUS / "traces/mooncake-conversation-first-1000.jsonl").read_text().splitlines()
    project.write("moon.jsonl", "\n".join(lines[:60]))
    weka = {**quick, "trace": str(CORPUS / "traces/weka")}
    project.recipe(concurrency=4, workloads={"a": weka, "b": {**quick, "trace": "moon.jsonl"}})
    weka, mooncake = (row["metrics"] for row in project.run())
    assert (weka["requests"], mooncake["requests"]) == (67, 60)
    assert project.logs("client-*").count("dataset cache HIT") == 2
    mean = sum(json.loads(line)["input_length"] for line in lines[:60]) / 60
    assert mooncake["mean_isl"] == pytest.approx(mean, rel=0.01)
