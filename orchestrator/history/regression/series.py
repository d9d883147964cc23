"""Many nights as arrays, with a row for each night and a column for each point."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from infersweep.orchestrator.history.regression.expected import SCORE
from infersweep.orchestrator.history.summaries import MEASURED, CurveInfo, Summary
from infersweep.orchestrator.model.metrics import is_ours, metric_called

Array = NDArray[np.float64]
LEAST_SCORE = 0.01
# Two nights are alike if they have this share of their points in common.
ALIKE = 0.75


class NightTable:
    """`columns` has, for each series, the column of each pace. `curves` are the latest of each."""

    def __init__(self, nights: Sequence[Summary]) -> None:
        self.nights = nights
        self.curves: dict[str, CurveInfo] = {}
        self.columns: dict[str, dict[str, int]] = defaultdict(dict)
        self._places: list[NDArray[np.intp]] = []
        self._width = 0
        for night in nights:
            self.curves.update((curve.series, curve) for curve in night.curves)
            paces = [self.columns[curve.series] for curve in night.curves]
            rows = zip(night.curve, night.pace, night.state, strict=True)
            places = [self._place(paces[n], pace, state) for n, pace, state in rows]
            self._places.append(np.array(places, dtype=np.intp))

    def _place(self, paces: dict[str, int], pace: str, state: str) -> int:
        """What was not measured goes to a spare column."""
        if pace not in paces:
            paces[pace], self._width = self._width, self._width + 1
        return paces[pace] if state in MEASURED else -1

    @property
    def metrics(self) -> list[str]:
        named = dict.fromkeys(name for night in self.nights for name in night.metrics)
        return [name for name in named if is_ours(name)]

    def measured_twice(self) -> NDArray[np.bool_]:
        twice = np.zeros((len(self.nights), self._width + 1), dtype=bool)
        for own, night, places in zip(twice, self.nights, self._places, strict=True):
            own[places[list(night.first)]] = True
        return twice[:, :-1]

    def merits(self, metric: str, first: bool = False) -> Array:
        """Logarithms, signed so that more is better, and NaN where a night has none of its own.

        With `first`, a point that was measured twice has its first measurement.
        """
        values = np.full((len(self.nights), self._width + 1), np.nan)
        for own, night, places in zip(values, self.nights, self._places, strict=True):
            if metric in night.metrics:
                own[places] = np.array(night.metrics[metric], dtype=float)
            for row, figures in night.first.items() if first else ():
                own[places[row]] = figures.get(metric, np.nan)
        if metric == SCORE:
            values = np.maximum(values, LEAST_SCORE)
        values[values <= 0] = np.nan
        merits: Array = int(metric_called(metric).better) * np.log(values[:, :-1])
        return merits


def middle(values: Array, axis: int) -> Array:
    """The median of what is not NaN, or NaN. It is many times as quick as numpy's own."""
    ordered = np.moveaxis(np.sort(values, axis), axis, 0)
    count = np.count_nonzero(ordered == ordered, axis=0)
    across = np.arange(count.size)
    found: Array = (ordered[(count - 1) // 2, across] + ordered[count // 2, across]) / 2
    return found


def offsets(merits: Array) -> Array:
    """How far the curve was from its usual place on each night. Most points are to be on most."""
    if merits.shape[1] == 1:
        return merits[:, 0] - middle(merits, 0)
    nights = np.zeros(len(merits))
    for _ in range(2):
        nights = middle(merits - middle(merits - nights[:, None], 0), 1)
    return nights


def course(merits: Array) -> Array:
    """A curve's level on each night, against its median. Only a point's own change moves it.

    Nights that have mostly the same points are levelled together. Where the points differ, the
    level moves by as much as those that were measured before have moved since.
    """
    known = merits == merits
    common, either = (join(known[1:], known[:-1]).sum(axis=1) for join in (np.minimum, np.maximum))
    starts = (np.flatnonzero(common < ALIKE * either) + 1).tolist()
    parts = [offsets(part) for part in np.split(merits, starts)]
    steps = np.nan_to_num(middle(since_last(merits)[starts], 1)) if starts else ()
    for number, step in enumerate(steps):
        parts[number + 1] += parts[number][-1] + step - parts[number + 1][0]
    levels: Array = np.concatenate(parts)
    return levels - float(np.median(levels))


def since_last(merits: Array) -> Array:
    """Each measurement's change from the last one of the same point. NaN where there is none."""
    nights = np.where(merits == merits, np.arange(len(merits))[:, None], 0)
    last = np.take_along_axis(merits, np.maximum.accumulate(nights), 0)
    return np.vstack([np.full(merits.shape[1], np.nan), merits[1:] - last[:-1]])
