"""The arguments and options that several commands have."""

import functools
import inspect
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from infersweep.orchestrator.planning.options import SweepOptions

RUNS = Path("runs")
LATEST = RUNS / "latest"

AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
RunPath = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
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
PriceOption = Annotated[
    list[str] | None,
    Option(metavar="[HARDWARE=]DOLLARS", help="The price of a GPU-hour: 1.95, or b200=1.95."),
]
Prior = Annotated[
    list[Path] | None,
    Option(metavar="PATH", help="A hint for the search: a run, JSON, or aiconfigurator's CSV."),
]
Recipes = Annotated[
    list[str], Argument(metavar="RECIPE...", help="Files, folders or names of shipped recipes.")
]
ClusterName = Annotated[
    str | None,
    Option(
        "--cluster",
        metavar="PROFILE",
        help="A profile's file or shipped name. Default: this machine.",
    ),
]
Concurrency = Annotated[
    str | None, Option(metavar="LIST", help="Replace each topology's list: 4,16 or 1..512.")
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a key: args.max-num-seqs=64."),
]
Matrix = Annotated[
    list[str] | None,
    Option(metavar="KEY=A,B", help="Try each of these values: args.max-num-seqs=64,256."),
]
RequestRate = Annotated[
    str | None, Option(metavar="LIST", help="Give each topology these rates: 0.5,2 or 1..16.")
]
Shapes = Annotated[
    list[str] | None, Option("--shape", metavar="SHAPE", help="Keep only these shapes.")
]
Workloads = Annotated[
    list[str] | None,
    Option("--workload", metavar="NAME", help="Keep only these workloads or eval tasks."),
]
OnlyConcurrency = Annotated[
    str | None, Option(metavar="LIST", help="Keep only these concurrencies.")
]
Kind = Annotated[str | None, Option(help="Keep only benchmark or eval points.")]
TwinsOnly = Annotated[bool, Option("--twins-only", help="The same as --kind eval.")]
NoTwins = Annotated[bool, Option("--no-twins", help="The same as --kind benchmark.")]
Isolate = Annotated[bool, Option("--isolate", help="Start a server for each point.")]
ChangedSince = Annotated[
    str | None, Option(metavar="GIT_REF", help="Keep only points that this commit did not have.")
]
Rehearse = Annotated[
    bool, Option("--rehearse", help="Keep the topologies, but use the mocker and a short load.")
]
SearchOption = Annotated[
    bool, Option("--search", help="Measure only what can change the answer, as `search: best`.")
]


_DECLARED = {
    "recipes": Recipes,
    "cluster": ClusterName,
    "concurrency": Concurrency,
    "settings": Settings,
    "shapes": Shapes,
    "workloads": Workloads,
    "only_concurrency": OnlyConcurrency,
    "kind": Kind,
    "twins_only": TwinsOnly,
    "no_twins": NoTwins,
    "isolate": Isolate,
    "rehearse": Rehearse,
    "changed_since": ChangedSince,
    "matrix": Matrix,
    "request_rate": RequestRate,
    "search": SearchOption,
}


def sweeping(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options in place of its first parameter, which gets them as one."""
    shared = inspect.signature(SweepOptions).parameters
    _, *own = inspect.signature(command).parameters.values()

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        options = SweepOptions(**{name: given.pop(name) for name in shared})
        command(options, **given)

    parameters = [
        *(each.replace(annotation=_DECLARED[each.name]) for each in shared.values()),
        *(each.replace(kind=each.KEYWORD_ONLY) for each in own),
    ]
    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathering


def listed(options: Sequence[str]) -> list[str]:
    """Commas part the values, unless the option is given once for each."""
    parts = options[0].split(",") if len(options) == 1 else options
    return [part.strip() for part in parts if part.strip()]
