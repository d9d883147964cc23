"""Inside an allocation: each process is a step on its planned node."""

import json
import os
import re
import socket
import sys
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from infersweep.backends import masking
from infersweep.backends.base import (
    IMAGE_PYTHON,
    Address,
    Allocation,
    BackendError,
    Cause,
    Command,
    Handle,
    JobRequest,
    NotNow,
    Pause,
    Slot,
)
from infersweep.backends.child import Child, with_own_programs
from infersweep.backends.slurm import commands, containers, steps, survey, sweeper
from infersweep.backends.slurm.profile import SlurmProfile

SURVEY_SECONDS = 300
SWEEP_SECONDS = 2


class SlurmAllocation(Allocation):
    def __init__(self, profile: SlurmProfile, folder: Path, request: JobRequest) -> None:
        self._profile, self._folder, self._request = profile, folder, request
        self._nodes: list[dict[str, Any]] = []
        self._sweeper: Child | None = None

    def reserve(self, pause: Pause) -> Mapping[str, Address]:
        slots = self._request.slots
        if not slots:
            return {}
        for image in {slot.image for slot in slots if slot.image and self._profile.contains(slot)}:
            containers.import_image(self._profile, image)  # unless the login node already did
        wanted = Counter(slot.node for slot in slots for _ in slot.ports)
        self._nodes = self._survey(max(wanted.values(), default=0), pause)
        folders = (f"{node['node']}={node['tmp']}" for node in self._nodes)
        argv = (*steps.srun(len(self._nodes)), sys.executable, "-m", sweeper.__name__, *folders)
        log = self._folder / "logs/survey.log"
        self._sweeper = Child(Command(argv), log, inherit=_step_environment(), listens=True)
        if lacking := next((node for node in self._nodes if node["lacks"]), None):
            raise BackendError(
                f"{lacking['node']} has no {lacking['lacks'][0]}", Cause.MOUNT_MISSING
            )
        addresses = {}
        for slot in slots:
            node = self._nodes[slot.node]
            ports = {label: node["ports"].pop() for label in slot.ports}
            python = IMAGE_PYTHON if self._profile.contains(slot) else sys.executable
            addresses[slot.name] = Address(
                node["host"], ports, python, node["node"], can_keep=self._can_keep
            )
        return addresses

    def start(self, slot: Slot, command: Command, log: Path) -> Handle:
        profile, node = self._profile, self._nodes[slot.node]
        if not node["devices"]:
            node["devices"] = granted(
                profile, self._request, os.environ["SLURM_JOB_ID"], node["node"]
            )
        devices = node["devices"]
        if any(gpu >= len(devices) for gpu in slot.gpus):
            raise BackendError(f"{node['node']} has only {len(devices)} GPUs; mend gpus_per_node")
        names = [self._nodes[index]["node"] for index in slot.mpi_nodes or (slot.node,)]
        kept = self._request.kept if self._can_keep else ()
        site = steps.Site(names, [devices[gpu] for gpu in slot.gpus], node["tmp"], kept)
        argv = steps.step(profile, self._folder, self._request, slot, command, site)
        masked = masking.values_of(self._request.secrets)
        return Child(Command(tuple(argv)), log, inherit=_step_environment(), masked=masked)

    def close(self) -> None:
        """Slurm frees everything else when the coordinator exits."""
        if self._sweeper:
            self._sweeper.tell("")
            deadline = time.monotonic() + SWEEP_SECONDS
            while not self._sweeper.poll() and time.monotonic() < deadline:
                time.sleep(0.01)
            self._sweeper.kill()

    def directions(self, host: str, port: int) -> str:
        login = os.environ.get("SLURM_SUBMIT_HOST") or socket.gethostname()
        return f"ssh -N -L {port}:{host}:{port} {login}"

    @property
    def _can_keep(self) -> bool:
        return all(node["can_keep"] for node in self._nodes)

    def _survey(self, ports: int, pause: Pause) -> list[dict[str, Any]]:
        """What each node reports, in Slurm's order, which is MPI's.

        Without MPI, ours comes first.
        """
        profile, log = self._profile, self._folder / "logs/survey.log"
        arguments = (
            profile.interface or "",
            profile.device_variable,
            str(ports),
            json.dumps(self._request.kept),
            *self._request.paths,
        )
        argv = (*steps.srun(self._request.nodes), sys.executable, "-m", survey.__name__, *arguments)
        step = Child(Command(argv), log, inherit=_step_environment())
        try:
            for _ in range(SURVEY_SECONDS * 20):
                if step.poll():
                    break
                pause(0.05)
        finally:
            step.kill()
        lines = log.read_text(errors="replace").splitlines()
        nodes = [
            json.loads(x.removeprefix(survey.MARK)) for x in lines if x.startswith(survey.MARK)
        ]
        if len(nodes) != self._request.nodes:
            said = " ".join(line for line in lines if not line.startswith(survey.MARK))
            raise BackendError(f"not every node could run a step: {said[-1000:] or 'no answer'}")
        own = None if self._request.needs_mpi else os.environ.get("SLURMD_NODENAME")
        return sorted(nodes, key=lambda node: (node["node"] != own, node["index"]))


def _step_environment() -> dict[str, str]:
    """The batch step's own SLURM_NTASKS, SLURM_MEM_PER_CPU and the like would reshape a step."""
    env = {**commands.clean_environment(), "SLURM_JOB_ID": os.environ["SLURM_JOB_ID"]}
    return with_own_programs(env)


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
