"""Finds the points and figures that the baseline had, and the new results lack."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from infersweep.orchestrator.history.regression.comparison import (
    NEW_BASELINE,
    OTHER_START,
    OVERLOADED,
    Loss,
    LossCode,
)
from infersweep.orchestrator.history.regression.expected import MAIN, SCORE, Expected, gated_for
from infersweep.orchestrator.history.regression.shifts import Pair, is_overloaded
from infersweep.orchestrator.model.metrics import THROUGHPUT, figure_text
from infersweep.orchestrator.model.ranking import median_of
from infersweep.orchestrator.results.rows import Row

_APART = Loss(
    "the baseline", "has no ok point in common with these results", code=LossCode.NOTHING_IN_COMMON
)


class Coverage:
    """Gathers losses and notes. The points of one curve that have one reason share a line."""

    def __init__(
        self, expected: Expected, after: Mapping[str, Sequence[Row]], starts_afresh: bool
    ) -> None:
        """It `starts_afresh` if some points have changed their `start`, which a nightly may."""
        self._starts_afresh = starts_afresh
        self.overloaded: list[str] = []
        self._expected, self._apart = expected, False
        self._curves = defaultdict(list)
        for key, (row, *_) in after.items():
            self._curves[row.curve].append(key)
        self._lost: dict[tuple[str, str, tuple[str, ...], LossCode], list[Row]] = defaultdict(list)
        self._noted: dict[tuple[str, str], list[Row]] = defaultdict(list)

    @property
    def lost(self) -> tuple[Loss, ...]:
        lost = (
            Loss(_named(own), why, keys, code) for (_, why, keys, code), own in self._lost.items()
        )
        excused = ("any", "all") if self._starts_afresh else ("any",)
        return (*lost, *[_APART] * (self._apart and self._expected.coverage not in excused))

    @property
    def notes(self) -> tuple[str, ...]:
        notes = [f"{_named(own)}: {why}" for (_, why), own in self._noted.items()]
        if self._starts_afresh:
            notes.append(NEW_BASELINE if self._expected.coverage == "all" else OTHER_START)
        return (*notes, *[str(_APART)] * (self._apart and self._expected.coverage == "any"))

    def check(self, shared: Mapping[str, Pair], gone: Sequence[Row], final: bool) -> None:
        """Looks for the baseline's ok points.

        Unless `final`, one that is pending may still come.
        """
        self._apart = all(
            row.is_spared or row.status == "profiled" for _, (row, *_) in shared.values()
        )
        for old, new in shared.values():
            self._check_point(old, new, final)
        if self._expected.coverage != "all":
            return
        for row in (row for row in gone if not row.in_reserve):
            self._lose(row, LossCode.REMOVED, "was ok, and is no longer in the sweep")

    def _lose(self, row: Row, code: LossCode, reason: str, keys: Sequence[str] = ()) -> None:
        self._lost[row.curve, reason, tuple(keys), code].append(row)

    def _note(self, row: Row, text: str) -> None:
        self._noted[row.curve, text].append(row)

    def _excuses(self, old: Row, new: Row, reason: str) -> bool:
        """A point at the edge of a target or of the server's capacity comes and goes."""
        if wavers := old.place in self._expected.wavering.get(old.series, ()):
            self._note(new, f"{reason}, but so it was on a recent good night")
        return wavers

    def _check_point(self, old: list[Row], new: list[Row], final: bool) -> None:
        statuses, row = {each.status for each in new}, new[0]
        if row.is_spared:
            self._note(row, "not compared, since the search did not measure it")
        elif "profiled" in statuses:
            self._note(row, "not compared, since it ran under a profiler")
        elif statuses == {"ok"}:
            if is_overloaded(old):
                self._note(row, "not compared, since the baseline was overloaded")
            elif not is_overloaded(new):
                self._check_figures((old, new))
            elif not self._excuses(old[0], row, OVERLOADED):
                self.overloaded.append(row.key)
        elif "skipped" in statuses:
            # The cause lies lower on its curve.
            if not self._excuses(old[0], row, "now skipped"):
                self._lose(
                    row, LossCode.SKIPPED, "was ok, and is now skipped", self._curves[row.curve]
                )
        elif "cancelled" in statuses:
            self._lose(row, LossCode.CANCELLED, "was ok, and is now cancelled")
        elif "pending" in statuses and final:
            self._lose(row, LossCode.UNMEASURED, "was ok, and has not been measured")

    def _check_figures(self, pair: Pair) -> None:
        old, new = pair[0][0], pair[1][0]
        before, after = (median_of([row.metrics for row in side]) for side in pair)
        targets = new.targets or old.targets
        needed = (*MAIN, SCORE, *(target.metric for target in targets))
        for metric in (SCORE,) if new.is_twin else gated_for([old, new]):
            had, has = (_is_usable(metric, x) for x in (before, after))
            if not has and (metric == THROUGHPUT or (had and metric in needed)):
                was = f", and was {figure_text(before[metric])}" if had else ""
                gone = f"{metric} is {after.get(metric, 'absent')}{was}"
                self._lose(new, LossCode.NO_FIGURE, gone)
            elif had != has:
                self._note(new, f"{metric} is not compared, since one side has none")
        for target in () if new.is_twin else targets:
            if target.metric in after and target.met_by(before) and not target.met_by(after):
                missed = f"{target.metric} now misses the target of {target.value:g}"
                if not self._excuses(old, new, missed):
                    values = f"{before[target.metric]:.3g} -> {after[target.metric]:.3g}"
                    self._lose(new, LossCode.TARGET_MISSED, f"{missed} ({values})", [new.key])


def _named(points: Sequence[Row]) -> str:
    return ", ".join([points[0].key, *(row.place for row in points[1:])])


def _is_usable(metric: str, figures: Mapping[str, float]) -> bool:
    """A score may well be zero."""
    return metric in figures and (figures[metric] > 0 or metric == SCORE)
