"""Each job is a detached process, which holds a lock on its folder and one on each of its GPUs."""

import os
import shlex
import signal
import socket
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import IO

from infersweep.backends.base import (
    DEVICE_VARIABLES,
    NO_MPI,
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
from infersweep.backends.child import with_own_programs
from infersweep.backends.doctor import Check, Need, mount_needs, run_needs
from infersweep.backends.errors import swallowing
from infersweep.backends.local import keeper
from infersweep.backends.local.allocation import LocalAllocation, devices_of
from infersweep.backends.local.containers import Containers, container_name, nvidia_check
from infersweep.backends.local.profile import LocalProfile, gpu_called, nvidia_gpus
from infersweep.backends.local.runtime import (
    PROGRAMS,
    Runtime,
    remove_containers,
    runnable_name,
    runtime_of,
)
from infersweep.backends.locks import is_locked, try_lock
from infersweep.backends.secrecy import environment_for

DEVICES_VARIABLE = "INFERSWEEP_DEVICES"
# Not TMPDIR, which differs between a login shell and cron.
LOCKS = Path("/tmp")


class LocalBackend(Backend[LocalProfile]):
    def __init__(self, profile: LocalProfile, root: Path) -> None:
        super().__init__(profile, root)
        self._keepers: dict[str, subprocess.Popen[bytes]] = {}
        self._images: set[str] = set()  # those that this machine is known to have

    @cached_property
    def _runtime_or_trouble(self) -> Runtime | BackendError:
        try:
            return runtime_of(self.profile)
        except BackendError as error:
            return error

    @property
    def _runtime(self) -> Runtime:
        if isinstance(runtime := self._runtime_or_trouble, BackendError):
            raise runtime
        return runtime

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

    def render_start(self, request: JobRequest, slot: Slot, command: Command) -> Sequence[str]:
        if slot not in self._contained(request):
            return ()
        runtime, devices = Runtime(PROGRAMS[0]), list[str]()
        with swallowing(BackendError, doing="looking for a container runtime"):
            runtime = self._runtime
        with swallowing(BackendError, doing="listing the GPUs"):
            devices = self._devices_for(request)[: request.gpus]
        folder = self.root / request.folder
        containers = Containers(runtime, self.profile, request, folder, devices, request.kept)
        return containers.command(slot, command, devices_of(slot, request.slots, devices)).argv

    def examine(self, needs: Sequence[Need]) -> Iterator[Check]:
        try:
            yield Check("capacity", True, f"{len(self.profile.devices())} GPUs")
        except BackendError as error:
            yield Check("capacity", False, str(error))
        if self.profile.container in PROGRAMS:
            yield from self._examine_runtime()
        needs = [*mount_needs(self.profile.mounts), *needs]
        yield from run_needs(needs, (), with_own_programs(os.environ))

    def submit(self, request: JobRequest) -> str:
        folder = self.root / request.folder
        argv = self._argv(request)
        self._fetch_images(request)
        with ExitStack() as stack:
            devices, locks = self._take_room(request, stack)
            if not (alive := try_lock(self._lock(request))):
                raise NotNow("its folder is in use")
            locks.append(stack.enter_context(alive))
            env = environment_for(request.secrets, request.withheld)
            env |= {keeper.JOB_VARIABLE: request.name, DEVICES_VARIABLE: ",".join(devices)}
            if names := self._container_names(request):
                env[keeper.CONTAINERS_VARIABLE] = " ".join([self._runtime.program, *names])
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
        return LocalAllocation(self.profile, self.root / request.folder, request, devices)

    def _contained(self, request: JobRequest) -> list[Slot]:
        return [slot for slot in request.slots if self.profile.contains(slot)]

    def _container_names(self, request: JobRequest) -> list[str]:
        return [container_name(request, slot) for slot in self._contained(request)]

    def _fetch_images(self, request: JobRequest) -> None:
        """Before any GPU is locked. An image may have been removed since the run was made."""
        for image in {slot.image or "" for slot in self._contained(request)} - self._images:
            if not self._runtime.inspect(name := runnable_name(self.profile, image)):
                if image in self.profile.local_images:
                    message = f"{image} has been removed from this machine"
                    raise BackendError(message, Cause.IMAGE_MISSING)
                self._runtime.fetch(name)
            self._images.add(image)

    def _examine_runtime(self) -> Iterator[Check]:
        runtime = self._runtime_or_trouble
        if isinstance(runtime, BackendError):
            yield Check("container runtime", False, str(runtime))
            return
        yield Check("container runtime", True, runtime.program)
        with swallowing(BackendError, doing="listing the GPUs"):
            if nvidia_gpus():
                yield nvidia_check(runtime)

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
        # The keeper itself may have been killed.
        if names := self._container_names(job.request):
            with swallowing(BackendError, doing="looking for the job's containers"):
                remove_containers(self._runtime.program, names)
        keeper.kill_all(list(keeper.processes_of(job.request.name)))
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
