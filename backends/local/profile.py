"""The profile of this machine, and its GPUs."""

import os
import subprocess
from dataclasses import dataclass
from functools import cache
from typing import Literal

from infersweep.backends.base import BackendError, Profile
from infersweep.backends.swallowing import swallowing

# The status with which nvidia-smi says that it works, and has found nothing.
NO_DEVICES = 6


class LocalProfile(Profile, frozen=True):
    backend: Literal["local"] = "local"
    interface: str | None = "lo"

    def describe(self) -> str:
        with swallowing(BackendError, doing="naming this machine's GPUs"):
            return ", ".join(sorted({gpu.name for gpu in nvidia_gpus()})) or "cpu"
        return "unknown"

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


def nvidia_gpus() -> tuple[Gpu, ...]:
    """Empty where nvidia-smi is not installed. Raises `BackendError` where it fails."""
    if isinstance(found := _ask_nvidia_smi(), str):
        raise BackendError(found)
    return found


@cache
def _ask_nvidia_smi() -> tuple[Gpu, ...] | str:
    """A failure is kept too, since it may have taken a minute."""
    query = ["nvidia-smi", "--query-gpu=index,name", "--format=csv,noheader"]
    try:
        done = subprocess.run(query, capture_output=True, errors="replace", timeout=60)
    except FileNotFoundError:
        return ()
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"nvidia-smi failed ({error})"
    if done.returncode not in (0, NO_DEVICES):
        said = " ".join((done.stdout + done.stderr).split())
        return f"nvidia-smi failed with status {done.returncode} ({said})"
    return tuple(Gpu(*line.split(", ", 1)) for line in done.stdout.splitlines() if ", " in line)
