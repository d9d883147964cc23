"""Removes what a job's processes leave on a machine: their temporary folder and shared memory.

An engine that is stopped, or dies, does not tidy up. Its files in /dev/shm hold memory until the
machine restarts. Only files that the job's own processes were seen to hold are removed.
"""

import os
import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import psutil

SHARED_MEMORY = Path("/dev/shm")
_LASTING = Path("/var/tmp")
LOOK_SECONDS = 1.0
_TRIES = 3  # A file is made a moment before it is mapped.


def temporary(folder: str) -> dict[str, str]:
    """The variables that send a process's temporary files to that folder.

    PyTorch would keep its compiled kernels there too, and every job would compile them again.
    """
    env = {"TMPDIR": folder}
    if "TORCHINDUCTOR_CACHE_DIR" not in os.environ and os.access(_LASTING, os.W_OK):
        env["TORCHINDUCTOR_CACHE_DIR"] = str(_LASTING / f"torchinductor_{os.getuid()}")
    return env


class Leftovers:
    def __init__(self, tmp: Path, processes: Callable[[], Iterable[psutil.Process]]) -> None:
        self._tmp, self._processes = tmp, processes
        self._tries = Counter(dict.fromkeys(_listing().items(), _TRIES))
        self._ours: dict[Path, int] = {}

    def look(self) -> None:
        """Cheap, unless a file has appeared."""
        if new := [entry for entry in _listing().items() if self._tries[entry] < _TRIES]:
            held = _held_by(self._processes())
            for path, inode in new:
                self._tries[path, inode] += _TRIES if inode in held else 1
                self._ours |= {path: inode} if inode in held else {}

    def remove(self) -> None:
        shutil.rmtree(self._tmp, ignore_errors=True)
        if left := self._ours.items() & _listing().items():
            shared = _held_by(set(psutil.process_iter()) - set(self._processes()))
            for path in (path for path, inode in left if inode not in shared):
                path.unlink(missing_ok=True)


def _listing() -> dict[Path, int]:
    """This user's files, with their inodes."""
    found = {}
    for path in SHARED_MEMORY.glob("*"):
        with suppress(FileNotFoundError):
            if (stat := path.lstat()).st_uid == os.getuid() and not path.is_dir():
                found[path] = stat.st_ino
    return found


def _held_by(processes: Iterable[psutil.Process]) -> set[int]:
    """The inodes that they hold, since a semaphore is mapped under a name that it does not keep."""
    held: set[int] = set()
    for process in processes:
        with suppress(OSError):
            maps = Path(f"/proc/{process.pid}/maps").read_bytes().splitlines()
            held.update(int(line.split()[4]) for line in maps if bytes(SHARED_MEMORY) in line)
        with suppress(psutil.Error, OSError):
            files = (Path(file.path) for file in process.open_files())
            held.update(file.stat().st_ino for file in files if file.parent == SHARED_MEMORY)
    return held
