"""Each job is a detached process, which holds a lock on its folder and one on each of its GPUs."""

import os
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO

import psutil

from infersweep.backends import leftovers, masking, ports
from infersweep.backends.base import (
    DEVICE_VARIABLES,
    NO_MPI,
    Address,
    Allocation,
    Backend,
    BackendError,
    Command,
    Handle,
    JobRequest,
    JobStatus,
    NotNow,
    Pause,
    Slot,
    State,
    Submission,
)
from infersweep.backends.child import Child, with_own_programs
from infersweep.backends.doctor import Check, Need, run_needs
from infersweep.backends.local import keeper
from infersweep.backends.local.profile import LocalProfile, gpu_called
from infersweep.backends.locks import is_locked, try_lock
from infersweep.backends.secrecy import environment_for

LOOPBACK = "127.0.0.1"
JOB_VARIABLE = "INFERSWEEP_JOB"
DEVICES_VARIABLE = "INFERSWEEP_DEVICES"
# Not TMPDIR, which differs between a login shell and cron.
LOCKS = Path("/tmp")


class LocalBackend(Backend[LocalProfile]):
    def __init__(self, profile: LocalProfile, root: Path) -> None:
        super().__init__(profile, root)
        self._keepers: dict[str, subprocess.Popen[bytes]] = {}

    def objection(self, request: JobRequest) -> str | None:
        if request.needs_mpi:
            return NO_MPI
        try:
            have = len(self._devices_for(request))
        except BackendError as error:
            variable = self.profile.device_variable
            return f"{error}, so the GPUs are not known unless {variable} lists them"
        if 0 < have < request.gpus:
            return f"it needs {request.gpus} GPUs, and this machine has {have}"
        if have and len(kinds := self.profile.kinds()) > 1:
            variable = self.profile.device_variable
            choices = (f"{variable}={','.join(own)} for {name}" for name, own in kinds.items())
            return f"this machine has several kinds of GPU; export {' or '.join(choices)}"
        return None

    def render(self, request: JobRequest) -> str:
        return shlex.join(self._argv(request))

    def examine(self, needs: Sequence[Need]) -> Iterator[Check]:
        try:
            yield Check("capacity", True, f"{len(self.profile.devices())} GPUs")
        except BackendError as error:
            yield Check("capacity", False, str(error))
        yield from run_needs(needs, (), with_own_programs(os.environ))

    def submit(self, request: JobRequest) -> str:
        folder = self.root / request.folder
        argv = self._argv(request)
        with ExitStack() as stack:
            devices, locks = self._take_room(request, stack)
            if not (alive := try_lock(self._lock(request))):
                raise NotNow("its folder is in use")
            locks.append(stack.enter_context(alive))
            env = environment_for(request.secrets, request.withheld)
            env |= {JOB_VARIABLE: request.name, DEVICES_VARIABLE: ",".join(devices)}
            env.setdefault("CUDA_DEVICE_ORDER", "PCI_BUS_ID")  # nvidia-smi's numbering
            if devices and self.profile.device_variable in DEVICE_VARIABLES[1:]:
                env.pop(DEVICE_VARIABLES[0], None)  # On AMD's GPUs it would have to be the same.
            try:
                process = subprocess.Popen(
                    argv,
                    cwd=self.root,
                    env=env,
                    stdin=subprocess.DEVNULL,
                    stdout=stack.enter_context((folder / "logs/monitor.log").open("ab")),
                    stderr=subprocess.STDOUT,
                    pass_fds=[lock.fileno() for lock in locks],
                    start_new_session=True,
                )
            except OSError as error:
                raise BackendError(f"cannot start {argv[0]}: {error}") from error
            handle = f"{socket.gethostname()}:{process.pid}"
            alive.write(handle)
        self._keepers[handle] = process
        return handle

    def find(self, request: JobRequest) -> str | None:
        lock = self._lock(request)
        return (lock.exists() and lock.read_text()) or None

    def poll(self, jobs: Sequence[Submission]) -> Mapping[str, JobStatus]:
        return {job.request.name: self._status(job) for job in jobs}

    def look(self, jobs: Sequence[Submission]) -> Mapping[str, JobStatus]:
        alive = {job.request.name: is_locked(self._lock(job.request)) for job in jobs}
        return {name: JobStatus(State.RUNNING if up else State.ENDED) for name, up in alive.items()}

    def cancel(self, jobs: Sequence[Submission]) -> None:
        for job in jobs:
            host, _, pid = (job.handle or self.find(job.request) or "").rpartition(":")
            if not is_locked(self._lock(job.request)):
                continue  # It has ended, and the id may be another process's by now.
            if host != socket.gethostname():
                raise BackendError(f"the job runs on {host}; cancel it from there")
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGTERM)

    def allocation(self, request: JobRequest) -> Allocation:
        devices = [name for name in os.environ.get(DEVICES_VARIABLE, "").split(",") if name]
        masked = masking.values_of(request.secrets)
        return LocalAllocation(request.slots, devices, self.profile.device_variable, masked)

    def _argv(self, request: JobRequest) -> list[str]:
        python, folder = self.profile.python or sys.executable, self.root / request.folder
        return [python, "-m", keeper.__name__, python, "-m", request.module, str(folder)]

    def _lock(self, request: JobRequest) -> Path:
        return self.root / request.folder / "job.lock"

    def _status(self, job: Submission) -> JobStatus:
        if is_locked(self._lock(job.request)):
            return JobStatus(State.RUNNING)
        if process := self._keepers.pop(job.handle, None):
            process.wait()
        keeper.kill_all(list(_processes_of(job.request)))  # in case the keeper itself was killed
        return JobStatus(State.ENDED)

    def _devices_for(self, request: JobRequest) -> list[str]:
        return self.profile.devices() if request.gpus and not request.gpus_optional else []

    def _take_room(self, request: JobRequest, stack: ExitStack) -> tuple[list[str], list[IO[str]]]:
        """Lock enough GPUs against every run of this user; without GPUs, take this run's turn."""
        if not (devices := self._devices_for(request)):
            if turn := try_lock(self.root / "machine.lock"):
                return [], [stack.enter_context(turn)]
            raise NotNow("waiting for its turn")
        folder = LOCKS / f"infersweep-{os.getuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        taken: dict[str, IO[str]] = {}
        for device in devices:
            name = gpu.index if (gpu := gpu_called(device)) else device.replace("/", "-")
            if lock := try_lock(folder / f"gpu-{name}.lock"):
                taken[device] = stack.enter_context(lock)
            if len(taken) == request.gpus:
                return list(taken), list(taken.values())
        raise NotNow(f"waiting for {request.gpus} free GPUs")


def _processes_of(request: JobRequest) -> Iterator[psutil.Process]:
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if process.environ().get(JOB_VARIABLE) == request.name:
                yield from process.children(recursive=True)
                yield process


class LocalAllocation(Allocation):
    """All planned nodes are this machine, and their GPUs are the job's devices in order."""

    def __init__(
        self,
        slots: Sequence[Slot],
        devices: Sequence[str],
        variable: str,
        masked: Sequence[str] = (),
    ) -> None:
        planned = sorted((slot.node, gpu) for slot in slots for gpu in slot.gpus)
        self._devices = dict(zip(planned, devices, strict=False))
        self._slots = slots
        self._variable, self._masked = variable, masked
        self._held = ExitStack()

    def reserve(self, pause: Pause) -> Mapping[str, Address]:
        return {
            slot.name: Address(LOOPBACK, {p: ports.claim(LOOPBACK, self._held) for p in slot.ports})
            for slot in self._slots
        }

    def start(self, slot: Slot, command: Command, log: Path) -> Handle:
        if tmp := os.environ.get(keeper.TMP_VARIABLE):
            command = replace(command, env={**leftovers.temporary(tmp), **command.env})
        if self._devices:
            visible = ",".join(self._devices[slot.node, gpu] for gpu in slot.gpus)
            command = replace(command, env={**command.env, self._variable: visible})
        child = Child(command, log, masked=self._masked)
        if command.companion:
            beside = Command((*command.companion, str(child.pid)), command.env)
            self._held.callback(Child(beside, Path(os.devnull)).kill)
        return child

    def close(self) -> None:
        self._held.close()
