"""The real lm_eval, against a model that knows every answer and gives it in many ways."""

import json

import pytest

from support.project import noted

STRICT = {"function": "regex", "regex_pattern": "(?<=The answer is )(.*)(?=.)"}
FIRST = {"function": "take_first"}
NUMBER = {"function": "regex", "regex_pattern": r"(\d+)"}


def twins(sweep, project, flaws, status=0, concurrency=4, **keys):
    """A task for each flaw, which its requests carry."""
    tasks = []
    for name, flaw in flaws.items():
        options = {"generation_kwargs": {"until": [], "flaw": flaw}}
        tasks.append(project.sums_task(name=name, **options, **keys))
    settings = {"tasks": tasks, "min_score": 0.9, "max_tokens": 99}
    rows = sweep("--twins-only", eval=settings, concurrency=concurrency, status=status, retries=3)
    assert {row["attempts"] for row in rows} == {1}
    return rows


def test_inline_reasoning_is_not_the_answer(sweep, project):
    forms = {"closed": "<think>Not 0.</think>\n\n{}", "opened_by_template": "Not 0.</think>{}"}
    flaws = {name: {"form": form} for name, form in forms.items()}
    rows = twins(sweep, project, flaws, filter_list=[{"name": "n", "filter": [NUMBER, FIRST]}])
    assert [row["metrics"]["score"] for row in rows] == [1, 1]


def test_lost_answers_are_explained_by_how_they_ended(sweep, project):
    reasoning = {"content": None, "reasoning_content": "Hm"}
    flaws = {
        "reasoning": {"some": {"below": 8, "reason": "length", "message": reasoning}},
        "cut": {"some": {"below": 8, "reason": "length", "form": "It comes to"}},
        "stopped": {"some": {"below": 8, "form": "<think>Question"}},
        "wrong": {"some": {"below": 8, "form": "0"}},
        "unreadable": {"form": "It comes to {}"},
    }
    reasoned, cut, stopped, wrong, unreadable = twins(sweep, project, flaws, status=1)
    assert [row["fault"] for row in (reasoned, cut, stopped)] == ["empty_answers"] * 3
    assert "8 of 20 answers were cut off at 99 tokens while still reasoning" in reasoned["message"]
    assert "8 of 20 answers were cut off at 99 tokens: raise eval.max_tokens" in cut["message"]
    assert "ended within their reasoning (finish_reason stop)" in stopped["message"]
    assert (wrong["fault"], wrong["metrics"]["score"]) == ("accuracy", 0.6)
    assert unreadable["fault"] == "unreadable_answers"
    assert "20 of 20 answers end in the right one" in unreadable["message"]
    assert project.output.stdout.count("KV transfer") == 1


@pytest.mark.parametrize("concurrency", [1, 4])
def test_one_question_that_always_fails_costs_that_question(sweep, project, concurrency):
    flaws = {"one": {"some": {"below": 1, "status": 500}}, "all": {"status": 400}}
    one, every = twins(sweep, project, flaws, status=1, concurrency=concurrency)
    metrics = one["metrics"]
    assert (one["status"], metrics["score"], metrics["failed_requests"]) == ("ok", 0.95, 1)
    assert noted(one, "1 of 20 questions failed (HTTP 500", "the engine died")
    assert every["fault"] == "request_errors"
    assert every["evidence"][0].startswith('20 x HTTP 400: {"error": {"message": "the engine died"')
    asked = [r["flaw"] for r in project.requests() if "What is 0 plus" in str(r)]
    assert asked == [flaws["one"]] * 3 + [flaws["all"]]


def test_a_filter_that_wants_what_was_never_asked_for_is_passed_over(sweep, project):
    filters = [{"name": "a", "filter": [STRICT, FIRST]}, {"name": "b", "filter": [NUMBER, FIRST]}]
    flaws = {"free": {"form": "So: {}"}, "formal": {"form": "The answer is {}."}}
    free, formal = twins(sweep, project, flaws, filter_list=filters)
    assert (free["metrics"]["score"], formal["metrics"]["score"]) == (1, 1)
    assert noted(free, "the filters disagree (a 0.000, b 1.000); the score is b's")
    assert not noted(formal, "disagree")


def test_gpqa_with_every_answer_right(sweep, project):
    """The bundled task shuffles its choices, so here all four are the same."""
    wrong = {f"Incorrect Answer {n}": "x" for n in (1, 2, 3)}
    rows = [{"Question": f"Which, {n}?", "Correct Answer": "x", **wrong} for n in range(4)]
    project.cache_dataset("Idavidrein/gpqa", "gpqa_diamond", train=rows)
    body = {"flaw": {"form": "The answer is (A) as it follows from the above."}}
    settings = {"tasks": "gpqa_diamond_cot_zeroshot", "body": body, "min_score": 1}
    (row,) = sweep("--twins-only", eval=settings)
    assert (row["metrics"]["score"], row["metrics"]["exact_match,strict-match"]) == (1, 0)
    assert noted(row, "the filters disagree")


def test_inferencexs_gsm8k(sweep, project):
    rows = [
        {"question": f"What is {a} plus 1000?", "answer": f"Add 1,000.\n#### {a + 1000:,}"}
        for a in range(10)
    ]
    project.cache_dataset("openai/gsm8k", "main", train=rows, test=rows)
    # Its first try is wrong, and in two answers a stray number follows the last.
    form = "#### 7\nQuestion: is that so? No.\n#### {}."
    flaw = {"form": form, "some": {"below": 2, "form": form + " That took 2 steps."}}
    settings = {"tasks": "inferencex-gsm8k", "body": {"flaw": flaw}, "min_score": 0.9}
    (row,) = sweep("--twins-only", eval=settings, status=1)
    assert (row["workload"], row["metrics"]["score"], row["fault"]) == ("gsm8k", 1, "accuracy")
    assert "scored 0.8000 by exact_match,flexible-extract" in row["message"]
    asked = project.requests()[-1]
    assert (len(asked["messages"]), "Question:" in asked["stop"]) == (11, False)
    assert "#### number" in asked["messages"][-1]["content"]

    settings["min_score"] = 0.8
    sweep("--twins-only", "--no-check", eval=settings)
    (exported,) = json.loads(project.cli("results", "--format", "inferencex").stdout)
    scores = [exported["metrics"][name] for name in ("em_strict", "em_flexible", "n_eff")]
    assert (exported["task"], scores) == ("gsm8k", [1, 0.8, 10])
