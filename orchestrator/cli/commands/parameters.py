"""The arguments and options that several commands have."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

RUNS = Path("runs")
LATEST = RUNS / "latest"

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
