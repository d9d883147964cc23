"""The longest that a job may ask for. One that asks for more would wait for ever."""

import os
import pwd
from collections.abc import Iterator, Sequence

from infersweep.backends.base import NotNow
from infersweep.backends.slurm import commands
from infersweep.backends.slurm.commands import Node
from infersweep.backends.slurm.profile import SlurmProfile
from infersweep.backends.swallowing import swallowing


def max_minutes(profile: SlurmProfile, nodes: Sequence[Node]) -> int | None:
    """The least of the limits of the partition, the user's association and each QOS."""
    limits = [node.minutes for node in nodes]
    with swallowing(NotNow, KeyError, doing="asking accounting for time limits"):
        limits += map(commands.minutes_of, _accounted(profile, {n.partition for n in nodes}))
    return min(filter(None, limits), default=None)


def _accounted(profile: SlurmProfile, partitions: set[str]) -> Iterator[str]:
    user = pwd.getpwuid(os.getuid()).pw_name
    columns = "format=DefaultAccount,Account,Partition,DefaultQOS,MaxWall"
    names: set[str | None] = {profile.option("qos")}
    for usual, account, partition, qos, wall in _rows("user", user, "withassoc", columns):
        if account == (profile.option("account") or usual) and partition in {"", *partitions}:
            names.add(profile.option("qos") or qos or "normal")
            yield wall
    names |= {commands.shown("QoS", "partition", partition) for partition in partitions}
    yield from (wall for name, wall in _rows("qos", "format=Name,MaxWall") if name in names)


def _rows(*what: str) -> list[list[str]]:
    lines = commands.call("sacctmgr", "-nP", "show", *what).splitlines()
    return [line.split("|") for line in lines if "|" in line]
