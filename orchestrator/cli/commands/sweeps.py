"""The commands that plan, start and stop a sweep."""

import gc
import json
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from infersweep.orchestrator.cli import options as shared
from infersweep.orchestrator.cli.commands.parameters import (
    LATEST,
    RUNS,
    AsJson,
    Detach,
    NoCheck,
    Price,
    Prior,
    Reuse,
    Run,
    Runs,
)
from infersweep.orchestrator.cli.options import ClusterName, sweeping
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
    price: Price = None,
) -> None:
    """Show a sweep's jobs, points and cost. Submit nothing."""
    from infersweep.orchestrator.cli import plan_view
    from infersweep.orchestrator.planning.sweep import plan_sweep

    sweep, reused = plan_sweep(options), set[str]()
    prices = plan_view.prices_for(sweep, price or ())
    plan_view.note_repeats(sweep)
    plan_view.show_findings(sweep)
    if reuse:
        from infersweep.orchestrator.checking.digests import pinned
        from infersweep.orchestrator.history.reuse import find_reusable

        cluster, say = pinned(sweep.cluster, sweep.jobs)[0], partial(print, file=sys.stderr)
        reused.update(find_reusable(runs, cluster, sweep.jobs, say))
    if as_json:
        print(json.dumps(plan_view.as_json(sweep, runs, reused, commands, prices), indent=1))
    elif render:
        print(plan_view.as_submissions(sweep))
    else:
        print(plan_view.as_text(sweep, runs, reused, commands, prices))


@sweeping
def lint(options: SweepOptions, as_json: AsJson = False) -> None:
    """Find what would waste an allocation or spoil a number."""
    from infersweep.orchestrator.cli import linting

    gc.disable()  # All that is read is needed until the process ends.
    raise typer.Exit(linting.lint_command(options, as_json))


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
    from infersweep.orchestrator.cli import running
    from infersweep.orchestrator.planning.sweep import plan_sweep

    sweep = plan_sweep(options)
    how = {"fail_fast": fail_fast, "reuse": reuse, "baseline": baseline, "check": not no_check}
    raise typer.Exit(running.start(sweep, runs, detach=detach, prior=prior or (), **how))


def serve(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="A file, or a shipped recipe's name.")],
    hold: Annotated[
        str, Option("--for", metavar="TIME", help="How long, once it is ready.")
    ] = "1h",
    cluster: ClusterName = None,
    topology: Annotated[
        str | None, Option(help="Its name or number, if there are several.")
    ] = None,
    shapes: shared.Shapes = None,
    workloads: shared.Workloads = None,
    concurrency: shared.Concurrency = None,
    settings: shared.Settings = None,
    rehearse: shared.Rehearse = False,
    runs: Runs = RUNS,
    no_check: NoCheck = False,
) -> None:
    """Start one topology, print its URL, and hold it for debugging."""
    from infersweep.orchestrator.cli import serving

    options = SweepOptions(
        [recipe], cluster, concurrency, settings, shapes, workloads, rehearse=rehearse
    )
    raise typer.Exit(serving.serve(options, topology, hold, runs, not no_check))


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
    from infersweep.orchestrator.cli import nightly

    raise typer.Exit(nightly.nightly(options, runs, webhook_env, not no_check))


def resume(
    run: Run = LATEST,
    detach: Detach = False,
    failed: Annotated[bool, Option("--failed", help="Measure failed points again too.")] = False,
) -> None:
    """Follow a run's live jobs again, and submit what is missing."""
    from infersweep.orchestrator.cli import running

    raise typer.Exit(running.resume(run, detach, failed))


def supervise(run: Run) -> None:
    """What --detach leaves running."""
    from infersweep.orchestrator.cli import running
    from infersweep.orchestrator.runs.folder import RunFolder
    from infersweep.orchestrator.runs.logs import log_to_stderr

    log_to_stderr("INFO")
    raise typer.Exit(running.supervise(RunFolder.open(run)))


def cancel(run: Run) -> None:
    """Stop a run's jobs, and wait until they are gone. Finished points are kept."""
    from infersweep.orchestrator.cli import running

    raise typer.Exit(running.cancel(run))


def doctor(
    recipes: Annotated[
        list[str] | None, Argument(metavar="[RECIPE]...", help="Also check what these need.")
    ] = None,
    cluster: ClusterName = None,
    runs: Runs = RUNS,
    no_check: NoCheck = False,
) -> None:
    """Check a cluster profile against the cluster, from one of its nodes."""
    from infersweep.orchestrator.cli import doctor
    from infersweep.orchestrator.planning.sweep import plan_sweep
    from infersweep.orchestrator.recipe.cluster import load_cluster

    if not recipes:
        raise typer.Exit(doctor.doctor(load_cluster(cluster), (), runs))
    sweep = plan_sweep(SweepOptions(recipes, cluster))
    raise typer.Exit(doctor.doctor(sweep.cluster, sweep.jobs, runs, None if no_check else sweep))


COMMANDS = (plan, lint, run, serve, nightly, resume, supervise, cancel, doctor)
