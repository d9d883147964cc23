"""Learns each curve's noise from earlier nights, by medians, since those also hold real changes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from statistics import NormalDist

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from infersweep.orchestrator.history.expected import Noise, efficiency
from infersweep.orchestrator.history.gated import default_deviation
from infersweep.orchestrator.history.summaries import Summary
from infersweep.orchestrator.history.table import Array, Table, middle

NIGHTS = 60
# So large a share of all measurements may fall further than a `dip`.
DEEPER = 0.05
# A dip is below the median of so many nights, and counts once so many have shown one as deep.
AROUND, DIP_NIGHTS = 5, 2
_MEDIAN_STEP = NormalDist().inv_cdf(0.75) * math.sqrt(2)


def learn_noise(nights: Sequence[Summary]) -> dict[str, dict[str, Noise]]:
    """By series and by kind, and then by metric. A curve leans on its kind while it is young."""
    table = Table(nights[-NIGHTS:])
    found: dict[str, dict[str, Noise]] = defaultdict(dict)
    for metric in table.metrics:
        merits, firsts = table.merits(metric), table.merits(metric, first=True)
        kinds: dict[str, dict[str, Noise]] = defaultdict(dict)
        for series, paces in table.columns.items():
            own = list(paces.values())
            if seen := _seen(merits[:, own], firsts[:, own], metric):
                kinds[table.curves[series].kind][series] = seen
        for kind, curves in kinds.items():
            usual = Noise.default(metric).updated(_pooled([*curves.values()]))
            found[kind][metric] = usual
            for series, seen in curves.items():
                found[series][metric] = usual.updated(seen)
    return dict(found)


def steps_of(merits: Array) -> Array:
    """From each night to the next, less any steady slope. Each column is a point."""
    slope = np.nan_to_num(middle(merits[2:] - merits[:-2], 0)) / 2 if len(merits) > 3 else 0
    return np.diff(merits, axis=0) - slope


def variance_of(steps: Array, metric: str, nights: int) -> float:
    """Of one night. A few nights cannot show much noise, since one real change would look so."""
    sizes = np.sort(np.abs(steps[steps == steps]))
    deviation = (sizes[(len(sizes) - 1) // 2] + sizes[len(sizes) // 2]) / 2 / _MEDIAN_STEP
    return float(min(deviation, default_deviation(metric) * (1 + nights / 2)) ** 2)


def _seen(merits: Array, firsts: Array, metric: str) -> Noise | None:
    rows = (merits == merits).any(axis=1)
    merits, firsts = merits[rows], firsts[rows]
    steps = steps_of(merits)
    if not (counts := np.count_nonzero(steps == steps, axis=1)).any():
        return None
    nights, points = int(np.count_nonzero(counts)), int(counts.max())
    whole = variance_of(steps, metric, nights)
    dip = _dip(merits, firsts) if len(merits) >= AROUND else Noise.default(metric).dip
    if points == 1:
        return Noise(whole / 2, whole / 2, dip, nights)
    together = min(whole, variance_of(middle(steps, 1), metric, nights))
    own = min(whole, (whole - together) / (1 - efficiency(points)))
    return Noise(own, whole - own, dip, nights)


def _pooled(curves: Sequence[Noise]) -> Noise:
    weights = [each.freedom for each in curves]
    own, shared, dip = np.average([(n.own, n.shared, n.dip) for n in curves], 0, weights).tolist()
    return Noise(own, shared, dip, sum(weights))


def _dip(merits: Array, firsts: Array) -> float:
    """Of first measurements, below the median of the nights around."""
    windows = sliding_window_view(merits, AROUND, axis=0)
    usual = middle(windows.reshape(-1, AROUND), 1).reshape(windows.shape[:2])
    dips = np.pad(usual, ((AROUND // 2, AROUND // 2), (0, 0)), "edge") - firsts
    known = np.sort(dips[dips == dips])
    by_night = np.sort(np.nan_to_num(dips).max(axis=1))
    return float(max(0, min(known[int(len(known) * (1 - DEEPER))], by_night[-DIP_NIGHTS])))
