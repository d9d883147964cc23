"""The nightly's gate on the noise of real nights, and its cost after a year."""

import csv
import itertools
import json
import sys
from collections import Counter, defaultdict
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from bench.timing import cost

from infersweep.orchestrator.history.nights import KEPT, summary_of
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.baseline import verdict_of
from infersweep.orchestrator.history.regression.trend import changes_of, lines_of
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import point_link
from support import nights as simulated
from support.nights import CURVES, SHAPE, Nightly, day
from support.project import CLI, CORPUS, ROOT, needs_corpus, plan
from support.runs import write_run
from support.twins import alarms

TRIALS, QUIET_NIGHTS, SEED = 500, 40, 31
HEADLINE = "the sweep's shift"


def losses(kind):
    """For each night, what is left. The drift ends on the night before it totals 6%."""
    return [0.95] * 2 if kind == "step" else [1 - 0.005 * n for n in range(1, 12)]


def loss_on(curve, left):
    return np.log(left) * (np.arange(CURVES) == curve)[:, None]


def is_caught(nightly, draw, curve, kind):
    for left in losses(kind):
        verdict = nightly.night(*(each + loss_on(curve, left) for each in draw()))
        if any(f", t{curve} at " in key for c in verdict.regressions for key in c.keys):
            return True
    return False


def simulate(figure, title, noise, shares=HEADLINE):
    """Each trial has quiet nights from an empty history, and then each kind of loss."""
    chance, tally = np.random.default_rng(SEED), Counter()
    for trial in range(TRIALS):
        draw, nightly = partial(simulated.two_draws, noise(chance), chance, shares), Nightly()
        verdicts = [nightly.night(*draw()) for _ in range(QUIET_NIGHTS)]
        tally.update(alarms=sum(each.failed for each in verdicts[1:]), again=nightly.again)
        for kind in ("step", "drift"):
            tally[kind] += is_caught(nightly.fork(), draw, trial % CURVES, kind)
    nights = TRIALS * (QUIET_NIGHTS - 1)
    figure(f"{title}: false alarms in 100 nights", 100 * tally["alarms"] / nights, "")
    figure("  a lasting 5% caught within two nights", 100 * tally["step"] / TRIALS, "%")
    figure("  0.5% a night caught before 6%", 100 * tally["drift"] / TRIALS, "%")
    figure("  points measured again, of 18 a night", tally["again"] / nights, "")
    assert tally["step"] and tally["drift"]


@needs_corpus
@pytest.mark.parametrize("shares", [HEADLINE, "nothing", "each curve's shift", "everything"])
def bench_gate_on_real_noise(figure, shares):
    noise = partial(simulated.real_nights, simulated.real_curves())
    simulate(figure, f"a second measurement shares {shares}", noise, shares)


@pytest.mark.parametrize("deviation", [0.01, 0.03])
def bench_gate_on_other_noise(figure, deviation):
    """No constant of the gate was chosen on this. Half a deviation more is shared by a curve."""

    def noise(chance):
        own, shared = chance.normal(size=(400, *SHAPE)), chance.normal(size=(400, CURVES, 1))
        return deviation * (own + shared / 2)

    simulate(figure, f"Gaussian noise of {deviation:.0%}", noise)


@needs_corpus
@pytest.mark.parametrize("known", [0, 14])
def bench_compare_alone(figure, known):
    """Two nights that are measured once each, with `known` others as their history."""
    chance, curves, tally = np.random.default_rng(SEED), simulated.real_curves(), Counter()
    for trial in range(trials := 4 * TRIALS):
        real = simulated.real_nights(curves, chance)
        *earlier, old, new = real[chance.choice(len(real), known + 2, len(real) < known + 2)]
        history = [s for n, logs in enumerate(earlier) for s in simulated.rows_of(logs, n)]
        for left in (1, 0.92, 0.85):
            rows = simulated.rows_of(new + loss_on(trial % CURVES, left), known + 1)
            tally[left, gate.compare(simulated.rows_of(old, known), rows, history).verdict] += 1
    for left, verdict in itertools.product((1, 0.92, 0.85), ("worse", "unsure")):
        said = f"compare, with {known} nights, if a curve loses {1 - left:.0%}: {verdict}"
        figure(said, 100 * tally[left, verdict] / trials, "%")
    assert tally[0.85, "worse"] > tally[1, "worse"]


@needs_corpus
def bench_compare_on_nights_as_they_were(figure):
    """Each real curve against its night before, with its lasting changes left in."""
    nights, tally = defaultdict(lambda: defaultdict(dict)), Counter()
    with (CORPUS / "results/nightlies.csv").open() as file:
        for row in csv.DictReader(file):
            curve = nights[row["model"], row["isl"], row["osl"]]
            curve[row["date"]][row["conc"]] = np.log(float(row["total_tput"]))
    for curve in nights.values():
        for old, new in itertools.pairwise(curve[date] for date in sorted(curve)):
            if len(common := sorted(old.keys() & new.keys())) >= 3:
                base, logs = (np.array([[night[n] for n in common]]) for night in (old, new))
                for left in (1, 0.85):
                    rows = simulated.rows_of(logs + np.log(left), 1)
                    tally[left] += gate.compare(simulated.rows_of(base), rows).failed
                tally["pairs"] += 1
    figure(
        f"compare, of {tally['pairs']} real pairs of one curve: worse",
        100 * tally[1] / tally["pairs"],
        "%",
    )
    figure("  if the curve loses 15%", 100 * tally[0.85] / tally["pairs"], "%")
    assert tally[0.85] > tally[1]


@needs_corpus
@pytest.mark.parametrize("tracker", ["Otava, each point", "Otava, each curve", "trend"])
def bench_trackers_on_real_noise(figure, tracker, monkeypatch):
    """Each night they see all first measurements so far. A new change for the worse is an alarm."""
    monkeypatch.syspath_prepend(ROOT / ".venv/otava")
    from otava.analysis import compute_change_points

    def by_otava(logs):
        series = np.exp(logs if "point" in tracker else np.median(logs, axis=2, keepdims=True))
        for curve, point in np.ndindex(series.shape[1:]):
            found, _ = compute_change_points(series[:, curve, point].tolist(), 50, 0.001, 0.0)
            yield from ((curve, point, x.index) for x in found if x.stats.forward_rel_change() < 0)

    def by_trend(logs):
        nights = [simulated.summary_of(each, number) for number, each in enumerate(logs)]
        for turn in (turn for turn in changes_of(list(lines_of(nights))) if turn.worse):
            yield int(turn.curve[-1]), turn.pace, int(turn.run.removeprefix("night-"))

    detect, trials = by_trend if tracker == "trend" else by_otava, TRIALS // 5
    chance, curves, tally = np.random.default_rng(SEED), simulated.real_curves(), Counter()
    for trial in range(trials):
        real, told = simulated.real_nights(curves, chance), set()
        logs = real[chance.integers(len(real), size=QUIET_NIGHTS + 11)]
        for night in range(2, QUIET_NIGHTS + 1):
            new = set(detect(logs[:night])) - told
            tally["alarms"] += bool(new)
            told |= {(*where, at + near) for *where, at in new for near in range(-2, 3)}
        for kind in ("step", "drift"):
            lossy, left = logs.copy(), np.log(losses(kind))
            lossy[QUIET_NIGHTS : QUIET_NIGHTS + len(left), trial % CURVES] += left[:, None]
            ends = range(QUIET_NIGHTS + 1, QUIET_NIGHTS + len(left) + 1)
            found = (each for end in ends for each in set(detect(lossy[:end])) - told)
            tally[kind] += any(curve == trial % CURVES for curve, *_ in found)
    nights = trials * (QUIET_NIGHTS - 1)
    figure(f"{tracker}: false alarms in 100 nights", 100 * tally["alarms"] / nights, "")
    figure("  a lasting 5% caught within two nights", 100 * tally["step"] / trials, "%")
    figure("  0.5% a night caught before 6%", 100 * tally["drift"] / trials, "%")
    assert tally["drift"]


# All that a nightly does for its gate: before it submits, and once it has its results.
GATE = """
from pathlib import Path
from infersweep.orchestrator.control import creation, nightly
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.planning.sweep import SweepOptions, plan_sweep
from infersweep.orchestrator.runs.folder import RunFolder
run = RunFolder.open(Path("runs/latest"))
nightly.summarise_old_nights(Path("runs"))
sweep = plan_sweep(SweepOptions(["recipe.yaml"]))
creation.baseline_for(sweep, Path("runs/baseline"), nightly=True).freeze_in(run)
session.record(run)
"""
YEAR, YEAR_CURVES, YEAR_POINTS, BREAK = 365, 50, 10, 200


@needs_corpus
def bench_a_year_of_runs(project, figure):
    """The last two nights are whole folders. Of the others, only the summary is ever read."""
    flags = {f"flag-{n}": n for n in range(30)}
    topologies = [
        {"shape": "agg", "args": {"seed": n, **flags}, "concurrency": "1..512"}
        for n in range(YEAR_CURVES)
    ]
    jobs, runs = plan(project.recipe(topologies=topologies)), project.folder / "runs"
    metrics, chance = published_row()["metrics"], np.random.default_rng(SEED)
    base = write_run(runs, load_cluster(None), jobs, lambda *_: metrics)
    night = summary_of(base)
    (runs / KEPT).mkdir()
    for number in range(YEAR - 1):
        gain = np.where((np.array(night.curve) == 0) & (number < BREAK), 1.1, 1)
        noisy = {k: v * chance.normal(1, 0.015, len(v)) for k, v in night.metrics.items()}
        noisy["tput_per_gpu"] *= gain
        columns = {name: [float(f"{x:.6g}") for x in own] for name, own in noisy.items()}
        dated = replace(night, run=str(1000 + number), created=number, date=day(number - YEAR))
        dated = replace(dated, metrics=columns, baseline=str(999 + number), passed=number != BREAK)
        storage.write(runs / KEPT / f"{dated.run}.json", dated, indent=None)
    storage.write(base.summary, replace(night, baseline=dated.run), indent=None)
    point_link(runs / "baseline", base.path)
    last = write_run(runs, load_cluster(None), jobs, lambda *_: metrics)
    report(figure, "the nightly's gate", cost(project, sys.executable, "-c", GATE))
    assert verdict_of(last, ()).matched == YEAR_CURVES * YEAR_POINTS
    report(figure, "trend of runs", cost(project, *CLI, "trend", "runs", "--json"))
    assert found(project) == [("step", day(BREAK - YEAR), "tput_per_gpu")]
    figure("  one summary", last.summary.stat().st_size / 1000, "kB")


@needs_corpus
def bench_a_year_of_json(project, figure):
    row, chance = published_row(), np.random.default_rng(SEED)
    names, values = list(row["metrics"]), np.array([*row["metrics"].values()])
    with (project.folder / "year.json").open("w") as file:
        for number, (night, curve, point) in enumerate(np.ndindex(YEAR, YEAR_CURVES, YEAR_POINTS)):
            metrics = dict(
                zip(names, (values * chance.normal(1, 0.015, len(names))).tolist(), strict=True)
            )
            metrics["tput_per_gpu"] *= 0.9 if curve == 0 and night >= BREAK else 1
            own = {"model": f"m{curve}", "conc": 2**point, "date": day(night), "metrics": metrics}
            file.write(("," if number else "[") + json.dumps(row | own))
        file.write("]")
    report(figure, "trend of JSON", cost(project, *CLI, "trend", "year.json", "--json"))
    assert found(project) == [("step", day(BREAK), "tput_per_gpu")]
    figure("  the file", (project.folder / "year.json").stat().st_size / 1e6, "MB")


def published_row():
    return json.loads((CORPUS / "results/benchmarks-history.json").read_text())[0]


def report(figure, name, spent):
    figure(f"{name}, 365 nights of 500 points", spent.seconds, "s")
    figure("  memory", spent.megabytes, "MB")


def found(project):
    changes = json.loads((project.folder / "output").read_text())["changes"]
    return [(each["kind"], each["date"], each["metric"]) for each in changes]


@pytest.mark.parametrize(("questions", "wavering"), [(200, 0.06), (200, 0.4), (1319, 0.06)])
def bench_paired_twins(figure, questions, wavering):
    for loss in (0, 0.02, 0.05):
        paired, by_scores = alarms(questions, wavering, loss, trials=1000, seed=SEED)
        figure(f"{loss:.0%} forgotten: failed by the questions", 100 * paired, "%")
        figure("  by the two scores", 100 * by_scores, "%")
