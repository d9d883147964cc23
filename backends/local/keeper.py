"""Runs a job's coordinator, then removes whatever that leaves behind, however it ended.

This is what a scheduler does for the other backends.
"""

import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from infersweep.backends.leftovers import LOOK_SECONDS, Leftovers

GRACE_SECONDS = 30
PR_SET_CHILD_SUBREAPER = 36
TMP_VARIABLE = "INFERSWEEP_TMP"


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process.kill()


def main(argv: list[str]) -> None:
    if sys.platform == "linux":  # Orphans, daemons included, become our children and not init's.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    tmp = tempfile.mkdtemp(prefix="isw-")
    leftovers = Leftovers(Path(tmp), lambda: psutil.Process().children(recursive=True))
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
    while left := psutil.Process().children(recursive=True):
        kill_all(left)
        psutil.wait_procs(left, timeout=0.2)
    leftovers.remove()


if __name__ == "__main__":
    main(sys.argv[1:])
