"""The profile of this machine, and its GPUs."""

import os
import subprocess
from dataclasses import dataclass
from functools import cache
from typing import Literal

from infersweep.backends.base import Profile


class LocalProfile(Profile, frozen=True):
    backend: Literal["local"] = "local"
    interface: str | None = "lo"

    def describe(self) -> str:
        return ", ".join(sorted({gpu.name for gpu in nvidia_gpus()})) or "cpu"

    def devices(self) -> list[str]:
        """The GPUs that jobs may use, as the device variable names them."""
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


@cache
def nvidia_gpus() -> tuple[Gpu, ...]:
    query = ["nvidia-smi", "--query-gpu=index,name", "--format=csv,noheader"]
    try:
        table = subprocess.run(query, capture_output=True, text=True, timeout=60, check=True).stdout
    except (FileNotFoundError, subprocess.CalledProcessError, subprocess.TimeoutExpired):
        return ()
    return tuple(Gpu(*line.split(", ", 1)) for line in table.splitlines() if ", " in line)
