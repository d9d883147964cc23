"""Traces and files of prompts, as they are read before a run."""

import json
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

import infersweep
from infersweep.runners import json_files
from infersweep.runners.clients import traces
from support.project import CORPUS, needs_corpus
from support.traffic import TRACES, lines, stamped

AZURE = TRACES["azure.csv"]


def planned(path, **keys):
    load = (
        {"type": "replay", "trace": str(path)}
        if "osl" not in keys
        else {"type": "prompts", "file": str(path)}
    )
    recipe = {
        "version": 1,
        "name": "t",
        "model": "a/b",
        "engine": "vllm",
        "workloads": {"w": load | keys},
    }
    return infersweep.plan(recipe | {"topologies": [{"shape": "agg", "concurrency": 1}]})


def point(path, **keys):
    return planned(path, **keys).jobs[0].points[0]


@needs_corpus
@pytest.mark.parametrize(
    ("name", "conversations", "requests", "span"),
    [
        ("azure.csv", 2, 2, 4.3),
        ("burstgpt.csv", 1, 1, 0),
        ("bailian.jsonl", 3, 6, None),
        ("sharegpt.json", 1, 1, 0),
    ],
)
def test_the_small_cases(name, conversations, requests, span):
    load = point(CORPUS.parent / "cases" / name).load
    assert (load.conversations, load.turns) == (conversations, requests)
    assert span is None or load.span == pytest.approx(span, abs=0.05)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + AZURE.replace("\n", "\r\n"),
        AZURE.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
        "Exported on Friday\n\n" + AZURE.replace("1200", '"1,200"') + ",,\n",
        AZURE.replace(",", "\t")
        .replace("ContextTokens", "context tokens")
        .replace("\t30", "\t30.0"),
        "".join(f'"a, b",{line}\n' for line in AZURE.replace(" 09", "T09").splitlines()),
    ],
)
def test_a_table_is_the_same_however_it_was_saved(project, saved):
    assert point(project.write("a.txt", saved)).id == point(project.write("b.csv", AZURE)).id


def test_prompts_are_the_same_in_every_format(project):
    texts = ["caf\xe9, please", "two\nlines"]
    saved = {
        "a.jsonl": lines({"prompt": texts[0]}, {"text": texts[1], "id": 2}),
        "b.json": json.dumps(texts, indent=2, ensure_ascii=False),
        "c.csv": f'id,Prompt\n1,"{texts[0]}"\n2,"{texts[1]}"\n',
    }
    assert len({point(project.write(*each), osl=4).id for each in saved.items()}) == 1


def test_json_lines_are_the_same_in_utf_16(project):
    clean, wide = project.write("a.jsonl", stamped(0, 1)), project.folder / "b.jsonl"
    wide.write_text(stamped(0, 1), encoding="utf-16", newline="\r\n")
    assert point(wide).id == point(clean).id


def test_what_a_cache_could_hit_is_read_no_further_than_was_played(project):
    lone = {"input_length": 32, "hash_ids": [1, 2]}
    turn = {"session_id": "s", "input_length": 32}
    trace = project.write("a.jsonl", lines(lone, lone) + "never read")
    assert traces.shared_share(trace, 2, across=True, block=16) == 32 / 64
    trace = project.write("b.jsonl", lines(turn, lone, lone, turn))
    assert traces.shared_share(trace, 2, across=True, block=16) == 32 / 128


def test_what_is_left_out_is_said_before_the_run_and_on_the_row(project):
    plan = planned(project.write("b.csv", TRACES["burstgpt.csv"]), max_context=115)
    notes = (
        "1 request(s) of b.csv had failed, with no tokens, and are left out",
        "1 request(s) of b.csv would not fit `max_context`, and are left out",
    )
    assert tuple(map(str, plan.jobs[0].points[0].notes)) == notes
    assert [each.message for each in plan.findings if each.rule == "left-out"] == list(notes)


def test_at_its_timestamps_only_what_is_played_sizes_the_server(project):
    late = lines({"timestamp": 60_000, "input_length": 90_000})
    trace = project.write("t.jsonl", stamped(5, 3, 4) + late)
    for keys, turns in (({"duration": 1.5}, 2), ({"conversations": 3}, 3)):
        found = point(trace, speed=2, **keys)
        assert (found.load.turns, found.criteria.longest) == (turns, (20, 2))


@pytest.mark.parametrize(
    ("name", "text", "keys", "line", "said"),
    [
        (
            "t.csv",
            "when,tokens\n1,2\n",
            {},
            1,
            "weka, mooncake, bailian, azure, burstgpt, sharegpt",
        ),
        ("t.jsonl", lines({"prompt": "a"}), {}, 1, "`type: prompts`"),
        ("t.csv", AZURE + "10/05/2024 09:00,1,1\n", {}, 4, "is no time"),
        ("t.csv", AZURE + "5,n/a,1\n", {}, 4, "ContextTokens cannot be `n/a`"),
        ("t.csv", AZURE + "5,1,200,1\n", {}, 4, "4 cells for 3 columns"),
        ("t.csv", AZURE + "5,2.000,1\n", {}, 4, "two ways"),
        ("t.jsonl", stamped(0) + lines({"input_length": 5}), {"speed": 1}, 2, "has no timestamp"),
        (
            "t.json",
            '[{"conversations": []},\n\n {"conversations": 1}]',
            {},
            3,
            'lacks "conversations"',
        ),
        ("t.json", '[{"conversations": []},\n {"conversations": [}]', {}, 2, "not valid JSON"),
        ("t.jsonl", lines({"prompt": "a"}, {"question": "b"}), {"osl": 4}, 2, "holds no prompt"),
        ("t.csv", 'prompt\nfirst\n"second\nthird\n', {"osl": 4}, 3, "close the quote"),
        (
            "t.jsonl",
            lines(*({"input_length": 5, "timestamp": n} for n in range(3))),
            {"speed": 1},
            1,
            "set the workload's `time_unit`",
        ),
        ("t.txt", "just a line\n", {"osl": 4}, 1, "no file of prompts"),
    ],
)
def test_a_bad_file_names_its_line(project, name, text, keys, line, said):
    with pytest.raises(infersweep.InputError) as refusal:
        planned(project.write(name, text), **keys)
    (problem,) = refusal.value.problems
    assert (problem.where.line, said in problem.message) == (line, True), problem


@pytest.mark.parametrize(
    ("stamps", "keys"),
    [
        ((0, 1, 2), {"time_unit": "s"}),
        ((0, 1000, 2000), {}),
        *(([unit * (1_700_000_000 + n) for n in range(3)], {}) for unit in (1, 10**3, 10**9)),
    ],
)
def test_a_trace_lasts_as_long_in_any_unit(project, stamps, keys):
    text = lines(*({"input_length": 5, "output_length": 4, "timestamp": at} for at in stamps))
    assert point(project.write("t.jsonl", text), speed=1, **keys).load.span == pytest.approx(2)


def test_several_choices_are_refused(project):
    with pytest.raises(infersweep.InputError, match="timed as one"):
        planned(project.write("t.jsonl", stamped(0)), body={"n": 2})


def test_prompts_with_no_marker_get_a_new_server_unless_its_cache_can_be_reset(project):
    load = {
        "type": "replay",
        "trace": str(project.write("t.jsonl", stamped(0))),
        "cache_bust": "none",
    }
    recipe = {"version": 1, "name": "t", "model": "a/b", "workloads": {"w": load}, "repeats": 2}
    recipe["topologies"] = [{"shape": "agg", "concurrency": [1, 2]}]
    assert len(infersweep.plan(recipe | {"engine": "vllm"}).jobs) == 4
    assert len(infersweep.plan(recipe | {"engine": "sglang"}).jobs) == 1
    with pytest.raises(infersweep.InputError, match="each other's cache"):
        infersweep.plan(recipe | {"engine": "vllm", "search": "best"})


@given(
    st.lists(st.text() | st.dictionaries(st.text(), st.lists(st.integers()))),
    st.sampled_from([None, 1]),
    st.integers(1, 40),
)
def test_a_list_is_read_whole_in_pieces_of_any_size(tmp_path_factory, entries, indent, chunk):
    path = tmp_path_factory.mktemp("list") / "l.json"
    path.write_text(json.dumps(entries, indent=indent))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_files, "CHUNK", chunk)
        assert [value for _, value in json_files.items(path)] == entries


@pytest.mark.parametrize("name", ["t.jsonl", "t.json"])
def test_a_trace_is_never_held_whole(project, name):
    request = {"input_length": 9, "padding": "x" * 20_000}
    trace = project.write(
        name, lines(request) * 1500 if name == "t.jsonl" else json.dumps([request] * 1500)
    )
    planned(project.write("warm.jsonl", stamped(0)))
    tracemalloc.start()
    assert point(trace).load.conversations == 1500
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < trace.stat().st_size / 3
