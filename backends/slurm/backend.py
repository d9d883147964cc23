"""On the login node: submit, poll and cancel."""

import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from infersweep.backends import doctor
from infersweep.backends.base import (
    Allocation,
    Backend,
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
from infersweep.backends.slurm import commands, containers, steps
from infersweep.backends.slurm.allocation import SlurmAllocation
from infersweep.backends.slurm.commands import Entry, Node
from infersweep.backends.slurm.profile import SlurmProfile, given
from infersweep.backends.swallowing import swallowing

TOOLS = ("sbatch", "squeue", "scancel", "sinfo", "srun")
WAITING = ("PENDING", "CONFIGURING")
# Any state that is not here, COMPLETING and SUSPENDED among them, still holds its nodes.
ENDINGS = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": Cause.CANCELLED,
    "TIMEOUT": Cause.TIME_LIMIT,
    "DEADLINE": Cause.TIME_LIMIT,
    "NODE_FAIL": Cause.NODE_FAILURE,
    "BOOT_FAIL": Cause.NODE_FAILURE,
    "PREEMPTED": Cause.PREEMPTED,
    "OUT_OF_MEMORY": Cause.OUT_OF_MEMORY,
}
# What slurmstepd leaves in the log, for a job that both the controller and accounting have lost.
LAST_WORDS = {
    b"DUE TO TIME LIMIT": "TIMEOUT",
    b"DUE TO NODE FAILURE": "NODE_FAIL",
    b"DUE TO PREEMPTION": "PREEMPTED",
    b" CANCELLED AT ": "CANCELLED",
}


class SlurmBackend(Backend[SlurmProfile]):
    def __init__(self, profile: SlurmProfile, root: Path) -> None:
        super().__init__(profile, root)
        self.poll_interval = profile.poll_interval
        self._live_ids: dict[str, list[str]] = {}

    @cached_property
    def _partition(self) -> list[Node]:
        names = str(given(self.profile.sbatch).get("partition") or self.profile.partition or "")
        nodes = commands.nodes()
        chosen = (n for n in nodes if (n.partition in names.split(",") if names else n.default))
        return list({node.name: node for node in chosen}.values())

    def objection(self, request: JobRequest) -> str | None:
        if missing := [tool for tool in TOOLS if not shutil.which(tool)]:
            return f"{missing[0]} is not on PATH, so this is no Slurm login node"
        if "\\" in str(self.root) or not str(self.root).isprintable():
            return "sbatch cannot name a folder with a backslash or a line break"
        try:
            nodes = self._partition
        except NotNow as error:
            return str(error)
        if not nodes:
            return f"Slurm has no partition {self.profile.partition or 'that is the default'}"
        if len(nodes) < request.nodes:
            return f"it needs {request.nodes} nodes, and the partition has {len(nodes)}"
        return None

    def render(self, request: JobRequest) -> str:
        from infersweep.backends.slurm.sbatch import Batch

        return Batch(self.profile, self.root, request, self._max_minutes()).script()

    def render_start(self, request: JobRequest, slot: Slot, command: Command) -> Sequence[str]:
        nodes = [f"NODE{index}" for index in slot.mpi_nodes or (slot.node,)]
        site = steps.Site(nodes, list(map(str, slot.gpus)), "/tmp/isw-JOB")
        return steps.step(self.profile, self.root / request.folder, request, slot, command, site)

    def submit(self, request: JobRequest) -> str:
        from infersweep.backends.slurm.sbatch import Batch

        if handle := self.find(request):
            return handle
        if self.profile.runs_images and containers.can_import(self.profile):
            for image in {slot.image for slot in request.slots if slot.image}:
                containers.import_image(self.profile, image)  # before any GPU is held
        batch = Batch(self.profile, self.root, request, self._max_minutes())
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
        """By id, and only ids that a poll has shown under the job's own name."""
        if any(job.request.name not in self._live_ids for job in jobs):
            self.poll(jobs)
        if ids := [id for job in jobs for id in self._live_ids.get(job.request.name, ())]:
            with swallowing(NotNow, doing="cancelling jobs"):
                commands.call("scancel", *ids)

    def avoid(self, jobs: Sequence[Submission], nodes: Sequence[str]) -> None:
        listed = self.profile.excluding(nodes)
        for id in (id for job in jobs for id in self._live_ids.get(job.request.name, ())):
            # Slurm refuses this for a job that runs already.
            with swallowing(NotNow, doing="excluding nodes"):
                commands.call("scontrol", "update", f"JobId={id}", f"ExcNodeList={listed}")

    def allocation(self, request: JobRequest) -> Allocation:
        return SlurmAllocation(self.profile, self.root / request.folder, request)

    def examine(self, needs: Sequence[Need]) -> Iterator[Check]:
        profile = self.profile
        objection = self.objection(JobRequest("", "", "", (), 0))
        yield Check("Slurm's tools and the partition", not objection, objection or "")
        if objection:
            return
        fit = [
            n for n in self._partition if profile.gres == "none" or n.gpus >= profile.gpus_per_node
        ]
        usable = sum(node.usable for node in fit)
        detail = (
            f"{usable} of {len(self._partition)} nodes are up with {profile.gpus_per_node} GPUs"
        )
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

    def _queue(self) -> list[Entry]:
        return commands.queue(self.root.stat().st_uid)

    def _script(self, request: JobRequest) -> Path:
        return self.root / request.folder / "job.sbatch"

    def _log(self, request: JobRequest) -> Path:
        return self.root / request.folder / "logs/monitor.log"

    def _max_minutes(self) -> int | None:
        """A job that asks for more than the partition's limit would wait for ever."""
        with swallowing(NotNow, doing="asking for the partition's time limit"):
            return min((node.minutes for node in self._partition if node.minutes), default=None)
        return None

    def _status(self, job: Submission, entries: Sequence[Entry]) -> JobStatus:
        if live := [entry for entry in entries if entry.state not in ENDINGS]:
            if all(entry.state in WAITING for entry in live):
                return JobStatus(State.PENDING, "" if live[0].reason == "None" else live[0].reason)
            return JobStatus(State.RUNNING)
        if not entries:
            log = self._log(job.request)
            words = log.read_bytes() if log.exists() else b""
            state = next((state for sign, state in LAST_WORDS.items() if sign in words), "FAILED")
            return JobStatus(State.ENDED, "Slurm no longer lists the job", ENDINGS[state])
        entry = entries[0]
        cause = ENDINGS[entry.state]
        dead: tuple[str, ...] = ()
        if entry.state in ("FAILED", "NODE_FAIL", "BOOT_FAIL") and entry.nodes:
            # The coordinator may give up on a silent node before the controller does.
            dead = _dead_nodes(entry.nodes)
            cause = Cause.NODE_FAILURE if dead else cause
        return JobStatus(
            State.ENDED, f"Slurm says {entry.state} {' '.join(dead)}".strip(), cause, dead
        )


def _dead_nodes(nodelist: str) -> tuple[str, ...]:
    with swallowing(NotNow, doing="asking which nodes are dead"):
        return tuple(sorted({n.name for n in commands.nodes(f"--nodes={nodelist}") if n.dead}))
    return ()
