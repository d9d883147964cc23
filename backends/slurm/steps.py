"""The srun command of one process. It is built here alone, so what is shown is what runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.backends import leftovers
from infersweep.backends.base import DEVICE_VARIABLES, Command, JobRequest, Slot
from infersweep.backends.mounts import binds
from infersweep.backends.slurm import containers
from infersweep.backends.slurm.profile import FOR_GPU_JOBS, SlurmProfile, given


@dataclass(frozen=True)
class Site:
    """Where a step lands: its nodes, and on the first its devices, /tmp and lasting folders."""

    nodes: Sequence[str]
    devices: Sequence[str]
    tmp: str
    kept: Sequence[str] = ()


def srun(nodes: int, each: int = 1) -> list[str]:
    size = (f"--nodes={nodes}", f"--ntasks={nodes * each}", f"--ntasks-per-node={each}")
    return ["srun", "--overlap", *size, "--export=ALL"]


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
    if slot.image and profile.runs_images:
        seen = binds(request.paths, [*written, *at.kept], profile.mounts)
        argv += containers.wrap(profile, slot.image, list(map(str, seen)), cwd)
    variables = (f"{name}={value}" for name, value in env.items())
    # Slurm sets these too, to all of the job's GPUs on the node.
    unset = (word for name in DEVICE_VARIABLES if name not in env for word in ("-u", name))
    return [*argv, "env", *unset, *variables, *command.with_companion]


def _keeps_own_tmp(profile: SlurmProfile, slot: Slot) -> bool:
    """Whether a step does without the job's /tmp: pyxis has its own, and MPI spans nodes."""
    return bool(slot.mpi_nodes) or (profile.contains(slot) and profile.container == "pyxis")
