"""Is NEW worse than BASE by more than noise? docs/how-to/regressions.md gives the method."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from statistics import NormalDist

from infersweep.orchestrator.history import differences
from infersweep.orchestrator.history.comparison import OVERLOADED, Loss
from infersweep.orchestrator.history.comparison import Change as Change
from infersweep.orchestrator.history.comparison import Comparison as Comparison
from infersweep.orchestrator.history.coverage import Coverage
from infersweep.orchestrator.history.expected import Expected
from infersweep.orchestrator.history.gated import GATED, default_deviation, gated_for
from infersweep.orchestrator.history.matching import Points, match
from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.history.shifts import Pair, Test, judged, kinder, of_scores, shifts_of
from infersweep.orchestrator.history.summaries import Summary, by_day
from infersweep.orchestrator.model import metrics
from infersweep.orchestrator.model.repeats import is_overloaded

# The chance that a whole sweep with no real change raises any alarm, if its noise is Gaussian.
FALSE_ALARMS = 0.05
# The same for the nights of a nightly, where an alarm takes two measurements.
NIGHTLY_ALARMS = 0.005
# The metrics that are always gated, with the default standard deviation of one measurement.
METRICS = {name: (metrics.METRICS[name].better, default_deviation(name)) for name in GATED}

Pairing = Callable[[Points, Points], Mapping[str, str]]


def compare(
    base: Sequence[Sample],
    new: Sequence[Sample],
    history: Sequence[Sample] = (),
    *,
    expected: Expected | None = None,
    final: bool = False,
    pairing: Pairing = match,
) -> Comparison:
    """Points of NEW that are pending count towards the correction, and are judged once they end.

    With `final` they are lost. `expected` is in place of `history`.
    """
    expected = expected or noise_in(by_day(history), base)
    before, after = _latest(s for s in base if s.status == "ok"), _latest(map(kinder, new))
    # A point that failed in BASE keeps its partner from being paired with another.
    partners = pairing({s.key: s for s in base}, {s.key: s for s in new})
    shared = {
        partners[key]: (old, after[partners[key]]) for key, old in before.items() if key in partners
    }
    statuses = {key: {sample.status for sample in after[key]} for key in shared}
    ok = {key: pair for key, pair in shared.items() if statuses[key] == {"ok"}}
    coverage = Coverage(expected, after)
    for pair in shared.values():
        coverage.check(*pair, final)
    for key in before.keys() - partners.keys() if expected.coverage == "all" else ():
        coverage.lose(before[key][0], "was ok, and is no longer in the sweep")
    swamped = tuple(
        key
        for key, (old, now) in ok.items()
        if is_overloaded(now) > is_overloaded(old)
        and not coverage.excuses(old[0], now[0], OVERLOADED)
    )
    ready = {key: pair for key, pair in ok.items() if _is_comparable(pair)}
    pending = {key for key in shared if "pending" in statuses[key] and not final}
    groups = _groups(after[key][0] for key in shared)
    tests = list(
        _tests({k: v for k, v in groups.items() if pending.isdisjoint(v)}, ready, expected)
    )
    count = sum(
        1 if after[own[0]][0].twin else len(gated_for(after[own[0]])) for own in groups.values()
    )
    beyond = sorted(_beyond_the_noise(tests, count, expected.confirmed), key=lambda c: c.z)
    failed = (s for key in shared for s in after[key] if s.status == "failed")
    changed = (
        line for old, now in shared.values() for line in differences.of_samples(old[0], now[0])
    )
    nothing = () if shared else (Loss("the baseline", "has no ok point in common with this run"),)
    return Comparison(
        matched=len(ok),
        regressions=tuple(change for change in beyond if change.z < 0),
        improvements=tuple(change for change in reversed(beyond) if change.z > 0),
        newly_failed=(
            *dict.fromkeys(f"{s.key}: {s.message}" for s in failed),
            *(f"{key}: {OVERLOADED}" for key in swamped),
        ),
        missing=tuple(
            k for k in before if not statuses.get(partners.get(k, ""), set()) & {"ok", "failed"}
        ),
        added=tuple(key for key in after if key not in shared),
        changed=tuple(dict.fromkeys(changed)),
        lost=coverage.lost + (() if expected.coverage == "any" else nothing),
        overloaded=swamped,
        notes=coverage.notes + (tuple(map(str, nothing)) if expected.coverage == "any" else ()),
        points=tuple(c for c in (t.change for t in tests) if c.what in shared and not c.since),
    )


def noise_in(nights: Sequence[Summary], base: Sequence[Sample] = ()) -> Expected:
    """What these nights tell of the noise, with those that a published baseline holds."""
    if len({sample.date for sample in base}) > 1 or nights:
        known = {(night.date, night.run) for night in nights}
        own = (night for night in by_day(base) if (night.date, night.run) not in known)
        nights = sorted((*nights, *own), key=lambda night: night.date)
    if len(nights) < 2:
        return Expected()
    from infersweep.orchestrator.history.noise import learn_noise  # numpy is slow to import.

    return Expected(learn_noise(nights))


def _latest(samples: Iterable[Sample]) -> dict[str, list[Sample]]:
    """Each point's samples of its last day, which are its repeats."""
    found = defaultdict(list)
    for sample in samples:
        found[sample.key].append(sample)
    days = {key: max(sample.date for sample in group) for key, group in found.items()}
    return {key: [s for s in group if s.date == days[key]] for key, group in found.items()}


def _is_comparable(pair: Pair) -> bool:
    """An overloaded point was cut short, and one that is reused from BASE would hide others."""
    old, new = pair
    copied = new[0].reused and old[0].metrics == new[0].metrics
    return not (copied or is_overloaded(old) or is_overloaded(new))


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


def _tests(
    groups: Mapping[str, Sequence[str]], ready: Mapping[str, Pair], expected: Expected
) -> Iterator[Test]:
    loads = {key: pair for key, pair in ready.items() if not pair[1][0].twin}
    shifts = defaultdict(list)
    for metric in gated_for(side[0] for pair in loads.values() for side in pair):
        own = {
            key: p
            for key, p in loads.items()
            if metric in GATED or metric in gated_for([p[0][0], p[1][0]])
        }
        for shift in shifts_of(own, metric, expected):
            shifts[shift.key].append((metric, shift))
    for what, keys in groups.items():
        together = defaultdict(list)
        for metric, shift in (each for key in keys for each in shifts[key]):
            together[metric, bool(shift.since)].append(shift)
        yield from (judged(what, metric, alike) for (metric, _), alike in together.items())
        if twins := {key: ready[key] for key in keys if key in ready and key not in loads}:
            yield from of_scores(what, twins, expected)


def _beyond_the_noise(tests: Sequence[Test], count: int, confirmed: bool) -> Iterator[Change]:
    """A second measurement allows a lower limit. A drift is told only where no step is."""
    strict = NormalDist().inv_cdf(1 - FALSE_ALARMS / max(1, count))
    lax = NormalDist().inv_cdf(1 - math.sqrt(NIGHTLY_ALARMS / max(1, count)))
    found: dict[tuple[str, str], Change] = {}
    for test in tests:
        change, limit = test.change, lax if confirmed and test.settled else strict
        if test.counts and (change.z < -limit or (change.z > strict and not change.since)):
            found.setdefault((change.what, change.metric), change)
    return iter(found.values())
