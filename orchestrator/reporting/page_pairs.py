"""What the report's page sets side by side. A point goes by its number."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from infersweep.orchestrator.history.regression import questions
from infersweep.orchestrator.history.regression.comparison import Answers, Comparison
from infersweep.orchestrator.history.two_values import as_typed, at_equal_intvty, pairs_across
from infersweep.orchestrator.reporting.sides import summary
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.sources import baseline_of
from infersweep.orchestrator.runs.folder import RunFolder

# The points of one value of a key, by their own keys.
Side = dict[str, Row]


def _duels(points: Sequence[Row]) -> Iterator[tuple[str, Side, Side]]:
    """A matrix key, the points of its first value that has a result, and those of another."""
    sides: dict[tuple[str, ...], dict[str, Side]] = defaultdict(dict)
    for row in (row for row in points if not row.is_twin):
        for key, value in row.matrix.items():
            side = sides[row.run, row.date, row.recipe, key].setdefault(as_typed(value), {})
            if row.key not in side or row.status == "ok":
                side[row.key] = row
    for (*_, key), values in sides.items():
        measured = [side for side in values.values() if any(x.kept_up for x in side.values())]
        yield from ((key, measured[0], other) for other in measured[1:])


def of_points(points: Sequence[Row]) -> Iterator[tuple[str, int, int]]:
    """A matrix key, a point with its first value, and one that differs in that key alone."""
    numbers = {id(row): number for number, row in enumerate(points)}
    for key, base, other in _duels(points):
        # Points with no result are paired too, so that none takes their place.
        for old, new in pairs_across(key, base, other).items():
            if base[old].kept_up and other[new].kept_up:
                yield key, numbers[id(base[old])], numbers[id(other[new])]


def at_equal_speeds(points: Sequence[Row]) -> Iterator[tuple[str, int, str]]:
    """A matrix key, a point of one of its values, and how that value's frontier compares."""
    numbers = {id(row): number for number, row in enumerate(points)}
    for key, base, other in _duels(points):
        for view, example in {row.view: row for row in other.values()}.items():
            before, after = ([x for x in side.values() if x.view == view] for side in (base, other))
            if ratios := list(at_equal_intvty(before, after)):
                yield key, numbers[id(example)], summary(ratios, as_typed(before[0].matrix[key]))


def of_twins(points: Sequence[Row], runs: Mapping[str, Path]) -> Iterator[dict[str, Any]]:
    """Each twin of a recipe against the first that had the same task."""
    firsts: dict[tuple[str, str, str], Row] = {}
    for number, twin in enumerate(points):
        if twin.marks and twin.run in runs:
            first = firsts.setdefault((twin.run, twin.recipe, twin.workload), twin)
            if first is not twin and (pair := questions.paired(first, twin)):
                folders = questions.folders_of(runs[twin.run], (first, twin))
                yield _shown(number, first.topology, pair, folders, folders)


def with_the_baseline(
    points: Sequence[Row], name: str, run: Path, comparison: Comparison
) -> Iterator[dict[str, Any]]:
    """The twins of one run. The baseline's answers are at hand if it lies beside that."""
    if not comparison.answers:
        return
    own = {row.key: number for number, row in enumerate(points) if row.run == name}
    after = questions.folders_of(run, (points[number] for number in own.values()))
    baseline = baseline_of(RunFolder(run)) or ()
    before = questions.folders_of(run.parent / comparison.baseline, baseline)
    for pair in (pair for pair in comparison.answers if pair.what in own):
        yield _shown(own[pair.what], f"the baseline {comparison.baseline}", pair, before, after)


def _shown(
    number: int, against: str, pair: Answers, before: Mapping[str, Path], after: Mapping[str, Path]
) -> dict[str, Any]:
    return {
        **asdict(questions.with_texts(pair, before, after)),
        "point": number,
        "against": against,
    }
