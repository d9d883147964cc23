"""Rows taken together: a point's repeats, its results of many days, and the rivals in a view."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter
from typing import Any

from infersweep.orchestrator.model import coordinates, ranking
from infersweep.orchestrator.model.metrics import INTERACTIVITY, METRICS, THROUGHPUT
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.targets import Target, bearing_on
from infersweep.orchestrator.results.rows import TOGETHER, Row, Skip
from infersweep.orchestrator.runs.records import Status

# A point is skipped because a lower one has missed a target, so its earlier result is outdated too.
_DECIDED = (Status.OK, Status.FAILED, Status.SKIPPED)
# No published load has any of these.
_UNPUBLISHED = (
    *("prefix_length", "conversation_turns", "isl_distribution", "osl_distribution", "adapters"),
)


def medians(rows: Iterable[Row]) -> list[Row]:
    """The rows, with the ok repeats of each point merged into one row that has their median."""
    points: list[list[Row]] = []
    current: dict[Hashable, list[Row]] = {}
    for row in rows:
        name = row.run, row.date, row.key
        # A repeat that comes twice, as it can in a published file, begins another point.
        if name not in current or any(other.repeat == row.repeat for other in current[name]):
            current[name] = []
            points.append(current[name])
        current[name].append(row)
    merged = []
    for repeats in points:
        ok = [row for row in repeats if row.status is Status.OK]
        merged += ok if len(ok) < 2 else [_median(ok)]
        merged += (row for row in repeats if row.status is not Status.OK)
    return merged


def _median(ok: Sequence[Row]) -> Row:
    """The median, on the typical repeat: of those that meet the targets, the nearest to it."""
    repeats = tuple(row.metrics for row in ok)
    median = ranking.median_of(repeats)

    def oddity(row: Row) -> tuple[bool, bool, float]:
        distance = abs(row.metrics.get(THROUGHPUT, 0) - median.get(THROUGHPUT, 0))
        return not ranking.all_met(row.targets, row.metrics), row.overloaded, distance

    return replace(
        min(ok, key=oddity),
        metrics=median,
        repeats=repeats,
        spread=_spread(repeats, median),
        overloaded=ranking.is_overloaded([row.overloaded for row in ok]),
        notes=tuple(dict.fromkeys(note for row in ok for note in row.notes)),
    )


def _spread(repeats: Sequence[Metrics], median: Metrics) -> str:
    parts = []
    for name in (name for name in (THROUGHPUT, INTERACTIVITY) if name in median):
        low, *_, high = sorted(metrics[name] for metrics in repeats)
        parts.append(f"{median[name]:,.1f} {METRICS[name].unit} ({low:,.1f} to {high:,.1f})")
    return f"median of {len(repeats)} repeats: {', '.join(parts)}"


def targets_for(points: Sequence[Row], targets: Sequence[Target]) -> tuple[Target, ...]:
    """Those that bear on the points of one view."""
    return bearing_on(targets, points[0].workload, points[0].class_names)


def best_of(points: Iterable[Row], targets: Sequence[Target]) -> Row | None:
    """The best of the points of one view, whose repeats have been merged by `medians`."""
    return ranking.best((point for point in points if point.can_win), targets)


def unverified_leader(points: Iterable[Row], targets: Sequence[Target]) -> Row | None:
    """The point that would be best, had its server passed an accuracy twin."""
    leader = ranking.best((p for p in points if p.is_sound and not p.unconfirmed), targets)
    return None if not leader or leader.can_win else leader


def frontier_of(points: Iterable[Row]) -> list[Row]:
    return ranking.frontier(point for point in points if point.is_sound)


def contests(points: Iterable[Row]) -> list[list[Row]]:
    """The load points of a run that compete to be best: one recipe's, for one model and load."""
    rivals = defaultdict(list)
    for point in points:
        if not point.is_twin:
            rivals[point.recipe, point.targets, _load_of(point)].append(point)
    return list(rivals.values())


def _load_of(row: Row) -> Hashable:
    """`lined_up` gives each of these a view of its own."""
    return row.view, row.is_staggered, row.traffic


def ranked(rows: Sequence[Row], winners: Container[str]) -> list[Row]:
    """The rows of one run, with all that follows from comparing them.

    `winners` are the ids of the points that its searches have confirmed.
    """
    points = [point for point in medians(rows) if point.status is Status.OK]
    of_points: dict[Hashable, dict[str, Any]] = defaultdict(dict)  # for each of their repeats
    of_rows: dict[int, dict[str, Any]] = defaultdict(dict)
    views = defaultdict(list)
    for point in points:
        views[_load_of(point)].append(point)
        if point.repeats:
            of_points[point.key] |= {"spread": point.spread, "median_metrics": point.metrics}
    for point in (point for view in views.values() for point in frontier_of(view)):
        of_rows[point.number]["pareto"] = True
    for contest in contests(points):
        rivals, targets = [point for point in contest if point.is_sound], contest[0].targets
        while (top := ranking.best(rivals, targets)) and top.search and top.id not in winners:
            lacks_only_its_twin = top.repeats and not top.can_win
            of_points[top.key]["unconfirmed"] = not lacks_only_its_twin
            rivals = [point for point in rivals if point is not top]
        if winner := best_of(rivals, targets):
            of_rows[winner.number]["best"] = True
    marked = list(rows)
    for number, row in enumerate(rows):
        if row.status is Status.OK and (row.key in of_points or row.number in of_rows):
            marked[number] = replace(row, **of_points[row.key], **of_rows[row.number])
    return marked


def lined_up(rows: Sequence[Row]) -> list[Row]:
    """Rows of several runs and files, with workloads named so that each view has just one load."""
    rows = _with_adopted_loads(rows)
    loads: dict[str, dict[Hashable, Row]] = defaultdict(dict)
    for row in rows:
        loads[row.view].setdefault((row.is_staggered, row.traffic), row)
    names = {}
    for view, kinds in loads.items():
        keys = coordinates.telling_keys([[dict(row.traffic) for row in kinds.values()]])
        has_both_starts = len({row.is_staggered for row in kinds.values()}) > 1
        for kind, row in kinds.items():
            start = TOGETHER if has_both_starts and not row.is_staggered else ""
            names[view, kind] = coordinates.label(row.workload, dict(row.traffic), keys) + start
    renamed = ((row, names[row.view, (row.is_staggered, row.traffic)]) for row in rows)
    return [row if name == row.workload else replace(row, workload=name) for row, name in renamed]


def _with_adopted_loads(rows: Sequence[Row]) -> list[Row]:
    """A published row says only its lengths, and has no shared prefix.

    If just one of our own loads fits that, the row takes the load's name and traffic.
    """
    loads = defaultdict(set)
    for row in rows:
        if row.lengths and _is_cold(row):
            loads[row.model_name, row.isl, row.osl].add((row.workload, row.traffic))
    adopted = list(rows)
    for number, row in enumerate(rows if loads else ()):
        is_published = not row.recipe and _is_cold(row)
        if is_published and len(fitting := loads[row.model_name, row.isl, row.osl]) == 1:
            ((workload, traffic),) = fitting
            adopted[number] = replace(row, workload=workload, traffic=traffic)
    return adopted


def _is_cold(row: Row) -> bool:
    return dict(row.traffic).keys().isdisjoint(_UNPUBLISHED)


def question_of(row: Row) -> Hashable:
    """The same for results that replace each other. Published twins differ by their concurrency."""
    return row.key, None if row.recipe else row.concurrency


def replaced_by(row: Row) -> Hashable | None:
    """The question, or the whole curve, whose earlier results it replaces.

    A search chooses its own paces, so it speaks for all of them.
    """
    if row.status not in _DECIDED:
        return None
    return row.curve if row.search else question_of(row)


def latest(rows: Sequence[Row]) -> list[Row]:
    """The rows that no later day's result has replaced. Runs of one day stand side by side."""
    days: dict[Hashable, str] = defaultdict(str)
    for row in rows:
        if scope := replaced_by(row):
            days[scope] = max(days[scope], row.date)
    return [row for row in rows if row.date >= max(days[question_of(row)], days[row.curve])]


def views_of(rows: Sequence[Row]) -> dict[str, list[Row]]:
    """The load points that count now, by view: the latest medians."""
    views = defaultdict(list)
    for point in latest(medians(lined_up(rows))):
        if not point.is_twin:
            views[point.view].append(point)
    return views


def curve_names(rows: Sequence[Row], with_run: bool = True) -> list[str]:
    """The label of each one's curve on a chart: its topology, and whatever else differs."""
    fields = (*["run"] * with_run, "hardware", "framework", "variant", "recipe")
    values = {name: {getattr(row, name) for row in rows} for name in fields}
    values["recipe"].discard("")  # Published rows have none.
    telling = attrgetter(
        *(name for name in fields if len(values[name]) > 1), "topology", "paced_by"
    )
    return [" ".join(filter(None, telling(row))) for row in rows]


def is_untried(contest: Sequence[Row]) -> bool:
    """Whether a search's budget ran out before it had learned anything of these points."""
    if not any(row.skipped_for is Skip.BUDGET for row in contest):
        return False
    return not any(row.measured or row.skipped_for is Skip.HOPELESS for row in contest)


def distinct_rows(rows: Sequence[Row]) -> list[Row]:
    """The rows, without those of a file that repeat a run's or another file's measurement.

    Of two such rows, the one with more metrics is kept.
    """
    sources: dict[Hashable, str] = {}

    def mark(row: Row) -> Hashable:
        figures = (row.metrics.get(name) for name in (THROUGHPUT, "score"))
        return question_of(row), row.date, row.repeat, *figures

    for row in sorted(rows, key=lambda row: (not row.id, -len(row.metrics))):
        sources.setdefault(mark(row), row.run)
    return [row for row in rows if row.id or sources[mark(row)] == row.run]


def on_all_gpus(row: Row, metrics: Metrics) -> Metrics:
    """The metrics, with input and output throughput divided by all of the point's GPUs.

    A disaggregated row has each divided by the GPUs of one role, unless it is a published replay.
    """
    if not (row.size.disaggregated and (row.id or row.isl) and THROUGHPUT in metrics):
        return metrics
    if "output_tput" in metrics:
        output = metrics["output_tput"] / row.gpus
    elif row.decode_gpus and "output_tput_per_gpu" in metrics:
        output = metrics["output_tput_per_gpu"] * row.decode_gpus / row.gpus
    elif row.isl and row.osl:
        output = metrics[THROUGHPUT] * row.osl / (row.isl + row.osl)
    else:
        return metrics
    shares = {"input_tput_per_gpu": metrics[THROUGHPUT] - output, "output_tput_per_gpu": output}
    return {name: shares.get(name, value) for name, value in metrics.items()}


def without_spared_repeats(rows: Sequence[Row]) -> list[Row]:
    """Each point that a search has left is there once, and only if no repeat of it ran."""
    shown = {(row.run, row.key) for row in rows if not row.is_spared}
    kept = []
    for row in rows:
        if not row.is_spared or (row.run, row.key) not in shown:
            shown.add((row.run, row.key))
            kept.append(row)
    return kept
