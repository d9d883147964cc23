"""The commands and their options. Each imports what it needs, so that `--help` is quick."""

import gc
import json
from collections.abc import Callable
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer
from typer import Argument, Option

from infersweep.orchestrator.cli import options as shared
from infersweep.orchestrator.cli import streams
from infersweep.orchestrator.cli.options import ClusterName, sweeping
from infersweep.orchestrator.cli.verbosity import Verbose, with_verbose
from infersweep.orchestrator.planning.options import SweepOptions

app = typer.Typer(
    help="Benchmark sweeps for LLM serving, from one short recipe.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Run = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
PointName = Annotated[
    list[str],
    Argument(metavar="POINT...", help="The start of its id, or words of its name: tp2 chat 16."),
]
Runs = Annotated[Path, Option(metavar="DIR", help="The folder that holds the runs.")]
Detach = Annotated[
    bool, Option("--detach", help="Go on in the background; print the run's folder.")
]
Reuse = Annotated[bool, Option("--reuse", help="Take ok points from earlier runs.")]
NoCheck = Annotated[
    bool, Option("--no-check", help="Do not have the engine and the clients check their input.")
]
Price = Annotated[
    list[str] | None,
    Option(metavar="[HARDWARE=]DOLLARS", help="The price of a GPU-hour: 1.95, or b200=1.95."),
]
Prior = Annotated[
    list[Path] | None,
    Option(metavar="PATH", help="A hint for the search: a run, JSON, or aiconfigurator's CSV."),
]
_DRIVING = ("run", "resume", "nightly", "bisect", "serve", "profile", "supervise", "cancel")
RUNS = Path("runs")
LATEST = RUNS / "latest"
F = TypeVar("F", bound=Callable[..., None])


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MARKDOWN = "markdown"
    INFERENCEX = "inferencex"


class Verdict(StrEnum):
    TEXT = "text"
    JSON = "json"
    MARKDOWN = "markdown"


class Tool(StrEnum):
    TORCH = "torch"
    NSYS = "nsys"


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("infersweep", version("infersweep"))
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_version, help="Print the version.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    if context.invoked_subcommand in _DRIVING:
        streams.outlive_the_terminal()


def _command(name: str | None = None, hidden: bool = False) -> Callable[[F], F]:
    def register(command: F) -> F:
        app.command(name, hidden=hidden)(with_verbose(command))
        return command

    return register


@_command()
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
    plan_view.warn_of_targets(sweep)
    if reuse:
        from infersweep.orchestrator.checking.pinning import pinned
        from infersweep.orchestrator.history.reuse import find_reusable

        reused.update(find_reusable(runs, pinned(sweep.cluster, sweep.jobs)[0], sweep.jobs))
    if as_json:
        print(json.dumps(plan_view.as_json(sweep, runs, reused, commands, prices), indent=1))
    elif render:
        print(plan_view.as_submissions(sweep))
    else:
        print(plan_view.as_text(sweep, runs, reused, commands, prices))


@_command()
@sweeping
def lint(options: SweepOptions, as_json: AsJson = False) -> None:
    """Find what would waste an allocation or spoil a number."""
    from infersweep.orchestrator.cli import linting

    gc.disable()  # All that is read is needed until the process ends.
    raise typer.Exit(linting.lint_command(options, as_json))


@_command()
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


@_command()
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


@_command()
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


@_command()
def resume(
    run: Run = LATEST,
    detach: Detach = False,
    failed: Annotated[bool, Option("--failed", help="Measure failed points again too.")] = False,
) -> None:
    """Follow a run's live jobs again, and submit what is missing."""
    from infersweep.orchestrator.cli import running

    raise typer.Exit(running.resume(run, detach, failed))


@_command(hidden=True)
def supervise(run: Run) -> None:
    """What --detach leaves running."""
    from infersweep.orchestrator.cli import running
    from infersweep.orchestrator.runs.folder import RunFolder
    from infersweep.orchestrator.runs.logs import log_to_stderr

    log_to_stderr("INFO")
    raise typer.Exit(running.supervise(RunFolder.open(run)))


@_command()
def cancel(run: Run) -> None:
    """Stop a run's jobs, and wait until they are gone. Finished points are kept."""
    from infersweep.orchestrator.cli import running

    raise typer.Exit(running.cancel(run))


@_command()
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


@_command()
def ls(runs: Runs = RUNS, as_json: AsJson = False) -> None:
    """List the runs, the oldest first."""
    from infersweep.orchestrator.cli import housekeeping

    housekeeping.ls(runs, as_json)


@_command()
def clean(
    runs: Runs = RUNS,
    older_than: Annotated[
        str | None,
        Option(
            metavar="TIME", help="Delete only runs older than this. 30d, unless --keep is given."
        ),
    ] = None,
    keep: Annotated[int | None, Option(min=0, help="Keep this many of the newest runs.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only print what would go.")] = False,
) -> None:
    """Delete old runs, but none that is running, linked to, or reused by a kept run."""
    from infersweep.orchestrator.cli import housekeeping

    housekeeping.clean(runs, older_than, keep, dry_run)


@_command()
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


@_command()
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


@_command()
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


@_command()
def show(run: Run, point: PointName, as_json: AsJson = False) -> None:
    """Print one point in full, and say what bound it."""
    from infersweep.orchestrator.cli import showing

    showing.show(run, " ".join(point), as_json)


@_command()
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


@_command()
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


@_command()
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


@_command()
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


@_command()
def accept(
    reason: Annotated[str, Option(metavar="TEXT", help="Why the loss is accepted.")],
    run: Run = LATEST,
) -> None:
    """Make a night that failed its gate the baseline, and record why."""
    from infersweep.orchestrator.cli import comparing

    comparing.accept(run, reason)


@_command()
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


@_command()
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


@_command("import")
def import_(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Files or folders.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the recipes go.")],
) -> None:
    """Write native recipes and profiles from srt-slurm and InferenceX files."""
    from infersweep.orchestrator.cli import importing

    importing.import_recipes(files, out)


@_command()
def rbac(
    cluster: Annotated[str, Option(help="A Kubernetes cluster's profile.")],
    user: Annotated[
        str | None, Option(help="Who runs the CLI. Default: a service account.")
    ] = None,
) -> None:
    """Print the least access that infersweep needs on Kubernetes, as a manifest."""
    from infersweep.backends.kubernetes import manifests, rbac
    from infersweep.orchestrator.inputs.errors import Where, refuse
    from infersweep.orchestrator.recipe.cluster import KubernetesCluster, load_cluster

    if not isinstance(profile := load_cluster(cluster), KubernetesCluster):
        raise refuse(Where(cluster), "is no Kubernetes profile; name one that is")
    print(manifests.as_yaml(rbac.objects(profile, user)), end="")


@_command()
def schema() -> None:
    """Print the JSON Schema of a recipe, for editors."""
    from infersweep.orchestrator.recipe.json_schema import recipe_schema

    print(json.dumps(recipe_schema(), indent=1))
