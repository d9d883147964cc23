"""A nightly with no process behind it: the real gate, on numbers that a test makes up."""

import csv
import datetime
import math
from collections import defaultdict
from dataclasses import replace

import numpy as np

from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.comparison import flags_of
from infersweep.orchestrator.history.regression.noise import expect
from infersweep.orchestrator.history.summaries import summarise
from infersweep.orchestrator.results.rows import Row
from support.project import CORPUS

CURVES, POINTS = 3, 6
SHAPE = (CURVES, POINTS)


def day(number):
    return str(datetime.date(2026, 1, 1) + datetime.timedelta(number))


def rows_of(logs, number=0, metric="tput_per_gpu"):
    """`logs` has a row for each curve, with how far each point is from its true value."""
    names = {"run": f"night-{number}", "model": "m", "hardware": "s", "recipe": "r"}
    names |= {"workload": "w", "named": True, "date": day(number)}
    return [
        Row(
            **names,
            topology=f"t{curve}",
            concurrency=2**point,
            metrics={"tput_per_gpu": 100, metric: 100 * math.exp(x)},
        )
        for (curve, point), x in np.ndenumerate(logs)
    ]


def summary_of(logs, number, metric="tput_per_gpu"):
    return summarise(rows_of(logs, number, metric), f"night-{number}", number, day(number))


class Nightly:
    """`night` takes the first measurements, and what second ones would be."""

    def __init__(self, metric="tput_per_gpu"):
        self.metric, self.good, self.all, self.baseline, self.again = metric, [], [], None, 0

    def night(self, first, second):
        number, verdict = len(self.all), None
        rows = rows_of(first, number, self.metric)
        if self.baseline:
            expected = expect(self.good)
            verdict = gate.compare(self.baseline, rows, expected=expected)
            if doubted := {key for flag in flags_of(verdict) for key in flag.keys}:
                self.again += len(doubted)
                rows = [
                    replace(b, first_metrics=a.metrics) if a.key in doubted else a
                    for a, b in zip(rows, rows_of(second, number, self.metric), strict=True)
                ]
                verdict = gate.compare(self.baseline, rows, expected=expected)
        self.all.append(summarise(rows, f"night-{number}", number, day(number)))
        if not (verdict and verdict.failed):
            self.good.append(self.all[-1])
            self.baseline = rows
        return verdict

    def fork(self):
        other = Nightly(self.metric)
        other.good, other.all, other.baseline = [*self.good], [*self.all], self.baseline
        return other


def real_curves(window=7):
    """Of nightlies.csv: for each curve and date, each point's distance from its rolling median."""
    series = defaultdict(dict)
    with (CORPUS / "results/nightlies.csv").open() as file:
        for row in csv.DictReader(file):
            curve = row["model"], row["isl"], row["osl"]
            series[curve, int(row["conc"])][row["date"]] = math.log(float(row["total_tput"]))
    curves = defaultdict(lambda: defaultdict(dict))
    for (curve, users), by_date in series.items():
        dates = sorted(by_date)
        logs = [by_date[date] for date in dates]
        for n, date in enumerate(dates):
            around = logs[max(0, n - window // 2) : n + window // 2 + 1]
            curves[curve][date][users] = logs[n] - np.median(around)
    return curves


def two_draws(nights, chance, shares="the sweep's shift"):
    """A night's first and second measurements. They come from two different real nights."""
    first, second = nights[chance.choice(len(nights), 2, replace=False)]
    if shares == "everything":
        return first, first
    if axes := {"nothing": None, "the sweep's shift": (0, 1), "each curve's shift": (1,)}[shares]:
        ours, theirs = (np.median(x, axes, keepdims=True) for x in (first, second))
        second = second - theirs + ours
    return first, second


def real_nights(curves, chance):
    """Three real curves of six points, on the 15 or more dates that have all 18."""
    names = sorted(curves)
    while True:
        chosen = [curves[names[n]] for n in chance.choice(len(names), CURVES, replace=False)]
        known = [sorted(set().union(*curve.values())) for curve in chosen]
        if min(map(len, known)) < POINTS:
            continue
        picked = [
            (c, chance.choice(k, POINTS, replace=False)) for c, k in zip(chosen, known, strict=True)
        ]
        dates = [
            d for d in sorted(chosen[0]) if all({*own} <= c.get(d, {}).keys() for c, own in picked)
        ]
        if len(dates) >= 15:
            return np.array([[[c[date][n] for n in own] for c, own in picked] for date in dates])
