"""The points that showed a loss, and whether another measurement of them shows it too."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.orchestrator.history.nights import nights_in
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.baseline import verdict_of
from infersweep.orchestrator.history.regression.comparison import Change, Comparison
from infersweep.orchestrator.history.regression.matching import Points, match
from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.results.points import medians
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.results.sources import baseline_of
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.state import read_states

RECENT_RUNS = 30
# A point showed its curve's loss if it lost this share of it.
SHOWN = 0.75
# These say nothing of the value that was tried.
_ELSEWHERE = (
    *(Fault.IMAGE_MISSING, Fault.MODEL_MISSING, Fault.BAD_NODE, Fault.PREEMPTED),
    *(Fault.QUEUE_TIMEOUT, Fault.UNREACHABLE, Fault.DISK_FULL, Fault.PORT_IN_USE),
)


@dataclass(frozen=True)
class Symptom:
    """A point as it was when it was good. If a `metric` moved, it went from `base` to `new`."""

    good: Row
    metric: str | None = None
    base: float = 0
    new: float = 0

    def shows_in(self, rows: Sequence[Row]) -> bool | None:
        """Whether they are nearer to the bad figure than to the good one. None if neither."""
        point = medians(rows)[0]
        if point.status != "ok":
            telling = point.status == "failed" and point.fault not in _ELSEWHERE
            return True if telling and not self.metric else None
        if not self.metric:
            return gate.compare([self.good], [point], pairing=_as_one).failed
        if (value := point.metrics.get(self.metric)) is None:
            return None
        halfway = math.sqrt(self.base * self.new) or (self.base + self.new) / 2
        return (value > halfway) == (self.new > self.base)


def symptoms(base: Sequence[Row], new: Sequence[Row], verdict: Comparison) -> list[Symptom]:
    """The points that show a loss of throughput, or else the surest regression, or another loss."""
    before = {row.key: row for row in medians(base) if row.status == "ok"}
    pairs = match({row.key: row for row in base}, {row.key: row for row in new})
    good = {now: before[was] for was, now in pairs.items() if was in before}
    if not verdict.regressions:
        lost = [loss.keys[0] for loss in verdict.lost if len(loss.keys) == 1]
        lost += (*verdict.overloaded, *(row.key for row in new if row.status == "failed"))
        return [Symptom(good[key]) for key in lost if key in good]
    metrics = [change.metric for change in verdict.regressions]
    metric = THROUGHPUT if THROUGHPUT in metrics else metrics[0]
    own = {each.what: each for each in verdict.points if each.metric == metric}
    shown = {}
    for change in (each for each in verdict.regressions if each.metric == metric):
        for key in change.keys:
            if key not in own or key not in good or (now := own[key].new) is None:
                continue
            if change.since:  # The night before had most of a drift already.
                shown[key] = Symptom(good[key], metric, _before(now, change), now)
            elif own[key].change / change.change >= SHOWN:
                shown[key] = Symptom(good[key], metric, own[key].base or 0, now)
    return list(shown.values())


def last_failure(runs: Path, planned: Sequence[Row]) -> tuple[str, list[Symptom]] | None:
    """The newest run there that failed its gate on one of these points."""
    series = {row.series for row in planned}
    for night in reversed(nights_in(runs, RECENT_RUNS)):
        if (
            not night.baseline
            or series.isdisjoint(night.unsound)
            or not (runs / night.run).is_dir()
        ):
            continue
        run = RunFolder.open(runs / night.run)
        states, base = read_states(run), baseline_of(run) or ()
        if verdict := verdict_of(run, states):
            found = symptoms(base, read_rows(run, states), verdict)
            if found := [each for each in found if each.good.series in series]:
                return night.run, found
    return None


def _before(now: float, change: Change) -> float:
    return now - change.change if change.metric == "score" else now / (1 + change.change)


def _as_one(base: Points, new: Points) -> dict[str, str]:
    return dict(zip(base, new, strict=True))
