"""The profile of this machine, and its GPUs."""

import os
import shutil
import subprocess
from collections import defaultdict
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal

from infersweep.backends.base import DEVICE_VARIABLES, BackendError, Profile
from infersweep.backends.errors import swallowing

# The status with which nvidia-smi says that it works, and has found nothing.
NO_DEVICES = 6
AMD_DRIVER = Path("/dev/kfd")


class LocalProfile(Profile, frozen=True):
    backend: Literal["local"] = "local"
    interface: str | None = "lo"
    container: Literal["auto", "docker", "podman", "none"] = "auto"
    container_options: tuple[str, ...] = ()
    local_images: tuple[str, ...] = ()  # No registry has these, so each digest is the image's id.

    @property
    def runs_images(self) -> bool:
        return self.container != "none"

    @property
    def has_amd_gpus(self) -> bool:
        """ROCm also obeys NVIDIA's variable, and a machine with NVIDIA's may have AMD's driver."""
        if self.device_variable in DEVICE_VARIABLES[1:]:
            return True
        return AMD_DRIVER.exists() and not shutil.which("nvidia-smi")

    def describe(self) -> str:
        with swallowing(BackendError, doing="naming this machine's GPUs"):
            return ", ".join(sorted(self.kinds() or {gpu.name for gpu in nvidia_gpus()})) or "cpu"
        return "unknown"

    def kinds(self) -> dict[str, list[str]]:
        """The devices that jobs may use, by the name of their GPU, where that is known."""
        kinds = defaultdict(list)
        for device in self.devices():
            if gpu := gpu_called(device):
                kinds[gpu.name].append(device)
        return kinds

    def devices(self) -> list[str]:
        """The GPUs that jobs may use, as the device variable names them.

        Raises `BackendError` if only nvidia-smi could say, and fails.
        """
        visible = os.environ.get(self.device_variable)
        if visible is not None:
            return [name for name in visible.replace(" ", "").split(",") if name not in ("", "-1")]
        if self.gpus_per_node:
            return [str(index) for index in range(self.gpus_per_node)]
        return [gpu.index for gpu in nvidia_gpus()]


@dataclass(frozen=True)
class Gpu:
    index: str
    name: str
    uuid: str = ""


def gpu_called(device: str) -> Gpu | None:
    """Finds a GPU by its index or the start of its UUID. None if nvidia-smi does not know it."""
    with swallowing(BackendError, doing=f"looking for the GPU {device}"):
        return next(
            (g for g in nvidia_gpus() if device == g.index or g.uuid.startswith(device)), None
        )
    return None


def nvidia_gpus() -> tuple[Gpu, ...]:
    """Empty where nvidia-smi is not installed. Raises `BackendError` where it fails."""
    if isinstance(found := _ask_nvidia_smi(), str):
        raise BackendError(found)
    return found


@cache
def _ask_nvidia_smi() -> tuple[Gpu, ...] | str:
    """A failure is kept too, since it may have taken a minute."""
    query = ["nvidia-smi", "--query-gpu=index,name,uuid", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, errors="replace", timeout=60)
    except FileNotFoundError:
        return ()
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"nvidia-smi failed ({error})"
    if done.returncode not in (0, NO_DEVICES):
        said = " ".join((done.stdout + done.stderr).split())
        return f"nvidia-smi failed with status {done.returncode} ({said})"
    return tuple(Gpu(*line.split(", ", 2)) for line in done.stdout.splitlines() if ", " in line)
