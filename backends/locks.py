"""File locks, which the kernel releases however their holder dies."""

import fcntl
from pathlib import Path
from typing import IO


def try_lock(path: Path, *, shared: bool = False) -> IO[str] | None:
    """The open file, locked until it is closed in every process that inherits it."""
    file = path.open("r" if shared else "a")
    try:
        fcntl.flock(file, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    if file := try_lock(path, shared=True):
        file.close()
    return file is None
