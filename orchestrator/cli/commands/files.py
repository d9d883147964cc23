"""The commands that write files for other uses."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import infersweep


def import_(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Files or folders.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the recipes go.")],
) -> None:
    """Write native recipes and profiles from srt-slurm and InferenceX files."""
    from infersweep.orchestrator.cli.observers import Terminal
    from infersweep.orchestrator.control.imports import write_imports

    for path in write_imports(files, out, Terminal()):
        print(path)


def rbac(
    cluster: Annotated[str, Option(help="A Kubernetes cluster's profile.")],
    user: Annotated[
        str | None, Option(help="Who runs the CLI. Default: a service account.")
    ] = None,
) -> None:
    """Print the least access that infersweep needs on Kubernetes, as a manifest."""
    print(infersweep.rbac(cluster, user), end="")


def schema() -> None:
    """Print the JSON Schema of a recipe, for editors."""
    print(json.dumps(infersweep.recipe_schema(), indent=1))


COMMANDS = (import_, rbac, schema)
