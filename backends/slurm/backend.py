"""On the login node: submit, poll and cancel."""

import logging
import platform
import shutil
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING

from infersweep.backends import doctor
from infersweep.backends.base import (
    Allocation,
    Backend,
    BackendError,
    Cause,
    Command,
    JobRequest,
    JobStatus,
    NotNow,
    Slot,
    State,
    Submission,
)
from infersweep.backends.doctor import Check, Need
from infersweep.backends.errors import swallowing
from infersweep.backends.slurm import commands, containers, endings, steps
from infersweep.backends.slurm.allocation import SlurmAllocation
from infersweep.backends.slurm.commands import Node, QueueEntry
from infersweep.backends.slurm.endings import ENDINGS
from infersweep.backends.slurm.profile import SlurmProfile, given

if TYPE_CHECKING:
    from infersweep.backends.slurm.sbatch import Batch

_log = logging.getLogger(__name__)

TOOLS = ("sbatch", "squeue", "scancel", "sinfo", "srun")
WAITING = ("PENDING", "CONFIGURING")


class SlurmBackend(Backend[SlurmProfile]):
    def __init__(self, profile: SlurmProfile, root: Path) -> None:
        super().__init__(profile, root)
        self.poll_interval = profile.poll_interval
        self._live_ids: dict[str, list[str]] = {}
        self._max_minutes: dict[tuple[str, ...], int | None] = {}
        self._arch = cache(partial(commands.shown, "Arch", "node"))
        self._left_to_nodes: set[str] = set()

    @cached_property
    def _nodes(self) -> list[Node]:
        return commands.nodes()

    @cached_property
    def _owner(self) -> int:
        """Kept, so that jobs can be cancelled once their folder is gone."""
        return self.root.stat().st_uid

    def _partition(self, profile: SlurmProfile) -> list[Node]:
        names = profile.option("partition")
        chosen = (
            n for n in self._nodes if (n.partition in names.split(",") if names else n.default)
        )
        return list({node.name: node for node in chosen}.values())

    def objection(self, request: JobRequest) -> str | None:
        profile = self.profile.of(request)
        if foreign := _of_another_arch(profile, profile.arch):
            return foreign
        if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
            return f"{missing[0]} is not on PATH, so this is no Slurm login node"
        if "\\" in str(self.root) or not str(self.root).isprintable():
            return "sbatch cannot name a folder with a backslash or a line break"
        try:
            nodes = self._partition(profile)
        except NotNow as error:
            return str(error)
        if not nodes:
            return f"Slurm has no partition {profile.option('partition') or 'that is the default'}"
        if len(nodes) < request.nodes:
            return f"it needs {request.nodes} nodes, and the partition has {len(nodes)}"
        with swallowing(NotNow, doing="asking for the nodes' architecture"):
            node = next((node for node in nodes if node.usable), nodes[0])
            return _of_another_arch(profile, profile.arch or self._arch(node.name))
        return None

    def render(self, request: JobRequest) -> str:
        return self._batch(request).script()

    def render_start(self, request: JobRequest, slot: Slot, command: Command) -> Sequence[str]:
        nodes = [f"NODE{index}" for index in slot.mpi_nodes or (slot.node,)]
        site = steps.Site(nodes, list(map(str, slot.gpus)), "/tmp/isw-JOB", request.kept)
        profile, folder = self.profile.of(request), self.root / request.folder
        return steps.step(profile, folder, request, slot, command, site)

    def submit(self, request: JobRequest) -> str:
        if handle := self.find(request):
            return handle
        if self.profile.runs_images and containers.can_import(self.profile):
            for image in {slot.image for slot in request.slots if slot.image} - self._left_to_nodes:
                self._import(image)
        if request.shun and self._has_other_nodes(request):
            # Only sbatch knows whether they meet the profile's constraints.
            with swallowing(BackendError, doing="asking for other nodes"):
                return self._send(replace(request, exclude=(*request.exclude, *request.shun)))
        return self._send(request)

    def _has_other_nodes(self, request: JobRequest) -> bool:
        vars(self).pop("_nodes", None)  # Some may have been drained since.
        off = {*request.exclude, *request.shun}
        nodes = self._partition(self.profile.of(request))
        return sum(node.usable and node.name not in off for node in nodes) >= request.nodes

    def _send(self, request: JobRequest) -> str:
        batch = self._batch(request)
        self._script(request).write_text(batch.script())
        return batch.submit()

    def find(self, request: JobRequest) -> str | None:
        if not self._script(request).exists():
            return None  # It is written before the first try.
        if found := [entry.id for entry in self._queue() if entry.name == request.name]:
            return found[0]
        return "forgotten" if self._log(request).exists() else None

    def poll(self, jobs: Sequence[Submission]) -> Mapping[str, JobStatus]:
        named = defaultdict(list)  # Ids restart with the cluster, but our names never repeat.
        try:
            for entry in self._queue():
                named[entry.name].append(entry)
        except NotNow as error:
            return {job.request.name: JobStatus(State.UNKNOWN, str(error)) for job in jobs}
        self._live_ids = {
            name: [entry.id for entry in entries if entry.state not in ENDINGS]
            for name, entries in named.items()
        }
        lost = [
            job.handle for job in jobs if job.request.name not in named and job.handle.isdigit()
        ]
        for entry in commands.history(lost) if lost else ():
            if entry.state in ENDINGS:
                named[entry.name].append(entry)
        return {job.request.name: self._status(job, named[job.request.name]) for job in jobs}

    def cancel(self, jobs: Sequence[Submission]) -> None:
        """Cancels by id, and only ids that a poll has shown under the job's own name."""
        if any(job.request.name not in self._live_ids for job in jobs):
            self.poll(jobs)
        if ids := [id for job in jobs for id in self._live_ids.get(job.request.name, ())]:
            with swallowing(NotNow, doing="cancelling jobs"):
                commands.call("scancel", *ids)

    def avoid(self, jobs: Sequence[Submission], nodes: Sequence[str]) -> None:
        for job, id in ((j, id) for j in jobs for id in self._live_ids.get(j.request.name, ())):
            listed = self.profile.of(job.request).excluding(nodes)
            # Slurm refuses this for a job that runs already.
            with swallowing(NotNow, doing="excluding nodes"):
                commands.call("scontrol", "update", f"JobId={id}", f"ExcNodeList={listed}")

    def allocation(self, request: JobRequest) -> Allocation:
        return SlurmAllocation(self.profile.of(request), self.root / request.folder, request)

    def examine(self, needs: Sequence[Need]) -> Iterator[Check]:
        profile = self.profile
        objection = self.objection(JobRequest("", "", "", (), 0))
        yield Check("Slurm's tools and the partition", not objection, objection or "")
        if objection:
            return
        nodes = self._partition(profile)
        fit = [n for n in nodes if profile.gres == "none" or n.gpus >= profile.gpus_per_node]
        usable = sum(node.usable for node in fit)
        detail = f"{usable} of {len(nodes)} nodes are up with {profile.gpus_per_node} GPUs"
        yield Check("capacity", usable > 0, detail)
        with doctor.shared_folder(self.root) as shared:
            own = [shared, *doctor.mount_needs(profile.mounts)]
            if profile.interface:
                path = f"/sys/class/net/{profile.interface}"
                own.append(Need(f"interface {profile.interface}", ("ls", "-d", path)))
            if tool := containers.IMPORTERS.get(profile.container):
                own.append(Need(f"container runtime {profile.container}", (tool, "version")))
            yield from doctor.run_needs([*own, *needs], self._visit(), commands.clean_environment())

    def _visit(self) -> list[str]:
        """srun for a short job on one node."""
        profile = self.profile
        options = {
            "partition": profile.partition,
            "account": profile.account,
            "qos": profile.qos,
            "gres": profile.gres != "none" and f"{profile.gres}:1",
            **{
                k: v for k, v in given(profile.sbatch).items() if k in ("constraint", "reservation")
            },
        }
        chosen = [f"--{name}={value}" for name, value in options.items() if value]
        return [
            "srun",
            "-N1",
            "-n1",
            "--time=5",
            "--immediate=120",
            "--job-name=isw-doctor",
            *chosen,
        ]

    def _queue(self) -> list[QueueEntry]:
        return commands.queue(self._owner)

    def _script(self, request: JobRequest) -> Path:
        return self.root / request.folder / "job.sbatch"

    def _log(self, request: JobRequest) -> Path:
        return self.root / request.folder / "logs/monitor.log"

    def _batch(self, request: JobRequest) -> "Batch":
        from infersweep.backends.slurm.sbatch import Batch

        profile = self.profile.of(request)
        key = (profile.option("partition"), profile.option("account"), profile.option("qos"))
        if key not in self._max_minutes:
            with swallowing(NotNow, doing="asking for the partition's time limit"):
                self._max_minutes[key] = commands.max_minutes(profile, self._partition(profile))
        return Batch(profile, self.root, request, self._max_minutes.get(key))

    def _import(self, image: str) -> None:
        """Imports it before any GPU is held. What this machine cannot import, a node still may."""
        try:
            containers.import_image(self.profile, image)
        except BackendError as error:
            if error.cause is Cause.IMAGE_MISSING:
                raise
            _log.info("leaving the import to a node: %s", error)
            self._left_to_nodes.add(image)

    def _status(self, job: Submission, entries: Sequence[QueueEntry]) -> JobStatus:
        if live := [entry for entry in entries if entry.state not in ENDINGS]:
            if all(entry.state in WAITING for entry in live):
                return JobStatus(State.PENDING, "" if live[0].reason == "None" else live[0].reason)
            return JobStatus(State.RUNNING)
        return endings.status_of(entries[0] if entries else None, self._log(job.request))


def _of_another_arch(profile: SlurmProfile, arch: str | None) -> str | None:
    """Our own interpreter, and what we would import, are of no use on such nodes."""
    own = platform.machine()
    if not arch or containers.machine(arch) == containers.machine(own):
        return None
    differ = f"the nodes are {arch} and this machine is {own}"
    if profile.python in (None, sys.executable):
        build = "`srun make node-python` builds an interpreter for them"
        return f"{differ}; {build}, which the profile's `python` has to name"
    return None if profile.arch or not profile.runs_images else f"{differ}; set `arch: {arch}`"
