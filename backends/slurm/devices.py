"""Which of a node's devices are a job's, where its GRES sets no variable to say so."""

import re

from infersweep.backends.base import BackendError, Cause, JobRequest, NotNow
from infersweep.backends.slurm import commands
from infersweep.backends.slurm.profile import SlurmProfile


def granted(profile: SlurmProfile, request: JobRequest, job: str, node: str) -> list[str]:
    every = list(map(str, range(profile.gpus_per_node)))
    whole = profile.exclusive or request.gpus_per_node == profile.gpus_per_node
    if whole or profile.gres == "none" or not request.gpus or request.gpus_optional:
        return every
    try:
        fenced = commands.shown("ConstrainDevices", "config") == "yes"
        if fenced and "cgroup" in (commands.shown("TaskPlugin", "config") or ""):
            return every  # The job sees only its own, numbered from 0.
        details = commands.call("scontrol", "--details", "show", "job", job)
        for nodelist, listed in _indices(details, profile.gres.partition(":")[0]):
            if node in commands.call("scontrol", "show", "hostnames", nodelist).split():
                return _expanded(listed)
    except NotNow as error:
        raise BackendError(f"cannot learn which devices of {node} are ours: {error}") from error
    message = f"Slurm does not say which of {node}'s {profile.gres} are ours; set `exclusive: true`"
    raise BackendError(message, Cause.REFUSED)


def _indices(details: str, gres: str) -> list[tuple[str, str]]:
    line = rf"^ *Nodes=(\S+) .*GRES=(?:\S*\),)?{re.escape(gres)}(?::[^(]*)?\(IDX:([\d,-]+)\)"
    return re.findall(line, details, re.M)


def _expanded(listed: str) -> list[str]:
    spans = (list(map(int, span.split("-"))) for span in listed.split(","))
    return [str(index) for span in spans for index in range(span[0], span[-1] + 1)]
