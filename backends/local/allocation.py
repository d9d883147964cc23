"""Inside a job on this machine: each process is a child of the monitor, or a container."""

import os
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from infersweep.backends import leftovers, masking, ports
from infersweep.backends.base import (
    IMAGE_PYTHON,
    Address,
    Allocation,
    Command,
    Handle,
    JobRequest,
    Pause,
    Slot,
)
from infersweep.backends.child import Child
from infersweep.backends.local import keeper
from infersweep.backends.local.containers import Container, Containers
from infersweep.backends.local.profile import LocalProfile
from infersweep.backends.local.runtime import runtime_of
from infersweep.backends.mounts import make_folders

LOOPBACK = "127.0.0.1"


def devices_of(slot: Slot, slots: Sequence[Slot], devices: Sequence[str]) -> list[str]:
    """All planned nodes are this machine, and their GPUs are the job's `devices` in order."""
    planned = sorted((each.node, gpu) for each in slots for gpu in each.gpus)
    given = dict(zip(planned, devices, strict=False))
    return [given[slot.node, gpu] for gpu in slot.gpus if (slot.node, gpu) in given]


class LocalAllocation(Allocation):
    def __init__(
        self, profile: LocalProfile, folder: Path, request: JobRequest, devices: Sequence[str]
    ) -> None:
        self._profile, self._folder, self._request = profile, folder, request
        self._devices = devices
        self._can_keep = make_folders(request.kept)
        self._held = ExitStack()

    @cached_property
    def _containers(self) -> Containers:
        profile, kept = self._profile, self._request.kept if self._can_keep else ()
        return Containers(
            runtime_of(profile), profile, self._request, self._folder, self._devices, kept
        )

    def reserve(self, pause: Pause) -> Mapping[str, Address]:
        return {
            slot.name: Address(
                host=LOOPBACK,
                ports={label: ports.claim(LOOPBACK, self._held) for label in slot.ports},
                python=IMAGE_PYTHON if self._profile.contains(slot) else sys.executable,
                can_keep=self._can_keep,
            )
            for slot in self._request.slots
        }

    def start(self, slot: Slot, command: Command, log: Path) -> Handle:
        own = devices_of(slot, self._request.slots, self._devices)
        masked = masking.values_of(self._request.secrets)
        if self._profile.contains(slot):
            return Container(self._containers.command(slot, command, own), log, masked)
        if tmp := os.environ.get(keeper.TMP_VARIABLE):
            command = replace(command, env={**leftovers.temporary(tmp), **command.env})
        if self._devices:
            visible = {self._profile.device_variable: ",".join(own)}
            command = replace(command, env={**command.env, **visible})
        child = Child(command, log, masked=masked)
        if command.companion:
            beside = Command((*command.companion, str(child.pid)), command.env)
            self._held.callback(Child(beside, Path(os.devnull)).kill)
        return child

    def close(self) -> None:
        self._held.close()
