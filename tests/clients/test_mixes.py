"""The real aiperf sends mixes, conversations and whole requests."""

import itertools
import json
import statistics
from collections import Counter

import pytest

import infersweep
from support.project import noted
from support.scripted_server import text_of
from support.traffic import TRACES, lines, served, slotted

PIXEL = bytes.fromhex("89504e470d0a1a0a") + bytes(50)


def fixed(user, isl, osl, **keys):
    return {"type": "fixed", "isl": isl, "osl": osl, "body": {"user": user}, **keys}


def words(request):
    return " ".join(map(text_of, request["messages"])).split()


def test_each_class_equals_a_recount_of_the_servers_log(project):
    """The users start together with no warm-up, so the log holds just what was measured."""
    workloads = {
        "chat": fixed("chat", 16, 4, goodput={"ttft": "5s"}),
        "long": fixed("long", 400, 8, goodput={"ttft": "100ms"}),
        "prod": {"type": "mix", "of": {"chat": "70%", "long": "30%"}, "requests": 40},
    }
    workloads["prod"] |= {"start": "together", "warmup_per_user": 0}
    server = slotted(project, slots=99, ttft=0.02, tpot=0.02) | {"ttft-each": 0.0005}
    topologies = [{"shape": "agg", "concurrency": 4, "workloads": ["prod"]}]
    project.recipe(server, workloads=workloads, topologies=topologies)
    (row,) = project.run()
    assert (row["status"], row["metrics"]["requests"]) == ("ok", 40)
    for name, own in row["classes"].items():
        log = [each for each in served(project) if each["user"] == name]
        assert own["requests"] == len(log) == pytest.approx(28 if name == "chat" else 12, abs=3)
        assert (own["mean_isl"], own["mean_osl"]) == tuple(map(workloads[name].get, ("isl", "osl")))
        for metric, end in (("median_ttft", "began"), ("median_e2el", "ended")):
            recounted = statistics.median(each[end] - each["came"] for each in log)
            assert own[metric] == pytest.approx(recounted, abs=0.03)
    chat, long = row["classes"].values()
    assert (chat["slo_attainment"], long["slo_attainment"]) == (1, 0)
    assert row["metrics"]["slo_attainment"] == chat["requests"] / 40
    assert row["metrics"]["total_tput"] == pytest.approx(chat["total_tput"] + long["total_tput"])
    assert "prod: long" in project.output.stdout
    table = infersweep.open_run(project.latest).requests(row["id"])
    assert Counter(table["class"])["long"] == long["requests"]


def test_a_search_meets_a_target_on_one_class(project):
    """A token of chat's takes 4 ms for each user, so 42 tok/s/user allows up to 5 users.

    The long requests never have their first token within chat's limit.
    """
    workloads = {"chat": fixed("chat", 16, 8), "long": fixed("long", 600, 8)}
    workloads["prod"] = {"type": "mix", "of": {"chat": 3, "long": 1}, "requests_per_user": 8}
    targets = ["chat.median_ttft<100ms", "chat.median_intvty>42"]
    topologies = [{"shape": "agg", "concurrency": "2..16", "workloads": ["prod"]}]
    keys = {"workloads": workloads, "topologies": topologies, "target": targets, "search": "best"}
    project.recipe({"tpot-each": 0.004, "ttft-each": 0.0002}, **keys)
    rows = project.run()
    (best,) = (row for row in rows if row["best"])
    assert 3 <= best["concurrency"] <= 6
    assert best["classes"]["chat"]["median_ttft"] < 0.1 < best["classes"]["long"]["median_ttft"]
    (recipe,) = project.latest.glob("**/best*.yaml")
    (point,) = (point for job in infersweep.plan(recipe).jobs for point in job.points)
    # The best row may be the repeat that confirmed it, which has an id of its own.
    assert point.id in {row["id"] for row in rows if row["concurrency"] == best["concurrency"]}


def test_a_conversation_grows_pauses_and_hits_what_its_history_allows(sweep, project):
    talk = fixed("talk", 40, 10, turns=3, think_time="200ms", prefix_length=20)
    topologies = [{"shape": "agg", "concurrency": 3}, {"shape": "agg", "request_rate": 20}]
    rows = sweep(workloads={"talk": talk | {"requests": 18}}, topologies=topologies)
    closed, _ = (row["metrics"] for row in rows)
    # Prompts of 60, 110 and 160 tokens, of which 20, 70 and 120 have been seen.
    assert closed["mean_isl"] == pytest.approx(110, abs=6)
    assert closed["theoretical_cache_hit_rate"] == pytest.approx(210 / 330, abs=0.03)
    for row in rows:
        metrics = row["metrics"]
        assert (row["status"], metrics["requests"]) == ("ok", 18)
        # This server caches prompts, and not its own answers.
        unseen = 10 * 2 / 3 / metrics["mean_isl"]
        possible = metrics["theoretical_cache_hit_rate"]
        assert metrics["cache_hit_rate"] == pytest.approx(possible - unseen, abs=0.02)
        assert not noted(row, "sustained a concurrency")
    table = (
        infersweep.open_run(project.latest)
        .requests(rows[0]["id"])
        .dropna(subset="e2el")
        .to_dict("records")
    )
    answered = sorted(table, key=lambda x: (x["conversation"], x["turn"]))
    pairs = [(a, b) for a, b in itertools.pairwise(answered) if b["turn"]]
    assert min(b["start"] - a["start"] - a["e2el"] for a, b in pairs) > 0.199
    roles = max(([m["role"] for m in r["messages"]] for r in project.load_requests()), key=len)
    assert roles == ["system", *["user", "assistant"] * 2, "user"]


def test_a_mix_at_a_rate_takes_a_trace_prompts_distributions_and_adapters(project):
    project.write("t.json", TRACES["sharegpt.json"])
    project.write("p.jsonl", lines({"prompt": "mine"}))
    workloads = {
        "drawn": fixed("drawn", {10: "50%", 30: "50%"}, "2..6", adapters=["a", "b"]),
        "played": {"type": "replay", "trace": "t.json", "body": {"user": "played"}},
        "own": {"type": "prompts", "file": "p.jsonl", "body": {"user": "own"}},
        "prod": {"type": "mix", "of": {"drawn": 2, "played": 1, "own": 1}, "requests": 60},
    }
    topologies = [{"shape": "agg", "request_rate": 40, "workloads": ["prod"]}]
    project.recipe({"adapters": ["a", "b"]}, workloads=workloads, topologies=topologies)
    (row,) = project.run()
    counts = [own["requests"] for own in row["classes"].values()]
    assert (row["status"], counts) == ("ok", pytest.approx([30, 15, 15], abs=5))
    sent = {
        name: [r for r in project.load_requests() if r["user"] == name] for name in row["classes"]
    }
    assert {len(words(each)) for each in sent["drawn"]} == {10, 30}
    assert {each["max_completion_tokens"] for each in sent["drawn"]} == {2, 3, 4, 5, 6}
    models = Counter(each["model"] for each in sent["drawn"])
    assert models["a"] == pytest.approx(models["b"], abs=2) and len(models) == 2
    assert {len(each["messages"]) for each in sent["played"]} == {1, 3}
    assert [{"ignore_eos" in each for each in own} for own in sent.values()] == [{1}, {1}, {0}]


def test_whole_requests_reach_the_server_and_their_classes_make_a_mix(project):
    (project.folder / "cat.png").write_bytes(PIXEL)
    tools = [{"type": "function", "function": {"name": "look_up"}}]
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "object"}}}
    entries = [
        {"prompt": "call", "tools": tools, "max_tokens": 7, "class": "agent", "model": "a"},
        {"prompt": "fill", "response_format": form, "class": "agent"},
        {"prompt": "look", "image": "cat.png", "max_completion_tokens": 3, "class": "vision"},
    ]
    project.write("p.jsonl", lines(*entries))
    load = {"type": "prompts", "file": "p.jsonl", "osl": 5, "requests": 9}
    project.write("q.jsonl", lines({"prompt": "x", "model": "gone"}))
    workloads = {"mine": load, "wrong": load | {"file": "q.jsonl"}}
    project.recipe({"adapters": ["a"]}, workloads=workloads)
    row, wrong = project.run(status=1)
    counts = {name: own["requests"] for name, own in row["classes"].items()}
    assert (row["status"], counts) == ("ok", pytest.approx({"agent": 6, "vision": 3}, abs=1))
    sent = {words(each)[-1]: each for each in project.load_requests()}
    told = {k: (x["model"], x["max_completion_tokens"], x["ignore_eos"]) for k, x in sent.items()}
    base = "scripted/model"
    assert told == {"call": ("a", 7, True), "fill": (base, 5, False), "look": (base, 3, True)}
    assert (sent["call"]["tools"], sent["fill"]["response_format"]) == (tools, form)
    assert "data:image/png;base64,iVBORw0KGgo" in json.dumps(sent["look"])
    assert (wrong["fault"], "`gone`" in wrong["message"]) == ("bad_argument", True)
