"""The commands that write files for other uses."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def import_(
    files: Annotated[list[str], Argument(metavar="FILE...", help="Files or folders.")],
    out: Annotated[Path, Option(metavar="DIR", help="Where the recipes go.")],
) -> None:
    """Write native recipes and profiles from srt-slurm and InferenceX files."""
    from infersweep.orchestrator.cli import importing

    importing.import_recipes(files, out)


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


def schema() -> None:
    """Print the JSON Schema of a recipe, for editors."""
    from infersweep.orchestrator.recipe.json_schema import recipe_schema

    print(json.dumps(recipe_schema(), indent=1))


COMMANDS = (import_, rbac, schema)
