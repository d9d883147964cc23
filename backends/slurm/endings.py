"""Why a job ended, where Slurm's own word for it may mislead."""

import re
from pathlib import Path

from infersweep.backends.base import Cause, JobStatus, NotNow, State
from infersweep.backends.errors import swallowing
from infersweep.backends.slurm import commands
from infersweep.backends.slurm.commands import Node, QueueEntry

# Any state that is not here, COMPLETING and SUSPENDED among them, still holds its nodes.
ENDINGS = {
    "COMPLETED": None,
    "FAILED": None,
    "CANCELLED": Cause.CANCELLED,
    "TIMEOUT": Cause.TIME_LIMIT,
    "DEADLINE": Cause.TIME_LIMIT,
    "NODE_FAIL": Cause.NODE_FAILURE,
    "BOOT_FAIL": Cause.NODE_FAILURE,
    "PREEMPTED": Cause.PREEMPTED,
    "OUT_OF_MEMORY": Cause.OUT_OF_MEMORY,
}
# What slurmstepd leaves in the log, for a job that both the controller and accounting have lost.
LAST_WORDS = {
    b"DUE TO TIME LIMIT": "TIMEOUT",
    b"DUE TO NODE FAILURE": "NODE_FAIL",
    b"DUE TO PREEMPTION": "PREEMPTED",
    b" CANCELLED AT ": "CANCELLED",
}
_PROLOG = re.compile(rb"running slurm prolog|Prolog failure on node|(Job p|TaskP)rolog failed")


def status_of(entry: QueueEntry | None, log: Path) -> JobStatus:
    """`entry` is None if Slurm has forgotten the job."""
    words = log.read_bytes() if log.exists() else None
    nodelist = entry.nodes if entry and entry.nodes != "None assigned" else ""
    # Slurm cancels a job whose prolog fails, and the first sign may be that it never began.
    never_began = entry and entry.state == "CANCELLED" and nodelist and words is None
    if never_began or _PROLOG.search(words or b""):
        drained = tuple(sorted({node.name for node in _nodes(nodelist) if not node.usable}))
        detail = f"Slurm's prolog failed {' '.join(drained)}".strip()
        return JobStatus(State.ENDED, detail, Cause.NODE_FAILURE, drained)
    if not entry:
        signs = (state for sign, state in LAST_WORDS.items() if sign in (words or b""))
        return JobStatus(
            State.ENDED, "Slurm no longer lists the job", ENDINGS[next(signs, "FAILED")]
        )
    cause, dead = ENDINGS[entry.state], tuple[str, ...]()
    if entry.state in ("FAILED", "NODE_FAIL", "BOOT_FAIL"):
        # The coordinator may give up on a silent node before the controller does.
        dead = tuple(sorted({node.name for node in _nodes(nodelist) if node.dead}))
    detail = f"Slurm says {entry.state} {' '.join(dead)}".strip()
    return JobStatus(State.ENDED, detail, Cause.NODE_FAILURE if dead else cause, dead)


def _nodes(nodelist: str) -> list[Node]:
    with swallowing(NotNow, doing="asking after a job's nodes"):
        return commands.nodes(f"--nodes={nodelist}") if nodelist else []
    return []
