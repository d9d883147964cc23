"""What a search spends, and how often it is right: on published tables, and on known curves."""

import math
import random
from collections import Counter, defaultdict
from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from infersweep.orchestrator.history.backtest import Grid, backtests
from infersweep.orchestrator.history.priors import server_of, settings_in
from infersweep.orchestrator.history.two_values import at_equal_intvty
from infersweep.orchestrator.model.search import Search, Trial
from infersweep.orchestrator.results.points import frontier_of
from infersweep.orchestrator.results.sources import load_table
from infersweep.orchestrator.search.policy import Step, replay
from support import cliffs
from support.models import errors, fitted, guess_for, proposed, winners
from support.project import CORPUS, needs_corpus
from support.searching import cases, noisy, scaled

AGGREGATED, DISAGGREGATED = "grids-2025-10", "grids-disagg-2026-04"
SEEDS = 3
pytestmark = needs_corpus


def was_fitted(setting):
    """The groups to which the belief in the time for a token was fitted."""
    return setting.model in ("70b", "dsr1") or (
        "DeepSeek" in setting.model and "gb" in setting.hardware
    )


def report(figure, name, found):
    """`found` has, for each case, the GPU-hours of the search and the grid, and if it was right."""
    spent, grid, right = map(sum, zip(*found, strict=True))
    figure(f"{name}: GPU-time, of the grid's, in {len(found)} cases", 100 * spent / grid, "%")
    figure("  within 2% of the best", 100 * right / len(found), "%")


def outcome(rows, target, prior=(), guesser=None):
    (found,) = backtests(rows, [target], prior, guesser)
    right = found.table_best is None or (found.share or 0) >= 0.98
    return found.gpu_hours, found.grid_gpu_hours, right


@pytest.mark.parametrize("name", [AGGREGATED, DISAGGREGATED])
def bench_tables(figure, name):
    found = [(was_fitted(rows[0]), outcome(rows, target)) for rows, target in cases(name)]
    report(figure, name, [each for _, each in found])
    report(figure, "  the groups that were fitted", [each for fitted, each in found if fitted])
    report(figure, "  the others", [each for fitted, each in found if not fitted])


def off_by_a_tenth(rows, target, draw):
    errors = {server_of(row): math.exp(draw.gauss(0, 0.1)) for row in rows}
    return scaled(rows, lambda row: errors[server_of(row)])


def shuffled(rows, target, draw):
    figures = draw.sample([row.metrics for row in rows], len(rows))
    return [replace(row, metrics=metrics) for row, metrics in zip(rows, figures, strict=True)]


def halving_the_winner(rows, target, draw):
    meeting = (row for row in rows if target.met_by(row.metrics))
    best = max(meeting, key=lambda row: row.metrics["tput_per_gpu"])
    return scaled(rows, lambda row: 0.5 if server_of(row) == server_of(best) else 1)


@pytest.mark.parametrize("prior", [off_by_a_tenth, shuffled, halving_the_winner])
def bench_priors(figure, prior):
    draw, found = random.Random(0), []
    for rows, target in list(cases(AGGREGATED)) * SEEDS:
        found.append(outcome(rows, target, prior(rows, target, draw)))
    report(figure, f"a prior {prior.__name__.replace('_', ' ')}", found)


@pytest.mark.parametrize("name", [AGGREGATED, DISAGGREGATED])
def bench_noise_in_the_table(figure, name):
    draw, found = random.Random(0), []
    for rows, target in list(cases(name)) * SEEDS:
        found.append(
            outcome([replace(r, metrics=noisy(r.metrics, 0.02, draw)) for r in rows], target)
        )
    report(figure, f"{name} with 2% noise, held to the noisy table", found)


def afresh(table, target, noise, draw):
    """A search that confirms its winner, and a grid, with new noise in each measurement."""

    def measure(step):
        return Trial(step.curve, step.level, noisy(table.row(step).metrics, noise, draw))

    def best(figures):
        meeting = (step for step in table.steps() if target.met_by(figures[step]))
        return max(meeting, key=lambda step: figures[step]["tput_per_gpu"], default=None)

    truth = {step: table.row(step).metrics for step in table.steps()}

    def is_right(step):
        most = truth[best(truth)]["tput_per_gpu"]
        return (
            bool(step) and target.met_by(truth[step]) and truth[step]["tput_per_gpu"] >= 0.98 * most
        )

    course = replay(Search(curves=table.curves, targets=(target,)).with_telling_traits(), measure)
    answer = next((Step(each.curve, each.level) for each in course.winners), None)
    grid = best({step: measure(step).metrics for step in truth})
    spent = table.gpu_hours(course.steps, course.starts)
    return (spent, table.grid_gpu_hours(), is_right(answer)), is_right(grid)


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("name", [AGGREGATED, DISAGGREGATED])
def bench_confirmed(figure, name, noise):
    draw, every = random.Random(0), list(cases(name)) * (SEEDS if noise else 1)
    found = [afresh(Grid(rows), target, noise, draw) for rows, target in every]
    title = f"{name}, confirmed, with {noise:.0%} noise, held to the truth"
    report(figure, title, [search for search, _ in found])
    figure("  the full grid is, in", 100 * sum(grid for _, grid in found) / len(found), "%")


def bench_guesses(figure, tmp_path):
    """Each group's guess is fitted to the aggregated rows of other models on other hardware."""
    every, usual = load_table(CORPUS / f"results/{AGGREGATED}.json"), guess_for(tmp_path)

    @cache
    def without(model, hardware):
        others = [row for row in every if row.model != model and row.hardware != hardware]
        return replace(usual, made=fitted(others, tmp_path))

    def guessed(rows):
        model = "dsr1" if "DeepSeek" in rows[0].model else rows[0].model
        return without(model, rows[0].hardware.removesuffix("_sxm"))

    for name in (AGGREGATED, DISAGGREGATED):
        found = [outcome(rows, target, (), guessed(rows)) for rows, target in cases(name)]
        report(figure, f"{name}, with a guess that has not seen its model or hardware", found)
    off = np.concatenate([errors(rows, guessed(rows)) for rows in settings_in(every)])
    figure("the median error of such a guess at TPOT", 100 * np.expm1(np.median(abs(off))), "%")


@pytest.mark.parametrize("name", [AGGREGATED, DISAGGREGATED])
def bench_candidates(figure, tmp_path, name):
    held, offered = Counter(), []
    decoding = ("tp", "dp", "decode_tp", "decode_dp", "decode_workers", "prefill_workers")
    for winner, target, gpus in winners(name):
        offered.append(found := proposed(winner, target, gpus, tmp_path))
        reaching = [sizes for sizes, users in found if users >= winner.concurrency]
        held["every size"] += winner.sizes in reaching
        held["its split and its decode workers' tp and dp"] += any(
            all(sizes.get(x) == winner.sizes.get(x) for x in decoding) for sizes in reaching
        )
    for what, count in held.items():
        figure(f"{name}: of {len(offered)} winners, init has {what}", count, "")
    figure("  among a median of so many servers", np.median(list(map(len, offered))), "")


@pytest.mark.parametrize("setting", [{}, {"with_a_target": True}, {"told": False}], ids=str)
@pytest.mark.parametrize("family", [cliffs.sigmoid, cliffs.queueing, cliffs.weka])
def bench_cliffs(figure, family, setting):
    tried = (
        cliffs.tried(family, x, seed, **setting) for x in (True, False) for seed in range(300, 325)
    )
    shares, points = np.array(list(tried)).T
    figure(f"{family.__name__} {setting}: 95% of the best", 100 * np.mean(shares >= 0.95), "%")
    figure("  the least share", 100 * shares.min(), "%")
    figure("  points, on average", points.mean(), "")
    figure("  a dozen or fewer", 100 * np.mean(points <= 12), "%")


def bench_reading_between(figure):
    """Each inner point of a curve's frontier is left out, and read from its neighbours."""
    curves, misses = defaultdict(list), []
    for row in load_table(CORPUS / f"results/{AGGREGATED}.json"):
        curves[row.key.removesuffix(f" at {row.pace}")].append(row)
    for rows in curves.values():
        frontier = sorted(frontier_of(rows), key=lambda row: row.metrics["median_intvty"])
        for triple in zip(frontier, frontier[1:], frontier[2:], strict=False):
            misses += [abs(x.base / x.new - 1) for x in at_equal_intvty(triple[::2], triple[1:2])]
    figure(f"the median error at {len(misses)} points", 100 * np.median(misses), "%")
