"""Is NEW worse than BASE by more than noise? docs/how-to/regressions.md gives the method."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import NormalDist, fmean, median

from infersweep.orchestrator.history.matching import match
from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.model import metrics
from infersweep.orchestrator.model.repeats import is_overloaded

# The chance that a whole sweep with no real change raises any alarm.
FALSE_ALARMS = 0.05
# The default noise counts for as many degrees of freedom as this, beside what was observed.
PRIOR_WEIGHT = 4
# The part of the noise that all points of a curve share, such as the node and the day.
SHARED = 0.5
LEAST_CHANGE = 0.01
# The metrics that are gated, with the default standard deviation of one measurement.
_NOISE = {"tput_per_gpu": 0.02, "median_intvty": 0.02, "median_ttft": 0.10}
METRICS = {name: (metrics.METRICS[name].better, noise) for name, noise in _NOISE.items()}
# What may differ between two runs' points that match, beside their settings.
_DESCRIPTIONS = (
    "recipe",
    "topology",
    "workload",
    "lengths",
    "concurrency",
    "model",
    "system",
    "variant",
)


@dataclass(frozen=True)
class Change:
    """`change` is relative, except for a score. `z` is below zero where NEW is worse."""

    what: str
    metric: str
    points: int
    change: float
    z: float

    def __str__(self) -> str:
        size = f"{self.change:+.3f}" if self.metric == "score" else f"{self.change:+.1%}"
        over = f" over {self.points} points" if self.points > 1 else ""
        return f"{self.what}: {self.metric} {size}{over} (z = {self.z:.1f})"


@dataclass(frozen=True)
class Comparison:
    """The verdict on new results against a baseline.

    `matched` counts the points that were compared. `regressions` and `improvements` are changes
    beyond the noise, and `newly_failed` were ok and kept up. `missing` are the baseline's
    points with no new result, `added` are new points, and `changed` are the settings that differ.
    """

    matched: int
    regressions: tuple[Change, ...]
    improvements: tuple[Change, ...]
    newly_failed: tuple[str, ...]
    missing: tuple[str, ...]
    added: tuple[str, ...]
    changed: tuple[str, ...]

    @property
    def failed(self) -> bool:
        """Whether anything regressed or newly failed."""
        return bool(self.regressions or self.newly_failed)


def compare(
    base: Sequence[Sample], new: Sequence[Sample], history: Sequence[Sample] = ()
) -> Comparison:
    """Points of NEW that are pending count towards the correction, and are judged once they end."""
    before, after = _latest(s for s in base if s.status == "ok"), _latest(new)
    # A point that failed in BASE keeps its partner from being paired with another.
    partners = match({s.key: s for s in base}, {s.key: s for s in new})
    shared = {partners[key]: before[key] for key in before if key in partners}
    statuses = {key: {sample.status for sample in after[key]} for key in shared}
    ok = {key: (old, after[key]) for key, old in shared.items() if statuses[key] == {"ok"}}
    # An overloaded point was cut short, so its figures say only that.
    ready = {key: pair for key, pair in ok.items() if not any(map(is_overloaded, pair))}
    swamped = [key for key, (old, now) in ok.items() if is_overloaded(now) > is_overloaded(old)]
    groups = _groups(after[key][0] for key in shared)
    noise = _Noise([*before.values(), *(pair[1] for pair in ready.values())], [*history, *base])
    changes, tests = [], 0
    for what, keys in groups.items():
        twin = after[keys[0]][0].twin
        tests += 1 if twin else len(METRICS)
        if not any("pending" in statuses[key] for key in keys):
            pairs = [ready[key] for key in keys if key in ready]
            changes += list(_scores(what, pairs) if twin else _changes(what, pairs, noise))
    limit = NormalDist().inv_cdf(1 - FALSE_ALARMS / max(1, tests))
    changes = sorted((c for c in changes if abs(c.change) >= LEAST_CHANGE), key=lambda c: c.z)
    failed = (s for key in shared for s in after[key] if s.status == "failed")
    judged = {key for key in shared if statuses[key] & {"ok", "failed"}}
    changed = (line for key, old in shared.items() for line in _differences(old[0], after[key][0]))
    return Comparison(
        matched=len(ok),
        regressions=tuple(change for change in changes if change.z < -limit),
        improvements=tuple(change for change in reversed(changes) if change.z > limit),
        newly_failed=(
            *dict.fromkeys(f"{s.key}: {s.message}" for s in failed),
            *(f"{key}: it is now overloaded" for key in swamped),
        ),
        missing=tuple(key for key in before if partners.get(key) not in judged),
        added=tuple(key for key in after if key not in shared),
        changed=tuple(dict.fromkeys(changed)),
    )


Pair = tuple[list[Sample], list[Sample]]


def _latest(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """Each point's samples of its last day, which are its repeats."""
    found = defaultdict(list)
    for sample in samples:
        found[sample.key].append(sample)
    days = {key: max(sample.date for sample in group) for key, group in found.items()}
    return {key: [s for s in group if s.date == days[key]] for key, group in found.items()}


def _groups(samples: Iterable[Sample]) -> dict[str, list[str]]:
    """Each point, each curve, and each pool of curves, with none twice."""
    groups = defaultdict(list)
    for sample in samples:
        for name in dict.fromkeys((sample.key, sample.curve, sample.pool)):
            groups[name].append(sample.key)
    unique: dict[tuple[str, ...], str] = {}
    for name, keys in groups.items():
        unique.setdefault(tuple(keys), name)
    return {name: list(keys) for keys, name in unique.items()}


def _logs(samples: Iterable[Sample], metric: str) -> list[float]:
    return [math.log(s.metrics[metric]) for s in samples if s.metrics.get(metric, 0) > 0]


def _kind(sample: Sample) -> str:
    """Its pool, by lengths in place of a name, so that published rows can tell of a run's noise."""
    return f"{sample.model}, {sample.system}, {sample.lengths or sample.workload}"


class _Noise:
    """The variance of one measurement's logarithm, for each pool and metric."""

    def __init__(self, repeats: Sequence[list[Sample]], history: Sequence[Sample]) -> None:
        self._squares: dict[tuple[str, str], float] = defaultdict(float)
        self._freedom: dict[tuple[str, str], int] = defaultdict(int)
        for group, metric in itertools.product((g for g in repeats if len(g) > 1), METRICS):
            if logs := _logs(group, metric):
                self._add(
                    _kind(group[0]),
                    metric,
                    sum((x - fmean(logs)) ** 2 for x in logs),
                    len(logs) - 1,
                )
        series: dict[str, dict[tuple[str, str], Sample]] = defaultdict(dict)
        for sample in (sample for sample in history if sample.status == "ok"):
            series[sample.key][sample.date, sample.source] = sample
        steps: dict[tuple[str, str], list[float]] = defaultdict(list)
        for days, metric in itertools.product((d for d in series.values() if len(d) > 1), METRICS):
            ordered = [days[day] for day in sorted(days)]
            steps[_kind(ordered[0]), metric] += [
                abs(b - a) for a, b in itertools.pairwise(_logs(ordered, metric))
            ]
        for (pool, metric), sizes in steps.items():
            # By the median, since a history also holds real changes.
            deviation = median(sizes or [0]) / (NormalDist().inv_cdf(0.75) * math.sqrt(2))
            self._add(pool, metric, len(sizes) * deviation**2, len(sizes))

    def _add(self, pool: str, metric: str, squares: float, freedom: int) -> None:
        self._squares[pool, metric] += squares
        self._freedom[pool, metric] += freedom

    def variance(self, pool: str, metric: str) -> float:
        prior = PRIOR_WEIGHT * METRICS[metric][1] ** 2
        return (prior + self._squares[pool, metric]) / (PRIOR_WEIGHT + self._freedom[pool, metric])


def _changes(what: str, pairs: Sequence[Pair], noise: _Noise) -> Iterator[Change]:
    for metric, (better, _) in METRICS.items():
        logs = [
            (a, b) for old, new in pairs if (a := _logs(old, metric)) and (b := _logs(new, metric))
        ]
        if logs:
            shift = fmean(fmean(b) - fmean(a) for a, b in logs)
            own = sum(1 / len(a) + 1 / len(b) for a, b in logs) / len(logs) ** 2
            error = math.sqrt(noise.variance(_kind(pairs[0][0][0]), metric) * (own + SHARED**2))
            yield Change(what, metric, len(logs), math.expm1(shift), better * shift / error)


def _scores(what: str, pairs: Sequence[Pair]) -> Iterator[Change]:
    """Against each twin's own standard error, which a perfect score would make zero."""
    sides = ([[s.metrics for s in side if "score" in s.metrics] for side in pair] for pair in pairs)
    if scored := [(old, new) for old, new in sides if old and new]:
        means = [[fmean(m["score"] for m in side) for side in pair] for pair in scored]
        shift = fmean(new - old for old, new in means)
        errors = (fmean(map(_error, side)) for pair in scored for side in pair)
        yield Change(what, "score", len(scored), shift, shift * len(scored) / math.hypot(*errors))


def _error(twin: Mapping[str, float]) -> float:
    questions = twin.get("samples") or twin.get("n_eff", 100)
    return max(twin.get("stderr", 0), 1 / max(1, questions))


def _differences(old: Sample, new: Sample) -> Iterator[str]:
    if old.recipe and new.recipe:
        for name in _DESCRIPTIONS:
            if (was := getattr(old, name)) != (now := getattr(new, name)):
                yield f"{name}: {was or 'unset'} -> {now or 'unset'}"
    if old.settings and new.settings:
        # InferenceX's rows have only the image.
        both_runs = "load" in old.settings and "load" in new.settings
        for name in sorted(old.settings.keys() | new.settings.keys()) if both_runs else ["image"]:
            was, now = (sample.settings.get(name, "unset") for sample in (old, new))
            if was != now:
                yield f"{name}: {was} -> {now}"
