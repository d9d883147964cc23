import csv
import io
import json
import random
import shutil
from dataclasses import replace

import numpy as np
import pytest

from infersweep.orchestrator.history.regression.gate import compare
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.sources import load_rows
from support import nights as simulated
from support.project import CORPUS, ROOT, needs_corpus


def sample(concurrency=1, tput=100.0, **more):
    names = dict.fromkeys(("run", "model", "hardware", "topology", "workload"), "x")
    fields = {"metrics": {"tput_per_gpu": tput}, **more}
    return Row(**names, concurrency=concurrency, **fields)


def noisy(rows, chance, loss=lambda _: 0):
    def metrics(s):
        scales = {"tput_per_gpu": 1 - loss(s), "median_intvty": 1, "median_ttft": 1}
        return {name: s.metrics[name] * k * chance.gauss(1, 0.01) for name, k in scales.items()}

    return [replace(s, metrics=metrics(s)) for s in rows]


@needs_corpus
def test_false_alarms_and_power_on_the_published_rows():
    """1% noise on both sides. Each hardware, framework and workload loses 8% in turn."""
    rows, chance = load_rows(CORPUS / "results/benchmarks.json"), random.Random(1)
    assert len({row.key for row in rows}) == 435
    alarms = sum(compare(noisy(rows, chance), noisy(rows, chance)).failed for _ in range(10))
    pools = sorted({row.pool for row in rows})
    caught = sum(
        compare(
            noisy(rows, chance), noisy(rows, chance, lambda s, p=pool: 0.08 * (s.pool == p))
        ).failed
        for pool in pools
    )
    assert alarms == 0
    assert caught >= 0.95 * len(pools)


def test_a_curve_shows_what_no_one_point_does():
    base = [sample(c) for c in range(1, 11)]
    (change,) = compare(base, [sample(c, 94) for c in range(1, 11)]).regressions
    assert (change.points, change.change) == (10, pytest.approx(-0.06))
    assert compare(base, [sample(c, 106) for c in range(1, 11)]).improvements
    assert not compare(
        base, [sample(c, 94, status="ok" if c < 10 else "pending") for c in range(1, 11)]
    ).failed


def test_repeats_and_history_say_how_much_is_noise():
    assert compare([sample()], [sample(tput=85)]).failed
    assert not compare([sample(tput=t) for t in (80, 100, 125)], [sample(tput=85)]).failed
    history = [sample(tput=t, date=f"2026-01-{n + 10}") for n, t in enumerate([80, 120] * 5)]
    assert not compare([sample()], [sample(tput=85)], history).failed
    assert not compare([sample()], [sample(tput=96)]).failed
    assert compare([sample(tput=100)] * 8, [sample(tput=96)] * 8).failed


def test_latency_accuracy_failures_and_gaps():
    def twin(score):
        return sample(kind="eval", metrics={"score": score, "stderr": 0.006, "n_eff": 1319})

    assert compare([twin(0.95)], [twin(0.90)]).failed
    assert not compare([twin(0.95)], [twin(0.945)]).failed
    assert compare(
        [sample(metrics={"median_ttft": 1})], [sample(metrics={"median_ttft": 2})]
    ).failed
    found = compare([sample(1), sample(2)], [sample(1, status="failed", message="boom"), sample(3)])
    assert (len(found.newly_failed), found.missing, found.added) == (
        1,
        (sample(2).key,),
        (sample(3).key,),
    )
    assert not compare([sample(1), sample(2)], [sample(1)]).failed


@pytest.fixture
def run(project):
    shutil.copytree(ROOT / "tests/formats/v1", project.latest)
    plan = project.latest / "plan.json"
    plan.write_text(
        plan.read_text().replace('"recipe": "quickstart"', '"recipe": "=1+1 | <b>[x](y)"')
    )
    return lambda format: project.cli("results", "runs/latest", "--format", format).stdout


def test_text_stays_text_in_csv_and_markdown(run):
    rows = list(csv.DictReader(io.StringIO(run("csv"))))
    assert (len(rows), rows[2]["recipe"]) == (5, "'=1+1 | <b>[x](y)")
    assert float(rows[2]["tput_per_gpu"]) == pytest.approx(98.6, abs=0.05)
    assert "| =1+1 \\| \\<b\\>\\[x\\](y) | agg tp1 | short | 4 | 98.6 |" in run("markdown")


def test_inferencex_json_compares_with_its_run(project, run):
    rows = json.loads(run("inferencex"))
    expected = {
        "isl": 64,
        "osl": 16,
        "conc": 1,
        "decode_tp": 1,
        "num_decode_gpu": 1,
        "disagg": False,
    }
    assert rows[0].items() >= expected.items()
    assert rows[-1]["metrics"]["em_strict"] == 1
    project.write("same.json", json.dumps(rows))
    assert (
        "5 points compared: no regression"
        in project.cli("compare", "runs/latest", "same.json").stdout
    )
    rows[0]["metrics"]["tput_per_gpu"] /= 2
    project.write("slow.json", json.dumps(rows))
    assert (
        "tput_per_gpu -50.0%" in project.cli("compare", "runs/latest", "slow.json", status=1).stdout
    )
    project.write("bad.json", '[{"conc": 1}]')
    assert "row 1 is not" in project.cli("compare", "runs/latest", "bad.json", status=2).stderr


def test_targets_and_pictures(project, run):
    said = project.cli("report", "runs/latest", "--target", "median_ttft<900ms").stdout.splitlines()
    assert "57.5 tok/s/GPU" in said[0]
    assert said[1].endswith("no point meets the target")
    project.cli("report", "runs/latest", "--out", "chart.svg")
    assert "Pareto frontier" in (project.folder / "chart.svg").read_text()


@needs_corpus
def test_real_nights_seldom_fail_and_a_loss_of_one_curve_nearly_always_does():
    chance, curves, trials = np.random.default_rng(7), simulated.real_curves(), 100
    alarms = caught = 0
    for _ in range(trials):
        real = simulated.real_nights(curves, chance)
        old, new = real[chance.choice(len(real), 2, replace=False)]
        base, loss = simulated.rows_of(old), np.log([[0.85], [1], [1]])
        alarms += compare(base, simulated.rows_of(new, 1)).failed
        caught += compare(base, simulated.rows_of(new + loss, 1)).failed
    assert (alarms <= 0.05 * trials, caught >= 0.95 * trials) == (True, True), (alarms, caught)


def test_a_loss_within_the_points_own_margins_is_unsure():
    def point(tput, margin):
        return [sample(metrics={"tput_per_gpu": tput, "tput_per_gpu_margin": margin})]

    assert compare(point(100, 0.02), point(80, 0.02)).verdict == "worse"
    assert compare(point(100, 0.02), point(80, 0.4)).verdict == "unsure"
