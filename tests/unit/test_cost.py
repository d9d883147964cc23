"""Prices, and the columns and order of results."""

import json

import pytest

import infersweep
from infersweep.orchestrator.model.prices import parse_prices
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.results.sources import load_rows
from support.project import CORPUS, TINY, needs_corpus, point_ids
from support.runs import write_run

RECIPE = {"version": 1, "name": "c", "model": "a/b", "engine": "vllm", "router": "vllm"}
RECIPE |= {"workloads": {"w": TINY}, "topologies": [{"shape": "1p3d", "concurrency": [1, 2, 4]}]}
PROFILE = {"backend": "local", "hardware": "NVIDIA B200"}


@pytest.fixture
def run(project):
    def measure(job, point):
        return {
            "tput_per_gpu": 1000 / (1 + point.concurrency % 4),
            "output_tput": 400,
            "output_tput_per_gpu": 400 / 3,
        }

    profile = PROFILE | {"gpu_hour_price": "$3.60"}
    jobs = infersweep.plan(RECIPE, cluster=profile).jobs
    return infersweep.open_run(
        write_run(project.folder / "runs", load_cluster(profile), jobs, measure).path
    )


@needs_corpus
def test_the_first_published_row_costs_2_07(project):
    published = CORPUS / "results/benchmarks.json"
    metrics = load_rows(published, parse_prices(["mi355x=1.48"]))[0].metrics
    assert round(metrics["cost_per_million_tokens"], 2) == 2.07
    project.write("one.json", json.dumps(json.loads(published.read_text())[:1]))
    said = project.cli(
        "report", "one.json", "--price", "MI355X=1.48", "--target", "median_intvty>50"
    )
    assert "198.9 tok/s/GPU at $2.07 a million tokens" in said.stdout


def test_output_is_priced_by_all_gpus_in_a_run_and_in_its_export(project, run):
    exported = project.write("x.json", project.cli("results", "--format", "inferencex").stdout)
    for metrics, scale in (
        (run.rows()[2]["metrics"], 1),
        (load_rows(exported, parse_prices(7.2))[2].metrics, 2),
    ):
        assert metrics["cost_per_million_tokens"] == pytest.approx(1 * scale)
        assert metrics["cost_per_million_output_tokens"] == pytest.approx(10 * scale)


@pytest.mark.parametrize(
    "typed", [["b200=1.8"], ["1.8"], ["9", "B200=$1.80"], ["nvidia=9,nvidia b200=1.8"]]
)
def test_a_price_when_reading_replaces_the_profiles(run, typed):
    assert run.rows(typed)[2]["metrics"]["cost_per_million_tokens"] == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("typed", "said"),
    [("gb200=2", "name one of NVIDIA B200"), ("b200=1,95", "not a price"), ("b200", "not a price")],
)
def test_a_price_that_would_do_nothing_is_refused(project, run, typed, said):
    assert said in project.cli("results", "--price", typed, status=2).stderr


def test_a_plan_says_what_it_will_cost_and_no_id_holds_the_price(project):
    priced, free = (
        infersweep.plan(RECIPE, cluster=PROFILE | x) for x in ({"gpu_hour_price": 2}, {})
    )
    assert point_ids(priced.jobs) == point_ids(free.jobs)
    assert (priced.estimate.cost, free.estimate.cost) == (2 * free.estimate.gpu_hours, None)
    project.write("r.yaml", RECIPE | {"topologies": [{"shape": "agg", "tp": 2, "request_rate": 2}]})
    said = project.cli("plan", "r.yaml", "--price", "3", "--set", "workloads.w.duration=20m").stdout
    assert "about 1.00 GPU-hours or $3.00" in said


def test_columns_and_order_hold_in_every_format(project, run):
    asked = (
        "results",
        "--columns",
        "concurrency,decode_workers,p99_ttft",
        "--sort",
        "-tput_per_gpu",
    )
    assert (
        project.cli(*asked, "--format", "csv").stdout
        == "concurrency,decode_workers,p99_ttft\n4,3,\n1,3,\n2,3,\n"
    )
    first = json.loads(project.cli(*asked, "--format", "json").stdout)[0]
    assert first == {"concurrency": 4, "decode_workers": 3, "p99_ttft": None}
    assert project.cli(*asked).stdout.splitlines()[2].split() == ["4", "3"]
    assert (
        "did you mean `concurrency`?"
        in project.cli("results", "--sort", "concurency", status=2).stderr
    )
