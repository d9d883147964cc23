"""Runs a job's coordinator, then kills whatever that leaves behind, however it ended.

This is what a scheduler does for the other backends.
"""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Iterable
from contextlib import suppress

import psutil

GRACE_SECONDS = 30
PR_SET_CHILD_SUBREAPER = 36


def kill_all(processes: Iterable[psutil.Process]) -> None:
    for process in processes:
        with suppress(psutil.NoSuchProcess, psutil.AccessDenied):
            process.kill()


def main(argv: list[str]) -> None:
    if sys.platform == "linux":  # Orphans, daemons included, become our children and not init's.
        ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    coordinator = subprocess.Popen(argv)

    def stop(*_: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        coordinator.terminate()
        signal.alarm(GRACE_SECONDS)

    signal.signal(signal.SIGALRM, lambda *_: coordinator.kill())
    signal.signal(signal.SIGTERM, stop)
    if code := coordinator.wait():
        print(f"the monitor exited with status {code}", flush=True)
    while left := psutil.Process().children(recursive=True):
        kill_all(left)
        psutil.wait_procs(left, timeout=0.2)


if __name__ == "__main__":
    main(sys.argv[1:])
