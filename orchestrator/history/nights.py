"""Finds summaries: those that runs have left, and those of older runs and of published rows."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.history.regression.baseline import acceptance_of, verdict_of
from infersweep.orchestrator.history.regression.comparison import Comparison, flags_of
from infersweep.orchestrator.history.regression.expected import GATED, SCORE
from infersweep.orchestrator.history.summaries import (
    CurveInfo,
    Figures,
    Summary,
    columns_of,
    curve_of,
    distinct,
    summarise,
)
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse
from infersweep.orchestrator.model.ranking import median_of
from infersweep.orchestrator.results import inferencex
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.results.sources import baseline_of
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder, folders_in
from infersweep.orchestrator.runs.gpu_time import timings_of
from infersweep.orchestrator.runs.provenance import day_of
from infersweep.orchestrator.runs.state import read_states

# Beside the runs, with the summaries of those that have been deleted.
KEPT = "history"


def summary_of(run: RunFolder) -> Summary:
    """The one that it has left, or else of how it stands."""
    found = storage.read_if_whole(run.summary, Summary) or summarised(run)
    return replace(found, run=run.path.name, accepted=acceptance_of(run))


def summarised(run: RunFolder) -> Summary:
    states, manifest = read_states(run), run.manifest
    rows, verdict, base = read_rows(run, states), verdict_of(run, states), baseline_of(run)
    unsound, is_whole = _unsound(rows, verdict), all(row.status.is_well for row in rows)
    attempts = (attempt for state in states for attempt in state.attempts)
    return replace(
        summarise(rows, run.path.name, manifest.created, day_of(manifest.created)),
        baseline=base[0].run if base else None,
        passed=is_whole and not (unsound or (verdict and verdict.failed)),
        unsound=unsound,
        ids=sorted({id for each in attempts for id, r in each.results.items() if not r.failure}),
        tools=manifest.tools,
        timings=timings_of(states),
    )


def nights_in(runs: Path, newest: int = 0, but: str = "") -> list[Summary]:
    """The oldest first, and of all unless `newest` is given. What is unreadable is passed over."""
    places = {path.stem: path for path in runs.glob(f"{KEPT}/[0-9]*.json")}
    places |= {path.name: path for path in folders_in(runs)}
    found = (night_called(runs, name) for name in sorted(places.keys() - {but})[-newest:])
    return sorted(filter(None, found), key=lambda night: night.created)


def night_called(runs: Path, name: str) -> Summary | None:
    with swallowing(InputError, ValueError, doing=f"reading the run {name}"):
        if (runs / name).is_dir():
            return summary_of(RunFolder.open(runs / name))
        return storage.read(runs / KEPT / f"{name}.json", Summary)
    return None


def lineage(baseline: Path) -> Iterator[Summary]:
    """A run, the baseline that it had, that one's, and so on, as far as they are beside it."""
    run, seen = RunFolder.open(baseline), set[str]()
    night: Summary | None = summary_of(run)
    while night and night.run not in seen:
        seen.add(night.run)
        yield night
        night = night_called(run.path.parent, night.baseline) if night.baseline else None


def load_nights(paths: Iterable[Path], metrics: Sequence[str] = ()) -> list[Summary]:
    """The nights in runs, folders of runs and published JSON: each once, and the oldest first.

    Published rows can give further `metrics`.
    """
    found: dict[tuple[str, float, str], Summary] = {}
    for path in map(Path, dict.fromkeys(map(os.path.normpath, paths))):
        if path.is_dir():
            found |= {(each.run, each.created, ""): each for each in _of_a_folder(path)}
        elif path.suffix != ".lock":  # which `runs/*` brings along
            own = _published(path, list(dict.fromkeys((*GATED, SCORE, *metrics))))
            found |= {(str(path.resolve()), each.created, each.date): each for each in own}
    return distinct(found.values())


def _of_a_folder(path: Path) -> list[Summary]:
    if RunFolder(path).plan.exists():
        return [summary_of(RunFolder.open(path))]
    if path.name == KEPT and (kept := sorted(path.glob("[0-9]*.json"))):
        return list(filter(None, (storage.read(each, Summary) for each in kept)))
    if not (nights := nights_in(path)):
        raise refuse(Where(str(path)), "holds no run; name a run's folder, or a folder of runs")
    return nights


def _published(path: Path, names: Sequence[str]) -> Iterator[Summary]:
    """It keeps little of each row, since a year of them is hundreds of megabytes."""
    days: dict[str, dict[tuple[str, str], list[Figures]]] = defaultdict(lambda: defaultdict(list))
    curves: dict[str, dict[str, CurveInfo]] = defaultdict(dict)
    known: dict[tuple[str, str], CurveInfo] = {}
    paces: dict[int, tuple[str, str]] = {}
    for entry in inferencex.entries(path):
        point = entry.point
        if not (place := paces.get(id(point))):
            place = paces[id(point)] = point.series, point.place
        if not (curve := known.get((point.series, entry.image))):
            facts = {"image": entry.image} if entry.image else {}
            curve = known[point.series, entry.image] = curve_of(point, facts)
        curves[entry.date][point.series] = curve
        days[entry.date][place].append(entry.figures(names))
    for date in sorted(days):
        yield _night(path.name, date, curves[date], days.pop(date), names)


def _night(
    source: str,
    date: str,
    curves: Mapping[str, CurveInfo],
    points: Mapping[tuple[str, str], Sequence[Figures]],
    names: Sequence[str],
) -> Summary:
    numbers = {series: number for number, series in enumerate(curves)}
    return Summary(
        run=source,
        created=0,
        date=date,
        curves=list(curves.values()),
        curve=[numbers[series] for series, _ in points],
        pace=[pace for _, pace in points],
        state=["ok"] * len(points),
        metrics=columns_of(list(map(median_of, points.values())), names),
    )


def _unsound(rows: Sequence[Row], verdict: Comparison | None) -> list[str]:
    """The series that showed a loss. One that was only cancelled has shown nothing."""
    flagged = {key for flag in flags_of(verdict) for key in flag.keys} if verdict else set()
    return sorted({row.series for row in rows if row.key in flagged or row.status == "failed"})
