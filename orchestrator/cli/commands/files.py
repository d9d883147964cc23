"""The commands that write files for other uses."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import infersweep
from infersweep.orchestrator.cli.commands.options import LATEST, ClusterName, PriceOption, RunPath


class DeploymentFormat(StrEnum):
    SHELL = "shell"
    COMPOSE = "compose"
    KUBERNETES = "kubernetes"
    DYNAMO = "dynamo"


def init(
    model: Annotated[str, Argument(metavar="MODEL", help="A hub id, or a model's folder.")],
    cluster: ClusterName = None,
    gpus: Annotated[
        int | None,
        Option(metavar="N", help="The most GPUs for one server. Default: all of this machine's."),
    ] = None,
    isl: Annotated[int | None, Option(metavar="TOKENS", help="The length of a prompt.")] = None,
    osl: Annotated[int | None, Option(metavar="TOKENS", help="The length of an answer.")] = None,
    target: Annotated[
        list[str] | None, Option(metavar="LIMIT", help="A limit to meet: 'median_intvty>50'.")
    ] = None,
    trace: Annotated[
        Path | None, Option(metavar="FILE", help="A trace to replay, in place of the lengths.")
    ] = None,
    engine: Annotated[str, Option(help="vllm, sglang or trtllm.")] = "vllm",
    image: Annotated[str | None, Option(help="The engine's container image.")] = None,
) -> None:
    """Print a recipe that searches the servers worth trying for a model and some GPUs."""
    text = infersweep.init(
        model,
        cluster=cluster,
        gpus=gpus,
        isl=isl,
        osl=osl,
        target=target or (),
        trace=trace,
        engine=engine,
        image=image,
    )
    print(text, end="")


def import_(
    files: Annotated[
        list[str], Argument(metavar="FILE...", help="Files or folders, or - for stdin.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="Where the recipes go.")],
) -> None:
    """Write recipes from a server's command, or from srt-slurm and InferenceX files."""
    from infersweep.orchestrator.cli.observers import Terminal
    from infersweep.orchestrator.control.imports import write_imports

    for path in write_imports(files, out, Terminal()):
        print(path)


def export(
    run: RunPath = LATEST,
    point: Annotated[
        list[str] | None,
        Argument(metavar="[POINT]...", help="Its id, or words of its name. Default: the best."),
    ] = None,
    format: Annotated[
        DeploymentFormat, Option(case_sensitive=False, help="The output's format.")
    ] = DeploymentFormat.SHELL,
    port: Annotated[int, Option(help="The port that it serves at.")] = 8000,
    image: Annotated[str | None, Option(help="Run this image, and not the measured one.")] = None,
    max_context: Annotated[
        int | None, Option(metavar="TOKENS", help="The context length to serve.")
    ] = None,
    rate: Annotated[
        float | None, Option(metavar="REQ/S", help="Set the replicas that this traffic needs.")
    ] = None,
    price: PriceOption = None,
) -> None:
    """Print the best point, or another, as a deployment with the measured flags."""
    text = infersweep.open_run(run).export(
        " ".join(point or ["best"]),
        format,
        port=port,
        image=image,
        max_context=max_context,
        rate=rate,
        price=price,
    )
    print(text, end="")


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


COMMANDS = (init, import_, export, rbac, schema)
