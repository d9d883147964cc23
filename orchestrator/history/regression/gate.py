"""Is NEW worse than BASE by more than noise? docs/methods.md gives the method."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from itertools import chain

from infersweep.orchestrator.history.regression import questions
from infersweep.orchestrator.history.regression.best_points import fallen
from infersweep.orchestrator.history.regression.comparison import (
    OVERLOADED,
    Change,
    Comparison,
    Loss,
)
from infersweep.orchestrator.history.regression.coverage import Coverage
from infersweep.orchestrator.history.regression.expected import Expected
from infersweep.orchestrator.history.regression.matching import (
    Points,
    description,
    differences,
    match,
)
from infersweep.orchestrator.history.regression.shifts import at_its_better
from infersweep.orchestrator.history.regression.significance import moved
from infersweep.orchestrator.history.summaries import Summary, by_day, distinct
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.results.rows import Row

Pairing = Callable[[Points, Points], Mapping[str, str]]


def compare(
    base: Sequence[Row],
    new: Sequence[Row],
    history: Sequence[Row] = (),
    *,
    expected: Expected | None = None,
    final: bool = False,
    pairing: Pairing = match,
    ignoring: Container[str] = (),
) -> Comparison:
    """Points of NEW that are pending count towards the correction, and are judged once they end.

    With `final` they are lost. `expected` is in place of `history`. A difference in one of the
    names of `ignoring` is not listed.
    """
    expected = expected or noise_in(by_day(history), base)
    before, after = (
        _latest(row for row in base if row.status == "ok"),
        _latest(map(at_its_better, new)),
    )
    # A point that failed in BASE keeps its partner from being paired with another.
    partners = pairing({row.key: row for row in base}, {row.key: row for row in new})
    if any(row.recipe for row in new):
        before = _asked_for(before, new, partners)
    other_start = _of_another_start(before, after, partners)
    before = {key: own for key, own in before.items() if key not in other_start}
    paired = [key for key in before if key in partners]
    shared = {partners[key]: (before[key], after[partners[key]]) for key in paired}
    coverage = Coverage(expected, after, starts_afresh=bool(other_start))
    coverage.check(shared, [own[0] for key, own in before.items() if key not in partners], final)
    statuses = {key: {row.status for row in after[key]} for key in shared}
    ok = {key: pair for key, pair in shared.items() if statuses[key] == {"ok"}}
    pending = {key for key in shared if "pending" in statuses[key] and not final}
    changes, beyond, unsure = moved(shared, ok, pending, expected)
    is_search = pairing is match and any(row.is_searched for row in new)
    answers = list(fallen([*chain(*before.values())], new, partners)) if is_search else []
    beyond[:0] = (each for each in answers if isinstance(each, Change))
    failed = (row for key in shared for row in after[key] if row.status == "failed")
    judged = {key for key in shared if statuses[key] & {"ok", "failed"}}
    changed = (differences(old[0], now[0], ignoring) for old, now in shared.values())
    return Comparison(
        matched=len(ok),
        regressions=tuple(change for change in beyond if change.z < 0),
        improvements=tuple(change for change in reversed(beyond) if change.z > 0),
        newly_failed=(
            *dict.fromkeys(f"{row.key}: {problem_of(row)}" for row in failed),
            *(f"{key}: {OVERLOADED}" for key in coverage.overloaded),
        ),
        missing=tuple(key for key in before if partners.get(key) not in judged),
        added=tuple(key for key in after if key not in shared),
        changed=tuple(dict.fromkeys(chain.from_iterable(changed))),
        lost=(*(each for each in answers if isinstance(each, Loss)), *coverage.lost),
        overloaded=tuple(coverage.overloaded),
        notes=coverage.notes,
        points=tuple(c for c in changes if c.what in shared and not c.since),
        other_start=tuple(sorted(other_start)),
        unsure=tuple(unsure),
        baseline=base[0].run if base else "",
        answers=tuple(filter(None, (questions.paired(a[0], b[0]) for a, b in shared.values()))),
    )


def _asked_for(
    before: Mapping[str, list[Row]], new: Sequence[Row], partners: Container[str]
) -> dict[str, list[Row]]:
    """The baseline's points, without the published ones that our run never set out to measure."""
    asked = set(map(description, new))
    return {
        key: own
        for key, own in before.items()
        if own[0].recipe or key in partners or description(own[0]) in asked
    }


def _of_another_start(
    before: Mapping[str, Sequence[Row]],
    after: Mapping[str, Sequence[Row]],
    partners: Mapping[str, str],
) -> set[str]:
    """The baseline's points whose `start` is not their partner's, or with none any new load's."""
    starts = {own[0].is_staggered for own in after.values() if not own[0].is_twin}
    differing = set()
    for key, (old, *_) in before.items():
        now = {after[partners[key]][0].is_staggered} if key in partners else starts
        if now and not old.is_twin and old.is_staggered not in now:
            differing.add(key)
    return differing


def noise_in(nights: Sequence[Summary], base: Sequence[Row] = ()) -> Expected:
    """What these nights tell of the noise, with those that a published baseline holds."""
    if len({row.date for row in base}) > 1 or nights:
        known = {(night.date, night.run) for night in nights}
        own = (night for night in by_day(base) if (night.date, night.run) not in known)
        nights = distinct((*nights, *own))
    if len(nights) < 2:
        return Expected()
    from infersweep.orchestrator.history.regression.noise import (
        learn_noise,  # numpy is slow to import.
    )

    return Expected(learn_noise(nights))


def _latest(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Each point's rows of its last day, which are its repeats."""
    found = defaultdict(list)
    for row in rows:
        found[row.key].append(row)
    days = {key: max(row.date for row in group) for key, group in found.items()}
    latest = {key: [row for row in group if row.date == days[key]] for key, group in found.items()}
    # A search repeats only its winner.
    return {
        key: [row for row in group if not row.is_spared] or group for key, group in latest.items()
    }


def require_images_ran(base: Sequence[Row], new: Sequence[Row], where: Where) -> None:
    """Refuses to judge a change of image where neither image ran."""
    before, after = ({row.unused_image for row in rows} - {None} for rows in (base, new))
    if (gone := before - after) and (come := after - before):
        images = f"neither {min(map(str, gone))} nor {min(map(str, come))} has run"
        raise refuse(where, f"{images}, so they cannot be compared; set the profile's `container`")


def problem_of(row: Row) -> str:
    """Its failure and its notes, in one text."""
    return "; ".join(filter(None, (row.reason, *map(str, row.notes))))
