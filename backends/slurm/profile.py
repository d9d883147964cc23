"""The keys of a Slurm cluster's profile."""

import re
from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, PositiveFloat, PositiveInt

from infersweep.backends.base import JobRequest, Profile

# Options of sbatch and srun that size a job for its GPUs.
FOR_GPU_JOBS = re.compile("gpu|gres|tres|exclusive|segment|switches|^mem|cpus|ntasks")


def _one_line(text: str) -> str:
    if not text.isprintable():
        raise ValueError("sbatch reads an option from one line; remove the line break")
    return text


def _option_name(name: str) -> str:
    name = name.lstrip("-").replace("_", "-")
    if not name.replace("-", "").isalnum() or len(name) < 2:
        raise ValueError("not a long option's name; write it like cpus-per-task")
    return name


Line = Annotated[str, AfterValidator(_one_line)]
# "true" or "" is a bare option, and "false" none.
Options = dict[Annotated[str, AfterValidator(_option_name)], Line]


def given(options: dict[str, str]) -> dict[str, str | bool]:
    return {
        name: True if value.lower() in ("", "true") else value
        for name, value in options.items()
        if value.lower() != "false"
    }


class SlurmProfile(Profile, frozen=True):
    backend: Literal["slurm"] = "slurm"
    gpus_per_node: PositiveInt
    partition: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    gres: Line = "gpu"
    exclusive: bool = True
    sbatch: Options = {}
    srun: Options = {}
    container: Literal["none", "pyxis", "apptainer"] = "none"
    container_options: tuple[str, ...] | None = None
    images: dict[str, str] = {}
    image_cache: str = "~/.cache/infersweep/images"
    image_edition: str | None = None
    arch: str | None = None
    poll_interval: PositiveFloat = 3.0

    @property
    def runs_images(self) -> bool:
        return self.container != "none"

    def image_source(self, image: str) -> str:
        return self.images.get(image, image)

    def of(self, request: JobRequest) -> Self:
        """These options, with the job's own options over these."""
        if not (own := request.slurm):
            return self
        merged = {"sbatch": {**self.sbatch, **own.sbatch}, "srun": {**self.srun, **own.srun}}
        return self.model_copy(update={**merged, "mounts": (*self.mounts, *own.mounts)})

    def option(self, name: Literal["partition", "account", "qos"]) -> str:
        """Whether it was given under `sbatch` or as a key."""
        return str(given(self.sbatch).get(name) or getattr(self, name) or "")

    def excluding(self, nodes: Sequence[str]) -> str:
        """Slurm's list of these nodes and those that the profile itself keeps away from."""
        return ",".join(filter(None, [self.sbatch.get("exclude"), *nodes]))

    def describe(self) -> str:
        parts = ("slurm", self.partition, self.gres, self.sbatch.get("constraint"))
        return " ".join(filter(None, parts))
