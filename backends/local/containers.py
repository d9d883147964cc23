"""A job's processes in containers. Only this builds the command, so what is shown is what runs."""

import csv
import io
import os
import re
import resource
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.backends import masking
from infersweep.backends.base import DEVICE_VARIABLES, Command, Exit, JobRequest, Slot
from infersweep.backends.child import Child
from infersweep.backends.doctor import Check
from infersweep.backends.local.keeper import JOB_VARIABLE
from infersweep.backends.local.profile import AMD_DRIVER, LocalProfile
from infersweep.backends.local.runtime import Runtime, runnable_name
from infersweep.backends.mounts import Bind, binds
from infersweep.backends.secrecy import looks_secret

# The job's variables that say how to reach a hub or an index. No other gets in unasked.
_INHERITED = re.compile(
    r"(?i:.*_proxy)|HF_ENDPOINT|HF_HUB_(OFFLINE|.*_TIMEOUT|DISABLE_.*)|PIP_(EXTRA_)?INDEX_URL"
)
_LIMITS = (resource.RLIMIT_NOFILE, resource.RLIMIT_MEMLOCK, resource.RLIMIT_NPROC)
_CDI_FOLDERS = (Path("/etc/cdi"), Path("/var/run/cdi"))
# A line on stdin stops the command, and the end of stdin kills it. That comes by itself when the
# monitor or the runtime's client dies. The cgroup also knows of a child that ran out of memory.
_LIFELINE = """\
exec 3<&0 </dev/null
( (trap '' TERM; read -r _ <&3 && kill -s TERM 0 && read -r _ <&3; kill -s KILL 0) & )
trap : TERM
"$@" 3<&-
status=$?
if grep -qs '^oom_kill [1-9]' /sys/fs/cgroup/memory.events /sys/fs/cgroup/memory/memory.oom_control
then echo "OOMKilled: the kernel killed a process of this container for want of memory"; fi
exit $status\
"""


def container_name(request: JobRequest, slot: Slot) -> str:
    return f"{request.name}-{slot.name}"


@dataclass(frozen=True)
class Containers:
    """Those of one job, which holds the GPUs in `devices` and may write in `kept`."""

    runtime: Runtime
    profile: LocalProfile
    request: JobRequest
    folder: Path
    devices: Sequence[str]
    kept: Sequence[str]

    def command(self, slot: Slot, command: Command, own: Sequence[str]) -> Command:
        """The client's command, for a process that is to use the GPUs in `own`."""
        env = self._env(command, own)
        secret = {name: value for name, value in env.items() if looks_secret(name, value)}
        cwd = command.cwd if command.cwd and Path(command.cwd).is_dir() else str(self.folder)
        seen = binds(self.request.paths, [str(self.folder), cwd, *self.kept], self.profile.mounts)
        argv = (
            *(self.runtime.program, "run", f"--name={container_name(self.request, slot)}"),
            *("--rm", "--interactive", "--init", "--pull=never", "--stop-timeout=0"),
            *("--network=host", "--ipc=host", "--security-opt=label=disable"),
            # The runtime's own log would hold secrets that ours masks.
            *("--log-driver=none", "--no-healthcheck"),
            *_limits(),
            f"--user={'{}:{}'.format(*self._user)}",
            *self._gpus(slot),
            *(f"--mount={mount_option(bind)}" for bind in seen),
            f"--workdir={cwd}",
            # Where only a name is given, the value comes from the client's own variables.
            *(f"--env={name}" for name in (*self._inherited(), *secret)),
            *(f"--env={name}={value}" for name, value in env.items() if name not in secret),
            *self.profile.container_options,
            *("--entrypoint=sh", runnable_name(self.profile, slot.image or "")),
            *("-c", _LIFELINE, "container", *command.with_companion),
        )
        return Command(argv, secret)

    @property
    def _user(self) -> tuple[int, int]:
        """Who the user is in a container. Without root outside, root inside is the user."""
        return (0, 0) if self.runtime.is_rootless else (os.getuid(), os.getgid())

    @property
    def _has_nvidia_gpus(self) -> bool:
        return self.profile.device_variable == DEVICE_VARIABLES[0] and not self.profile.has_amd_gpus

    def _env(self, command: Command, own: Sequence[str]) -> dict[str, str]:
        env = {JOB_VARIABLE: self.request.name, "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
        if self._user[0]:  # The image has neither a name nor a home for this user.
            env |= {"USER": "infersweep", "HOME": "/tmp"}
        if not own:  # NVIDIA's runtime may be the default, and an image asks it for all.
            env["NVIDIA_VISIBLE_DEVICES"] = "void"
        env |= command.env
        if self.devices:
            env[self.profile.device_variable] = ",".join(map(self._inside, own))
        return env

    def _inside(self, device: str) -> str:
        """NVIDIA's GPUs are numbered from 0 in a container."""
        if not (self._has_nvidia_gpus and all(map(str.isdecimal, self.devices))):
            return device
        return str(sorted(self.devices, key=int).index(device))

    def _inherited(self) -> list[str]:
        named = {*self.request.secrets, *masking.of_every_job()} - {"SLURM_JWT"}
        return sorted(name for name in os.environ if name in named or _INHERITED.fullmatch(name))

    def _gpus(self, slot: Slot) -> list[str]:
        """A worker gets all of the job's, or the KV cache could not move from GPU to GPU."""
        if not slot.gpus or self.request.gpus_optional:
            return []
        if self.profile.has_amd_gpus:
            return [*AMD_OPTIONS, *(f"--group-add={group}" for group in self._amd_groups())]
        if not (self.devices and self._has_nvidia_gpus):
            return []
        has_only_cdi = _has_cdi() and not shutil.which("nvidia-container-runtime-hook")
        return nvidia_options(self.devices, by_cdi=self.runtime.is_podman or has_only_cdi)

    def _amd_groups(self) -> list[str]:
        if self.runtime.is_podman and self.runtime.is_rootless:
            return ["keep-groups"]
        files = (AMD_DRIVER, *Path("/dev/dri").glob("renderD*"))
        return sorted({str(file.stat().st_gid) for file in files if file.exists()})


# ROCm maps memory with calls that the default filter refuses.
AMD_OPTIONS = (f"--device={AMD_DRIVER}", "--device=/dev/dri", "--security-opt=seccomp=unconfined")


def nvidia_options(devices: Sequence[str], *, by_cdi: bool) -> list[str]:
    if by_cdi:
        return [f"--device=nvidia.com/gpu={device}" for device in devices]
    return [f"--gpus={_fields(['device=' + ','.join(devices)])}"]


def mount_option(bind: Bind) -> str:
    """With `--volume`, Docker would make a missing folder, and give it to root."""
    mode = ["readonly"] if bind.read_only else []
    return _fields(["type=bind", f"source={bind.source}", f"target={bind.target}", *mode])


def nvidia_check(runtime: Runtime) -> Check:
    """Whether the runtime has a way to hand out NVIDIA's GPUs."""
    has_hook = not runtime.is_podman and bool(shutil.which("nvidia-container-runtime-hook"))
    fix = "install NVIDIA's container toolkit"
    fix += ", and run `nvidia-ctk cdi generate`" if runtime.is_podman else ""
    works = has_hook or _has_cdi()
    return Check("GPUs in containers", works, "" if works else fix)


def _has_cdi() -> bool:
    return any(any(folder.glob("nvidia*")) for folder in _CDI_FOLDERS)


def _fields(fields: Iterable[str]) -> str:
    """Both runtimes read such an option as a line of CSV."""
    csv.writer(line := io.StringIO()).writerow(fields)
    return line.getvalue().removesuffix("\r\n")


def _limits() -> Iterator[str]:
    """The machine's own. A runtime's defaults allow too few threads and sockets for a server."""
    files, locked, tasks = (resource.getrlimit(kind)[1] for kind in _LIMITS)
    pids = int(Path("/proc/sys/kernel/pid_max").read_text())  # Podman allows itself no more.
    tasks = pids if tasks == resource.RLIM_INFINITY else min(tasks, pids)
    yield "--pids-limit=-1"
    for name, most in {"nofile": files, "memlock": locked, "nproc": tasks}.items():
        yield f"--ulimit={name}={most}:{most}"


class Container:
    """A running container, held by the stdin of the runtime's client."""

    def __init__(self, client: Command, log: Path, masked: Sequence[str]) -> None:
        self._client = Child(client, log, listens=True, masked=masked)

    def poll(self) -> Exit | None:
        return self._client.poll()

    def terminate(self) -> None:
        self._client.tell("stop")

    def kill(self) -> None:
        self._client.tell("kill")
