"""The commands that answer from several runs, or from published results."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from infersweep.orchestrator.cli.commands.parameters import (
    LATEST,
    RUNS,
    AsJson,
    NoCheck,
    Price,
    Prior,
    Run,
)
from infersweep.orchestrator.cli.options import sweeping
from infersweep.orchestrator.planning.options import SweepOptions


class Verdict(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


def report(
    sources: Annotated[
        list[Path], Argument(metavar="RUN...", help="Runs, folders of runs, or InferenceX's JSON.")
    ],
    out: Annotated[Path | None, Option(metavar="FILE", help="A .html, .png or .svg.")] = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="LIMIT", help="Print the best throughput that meets it: 'p99_ttft<2s'."),
    ] = None,
    price: Price = None,
) -> None:
    """Write one HTML file, or a picture of the Pareto chart."""
    from infersweep.orchestrator.cli import reporting

    reporting.write_report(sources, out, target or (), price or ())


def compare(
    base: Annotated[Path, Argument(help="The baseline: a run, or InferenceX's JSON.")],
    new: Annotated[Path | None, Argument(help="The run or the JSON to judge.")] = None,
    history: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Earlier results, to learn the noise.")
    ] = None,
    as_json: AsJson = False,
    format: Annotated[
        Verdict, Option(case_sensitive=False, help="The output's format.")
    ] = Verdict.TEXT,
    key: Annotated[
        str | None, Option(help="In place of NEW, compare two values of this key of BASE's matrix.")
    ] = None,
    values: Annotated[
        list[str] | None, Option(metavar="A,B", help="Those two values, the baseline first.")
    ] = None,
) -> None:
    """Fail if NEW is worse than BASE by more than noise."""
    from infersweep.orchestrator.cli import comparing

    how = as_json or format is Verdict.JSON, format is Verdict.MARKDOWN
    raise typer.Exit(comparing.compare(base, new, history or (), *how, key, values or ()))


def trend(
    sources: Annotated[
        list[Path] | None,
        Argument(metavar="[RUN]...", help="Runs, folders of runs, or dated InferenceX JSON."),
    ] = None,
    metric: Annotated[
        list[str] | None, Option(metavar="NAMES", help="Only these. Default: all that are gated.")
    ] = None,
    as_json: AsJson = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw a chart: a .html, .png or .svg.")
    ] = None,
) -> None:
    """Find the steps and drifts of each curve, and what changed with them."""
    from infersweep.orchestrator.cli import trending

    trending.trend(sources or [RUNS], metric or (), as_json, out)


def accept(
    reason: Annotated[str, Option(metavar="TEXT", help="Why the loss is accepted.")],
    run: Run = LATEST,
) -> None:
    """Make a night that failed its gate the baseline, and record why."""
    from infersweep.orchestrator.cli import comparing

    comparing.accept(run, reason)


@sweeping
def bisect(
    options: SweepOptions,
    key: Annotated[str, Option(help="The key to change, as for --set: image.")],
    values: Annotated[list[str], Option(metavar="A,B,C", help="Its values, the oldest first.")],
    runs: Annotated[Path, Option(metavar="DIR", help="Holds the run that showed the loss.")] = RUNS,
    confirm: Annotated[
        bool, Option("--confirm", help="Call a value bad only if a second server shows it too.")
    ] = False,
    as_json: AsJson = False,
    no_check: NoCheck = False,
) -> None:
    """Find the first bad value, by measuring only the cheapest point that showed the loss."""
    from infersweep.orchestrator.cli import bisecting

    how = {"check": not no_check, "confirm": confirm, "as_json": as_json}
    raise typer.Exit(bisecting.bisect(options, key, values, runs, **how))


def backtest(
    table: Annotated[Path, Argument(help="A full sweep: InferenceX's JSON, or a run.")],
    target: Annotated[
        list[str] | None, Option(metavar="LIMIT", help="A limit to meet: 'median_intvty>50'.")
    ] = None,
    prior: Prior = None,
    as_json: AsJson = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Also draw a chart: a .png or .svg.")
    ] = None,
) -> None:
    """Show what a search would have measured of a table, and what it would have found."""
    from infersweep.orchestrator.cli import backtesting

    backtesting.backtest(table, target or (), prior or (), as_json, out)


COMMANDS = (report, compare, trend, accept, bisect, backtest)
