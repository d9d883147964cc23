"""Learns each curve's noise from earlier nights, by medians, since those also hold real changes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from statistics import NormalDist

import numpy as np

from infersweep.orchestrator.history.expected import Noise, efficiency
from infersweep.orchestrator.history.gated import default_deviation
from infersweep.orchestrator.history.summaries import Summary
from infersweep.orchestrator.history.table import Array, Table, middle

NIGHTS = 60
# So large a share of all measurements may fall further than a `dip`.
DEEPER = 0.02
# A dip counts only once this many nights have shown one as deep.
DIP_NIGHTS = 3
_MEDIAN_STEP = NormalDist().inv_cdf(0.75) * math.sqrt(2)


def learn_noise(nights: Sequence[Summary]) -> dict[str, dict[str, Noise]]:
    """By series and by kind, and then by metric. A curve leans on its kind while it is young."""
    table = Table(nights[-NIGHTS:])
    found: dict[str, dict[str, Noise]] = defaultdict(dict)
    for metric in table.metrics:
        merits, dip = table.merits(metric), _dip(table, metric)
        kinds: dict[str, dict[str, Noise]] = defaultdict(dict)
        for series, paces in table.columns.items():
            if seen := _seen(merits[:, list(paces.values())], metric):
                kinds[table.curves[series].kind][series] = seen
        for kind, curves in kinds.items():
            usual = replace(Noise.default(metric), dip=dip).updated(_pooled([*curves.values()]))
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


def _seen(merits: Array, metric: str) -> Noise | None:
    merits = merits[(merits == merits).any(axis=1)]
    steps = steps_of(merits)
    if not (counts := np.count_nonzero(steps == steps, axis=1)).any():
        return None
    nights, points = int(np.count_nonzero(counts)), int(counts.max())
    whole = variance_of(steps, metric, nights)
    if points == 1:
        return Noise(whole / 2, whole / 2, freedom=nights)
    together = min(whole, variance_of(middle(steps, 1), metric, nights))
    own = min(whole, (whole - together) / (1 - efficiency(points)))
    return Noise(own, whole - own, freedom=nights)


def _pooled(curves: Sequence[Noise]) -> Noise:
    weights = [each.freedom for each in curves]
    own, shared = np.average([(each.own, each.shared) for each in curves], 0, weights)
    return Noise(float(own), float(shared), freedom=sum(weights))


def _dip(table: Table, metric: str) -> float:
    """Of first measurements, below both the night before and the night after, over all points."""
    merits, firsts = table.merits(metric), table.merits(metric, first=True)
    if len(merits) < DIP_NIGHTS + 2:
        return 0
    dips = np.minimum(merits[:-2], merits[2:]) - firsts[1:-1]
    if not (known := dips[dips == dips]).size:
        return 0
    by_night = np.sort(np.nan_to_num(dips).max(axis=1))
    return max(0.0, min(float(np.quantile(known, 1 - DEEPER)), float(by_night[-DIP_NIGHTS])))
