"""Learns from earlier nights how noisy each curve is, and where each point usually lies."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import NormalDist, median

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from infersweep.orchestrator.history.regression.expected import (
    Expected,
    Level,
    Noise,
    default_deviation,
    efficiency,
)
from infersweep.orchestrator.history.regression.series import Array, NightTable, middle, offsets
from infersweep.orchestrator.history.summaries import Summary

NIGHTS = 60
# So large a share of all measurements may fall further than a `dip`.
DEEPER = 0.05
# A dip is below the median of so many nights, and counts once so many have shown one as deep.
AROUND, DIP_NIGHTS = 5, 2
_MEDIAN_STEP = NormalDist().inv_cdf(0.75) * math.sqrt(2)
USUAL_NIGHTS = 7
ANCHOR_NIGHTS = 5
RECENT_NIGHTS = 4
WAVERING_NIGHTS = 14
# A level or an anchor moves up to nights that beat it by this much, and by so many deviations.
GAIN, GAIN_DEVIATIONS = 0.05, 4


def learn_noise(nights: Sequence[Summary]) -> dict[str, dict[str, Noise]]:
    """The noise by series and by kind, then by metric. A young curve borrows from its kind."""
    table = NightTable(nights[-NIGHTS:])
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
    """The changes from each night to the next, less any steady slope. Each column is a point."""
    slope = np.nan_to_num(middle(merits[2:] - merits[:-2], 0)) / 2 if len(merits) > 3 else 0
    return np.diff(merits, axis=0) - slope


def variance_of(steps: Array, metric: str, nights: int) -> float:
    """The variance of one night.

    With few nights it is capped, or a real change would pass for noise.
    """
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
    """How far first measurements lie below the median of the nights around them."""
    windows = sliding_window_view(merits, AROUND, axis=0)
    usual = middle(windows.reshape(-1, AROUND), 1).reshape(windows.shape[:2])
    dips = np.pad(usual, ((AROUND // 2, AROUND // 2), (0, 0)), "edge") - firsts
    known = np.sort(dips[dips == dips])
    by_night = np.sort(np.nan_to_num(dips).max(axis=1))
    return float(max(0, min(known[int(len(known) * (1 - DEEPER))], by_night[-DIP_NIGHTS])))


def expect(good: Sequence[Summary]) -> Expected:
    """What to expect of the night after these baselines, which come oldest first."""
    table, noise, starts = NightTable(good), learn_noise(good), _starts(good)
    levels: dict[str, dict[str, dict[str, Level]]] = defaultdict(lambda: defaultdict(dict))
    for metric in table.metrics:
        merits = table.merits(metric)
        for series, paces in table.columns.items():
            own = merits[starts[series] :, list(paces.values())]
            if (rows := np.flatnonzero((own == own).any(axis=1))).size:
                names = [good[starts[series] + row].run for row in rows.tolist()]
                spread = noise.get(series, {}).get(metric) or Noise.default(metric)
                for pace, level in zip(paces, _levels(own[rows], names, spread), strict=True):
                    if level:
                        levels[series][pace][metric] = level
    return Expected(noise, levels, _wavering(good[-WAVERING_NIGHTS:]), "all", confirmed=True)


def _starts(good: Sequence[Summary]) -> Mapping[str, int]:
    """A curve starts afresh on a night whose loss was accepted, unless it was sound then."""
    starts: dict[str, int] = defaultdict(int)
    for number, night in enumerate(good):
        if not night.passed:
            sound = {curve.series for curve in night.curves} - set(night.unsound)
            starts |= dict.fromkeys(starts.keys() - sound, number)
        for curve in night.curves:
            starts.setdefault(curve.series, number)
    return starts


def _levels(merits: Array, names: Sequence[str], noise: Noise) -> Iterator[Level | None]:
    """The usual level of each point of a curve. A gain counts once two nights running show it."""
    gain = max(GAIN, GAIN_DEVIATIONS * (noise.own + noise.shared) ** 0.5)
    start = _anchor(merits, gain)
    for column in merits.T:
        if not (rows := np.flatnonzero(column == column)).size:
            yield None
            continue
        rows_since = rows[rows >= min(start, rows[-1])]
        last, since = column[rows[-USUAL_NIGHTS:]].tolist(), column[rows_since].tolist()
        anchor, recent = since[:ANCHOR_NIGHTS], since[ANCHOR_NIGHTS:][-RECENT_NIGHTS:]
        usual = min(last[-2:]) if min(last[-2:]) > median(last) + gain else median(last)
        yield Level(usual, len(last), median(anchor), len(anchor), names[rows_since[0]], recent)


def _anchor(merits: Array, gain: float) -> int:
    """The first night of the anchor: else a loss could hide behind an earlier gain."""
    if (blocks := len(merits) // ANCHOR_NIGHTS) < 2:
        return 0
    nights = offsets(merits)[: blocks * ANCHOR_NIGHTS].reshape(blocks, ANCHOR_NIGHTS)
    levels, best = middle(nights, 1).tolist(), 0
    for number, level in enumerate(levels):
        best = number if level > levels[best] + gain else best
    return best * ANCHOR_NIGHTS


def _wavering(good: Sequence[Summary]) -> dict[str, list[str]]:
    found = defaultdict(set)
    for night in good:
        for number, pace, state in zip(night.curve, night.pace, night.state, strict=True):
            if state in ("skipped", "missed", "overloaded"):
                found[night.curves[number].series].add(pace)
    return {series: sorted(paces) for series, paces in found.items()}
