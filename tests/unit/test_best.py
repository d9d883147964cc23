"""One best point, whichever command is asked."""

import json

import pytest
from hypothesis import HealthCheck, given, settings

import infersweep
from infersweep.orchestrator.control.snapshot import Snapshot
from infersweep.orchestrator.model import ranking
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.reporting.answers import achievement, run_answers
from infersweep.orchestrator.runs.folder import RunFolder
from support.contests import (
    CASES,
    EVAL,
    PRICE,
    candidates,
    finished,
    measured,
    result,
    sweeps,
    twin_result,
)
from support.searched_runs import Searched, kind_of, recipe


def grid(concurrency=(1, 2), kinds=None, **keys):
    keys = {"search": None, "topologies": [{"shape": "agg", "concurrency": concurrency}], **keys}
    keys |= {"matrix": {"args.kind": kinds}} if kinds else {"args": {"kind": "a"}}
    return {key: value for key, value in recipe(**keys).items() if value}


def slower_with_users(job, point):
    if job.kind == "eval":
        is_low = point.criteria.min_score > 0.5
        return twin_result(point, False) if is_low else result(point, {"score": 0.5, "samples": 20})
    return result(point, measured(100 * point.concurrency, 80 / point.concurrency))


def answers(run):
    return list(run_answers(Snapshot(RunFolder.open(run.path), PRICE).rows))


@pytest.mark.parametrize("case", CASES, ids=[case["case"] for case in CASES])
def test_the_cases_that_the_page_also_ranks(case):
    points = candidates(case)
    best = ranking.best(points, [parse_target(text) for text in case["targets"]])
    assert (best and best.number) == case["best"]
    assert [point.number for point in ranking.frontier(points)] == case["frontier"]


@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(sweeps())
def test_every_command_names_the_same_point_with_the_same_figures(tmp_path, sweep):
    run, targets = finished(tmp_path, sweep), sweep[0].get("target", [])
    rows, report = run.rows(PRICE), infersweep.report(run, price=PRICE)
    marked, (reported,) = [row for row in rows if row["best"]], report.best(targets).values()
    (table,) = infersweep.backtest(run, targets)
    (exported := run.path / "exported.json").write_text(run.results("inferencex"))
    (read_back,) = infersweep.report(exported, price=PRICE).best(targets).values()
    if not marked:
        assert (reported, table.table_best, read_back) == (None, None, None)
        assert not any(line.startswith("best") for line in answers(run))
        return
    (best,) = marked
    figures = best["median_metrics"] or best["metrics"]
    assert (reported["id"], reported["metrics"]) == (best["id"], figures)
    assert run.point("best")["id"] == rows[table.table_best]["id"] == best["id"]
    assert achievement(figures) == achievement(read_back["metrics"])
    assert achievement(figures) in answers(run)[0]
    assert achievement(figures) in report.answers(targets)[0]
    assert best["accuracy"] in (None, "passed")
    assert all(parse_target(text).met_by(best["metrics"]) for text in targets)
    if "search" in sweep[0]:
        (job,) = (j for j in infersweep.plan(run.path / "best.yaml").jobs if j.kind != "eval")
        assert kind_of(job) == best["matrix"]["args.kind"]
        assert [p.pace.level for p in job.points] == [best["concurrency"] or best["request_rate"]]


@pytest.mark.parametrize("order", [1, -1])
def test_recipes_that_share_points_each_keep_their_target(tmp_path, order):
    strict = grid([1, 2, 4, 8], name="strict", target="median_intvty>50")
    lenient = grid([1, 2, 4, 8], name="lenient", target="median_intvty>15")
    searched = Searched(tmp_path, [strict, lenient][::order], slower_with_users)
    rows = searched.finish()
    assert {row.recipe: row.concurrency for row in rows if row.best} == {"strict": 1, "lenient": 4}
    assert [point.concurrency for _, point in searched.measured] == [1, 2, 4, 8]


@pytest.mark.parametrize(("other", "count"), [("median_intvty>45", 2), (None, 4)])
def test_a_point_is_skipped_only_if_every_recipe_would_skip_it(tmp_path, other, count):
    targets = {"a": "median_intvty>50", "b": other}
    recipes = [grid([1, 2, 4, 8], name=name, target=text) for name, text in targets.items()]
    (searched := Searched(tmp_path, recipes, slower_with_users)).finish()
    assert len(searched.measured) == count


@pytest.mark.parametrize("order", [1, -1])
def test_recipes_that_share_a_twin_each_keep_their_floor(tmp_path, order):
    floors = {"strict": 0.9, "lenient": 0.4}
    recipes = [grid([1], name=name, eval=EVAL | {"min_score": x}) for name, x in floors.items()]
    rows = Searched(tmp_path, recipes[::order], slower_with_users).finish()
    assert {r.recipe: r.fault for r in rows if r.is_twin} == {"strict": "accuracy", "lenient": None}
    assert [row.recipe for row in rows if row.best] == ["lenient"]


def test_a_cached_prefix_is_not_ranked_against_a_cold_load(tmp_path):
    def run(**keys):
        load = {"w": {"type": "fixed", "isl": 1024, "osl": 16, **keys}}
        return finished(tmp_path, (grid([1], workloads=load), slower_with_users))

    assert len(infersweep.report([run(), run(prefix_length=512)]).best()) == 2


def test_the_headline_has_the_price_of_the_median(tmp_path):
    def measure(job, point):
        return result(point, measured((80, 200, 100)[point.repeat], (60, 60, 30)[point.repeat]))

    run = finished(tmp_path, (grid([1], repeats=3), measure))
    assert answers(run)[0].endswith("at 1, with 100.0 tok/s/GPU at $5.56 a million tokens")
    assert [row["repeat"] for row in run.rows() if row["best"]] == [0]


def matrix_with(wrong):
    """`c` is the quickest and `b` the next. Only `a` has a twin from the start."""

    def measure(job, point):
        if job.kind == "eval":
            return twin_result(point, kind_of(job) not in wrong)
        return result(point, measured(100 + "abc".index(kind_of(job)), 60))

    return grid([1], ["a", "b", "c"], eval=EVAL), measure


def twins_of(searched):
    return "".join(kind_of(job) for job, _ in searched.measured if job.kind == "eval")


@pytest.mark.parametrize(
    ("wrong", "twins", "best"), [("", "ac", "c"), ("c", "acb", "b"), ("abc", "acb", "")]
)
def test_the_leader_of_a_matrix_gets_a_twin(tmp_path, wrong, twins, best):
    rows = (searched := Searched(tmp_path, *matrix_with(wrong))).finish()
    assert twins_of(searched) == twins
    assert "".join(row.matrix["args.kind"] for row in rows if row.best) == best
    assert infersweep.open_run(searched.run.path).ok == (not wrong)


def test_a_failed_twin_shows_wherever_its_points_do(project):
    run = finished(project.folder, matrix_with("c"))
    (row,) = (row for row in run.rows() if row["accuracy"] == "failed")
    assert (row["status"], row["pareto"], row["note_codes"]) == ("ok", False, ["twin_failed"])
    assert "twin failed" in run.results("markdown")
    assert ",failed," in run.results("csv")
    assert "failed" in [each.get("accuracy") for each in json.loads(run.results("inferencex"))]
    assert "twin failed" in project.cli("results", run.path).stdout
    assert "twin failed" in project.cli("show", run.path, row["id"]).stdout


def test_a_supervisor_that_is_restarted_at_each_step_calls_each_twin_once(tmp_path):
    searched = Searched(tmp_path, *matrix_with("c"))
    for _ in range(8):
        searched.restart()
        searched.supervisor.step()
        for request in searched.backend.live:
            searched.monitor(request)
    assert twins_of(searched) == "acb"


def test_the_leaders_twin_is_reused(tmp_path):
    Searched(tmp_path, *matrix_with("")).finish()
    rows = (again := Searched(tmp_path, *matrix_with(""), reuse=True)).finish()
    assert [row.matrix["args.kind"] for row in rows if row.best] == ["c"]
    assert again.measured == []


def test_a_budget_below_one_start_is_refused(tmp_path):
    with pytest.raises(infersweep.InputError, match="budget"):
        Searched(tmp_path, recipe(search={"for": "best", "budget": 0.001}))
    assert list(tmp_path.glob("2*")) == []
