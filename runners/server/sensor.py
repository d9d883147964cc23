"""`sensor.py GPUS PREFIX PID` writes down what a server's process and its GPUs are doing.

It runs beside the process, on its node and in its container, and ends when the process does. An
engine's image holds nothing of ours, so it needs only Python 3.8, and calls NVML by itself.
"""

from __future__ import annotations

import ctypes
import json
import os
import re
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

INTERVAL_SECONDS = 0.25
# So begins the name of the file that says what kinds its GPUs are of.
KINDS = "gpus@"
# It touches the file of this name while its process reads or writes so many bytes a second.
MOVING, MOVING_BYTES = "moving", 2**19
# It looks for new children once in so many readings.
READINGS_PER_SEARCH = 8
# The children that take requests or turn tokens into text. An engine's others wait by spinning.
_FRONTENDS = re.compile("APIServ|token|nginx")
_SHELLS = ("sh", "bash")


class Gpus:
    """Those that the process may use. There are none where NVML is not installed."""

    def __init__(self, count: int) -> None:
        self._handles: dict[str, ctypes.c_void_p] = {}
        with suppress(OSError):
            if count:
                self._nvml = ctypes.CDLL("libnvidia-ml.so.1")
                self._call("nvmlInit_v2")
                self._handles = self._find(count)

    def _call(self, function: str, *arguments: object) -> None:
        if status := getattr(self._nvml, function)(*arguments):
            raise OSError(f"{function} gave {status}")

    def _find(self, count: int) -> dict[str, ctypes.c_void_p]:
        """The GPUs, by their UUIDs.

        A pod has no variable that lists them, and sees only its own.
        """
        self._call("nvmlDeviceGetCount_v2", ctypes.byref(seen := ctypes.c_uint()))
        listed = os.environ.get("CUDA_VISIBLE_DEVICES") or ",".join(map(str, range(seen.value)))
        handles = {}
        for name in listed.split(","):
            handle, uuid = ctypes.c_void_p(), ctypes.create_string_buffer(96)
            if name.isdecimal():
                self._call("nvmlDeviceGetHandleByIndex_v2", int(name), ctypes.byref(handle))
            else:
                self._call("nvmlDeviceGetHandleByUUID", name.encode(), ctypes.byref(handle))
            self._call("nvmlDeviceGetUUID", handle, uuid, len(uuid))
            handles[uuid.value.decode()] = handle
        return handles if len(handles) == count else {}

    def kinds(self) -> set[str]:
        kinds, name = set(), ctypes.create_string_buffer(96)
        with suppress(OSError):
            for handle in self._handles.values():
                self._call("nvmlDeviceGetName", handle, name, len(name))
                kinds.add(name.value.decode())
        return kinds

    def read(self) -> dict[str, dict[str, float]]:
        return {uuid: self._read(handle) for uuid, handle in self._handles.items()}

    def _read(self, handle: ctypes.c_void_p) -> dict[str, float]:
        """A slice of a GPU reports only some of these."""
        figures = {}
        with suppress(OSError):
            self._call("nvmlDeviceGetUtilizationRates", handle, percents := (ctypes.c_uint * 2)())
            figures["busy"] = percents[0] / 100
        with suppress(OSError):
            self._call("nvmlDeviceGetMemoryInfo", handle, sizes := (ctypes.c_ulonglong * 3)())
            figures["gib"] = round(sizes[2] / 2**30, 3)
        with suppress(OSError):
            self._call("nvmlDeviceGetPowerUsage", handle, milliwatts := (ctypes.c_uint * 1)())
            figures["watts"] = milliwatts[0] / 1000
        return figures


class ProcessStat(NamedTuple):
    """What /proc says of a process or a thread."""

    name: str
    parent: int
    cpu_seconds: float


def _status(path: str) -> ProcessStat | None:
    """None once it has ended."""
    with suppress(OSError):
        name, _, rest = Path(path, "stat").read_bytes().partition(b"(")[2].rpartition(b")")
        state, parent, *fields = rest.decode().split()
        seconds = (int(fields[9]) + int(fields[10])) / os.sysconf("SC_CLK_TCK")
        return (
            None
            if state == "Z"
            else ProcessStat(name.decode(errors="replace"), int(parent), seconds)
        )
    return None


class Cpu:
    """The CPU time of a process and its descendants, since it was last read."""

    def __init__(self, root: int) -> None:
        self._root = root
        self._is_a_frontend: dict[int, bool] = {}
        self._used: dict[str, float] = {}
        self._time = time.monotonic()

    def search(self) -> None:
        """The server's own process is a frontend, also where a script has started it."""
        statuses = ((int(path.name), _status(str(path))) for path in Path("/proc").glob("[0-9]*"))
        living = {pid: status for pid, status in statuses if status}
        self._is_a_frontend = {}
        members = [(self._root, True)] if self._root in living else []
        for pid, is_outermost in members:
            name = living[pid].name
            self._is_a_frontend[pid] = is_outermost or bool(_FRONTENDS.search(name))
            children = (child for child, status in living.items() if status.parent == pid)
            members += [(child, is_outermost and name in _SHELLS) for child in children]

    def read(self) -> dict[str, float]:
        """`cores` is what all use, and `frontend` how near the busiest frontend is to its limit.

        A server in Python is at its limit when its main thread is, and any other when it has
        no core left.
        """
        now, cores, frontend = time.monotonic(), 0.0, 0.0
        seconds, self._time = now - self._time, now
        for pid, is_a_frontend in self._is_a_frontend.items():
            cores += (used := self._since(f"/proc/{pid}"))
            if is_a_frontend:
                by_its_main = self._since(f"/proc/{pid}/task/{pid}")
                frontend = max(frontend, by_its_main, used / len(os.sched_getaffinity(0)))
        return {"cores": round(cores / seconds, 3), "frontend": round(frontend / seconds, 3)}

    def bytes_moved(self) -> int:
        """All that they have read and written so far, through calls or through mapped files."""
        total = 0
        for pid in self._is_a_frontend:
            with suppress(OSError):
                counts = Path(f"/proc/{pid}/io").read_text()
                total += sum(map(int, re.findall(r"^(?:.char|read_bytes): (\d+)", counts, re.M)))
        return total

    def _since(self, path: str) -> float:
        if not (status := _status(path)):
            return 0
        before, self._used[path] = self._used.get(path, status.cpu_seconds), status.cpu_seconds
        return status.cpu_seconds - before


def main(count: int, prefix: str, pid: int) -> None:
    gpus, cpu, readings, moved = Gpus(count), Cpu(pid), 0, 0
    path = Path(f"{prefix}{socket.gethostname()}-{pid}.jsonl")
    if kinds := gpus.kinds():
        path.with_name(KINDS + path.stem).write_text("".join(f"{kind}\n" for kind in kinds))
    while _status(f"/proc/{pid}"):
        if readings % READINGS_PER_SEARCH == 0:
            cpu.search()
            before, moved = moved, cpu.bytes_moved()
            if moved - before > MOVING_BYTES * READINGS_PER_SEARCH * INTERVAL_SECONDS:
                with suppress(OSError):
                    path.with_name(MOVING).touch()
        reading = {"time": round(time.time(), 3), **cpu.read(), "gpus": gpus.read()}
        with suppress(OSError), path.open("a") as file:  # Other nodes see it once it is closed.
            file.write(json.dumps(reading) + "\n")
        readings += 1
        time.sleep(INTERVAL_SECONDS)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], int(sys.argv[3]))
