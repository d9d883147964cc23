"""Each fault is made to happen, and gets its name and its response."""

import pytest

from support.project import TINY

pytestmark = pytest.mark.stand_in
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"


def summary(rows):
    return [(row["fault"] or row["status"], row["attempts"]) for row in rows]


@pytest.mark.parametrize(
    ("words", "fault", "attempts"),
    [
        (f"{OOM}\nEngineDeadError", "gpu_oom", 1),
        ("ERROR Repo id must be in the form\nloaded\nwarm\nready\nsomething else", "crashed", 2),
        ("our fabric manager is down", "bad_node", 3),
    ],
)
def test_a_death_at_start_up(project, words, fault, attempts):
    """Unit tests have the words of every fault, and its retries."""
    signatures = [{"text": "fabric manager is down", "fault": "bad_node"}]
    project.use_stand_in(signatures=signatures)
    project.recipe({"crash-at-start": True, "last-words": words}, concurrency=[1, 2], retries=2)
    rows = project.run(status=1)
    assert summary(rows) == [(fault, attempts)] * 2
    assert words.splitlines()[0] in "\n".join(rows[0]["evidence"])
    commands = [file.read_text() for file in project.latest.glob("jobs/*/*/commands.jsonl")]
    assert len(set(commands)) == attempts


def test_a_server_that_lives_on_without_its_worker_is_given_up(project):
    """The log of our own polls is no sign of life."""
    server = {"never-healthy": True, "logs-polls": True, "say": OOM}
    project.recipe(server, retries=3, timeouts={"stall": "2s", "silence": "30m"})
    (row,) = project.run(status=1)
    assert (row["fault"], row["attempts"], row["evidence"][0]) == ("gpu_oom", 1, f"agg-0: {OOM}")


def test_a_client_that_left_is_no_failed_transfer(project):
    line = "Decode transfer failed: KVTransferError(bootstrap_room=7): Aborted by AbortReq."
    project.recipe({"say": line, "say-from": 1})
    assert summary(project.run()) == [("ok", 1)]


def test_the_first_failure_is_blamed_and_not_its_echo(project):
    roles = {"prefill": {"args": {"say": OOM}}}
    roles["decode"] = {
        "args": {"crash-once": f"{project.folder}/pids", "last-words": "EngineDeadError"}
    }
    router = {"type": "command", "command": ["sleep", "600"]}
    project.recipe(topologies=[{"shape": "1p1d", "concurrency": 1}], roles=roles, router=router)
    (row,) = project.run(status=1)
    assert (row["fault"], row["evidence"][0]) == ("gpu_oom", f"prefill-0: {OOM}")


def test_out_of_memory_under_load_ends_that_concurrency_and_those_above(project):
    server = {"crash-from": 2, "ttft": 0.2, "last-words": OOM}
    topologies = [
        {"shape": "agg", "concurrency": [1, 2, 4], "workloads": "a"},
        {"shape": "agg", "concurrency": 1, "workloads": "b"},
    ]
    project.recipe(server, workloads={"a": TINY, "b": {**TINY, "isl": 8}}, topologies=topologies)
    assert summary(project.run(status=1)) == [("ok", 1), ("gpu_oom", 1), ("gpu_oom", 1), ("ok", 2)]


@pytest.mark.parametrize(
    ("flaw", "fault"),
    [
        ({"hold-from": 2}, "hung"),
        ({"say-from": 2, "say": "KVTransferError(room=1): failed"}, "kv_transfer"),
        ({"crash-from": 2, "say": f"ERROR tuning: {OOM}; using a smaller tile"}, "crashed"),
    ],
)
def test_one_retry_on_a_fresh_server_for_the_unfinished_points(project, flaw, fault):
    server = {**flaw, "ttft": 0.2, "flawed-starts": 1}
    project.recipe(server, concurrency=[1, 2], retries=3, timeouts={"stall": "2s", "silence": "5m"})
    assert summary(project.run()) == [("ok", 1), ("ok", 2)]
    assert f"{fault}: " in project.output.stderr


def test_a_start_up_that_goes_silent(project):
    server = {"never-healthy": True, "logs-polls": True}
    project.recipe(server, timeouts={"silence": "3s"})
    (row,) = project.run(status=1)
    assert (row["fault"], row["attempts"]) == ("hung", 1)
    assert row["message"] == "start-up has been silent for 3 s"


@pytest.mark.parametrize("gateway", [False, True])
def test_a_context_that_is_too_short_is_found_before_the_load(project, gateway):
    server = {"max-context": 100, "gateway": gateway}
    project.recipe(
        server, concurrency=[1, 2], workloads={"long": {**TINY, "isl": 95, "osl": 20}}, retries=3
    )
    rows = project.run(status=1)
    assert summary(rows) == [("context_exceeded", 1)] * 2
    assert "HTTP 400" in rows[0]["evidence"][0]
    assert not project.load_requests()


@pytest.mark.parametrize(("thinking", "served"), [(True, "never"), (False, "always")])
def test_the_served_thinking_mode_is_the_recipes(project, thinking, served):
    project.recipe({"thinks": served}, thinking=thinking, retries=3)
    assert summary(project.run(status=1)) == [("thinking_mismatch", 1)]
    assert not project.load_requests()


def test_what_was_measured_must_be_what_was_asked(project):
    """The scripted server takes its flaws from each request, so that one start serves all."""
    flaws = {
        "short": {"max_output": 30},
        "long": {"inflate": 5},
        "warm": {"cached": 0.8},
        "fine": {},
    }
    workloads = {n: {**TINY, "isl": 200, "osl": 100, "body": {"flaw": f}} for n, f in flaws.items()}
    project.recipe(workloads=workloads, retries=3)
    rows = project.run(status=1)
    assert summary(rows) == [
        ("length_mismatch", 1),
        ("length_mismatch", 1),
        ("warm_cache", 1),
        ("ok", 1),
    ]
    assert rows[2]["metrics"]["cache_hit_rate"] == pytest.approx(0.8)
    assert not any(row["pareto"] for row in rows[:3])
    for row in rows[1:3]:  # A probe has found the first.
        assert (project.latest / row["artifacts"] / "profile_export.jsonl").is_file()
