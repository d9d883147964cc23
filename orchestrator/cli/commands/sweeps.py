"""The commands that plan, start and stop a sweep."""

import gc
import json
import sys
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from infersweep.orchestrator.cli import EXIT_FAILED
from infersweep.orchestrator.cli.actions import in_actions
from infersweep.orchestrator.cli.commands.options import (
    LATEST,
    RUNS,
    AsJson,
    ClusterName,
    Concurrency,
    Detach,
    NoCheck,
    PriceOption,
    Prior,
    Rehearse,
    Reuse,
    RunPath,
    Runs,
    Settings,
    Shapes,
    Workloads,
    sweeping,
)
from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.planning.options import SweepOptions


@sweeping
def plan(
    options: SweepOptions,
    as_json: AsJson = False,
    runs: Annotated[Path, Option(metavar="DIR", help="Earlier runs, to time and to reuse.")] = RUNS,
    render: Annotated[bool, Option("--render", help="Print what the backend is sent.")] = False,
    commands: Annotated[
        bool, Option("--commands", help="Show the command of each server and client.")
    ] = False,
    reuse: Reuse = False,
    price: PriceOption = None,
) -> None:
    """Show a sweep's jobs, points and cost. Submit nothing."""
    from infersweep import Plan
    from infersweep.orchestrator.cli.observers import Terminal

    planned = Plan(options, runs, terminal := Terminal())
    preview = planned.preview(reuse=reuse, price=price)
    terminal.warn(planned.findings)
    if as_json:
        print(json.dumps(preview.to_dict(commands), indent=1))
    else:
        print(preview.render() if render else preview.to_text(commands))


@sweeping
def lint(options: SweepOptions, as_json: AsJson = False) -> None:
    """Find what would waste an allocation or spoil a number."""
    from infersweep.orchestrator.cli.views.messages import show_findings
    from infersweep.orchestrator.lint.linter import lint_recipes

    gc.disable()  # All that is read is needed until the process ends.
    findings, problems = lint_recipes(options)
    if as_json:
        print(json.dumps({"findings": list(map(vars, findings))}, indent=1))
    if not as_json or in_actions():
        show_findings(findings, sys.stderr if as_json else sys.stdout)
    if problems:
        raise InputError(*problems)
    errors = sum(finding.severity == "error" for finding in findings)
    print(f"{errors} error(s), {len(findings) - errors} warning(s)", file=sys.stderr)
    raise typer.Exit(EXIT_FAILED if errors else 0)


@sweeping
def run(
    options: SweepOptions,
    runs: Runs = RUNS,
    detach: Detach = False,
    fail_fast: Annotated[
        bool, Option("--fail-fast", help="Try the cheapest point first; stop at a final failure.")
    ] = False,
    reuse: Reuse = False,
    baseline: Annotated[
        Path | None, Option(metavar="RUN", help="Fail on a loss against it.")
    ] = None,
    no_check: NoCheck = False,
    prior: Prior = None,
) -> None:
    """Lint, check and run a sweep, show its progress, and print its results."""
    from infersweep import Plan
    from infersweep.orchestrator.cli.observers import Terminal

    submitted = Plan(options, runs, Terminal(runs, detach)).submit(
        reuse=reuse, fail_fast=fail_fast, baseline=baseline, check=not no_check, prior=prior or ()
    )
    _exit_after(submitted.path, detach)


def serve(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A file, or a shipped recipe's name.")],
    hold: Annotated[
        str, Option("--for", metavar="TIME", help="How long, once it is ready.")
    ] = "1h",
    cluster: ClusterName = None,
    topology: Annotated[
        str | None, Option(help="Its name or number, if there are several.")
    ] = None,
    shapes: Shapes = None,
    workloads: Workloads = None,
    concurrency: Concurrency = None,
    settings: Settings = None,
    rehearse: Rehearse = False,
    runs: Runs = RUNS,
    no_check: NoCheck = False,
) -> None:
    """Start one topology, print its URL, and hold it for debugging."""
    from infersweep import Plan
    from infersweep.orchestrator.cli.observers import UrlPrinter
    from infersweep.orchestrator.cli.views.results import conclude_serving

    chosen = SweepOptions(
        [recipe], cluster, concurrency, settings, shapes, workloads, rehearse=rehearse
    )
    held = Plan(chosen, runs, UrlPrinter(runs, hold)).serve(topology, hold, check=not no_check)
    raise typer.Exit(conclude_serving(held.path))


@sweeping
def nightly(
    options: SweepOptions,
    runs: Runs = RUNS,
    webhook_env: Annotated[
        str | None, Option(metavar="VARIABLE", help="A variable with a URL to post a failure to.")
    ] = None,
    no_check: NoCheck = False,
) -> None:
    """Run a fail-fast sweep against the last good ones. Quiet when all is well."""
    from infersweep.orchestrator.cli.cron import run_quietly

    raise typer.Exit(run_quietly(options, runs, webhook_env, not no_check))


class Thinking(StrEnum):
    ON = "on"
    OFF = "off"
    BOTH = "both"


def acceptance(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A file, or a shipped recipe's name.")],
    drafts: Annotated[
        str | None, Option(metavar="N", help="Draft lengths: 3, or 1..8. Default: the recipe's.")
    ] = None,
    thinking: Annotated[
        Thinking | None, Option(case_sensitive=False, help="Default: the recipe's, or else off.")
    ] = None,
    cluster: ClusterName = None,
    shapes: Shapes = None,
    workloads: Workloads = None,
    settings: Settings = None,
    runs: Runs = RUNS,
    no_check: NoCheck = False,
) -> None:
    """Measure speculative decoding on real text, and print a recipe's `acceptance`."""
    from infersweep import Plan
    from infersweep.orchestrator.cli.observers import Terminal
    from infersweep.orchestrator.cli.views.messages import say

    chosen = SweepOptions([recipe], cluster, None, settings, shapes, workloads)
    modes = {Thinking.ON: [True], Thinking.OFF: [False], Thinking.BOTH: [True, False], None: []}
    table = Plan(chosen, runs, Terminal()).acceptance(drafts, modes[thinking], check=not no_check)
    for reason in table.lacking:
        say(f"no length for {reason}")
    if table.thinking_on or table.thinking_off:
        print(table.as_yaml(), end="")
    raise typer.Exit(EXIT_FAILED if table.lacking else 0)


def resume(
    run: RunPath = LATEST,
    detach: Detach = False,
    failed: Annotated[bool, Option("--failed", help="Measure failed points again too.")] = False,
    baseline: Annotated[
        Path | None,
        Option(metavar="RUN", help="Gate it against this, and measure again what looks worse."),
    ] = None,
) -> None:
    """Follow a run's live jobs again, and submit what is missing."""
    from infersweep.orchestrator.cli.observers import observed

    _exit_after(observed(run, detach).resume(failed, baseline).path, detach)


def supervise(run: RunPath) -> None:
    """What --detach leaves running."""
    from infersweep.orchestrator.cli.observers import Terminal
    from infersweep.orchestrator.control.runs import start
    from infersweep.orchestrator.runs.folder import RunFolder
    from infersweep.orchestrator.runs.logs import log_to_stderr

    log_to_stderr("INFO")
    _exit_after(start(RunFolder.open(run), Terminal()).path)


def cancel(run: RunPath) -> None:
    """Stop a run's jobs, and wait until they are gone. Finished points are kept."""
    from infersweep.orchestrator.cli.observers import observed
    from infersweep.orchestrator.cli.views.tables import counted

    print(counted(Counter(row["status"] for row in observed(run).cancel().rows())))


def doctor(
    recipes: Annotated[
        list[str] | None, Argument(metavar="[RECIPE]...", help="Also check what these need.")
    ] = None,
    cluster: ClusterName = None,
    runs: Runs = RUNS,
    no_check: NoCheck = False,
) -> None:
    """Check a cluster profile against the cluster, from one of its nodes."""
    from infersweep.orchestrator.cli.observers import Terminal
    from infersweep.orchestrator.control.cluster_checks import checkups
    from infersweep.orchestrator.runs.logs import one_line

    status = 0
    for checkup in checkups(SweepOptions(recipes or (), cluster), runs, not no_check, Terminal()):
        outcome = "FAIL" if checkup.outcome == "fail" else checkup.outcome
        detail = f": {checkup.detail}" if checkup.detail else ""
        print(one_line(f"{outcome:4} {checkup.name}{detail}"), flush=True)
        status = EXIT_FAILED if checkup.outcome == "fail" else status
    raise typer.Exit(status)


def _exit_after(run: Path, is_detached: bool = False) -> None:
    from infersweep.orchestrator.cli.views.results import conclude

    if is_detached:
        print(run)
    else:
        raise typer.Exit(conclude(run))


COMMANDS = (plan, lint, run, serve, nightly, acceptance, resume, supervise, cancel, doctor)
