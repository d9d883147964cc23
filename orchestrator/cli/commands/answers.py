"""The commands that answer from several runs, or from published results."""

import gc
import json
from dataclasses import asdict
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import infersweep
from infersweep.orchestrator.cli import EXIT_FAILED
from infersweep.orchestrator.cli.commands.options import (
    LATEST,
    RUNS,
    AsJson,
    NoCheck,
    PriceOption,
    Prior,
    RunPath,
    listed,
    sweeping,
)
from infersweep.orchestrator.planning.options import SweepOptions


class VerdictFormat(StrEnum):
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
    price: PriceOption = None,
) -> None:
    """Write one HTML file, or a picture of the Pareto chart."""
    from infersweep.orchestrator.cli.views.messages import say
    from infersweep.orchestrator.runs.logs import one_line

    read = infersweep.report(sources, price=price)
    for message in read.left_out:
        say(f"warning: {message}")
    if target:
        for line in read.answers(target):
            print(one_line(line))
    if out or not target:
        print(read.write(out, target or ()))


def compare(
    base: Annotated[Path, Argument(help="The baseline: a run, or InferenceX's JSON.")],
    new: Annotated[Path | None, Argument(help="The run or the JSON to judge.")] = None,
    history: Annotated[
        list[Path] | None, Option(metavar="RUN", help="Earlier results, to learn the noise.")
    ] = None,
    as_json: AsJson = False,
    format: Annotated[
        VerdictFormat, Option(case_sensitive=False, help="The output's format.")
    ] = VerdictFormat.TEXT,
    key: Annotated[
        str | None,
        Option(
            help="In place of NEW, compare two values of this key of BASE's matrix, or of "
            "`topology`, `engine` or `image`."
        ),
    ] = None,
    values: Annotated[
        list[str] | None, Option(metavar="A,B", help="Those two values, the baseline first.")
    ] = None,
) -> None:
    """Fail if NEW is worse than BASE by more than noise."""
    from infersweep.orchestrator.cli.views.messages import annotate_losses
    from infersweep.orchestrator.control.analyses import (
        comparison_of,
        how_to_settle,
        require_overlap,
    )
    from infersweep.orchestrator.reporting import verdict

    comparison = comparison_of(base, new, history or (), key, listed(values or ()))
    commands = how_to_settle(comparison, base, new)
    if as_json or format is VerdictFormat.JSON:
        outcome = {"failed": comparison.failed, "verdict": comparison.verdict, "next": commands}
        print(json.dumps(asdict(comparison) | outcome, indent=1))
    elif format is VerdictFormat.MARKDOWN:
        print(verdict.as_markdown(comparison, commands), end="")
    else:
        print(*verdict.lines(comparison, commands=commands), sep="\n")
        annotate_losses(comparison)
    require_overlap(comparison, base, new or base)
    raise typer.Exit(EXIT_FAILED if comparison.failed else 0)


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
    from infersweep.orchestrator.cli.views.history import trend_lines
    from infersweep.orchestrator.cli.views.messages import say

    gc.disable()  # All that is read is needed until the process ends.
    found = infersweep.trend(sources or RUNS, metric or (), out=out)
    if out:
        say(f"chart: {out}")
    if as_json:
        changes = list(map(asdict, found.changes))
        print(json.dumps({"changes": changes, "notes": found.notes}, indent=1))
    else:
        print(*trend_lines(found), sep="\n")


def accept(
    reason: Annotated[str, Option(metavar="TEXT", help="Why the loss is accepted.")],
    run: RunPath = LATEST,
) -> None:
    """Make a night that failed its gate the baseline, and record why."""
    from infersweep.orchestrator.cli.observers import observed
    from infersweep.orchestrator.runs.logs import one_line

    print(one_line(f"{observed(run).accept(reason).path.name} is now the baseline"))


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
    from infersweep.orchestrator.cli.observers import Terminal
    from infersweep.orchestrator.cli.views.history import bisection_line, print_probe
    from infersweep.orchestrator.runs.logs import one_line

    found = infersweep.Plan(options, runs, Terminal(runs)).bisect(
        key,
        listed(values),
        confirm=confirm,
        check=not no_check,
        on_probe=None if as_json else print_probe,
    )
    print(json.dumps(asdict(found), indent=1) if as_json else one_line(bisection_line(found)))
    raise typer.Exit(0 if found.first_bad else EXIT_FAILED)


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
    cluster: Annotated[
        str | None,
        Option(metavar="PROFILE", help="A profile whose `models` say where their configs are."),
    ] = None,
) -> None:
    """Show what a search would have measured of a table, and what it would have found."""
    from infersweep.orchestrator.cli.views.history import backtest_lines, backtest_totals

    groups = infersweep.backtest(table, target or (), prior=prior or (), out=out, cluster=cluster)
    if as_json:
        print(
            json.dumps({"groups": list(map(asdict, groups)), **backtest_totals(groups)}, indent=1)
        )
    else:
        print(*backtest_lines(groups), sep="\n")


COMMANDS = (report, compare, trend, accept, bisect, backtest)
