"""From a planned process to one that runs: its names filled in, and its shell around it."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from infersweep.backends import base
from infersweep.backends.base import Address, Allocation, Command
from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.model.plan import Job, Process
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.basis import python_for
from infersweep.orchestrator.runs.caches import cache_env
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.orchestrator.runs.records import Assignment
from infersweep.runners.engines import inquiry

# NGC's images set their library path in the file that BASH_ENV names, which only bash reads.
_THROUGH_BASH_ENV = """\
if [ -n "$BASH_ENV" ] && command -v bash >/dev/null; then exec bash -c 'exec "$@"' bash "$@"; fi
exec "$@"\
"""


def in_its_shell(
    job: Job,
    process: Process,
    argv: Sequence[str],
    cluster: Cluster,
    more: Sequence[str] = (),
    locks: Path = Path("SCRATCH"),
    under: Sequence[str] = (),
) -> tuple[str, ...]:
    """The command, to run after its set-up and `more` lines of shell, and `under` any other."""
    command: tuple[str, ...] = ()
    for program, *arguments in filter(None, (under, argv)):
        command += (cluster.programs.get(program, program), *arguments)
    lines = [*process.setup, *more]
    if lines and process.mpi:  # The tasks of a node share a container, so they take turns.
        lock = shlex.quote(str(locks / f"{process.name}.lock-"))
        lines = [f'exec 9>>{lock}"$SLURM_NODEID"', "flock 9", *lines, "flock -u 9"]
    lines = [*first_on_path(python_for(job, process, cluster) or ""), *lines]
    return ("sh", "-ec", "\n".join([*lines, 'exec "$@"']), "setup", *command) if lines else command


def first_on_path(python: str) -> list[str]:
    """The shell's lines that put an interpreter's programs first. Only the node knows its PATH."""
    return [f'export PATH={shlex.quote(str(Path(python).parent))}:"$PATH"'] if "/" in python else []


class Starter:
    def __init__(
        self,
        folder: AttemptFolder,
        assignment: Assignment,
        allocation: Allocation,
        addresses: Mapping[str, Address],
        tmp: Path,
    ) -> None:
        self._folder, self._assignment, self._allocation = folder, assignment, allocation
        self._addresses = addresses
        self._names = {"scratch": str(folder.scratch), "tmp": str(tmp)}
        self._names["job"] = assignment.request.name
        for process, address in addresses.items():
            self._names[f"{process}.host"] = address.host
            self._names |= {f"{process}.{label}": str(n) for label, n in address.ports.items()}

    def fill(self, text: str) -> str:
        return templates.fill(text, self._names.__getitem__, last=True)

    def command(
        self, process: Process, *, tell_releases: bool = False, under: Sequence[str] = ()
    ) -> Command:
        """The process's files are written too.

        With `tell_releases` it first writes down what is installed around it.
        """
        job, cluster = self._assignment.job, self._assignment.cluster
        own = python_for(job, process, cluster)
        self._names["python"] = own or self._addresses[process.name].python
        for name, text in process.files.items():
            storage.write_bytes(self._folder.scratch / name, self.fill(text).encode())
        env = {key: self.fill(value) for key, value in process.env.items()}
        if self._addresses[process.name].can_keep:
            env |= cache_env(process, cluster)
        more = list(self._telling_releases(process)) if tell_releases else []
        filled, under = (list(map(self.fill, words)) for words in (process.argv, under))
        argv = in_its_shell(job, process, filled, cluster, more, self._folder.scratch, under)
        if process.image and cluster.runs_images:
            argv = ("sh", "-c", _THROUGH_BASH_ENV, "image", *argv)
        return Command(argv, env, process.cwd)

    def start(self, process: Process, command: Command) -> base.Handle:
        slot = next(s for s in self._assignment.request.slots if s.name == process.name)
        return self._allocation.start(slot, command, self._folder.log(process.name))

    def _telling_releases(self, process: Process) -> Iterator[str]:
        if found := inquiry.split(process.argv):
            script, answers = (
                self._folder.scratch / inquiry.SCRIPT,
                self._folder.answers(process.name),
            )
            storage.write_bytes(script, inquiry.script().encode())
            program = self._assignment.cluster.programs.get(found[0], found[0])
            argv = (self._names["python"], script, "versions", program, answers)
            yield f"{shlex.join(map(str, argv))} >/dev/null 2>&1 || :"
