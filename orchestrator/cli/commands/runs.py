"""The commands that look after runs, and into one."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import infersweep
from infersweep.orchestrator.cli.commands.options import (
    LATEST,
    RUNS,
    AsJson,
    PointName,
    PriceOption,
    RunPath,
    Runs,
)


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    INFERENCEX = "inferencex"


class Tool(StrEnum):
    TORCH = "torch"
    NSYS = "nsys"


def ls(runs: Runs = RUNS, as_json: AsJson = False) -> None:
    """List the runs, the oldest first."""
    from infersweep.orchestrator.cli.views.tables import console, runs_table

    if as_json:
        print(json.dumps(infersweep.list_runs(runs), indent=1))
    else:
        console().print(runs_table(infersweep.list_runs(runs)))


def clean(
    runs: Runs = RUNS,
    older_than: Annotated[
        str | None,
        Option(
            metavar="TIME",
            help="Delete only runs older than this, as in 12h or 2w. 30d, unless --keep is given.",
        ),
    ] = None,
    keep: Annotated[int | None, Option(min=0, help="Keep this many of the newest runs.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print what would go.")] = False,
) -> None:
    """Delete old runs, but none that is running, linked to, or reused by a kept run."""
    from infersweep.orchestrator.cli.views.messages import say

    def tell(run: Path, reason_to_keep: str) -> None:
        if reason_to_keep:
            say(f"keeping {run.name}: {reason_to_keep}")
        else:
            print(run)

    deleted = infersweep.clean(runs, older_than=older_than, keep=keep, dry_run=dry_run, on_run=tell)
    say(f"{'would delete' if dry_run else 'deleted'} {len(deleted)} run(s)")


def status(
    run: RunPath = LATEST,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Go on until the run ends. Ctrl-C leaves it running.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show where each job of a run stands, what it has taken, and what is left."""
    from infersweep.orchestrator.cli.views.status import print_status
    from infersweep.orchestrator.runs.folder import RunFolder

    print_status(RunFolder.open(run), follow, as_json)


def logs(
    run: RunPath = LATEST,
    job: Annotated[str, Argument(help="The start of a job's or a point's id.")] = "",
    process: Annotated[str, Option(help="The start of a log's name: monitor, decode-0.")] = "",
    tail: Annotated[int, Option(min=0, help="Lines from the end of each log; 0 for all.")] = 100,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the jobs end.")] = False,
) -> None:
    """Print the logs of a run's monitors, servers and clients."""
    for text in infersweep.open_run(run).logs(job, process, tail=tail, follow=follow):
        print(text, end="", flush=True)


def results(
    run: RunPath = LATEST,
    format: Annotated[
        Format, Option(case_sensitive=False, help="The output's format.")
    ] = Format.TABLE,
    columns: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Only these fields, metrics or matrix keys: tp,p99_ttft."),
    ] = None,
    sort: Annotated[
        list[str] | None,
        Option(metavar="NAMES", help="Order by these columns. With a - before one, downwards."),
    ] = None,
    price: PriceOption = None,
) -> None:
    """Print a row for every planned point."""
    if format is not Format.TABLE:
        opened = infersweep.open_run(run)
        print(opened.results(format, columns=columns or (), sort=sort or (), price=price), end="")
        return
    from infersweep.orchestrator.cli.views.results import print_results
    from infersweep.orchestrator.control.snapshot import Snapshot
    from infersweep.orchestrator.runs.folder import RunFolder

    print_results(Snapshot(RunFolder.open(run), price), columns or (), sort or ())


def show(run: RunPath, point: PointName, as_json: AsJson = False) -> None:
    """Print one point in full, and say what bound it."""
    from infersweep.orchestrator.cli.views.point import print_point
    from infersweep.orchestrator.runs.folder import RunFolder

    if as_json:
        print(json.dumps(infersweep.open_run(run).point(" ".join(point)), indent=1))
    else:
        print_point(RunFolder.open(run), " ".join(point))


def profile(
    run: RunPath,
    point: PointName,
    tool: Annotated[
        Tool | None,
        Option(case_sensitive=False, help="The engine's own profiler (default), or nsys."),
    ] = None,
    start_step: Annotated[
        int | None, Option(min=0, help="The forward passes to let go by first. Default: 0.")
    ] = None,
    steps: Annotated[
        int | None, Option(min=1, help="The forward passes to record. Default: 50.")
    ] = None,
) -> None:
    """Repeat one point briefly under a profiler, and keep each worker's trace."""
    from infersweep.orchestrator.cli.observers import observed
    from infersweep.orchestrator.cli.views.results import conclude

    repeat = observed(run).profile(" ".join(point), tool and tool.value, start_step, steps)
    raise typer.Exit(conclude(repeat.path))


COMMANDS = (ls, clean, status, logs, results, show, profile)
