"""The page ranks for itself, and has to agree with the commands."""

import re

import pytest
from hypothesis import HealthCheck, given, settings

import infersweep
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.reporting.page_data import data_of
from infersweep.orchestrator.reporting.report import PAGE, write_html
from support.contests import CASES, PRICE, candidates, finished, sweeps

RANK = """async ([points, targets]) => {
    const { best, frontier } = await import("page/ranking.js");
    for (const point of points) point.value = (metric) => point.metrics[metric] ?? null;
    const axes = ["median_intvty", "tput_per_gpu"].map((name) => ({ name, better: 1 }));
    return [best(points, targets)?.number ?? null, frontier(points, ...axes).map((p) => p.number)];
}"""
FRONTIER = """async () => {
    const { frontierOf, LOADS } = await import("page/points.js");
    return frontierOf(LOADS, "median_intvty", "tput_per_gpu").map((point) => point.id);
}"""


def as_on_the_page(point):
    pace = {"concurrency": point.pace.concurrency, "pace_kind": point.pace.kind}
    return vars(point) | pace | {"pace": None, "level": point.pace.level}


def test_the_cases_that_python_also_ranks(tmp_path, visit):
    write_html(tmp_path / "report.html", [], {})
    page = visit(tmp_path / "report.html").page
    for case in CASES:
        limits = [
            {"metric": each.metric, "sign": "<" if each.at_most else ">", "value": each.value}
            for each in map(parse_target, case["targets"])
        ]
        found = page.evaluate(RANK, [list(map(as_on_the_page, candidates(case))), limits])
        assert found == [case["best"], case["frontier"]], case["case"]


@settings(max_examples=6, suppress_health_check=list(HealthCheck))
@given(sweeps())
def test_the_page_names_the_point_that_results_marks(tmp_path, visit, sweep):
    run = finished(tmp_path, sweep)
    rows = run.rows(PRICE)
    report = visit(infersweep.report(run, price=PRICE).write(run.path / "priced.html"))
    assert set(report.page.evaluate(FRONTIER)) == {row["id"] for row in rows if row["pareto"]}
    if best := next((row for row in rows if row["best"]), None):
        figures = best["median_metrics"] or best["metrics"]
        assert report.best() == pytest.approx(figures["tput_per_gpu"], abs=0.051)
        assert f"${figures['cost_per_million_tokens']:.2f}" in report.text("#answer")
        assert best["topology"] in report.text("#answer p:nth-child(2)")
    else:
        assert report.best() is None
    report.page.close()


def test_the_declared_types_have_the_fields_that_the_page_is_given():
    def declared(name):
        body = re.search(rf"interface {name} [^}}].*?\n}}", (PAGE / "data.d.ts").read_text(), re.S)
        return set(re.findall(r"^  (\w+):", body[0], re.M))

    data = data_of([], {}, [])
    assert declared("PageData") == set(data)
    assert declared("Point") | declared("Candidate") == {*data["fields"], "number", "repeats"}
