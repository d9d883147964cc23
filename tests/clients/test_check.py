"""What aiperf or lm_eval would refuse is refused before anything is submitted."""

import json

import pytest

from support.project import TINY


@pytest.fixture
def refusals(project):
    project.env["HF_HUB_OFFLINE"] = "1"

    def run(**keys):
        project.recipe(**keys)
        said = project.cli("run", "recipe.yaml", status=2).stderr
        assert not (project.folder / "runs").exists()
        return [line for line in said.splitlines() if line.startswith("error: ")]

    return run


def assert_each(lines, expected):
    assert len(lines) == len(expected)
    for line, text in zip(lines, expected, strict=True):
        assert text in line


def test_flags_and_traces_that_aiperf_refuses(project, refusals):
    project.write("t.jsonl", '{"input_length": 9}\n\n{"input_length": 9, "session_id": 7}\n')
    workloads = {
        "a": {**TINY, "client_args": {"worker-max": 2}},
        "b": {**TINY, "client_args": {"request-rate": -1}},
        "c": {**TINY, "client_args": {"output-tokens-mean": 9}},
        "d": {**TINY, "client_args": {"request-rate": "1,2"}},
        "e": {**TINY, "client_env": {"AIPERF_HTTP_CONNECTION_LIMIT": "many"}},
        "f": {"type": "replay", "trace": "t.jsonl"},
        "g": {"type": "replay", "dataset": "share_gtp", "conversations": 2},
        "fine": {**TINY, "client_args": {"request-rate": 5}},
    }
    expected = [
        "Did you mean --workers-max?",
        "greater than 0",
        "--output-tokens-mean specified multiple times",
        "several runs of one point",
        "CONNECTION_LIMIT Input should be a valid integer",
        "t.jsonl:3: aiperf refuses f: session_id",
        "public_dataset Input should be",
    ]
    lines = refusals(workloads=workloads)
    assert_each(lines, expected)
    assert lines[0].startswith("error: recipe.yaml:")


def test_tasks_that_cannot_work(project, refusals):
    project.write("tasks/helper.py", "import a_module_that_is_missing\n")
    helped = project.folder / project.sums_task(name="helped")
    helped.write_text(helped.read_text() + "process_docs: !function helper.f\n")
    project.write("tasks/data/blank.jsonl", "\n")
    blank = {"data_files": {"test": "data/blank.jsonl"}}
    tasks = {
        "mmlu": "cannot score a multiple_choice task; use `mmlu_generative`",
        "gpqa": "name its tasks: gpqa_diamond_cot_n_shot, gpqa_diamond_cot_zeroshot",
        "ifeval": "No module named 'langdetect'",
        "tasks/helped.yaml": "No module named 'a_module_that_is_missing'",
        project.sums_task(name="field", doc_to_text="{{nope}}"): "'nope' is undefined",
        project.sums_task(name="split", test_split="dev"): "KeyError: 'dev'",
        project.sums_task(name="unsafe", unsafe_code=True): "marked as unsafe",
    }
    assert_each(refusals(eval={"tasks": list(tasks)}), list(tasks.values()))
    (line,) = refusals(eval={"tasks": project.sums_task(name="blank", dataset_kwargs=blank)})
    assert "blank.jsonl:1: the task's data file is empty" in line
    (line,) = refusals(eval={"tasks": project.sums_task(), "metric": "exact"})
    assert "set `metric` to one of `exact_match,none`" in line


def test_data_that_cannot_be_reached_from_here_is_a_warning(project):
    project.env["HF_HUB_OFFLINE"] = "1"
    project.recipe({"crash-at-start": True}, eval={"tasks": "gsm8k"})
    project.run("--twins-only", status=1)
    assert "warning: could not check gsm8k: ConnectionError" in project.output.stderr


def test_a_usage_error_is_never_retried(project):
    workloads = {"w": {**TINY, "client_args": {"worker-max": 2}}}
    tasks = {"tasks": project.sums_task(test_split="dev")}
    project.recipe(workloads=workloads, eval=tasks, retries=3)
    rows = project.run("--no-check", status=1)
    assert [(row["fault"], row["attempts"]) for row in rows] == [("bad_argument", 1)] * 2
    assert "--worker-max" in json.dumps(rows[0])
