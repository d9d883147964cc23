"""The srun command of one process. It is built here alone, so what is shown is what runs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.backends import leftovers
from infersweep.backends.base import DEVICE_VARIABLES, Command, JobRequest, Slot
from infersweep.backends.slurm import containers
from infersweep.backends.slurm.profile import FOR_GPU_JOBS, SlurmProfile, given


@dataclass(frozen=True)
class Site:
    """Where a step lands: its nodes, and on the first its devices and the job's own /tmp."""

    nodes: Sequence[str]
    devices: Sequence[str]
    tmp: str


def srun(nodes: int, each: int = 1) -> list[str]:
    size = (f"--nodes={nodes}", f"--ntasks={nodes * each}", f"--ntasks-per-node={each}")
    return ["srun", "--overlap", *size, "--export=ALL"]


def is_contained(profile: SlurmProfile, slot: Slot) -> bool:
    return bool(slot.image) and profile.runs_images


def step(
    profile: SlurmProfile, folder: Path, request: JobRequest, slot: Slot, command: Command, at: Site
) -> list[str]:
    # Set inside the step, because Slurm gives every overlapping step the same devices.
    env = {**command.env, profile.device_variable: ",".join(at.devices)}
    cwd = command.cwd if command.cwd and Path(command.cwd).is_dir() else str(folder)
    written = [str(folder), cwd]
    if "TMPDIR" not in env and not _keeps_own_tmp(profile, slot):
        env = leftovers.temporary(at.tmp) | env
        written.append(at.tmp)
    argv = srun(len(at.nodes), len(slot.gpus) if slot.mpi_nodes else 1)
    argv += [f"--nodelist={','.join(at.nodes)}", f"--job-name={slot.name}"]
    if slot.mpi_nodes:
        argv += ["--mpi=pmix", "--kill-on-bad-exit=1", "--cpu-bind=none"]
    for name, value in given(profile.srun).items():
        if not (request.errand and FOR_GPU_JOBS.search(name)):
            argv.append(f"--{name}" if value is True else f"--{name}={value}")
    argv.append(f"--chdir={cwd}")
    if slot.image and is_contained(profile, slot):
        argv += containers.wrap(profile, slot.image, _mounts(profile, request, written), cwd)
    variables = (f"{name}={value}" for name, value in env.items())
    # Slurm sets these too, to all of the job's GPUs on the node.
    unset = (word for name in DEVICE_VARIABLES if name not in env for word in ("-u", name))
    return [*argv, "env", *unset, *variables, *command.with_companion]


def _keeps_own_tmp(profile: SlurmProfile, slot: Slot) -> bool:
    """Whether a step does without the job's /tmp: pyxis has its own, and MPI spans nodes."""
    return bool(slot.mpi_nodes) or (is_contained(profile, slot) and profile.container == "pyxis")


def _mounts(profile: SlurmProfile, request: JobRequest, written: Sequence[str]) -> list[str]:
    own = [f"{path}:{path}" for path in written]
    read = [mount for path in request.paths for mount in (*_linked(path), f"{path}:{path}:ro")]
    by_target = {mount.split(":")[1]: mount for mount in (*read, *own, *profile.mounts)}
    return [by_target[target] for target in sorted(by_target)]  # parents first


def _linked(folder: str) -> Iterator[str]:
    """Mounts for where the links in a folder lead. A hub's snapshot has nothing but links."""
    for link in (path for path in Path(folder).rglob("*") if path.is_symlink() and path.exists()):
        outside = (link.parent / link.readlink()).parent
        inside = Path(os.path.normpath(outside))  # where the same link leads in the container
        if not (inside.is_relative_to(folder) or inside == inside.parent):
            yield f"{outside.resolve()}:{inside}:ro"
