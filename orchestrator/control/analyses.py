"""Answers from several runs, or from published results: reports, comparisons, trends, backtests."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infersweep.orchestrator.control import arguments
from infersweep.orchestrator.control.arguments import Paths, Price, Source, StrPath
from infersweep.orchestrator.history.nights import KEPT, load_nights
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.comparison import OTHER_START, Comparison, Verdict
from infersweep.orchestrator.history.regression.questions import folders_of, with_questions
from infersweep.orchestrator.history.regression.shifts import SURE_REPEATS
from infersweep.orchestrator.history.summaries import Summary, is_day
from infersweep.orchestrator.history.two_values import as_typed, compare_values
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse, suggest
from infersweep.orchestrator.model.metrics import THROUGHPUT, is_ours, metric_called
from infersweep.orchestrator.model.prices import parse_prices
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.reporting import exports
from infersweep.orchestrator.reporting.answers import view_answers
from infersweep.orchestrator.reporting.page_data import RunFacts
from infersweep.orchestrator.reporting.report import may_replace, write_html
from infersweep.orchestrator.results.points import best_of, distinct_rows, targets_for, views_of
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.results.sources import can_take_a_baseline, load_rows, load_table
from infersweep.orchestrator.runs.folder import RunFolder, folders_in
from infersweep.orchestrator.runs.live_state import current_states

if TYPE_CHECKING:
    from infersweep.orchestrator.history.backtest import Backtest
    from infersweep.orchestrator.history.regression.trend import TrendChange

USUAL_REPORT = Path("report.html")
_PAGES, _PICTURES = (".html", ".htm"), (".png", ".svg")


class Report:
    """The results of runs and of published files, taken together. Get one from `report`."""

    def __init__(
        self, rows: Sequence[Row], runs: Mapping[str, RunFacts], left_out: list[str]
    ) -> None:
        self._rows, self._runs, self._left_out = rows, runs, left_out

    @property
    def left_out(self) -> list[str]:
        """A message for each run that could not be read, in a folder of runs that was named."""
        return self._left_out

    def best(self, targets: str | Iterable[str] = ()) -> dict[str, dict[str, Any] | None]:
        """For each model and load, the row of the best point within the targets, or None.

        A target is written as in a recipe, such as `p99_ttft<2s`. The row's `metrics` are the
        median of the point's repeats.
        """
        limits, views = self._targets(targets), views_of(self._rows).items()
        winners = {view: best_of(points, targets_for(points, limits)) for view, points in views}
        return {view: exports.as_dicts([row])[0] if row else None for view, row in winners.items()}

    def answers(self, targets: str | Iterable[str] = ()) -> list[str]:
        """The same as sentences, which also say why no point is best, as `report --target` does."""
        return list(view_answers(self._rows, self._targets(targets)))

    def write(self, out: StrPath | None = None, targets: str | Iterable[str] = ()) -> Path:
        """Write an `.html` page, or the frontier as `.png` or `.svg`, and return its path.

        The page opens with the `targets`, or else with the recipes'. With no `out` it is written to
        report.html, unless that is another program's file.
        """
        if out is None and not may_replace(USUAL_REPORT):
            message = "is another program's page; move it, or choose an --out"
            raise refuse(Where(str(USUAL_REPORT)), message)
        with _writing(arguments.output(out or USUAL_REPORT, *_PAGES, *_PICTURES)) as path:
            if path.suffix.lower() in _PICTURES:
                from infersweep.orchestrator.reporting.charts import write_frontier

                write_frontier(path, self._rows)
            else:
                write_html(path, self._rows, self._runs, self._targets(targets))
        return path

    def _targets(self, typed: str | Iterable[str]) -> list[Target]:
        """One on a misspelt class would quietly hold nothing back."""
        targets = arguments.targets(typed)
        names = {name for row in self._rows for name in (row.workload, *row.class_names)}
        for name in filter(None, {target.load_class for target in targets} - names):
            message = f"`{name}` is no workload or class of these results; {suggest(name, names)}"
            raise refuse(Where("--target"), message)
        return targets


def report(sources: Paths, *, price: Price = None) -> Report:
    """Read runs, folders of runs, and files of InferenceX's JSON. `price` is as for `Run.rows`."""
    given, prices = arguments.paths(sources), parse_prices(price)
    rows, runs, left_out = list[Row](), dict[str, RunFacts](), list[str]()
    for path, name in _named(given).items():
        try:
            if path.is_dir():  # It is looked at once, since that may fetch files from a cluster.
                states = current_states(run := RunFolder.open(path))
                read, runs[name] = read_rows(run, states, prices), RunFacts.of(run, states)
            else:
                read = load_rows(path, prices)
        except InputError as error:
            if path in given:
                raise
            left_out.append(f"{path} is left out: {error}")
            continue
        rows += (row if row.run == name else replace(row, run=name) for row in read)
    prices.check(row.hardware for row in rows)
    return Report(distinct_rows(rows) if len(given) > 1 else rows, runs, left_out)


def _named(paths: Sequence[Path]) -> dict[Path, str]:
    """Each run or file once, however often `runs/*` names it. A folder of runs stands for them."""
    found: dict[Path, Path] = {}
    for path in paths:
        is_beside_runs = path.name == KEPT or path.suffix == ".lock"
        if not (is_beside_runs and folders_in(path.parent)):
            within = sorted(folders_in(path)) if path.is_dir() else []
            found |= {each.resolve(): each for each in within or [path]}
    names = {path: (real if path.is_dir() else path).name for real, path in found.items()}
    counts = Counter(names.values())
    return {path: name if counts[name] == 1 else str(path) for path, name in names.items()}


def compare(
    base: StrPath,
    new: StrPath | None = None,
    history: Paths = (),
    *,
    key: str | None = None,
    values: Iterable[Any] = (),
) -> Comparison:
    """Whether `new` is worse than `base` by more than noise, as `infersweep compare` judges it.

    Each is a `Run`, a run's folder or a file of InferenceX's JSON. `history` holds earlier results
    from which to learn the noise, and may name a whole folder of runs. It changes no run.

    In place of `new`, give a `key` of the matrix of `base` to compare two of its `values`. The
    key may also be `topology`, `engine` or `image`.

    Raises `InputError` if one cannot be read, or if the two have no point in common.
    """
    comparison = comparison_of(base, new, history, key, list(map(as_typed, values)))
    require_overlap(comparison, base, new or base)
    return comparison


def comparison_of(
    base: StrPath, new: StrPath | None, history: Paths, key: str | None, values: Sequence[str]
) -> Comparison:
    if not (new or key) or (new and (key or values)):
        raise refuse(Where("compare"), "name two runs, or else one run and a --key of its matrix")
    past, before = load_nights(arguments.paths(history)), load_rows(Path(base))
    if new:
        gate.require_images_ran(before, after := load_rows(Path(new)), Where(os.fspath(new)))
        found = gate.compare(before, after, expected=gate.noise_in(past, before), final=True)
    else:
        after, found = before, compare_values(before, key or "", values, gate.noise_in(past))
    return with_questions(
        found, folders_of(Path(base), before), folders_of(Path(new or base), after)
    )


def require_overlap(comparison: Comparison, base: StrPath, new: StrPath) -> None:
    if comparison.verdict is Verdict.NOT_JUDGED and not comparison.at_equal_intvty:
        fix = OTHER_START if comparison.other_start else "compare like with like"
        message = f"has no ok point in common with {os.fspath(base)}; {fix}"
        raise refuse(Where(os.fspath(new)), message)


def how_to_settle(comparison: Comparison, base: StrPath, new: StrPath | None) -> list[str]:
    """The command that measures its unsure losses again, if it has any."""
    if not comparison.unsure:
        return []
    run = RunFolder.open(Path(new or base)) if Path(new or base).is_dir() else None
    if new and run and can_take_a_baseline(run):
        words = ["resume", os.fspath(new)]
    else:
        words = ["run", *(sorted({job.source for job in run.manifest.jobs}) if run else ["RECIPE"])]
    more = ["--baseline", os.fspath(base)] if new else ["--set", f"repeats={SURE_REPEATS}"]
    return [shlex.join(["infersweep", *words, *more])]


@dataclass(frozen=True)
class Trend:
    """The steps and drifts of some `curves` over some `nights`, which are both counts.

    Each of the `changes` has the fields of `trend --json`. `notes` say what could not be judged.
    """

    changes: "Sequence[TrendChange]"
    notes: Sequence[str]
    curves: int
    nights: int


def trend(
    sources: Paths = "runs", metrics: str | Iterable[str] = (), *, out: StrPath | None = None
) -> Trend:
    """Find when each curve moved, in runs, folders of runs, or dated InferenceX JSON.

    `metrics` defaults to all that the gate tests. With `out`, it also draws a chart.
    """
    from infersweep.orchestrator.history.regression.trend import changes_of, lines_of

    names = [name.strip() for text in arguments.several(metrics) for name in text.split(",")]
    nights = load_nights(arguments.paths(sources), names)
    _check_nights(nights, names)
    lines, notes = list(lines_of(nights, names)), []
    curves = {line.curve for line in lines}
    if young := curves - {line.curve for line in lines if len(line.dates) > 1}:
        notes.append(f"{len(young)} curve(s) have one night only, and so no trend")
    if out:
        from infersweep.orchestrator.reporting.charts import write_trend

        with _writing(arguments.output(out, *_PAGES, *_PICTURES)) as path:
            write_trend(path, lines)
    return Trend(changes_of(lines), notes, len(curves), len(nights))


def _check_nights(nights: Sequence[Summary], metrics: Sequence[str]) -> None:
    for night in nights:
        if not is_day(night.date):
            found = f"the `date` {night.date}" if night.date else "no `date`"
            raise refuse(Where(night.run), f"a row has {found}; give each one, like 2026-06-14")
    known = {name for night in nights for name in night.metrics if is_ours(name)}
    known = {name for name in known if metric_called(name).better}
    for name in (name for name in metrics if name not in known):
        raise refuse(Where("--metric"), f"these nights have no `{name}`; {suggest(name, known)}")


def backtest(
    table: StrPath,
    targets: str | Iterable[str] = (),
    *,
    prior: Paths = (),
    out: StrPath | None = None,
    cluster: Source | None = None,
) -> "list[Backtest]":
    """Replay the search on a full sweep, for each model, system, precision and load in it.

    `table` is a run or a file of InferenceX's JSON. With `out`, it also draws a chart. The
    `models` of a `cluster` profile say where the configs of the table's models are.
    """
    from infersweep.orchestrator.history.backtest import Guesser, backtests
    from infersweep.orchestrator.planning.fitting.sizer import Sizer
    from infersweep.orchestrator.recipe.cluster import load_cluster

    picture = arguments.output(out, *_PICTURES) if out else None
    limits, points = arguments.targets(targets), load_table(Path(table))
    for metric in (THROUGHPUT, *(target.metric for target in limits)):
        if not any(metric in point.metrics for point in points):
            message = f"no row has `{metric}`; name another table or target"
            raise refuse(Where(os.fspath(table)), message)
    hints = [point for path in arguments.paths(prior) for point in load_table(path)]
    sizer = Sizer(load_cluster(None if cluster is None else arguments.source(cluster)))
    groups = list(backtests(points, limits, hints, Guesser(sizer)))
    if picture:
        from infersweep.orchestrator.reporting.charts import write_backtest

        with _writing(picture):
            write_backtest(picture, groups, points, limits)
    return groups


@contextmanager
def _writing(out: Path) -> Iterator[Path]:
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        yield out
    except OSError as error:
        raise refuse(Where(str(out)), f"{error.strerror}; choose another --out") from error
