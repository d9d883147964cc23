"""One supervisor for a run, and a look at the run for everyone else."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from infersweep.backends.locks import is_locked, try_lock
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.state import JobState, read_states
from infersweep.orchestrator.supervisor import Supervisor


@contextmanager
def supervising(run: RunFolder, patience: float = 5.0) -> Iterator[Supervisor]:
    """`patience` outlasts a command that only looks."""
    deadline = time.monotonic() + patience
    while not (lock := try_lock(run.lock)):
        if time.monotonic() > deadline:
            raise refuse(Where(str(run.path)), "has a supervisor already; follow it with `status`")
        time.sleep(0.1)
    with lock, closing(Supervisor(run)) as supervisor:
        yield supervisor


def is_supervised(run: RunFolder) -> bool:
    return is_locked(run.lock)


def current_states(run: RunFolder) -> list[JobState]:
    """As the files have them and, if no supervisor keeps those up to date, the backend."""
    states = read_states(run)
    if any(state.last and not state.ending for state in states):
        with suppress(OSError):  # The folder may be another user's, or the disk full.
            if lock := try_lock(run.lock):
                with lock, closing(Supervisor(run)) as supervisor:
                    states = supervisor.states
                    supervisor.observe()
    return states
