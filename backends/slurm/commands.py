"""Slurm's query commands, parsed. One that fails raises, and never looks like an empty answer."""

import logging
import os
import pwd
import re
import subprocess
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from infersweep.backends.base import NotNow
from infersweep.backends.errors import swallowing
from infersweep.backends.slurm.profile import SlurmProfile

_log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 60
# Defaults that a user's shell may hold, which would change what a command shows or does.
_DEFAULTS = ("SBATCH_", "SQUEUE_", "SACCT_", "SINFO_", "SCANCEL_", "SRUN_", "SLURM_")
_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT")


def ambient_variables() -> list[str]:
    return [name for name in os.environ if name.startswith(_DEFAULTS) and name not in _KEPT]


def clean_environment() -> dict[str, str]:
    dropped = ambient_variables()
    return {name: value for name, value in os.environ.items() if name not in dropped}


def call(*argv: str) -> str:
    _log.debug("running %s", " ".join(argv))
    try:
        done = subprocess.run(
            argv,
            env=clean_environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
            start_new_session=True,  # out of reach of Ctrl-C
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NotNow(f"{argv[0]} did not answer: {error}") from error
    if done.returncode:  # Slurm also says "error:" of a slurm.conf that it can use.
        raise NotNow(f"{argv[0]} failed: {done.stderr.strip()}")
    return done.stdout


def _table(heading: str, *argv: str) -> list[str]:
    """A query that timed out may exit 0, but it has no heading."""
    _, found, rest = call(*argv).partition(heading)
    if not found:
        raise NotNow(f"{argv[0]} gave no answer")
    return rest.splitlines()[1:]


@dataclass(frozen=True)
class QueueEntry:
    id: str
    state: str
    reason: str
    nodes: str
    name: str


def queue(uid: int) -> list[QueueEntry]:
    """All of a user's jobs that the controller remembers, ended ones included."""
    options = ("--all", "--states=all", f"--user={uid}", "--format=%i|%T|%r|%N|%j")
    return _entries(_table("JOBID|", "squeue", *options))


def history(ids: Collection[str]) -> list[QueueEntry]:
    """Empty where there is no accounting."""
    columns = "--format=JobID,State,Reason,NodeList,JobName"
    with swallowing(NotNow, doing="asking Slurm's accounting"):
        table = call("sacct", "--allocations", "-nP", columns, f"--jobs={','.join(ids)}")
        return _entries(table.splitlines())
    return []


def _entries(lines: list[str]) -> list[QueueEntry]:
    rows = (line.split("|", 4) for line in lines if line.count("|") >= 4)
    return [QueueEntry(id, state.partition(" ")[0], *rest) for id, state, *rest in rows]


@dataclass(frozen=True)
class Node:
    name: str
    partition: str
    default: bool
    state: str
    gpus: int
    minutes: int | None

    @property
    def dead(self) -> bool:
        return self.state.startswith(("down", "fail")) or self.state.endswith("*")

    @property
    def usable(self) -> bool:
        return not self.dead and not self.state.startswith(("drain", "maint", "inval"))


def nodes(*selection: str) -> list[Node]:
    """A row for each node of each partition."""
    found = []
    for line in _table("NODELIST|", "sinfo", "--all", "-N", "--format=%N|%P|%T|%G|%l", *selection):
        name, partition, state, gres, limit = line.split("|")
        counts = re.findall(r"(?:^|,)(?:gpu|npu)(?::[^:,(]+)?:(\d+)", gres)
        default, gpus = partition.endswith("*"), sum(map(int, counts))
        found.append(Node(name, partition.rstrip("*"), default, state, gpus, minutes_of(limit)))
    return found


def shown(key: str, *what: str) -> str | None:
    """One value of what `scontrol show` prints."""
    found = re.search(rf"(?<!\S){key} *= *(\S+)", call("scontrol", "show", *what))
    return found[1] if found else None


def minutes_of(limit: str) -> int | None:
    match = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    if not match:
        return None
    days, hours, minutes = map(int, match.groups("0"))
    return (days * 24 + hours) * 60 + minutes


def max_minutes(profile: SlurmProfile, nodes: Sequence[Node]) -> int | None:
    """The least of the limits of the partition, the user's association and each QOS."""
    limits = [node.minutes for node in nodes]
    with swallowing(NotNow, KeyError, doing="asking accounting for time limits"):
        limits += map(minutes_of, _accounted(profile, {n.partition for n in nodes}))
    return min(filter(None, limits), default=None)


def _accounted(profile: SlurmProfile, partitions: set[str]) -> Iterator[str]:
    user = pwd.getpwuid(os.getuid()).pw_name
    columns = "format=DefaultAccount,Account,Partition,DefaultQOS,MaxWall"
    names: set[str | None] = {profile.option("qos")}
    for usual, account, partition, qos, wall in _rows("user", user, "withassoc", columns):
        if account == (profile.option("account") or usual) and partition in {"", *partitions}:
            names.add(profile.option("qos") or qos or "normal")
            yield wall
    names |= {shown("QoS", "partition", partition) for partition in partitions}
    yield from (wall for name, wall in _rows("qos", "format=Name,MaxWall") if name in names)


def _rows(*what: str) -> list[list[str]]:
    lines = call("sacctmgr", "-nP", "show", *what).splitlines()
    return [line.split("|") for line in lines if "|" in line]
