"""What the real aiperf sends for each format of trace, for prompts, and for a shared prefix."""

import pytest

from support.project import noted
from support.scripted_server import text_of
from support.traffic import CHAT, TRACES, lines

MARKER = 2  # words, at most


def words(request):
    return " ".join(map(text_of, request["messages"])).split()


def test_each_format_is_sent_at_its_own_lengths(project):
    workloads = {name: {"type": "replay", "trace": name} for name in TRACES}
    for name, text in TRACES.items():
        project.write(name, text)
        workloads[name] |= {} if "sharegpt" in name else {"speed": 4}
    project.recipe(workloads=workloads)
    azure, burst, bailian, shared = rows = project.run()
    assert [row["status"] for row in rows] == ["ok"] * 4
    sent = [(len(words(each)), each["max_completion_tokens"]) for each in project.load_requests()]
    expected = [(30, 3), (1200, 5), (40, 6), (50, 2), (32, 4), (64, 4), (3, 3), (3 + 3 + 2, 5)]
    assert [written for _, written in sent] == [written for _, written in expected]
    assert [read for read, _ in sent] == pytest.approx([read for read, _ in expected], abs=MARKER)
    assert noted(burst, "1 request(s) of burstgpt.csv had failed") and not noted(azure, "left out")
    assert bailian["metrics"]["theoretical_cache_hit_rate"] == pytest.approx(1 / 3)
    first, second = map(words, project.load_requests()[4:6])
    assert second[: len(first)] == first
    assert shared["metrics"]["requests"] == 2


def test_prompts_of_ones_own_go_round_and_are_never_sent_twice_alike(project):
    chat = [{"role": "system", "content": "be brief"}, {"role": "user", "content": "third"}]
    second = {"text": "second", "response_format": {"type": "json_object"}}
    project.write("p.jsonl", lines({"prompt": "first"}, second, {"messages": chat}))
    load = {
        "type": "prompts",
        "file": "p.jsonl",
        "osl": 5,
        "requests_per_user": 5,
        "warmup_per_user": 1,
    }
    project.recipe(workloads={"mine": load})
    (row,) = project.run()
    assert (row["status"], row["metrics"]["requests"], row["metrics"]["mean_osl"]) == ("ok", 5, 5)
    sent = [tuple(words(each)) for each in project.load_requests()]
    assert [each[-1] for each in sent[:6]] == ["first", "second", "third"] * 2
    assert len(set(sent)) == len(sent)
    assert ["response_format" in each for each in project.load_requests()[:3]] == [0, 1, 0]


def test_a_prefix_is_shared_and_what_follows_it_is_not(project):
    load = {**CHAT, "prefix_length": 48, "requests_per_user": 2, "body": {"flaw": {"cached": 0.7}}}
    project.recipe({"tpot": 0.02}, workloads={"counted": load, "timed": {**load, "duration": 1}})
    counted, timed = project.run()
    assert (counted["status"], timed["status"], counted["isl"]) == ("ok", "ok", 64)
    assert counted["metrics"]["theoretical_cache_hit_rate"] == pytest.approx(0.75, abs=0.02)
    sent = list(map(words, project.load_requests()))
    for own in (sent[:2], sent[2:]):
        assert len({tuple(each[:48]) for each in own}) == 1
        assert len({tuple(each[48:52]) for each in own}) == len(own) >= 2
