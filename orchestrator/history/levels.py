"""Learns where each point usually is, and where it was when it was anchored."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import median

import numpy as np

from infersweep.orchestrator.history.expected import Expected, Level, Noise
from infersweep.orchestrator.history.noise import learn_noise
from infersweep.orchestrator.history.summaries import Summary
from infersweep.orchestrator.history.table import Array, Table, middle, offsets

USUAL_NIGHTS = 7
ANCHOR_NIGHTS = 5
RECENT_NIGHTS = 4
WAVERING_NIGHTS = 14
# A level or an anchor moves up to nights that beat it by this much, and by so many deviations.
GAIN, GAIN_DEVIATIONS = 0.05, 4


def expect(good: Sequence[Summary]) -> Expected:
    """Of the night after these baselines, the oldest first."""
    table, noise, starts = Table(good), learn_noise(good), _starts(good)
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
    """Of each point of a curve. A gain counts once two nights running have shown it."""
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
