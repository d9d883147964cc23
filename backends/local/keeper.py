"""Runs a job's coordinator, then removes whatever that leaves behind, however it ended.

This is what a scheduler does for the other backends.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from infersweep.backends.leftovers import LOOK_SECONDS, Leftovers

GRACE_SECONDS = 30
PR_SET_CHILD_SUBREAPER = 36
TMP_VARIABLE = "INFERSWEEP_TMP"
JOB_VARIABLE = "INFERSWEEP_JOB"
# The runtime's program, and then the name of each container that the job may start.
CONTAINERS_VARIABLE = "INFERSWEEP_CONTAINERS"
# How long a runtime's own processes get to tidy up after a container.
TIDY_SECONDS = 3


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process.kill()


def processes_of(job: str) -> Iterator[psutil.Process]:
    """Found by their variable, since those in Docker's containers are not our children."""
    for process in psutil.process_iter():
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            if process.environ().get(JOB_VARIABLE) == job:
                yield from process.children(recursive=True)
                yield process


def _children() -> list[psutil.Process]:
    return psutil.Process().children(recursive=True)


def _remove_containers() -> None:
    if words := os.environ.get(CONTAINERS_VARIABLE, "").split():
        from infersweep.backends.local.runtime import remove_containers

        remove_containers(words[0], words[1:])
        psutil.wait_procs(_children(), timeout=TIDY_SECONDS)


def main(argv: list[str]) -> None:
    if sys.platform == "linux":  # Orphans, daemons included, become our children and not init's.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    tmp = tempfile.mkdtemp(prefix="isw-")
    leftovers = Leftovers(
        Path(tmp), lambda: {*_children(), *processes_of(os.environ[JOB_VARIABLE])}
    )
    coordinator = subprocess.Popen(argv, env={**os.environ, TMP_VARIABLE: tmp})

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        coordinator.terminate()
        signal.alarm(GRACE_SECONDS)

    signal.signal(signal.SIGALRM, lambda *_: coordinator.kill())
    signal.signal(signal.SIGTERM, stop)
    while coordinator.poll() is None:
        leftovers.look()
        with suppress(subprocess.TimeoutExpired):
            coordinator.wait(LOOK_SECONDS)
    if code := coordinator.returncode:
        print(f"the monitor exited with status {code}", flush=True)
    _remove_containers()
    while left := _children():
        kill_all(left)
        psutil.wait_procs(left, timeout=0.2)
        _remove_containers()  # A client may have just made one.
    leftovers.remove()


if __name__ == "__main__":
    main(sys.argv[1:])
