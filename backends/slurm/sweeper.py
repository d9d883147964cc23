"""Runs on each node for as long as a job does, and then removes what its servers left there.

Its arguments are each node's temporary folder, as NODE=FOLDER. It ends on a line of input.
"""

import os
import select
import signal
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from infersweep.backends.leftovers import LOOK_SECONDS, Leftovers


def _steps() -> Iterator[psutil.Process]:
    """The job's processes and their children, since a renamed process loses its environment."""
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("SLURM_JOB_ID") == os.environ["SLURM_JOB_ID"]:
                yield process
                yield from process.children(recursive=True)


def main(folders: dict[str, str]) -> None:
    leftovers = Leftovers(Path(folders[os.environ["SLURMD_NODENAME"]]), _steps)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    try:
        while not select.select([sys.stdin], [], [], LOOK_SECONDS)[0]:
            leftovers.look()
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        leftovers.remove()


if __name__ == "__main__":
    main(dict(argument.split("=", 1) for argument in sys.argv[1:]))
