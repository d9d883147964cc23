"""The commands that look after runs, and into one."""

from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from infersweep.orchestrator.cli.commands.parameters import (
    LATEST,
    RUNS,
    AsJson,
    PointName,
    Price,
    Run,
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
    from infersweep.orchestrator.cli import housekeeping

    housekeeping.ls(runs, as_json)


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
    from infersweep.orchestrator.cli import housekeeping

    housekeeping.clean(runs, older_than, keep, dry_run)


def status(
    run: Run = LATEST,
    follow: Annotated[
        bool, Option("--follow", "-f", help="Go on until the run ends. Ctrl-C leaves it running.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Show where each job of a run stands, what it has taken, and what is left."""
    from infersweep.orchestrator.cli import watching

    watching.status(run, follow, as_json)


def logs(
    run: Run = LATEST,
    job: Annotated[str, Argument(help="The start of a job's or a point's id.")] = "",
    process: Annotated[str, Option(help="The start of a log's name: monitor, decode-0.")] = "",
    tail: Annotated[int, Option(min=0, help="Lines from the end of each log; 0 for all.")] = 100,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the jobs end.")] = False,
) -> None:
    """Print the logs of a run's monitors, servers and clients."""
    from infersweep.orchestrator.cli import inspecting

    inspecting.logs(run, job, process, tail, follow)


def results(
    run: Run = LATEST,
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
    price: Price = None,
) -> None:
    """Print a row for every planned point."""
    from infersweep.orchestrator.cli import inspecting

    inspecting.results(run, format, columns or (), sort or (), price or ())


def show(run: Run, point: PointName, as_json: AsJson = False) -> None:
    """Print one point in full, and say what bound it."""
    from infersweep.orchestrator.cli import showing

    showing.show(run, " ".join(point), as_json)


def profile(
    run: Run,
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
    from infersweep.orchestrator.cli import profiling

    raise typer.Exit(
        profiling.profile(run, " ".join(point), tool and tool.value, start_step, steps)
    )


COMMANDS = (ls, clean, status, logs, results, show, profile)
