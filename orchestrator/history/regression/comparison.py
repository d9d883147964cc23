"""The gate's verdict. A run keeps its own, so new fields need defaults."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum, auto
from statistics import NormalDist

from infersweep.orchestrator.model.metrics import figure_text

OVERLOADED = "it is now overloaded"
NEW_BASELINE = (
    "the load's `start` is not that of the nights before, so a new baseline starts tonight; "
    "`start: together` is the method of older runs"
)
OTHER_START = (
    "staggered users are never compared with users who start together, as those of InferenceX and "
    "of older runs do; give both sides the same `start`"
)

# The standard errors on each side of a change's 95% interval.
WIDTH = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Change:
    """`change` is relative, except for a score. `z` is below zero where NEW is worse.

    `interval` holds the true change with 95% confidence, and `keys` name the points. Over several,
    `base` and `new` are means. A drift has the run `since` which it has added up.
    """

    what: str
    metric: str
    points: int
    change: float
    z: float
    interval: tuple[float, float] | None = None
    base: float | None = None
    new: float | None = None
    since: str | None = None
    keys: tuple[str, ...] = ()

    def size(self, change: float) -> str:
        return f"{change:+z.3f}" if self.metric == "score" else f"{change:+z.1%}"

    def __str__(self) -> str:
        over = f" over {self.points} points" if self.points > 1 else ""
        drift = f", a drift since {self.since}" if self.since else ""
        size = f"{self.metric} {self.size(self.change)}{over}{drift}"
        values = f", from {figure_text(self.base)} to {figure_text(self.new)}"
        return f"{self.what}: {size}{values * (self.base is not None)}"


@dataclass(frozen=True)
class Flip:
    """A question that one twin of a pair has `lost`, or else gained. `id` names it in both.

    Its texts are filled in from the twins' files, where those are at hand.
    """

    id: str
    lost: bool
    question: str = ""
    expected: str = ""
    before: str = ""
    after: str = ""


@dataclass(frozen=True)
class Answers:
    """Two twins over the same questions. `p` is the chance of so uneven a split, if none is better.

    `what` is the new twin's key and `base` the other's. `questions` are the first that differ.
    """

    task: str
    lost: int
    gained: int
    same: int
    p: float
    what: str = ""
    base: str = ""
    questions: tuple[Flip, ...] = ()

    def __str__(self) -> str:
        counts = f"{self.lost} lost, {self.gained} gained and {self.same} the same"
        return f"{self.what}: {counts} (p = {self.p:.2g})"


@dataclass(frozen=True)
class Ratio:
    """The throughput per GPU of two values of a key, at one `pace` or at one interactivity.

    `what` is the workload, and at a pace also what sets its curve apart. There the ratios of two
    more metrics are known too.
    """

    what: str
    base: float
    new: float
    ratio: float
    pace: str | None = None
    intvty: float | None = None
    intvty_ratio: float | None = None
    ttft_ratio: float | None = None


class LossCode(StrEnum):
    NOTHING_IN_COMMON = auto()
    REMOVED = auto()
    SKIPPED = auto()
    CANCELLED = auto()
    UNMEASURED = auto()
    NO_FIGURE = auto()
    TARGET_MISSED = auto()
    NO_ANSWER = auto()
    OVERLOADED = auto()


class Verdict(StrEnum):
    PASSED = auto()
    WORSE = auto()
    UNSURE = auto()
    NOT_JUDGED = auto()


@dataclass(frozen=True)
class Loss:
    """Something that the baseline measured and the new results lack.

    `keys` name the points to measure again. A loss that was stored before format 4 has no `code`.
    """

    what: str
    reason: str
    keys: tuple[str, ...] = ()
    code: LossCode | None = None

    def __str__(self) -> str:
        return f"{self.what}: {self.reason}"


@dataclass(frozen=True)
class Comparison:
    """The verdict on new results against a baseline.

    `matched` counts the points that were compared. `regressions` and `improvements` are changes
    beyond the noise, and `newly_failed` were ok and kept up. `missing` are the baseline's
    points with no new result, `added` are new points, and `changed` are the settings that differ.
    `lost` is the coverage that has gone, `overloaded` names the newly failed points that are only
    that, and `notes` say what could not be judged. `points` has each point's every change.
    `other_start` are the baseline's points that were not compared, since their `start` differs.
    `unsure` are losses that one measurement cannot tell from noise, and `baseline` is its name.
    `answers` pairs the twins. A comparison of two values has their names as `sides`, the `releases`
    that ran, and the `ratios` of their throughputs, at each pace and `at_equal_intvty`.
    """

    matched: int
    regressions: tuple[Change, ...]
    improvements: tuple[Change, ...]
    newly_failed: tuple[str, ...]
    missing: tuple[str, ...]
    added: tuple[str, ...]
    changed: tuple[str, ...]
    lost: tuple[Loss, ...] = ()
    overloaded: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    points: tuple[Change, ...] = ()
    other_start: tuple[str, ...] = ()
    unsure: tuple[Change, ...] = ()
    baseline: str = ""
    answers: tuple[Answers, ...] = ()
    sides: tuple[str, ...] = ()
    releases: tuple[str, ...] = ()
    ratios: tuple[Ratio, ...] = ()
    at_equal_intvty: tuple[Ratio, ...] = ()

    @property
    def failed(self) -> bool:
        """Whether anything regressed, newly failed or was lost."""
        return bool(self.regressions or self.newly_failed or self.lost)

    @property
    def verdict(self) -> Verdict:
        """`worse` if it has `failed`, or `unsure`, `passed`, or `not_judged` if nothing matched."""
        if self.failed:
            return Verdict.WORSE
        if self.unsure:
            return Verdict.UNSURE
        return Verdict.PASSED if self.matched else Verdict.NOT_JUDGED


def flags_of(comparison: Comparison) -> Iterator[Change | Loss]:
    """Whatever a second measurement could clear."""
    yield from comparison.regressions
    yield from (loss for loss in comparison.lost if loss.keys)
    yield from (Loss(key, OVERLOADED, (key,), LossCode.OVERLOADED) for key in comparison.overloaded)
