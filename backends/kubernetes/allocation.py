"""Inside the monitor's pod: gathers a pod for each process, all or none."""

import inspect
import itertools
import os
import random
import shlex
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from infersweep.backends import masking, ports
from infersweep.backends.base import (
    IMAGE_PYTHON,
    NO_SUCH_PATH,
    Address,
    Allocation,
    BackendError,
    Cause,
    Command,
    Exit,
    Handle,
    JobRequest,
    NotNow,
    Pause,
    Slot,
)
from infersweep.backends.errors import swallowing
from infersweep.backends.kubernetes import manifests, pods
from infersweep.backends.kubernetes.api import KubernetesApi, Refusal
from infersweep.backends.kubernetes.manifests import JOB_LABEL, RUN_LABEL, SLOT_LABEL, Object
from infersweep.backends.kubernetes.profile import KubernetesProfile
from infersweep.backends.kubernetes.relay import relay
from infersweep.backends.mounts import make_folders

POLL_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30.0


class _NoRoom(Exception):
    """Not all of the job has room now."""


def longest_backoff(tries: int, queue_limit: float) -> float:
    """A job must not sleep through the time that it may wait."""
    return min(MAX_BACKOFF_SECONDS, 4.0 * tries, max(POLL_SECONDS, queue_limit / 4))


class KubernetesAllocation(Allocation):
    def __init__(self, profile: KubernetesProfile, folder: Path, request: JobRequest) -> None:
        self._profile, self._folder, self._request = profile, folder, request
        self._api = KubernetesApi(profile, in_cluster=True)
        self._selector = f"{JOB_LABEL}={request.name},{SLOT_LABEL}"
        self._round = 0
        self.pods: dict[str, Object] = {}

    def reserve(self, pause: Pause) -> Mapping[str, Address]:
        slots = self._request.slots
        if not slots:
            return {}
        (self._folder / "scratch").chmod(0o777)  # A server's image may have a user of its own.
        new = [folder for folder in self._request.kept if not Path(folder).exists()]
        if can_keep := make_folders(new):
            for folder in new:
                Path(folder).chmod(0o777)
        for self._round in itertools.count(1):
            try:
                self._create(pause)
                self._gather(pause)
                break
            except _NoRoom as reason:
                while not self._release():
                    pause(POLL_SECONDS, str(reason))
                # At random, so that two jobs which took half each do not meet again.
                longest = longest_backoff(self._round, self._request.queue_limit)
                pause(random.uniform(0.25, 1) * longest, str(reason))
        threading.Thread(target=self._follow, daemon=True).start()
        # On the host's network a port may turn out to be taken, and the server then says so.
        free = itertools.cycle(random.sample(ports.BLOCKS, len(ports.BLOCKS)))
        return {
            slot.name: Address(
                host=self.pods[slot.name]["status"]["podIP"],
                ports={label: next(free) for label in slot.ports},
                python=sys.executable if self._is_ours(slot) else IMAGE_PYTHON,
                node=self.pods[slot.name]["spec"]["nodeName"],
                node_host=self.pods[slot.name]["status"].get("hostIP"),
                can_keep=can_keep,
            )
            for slot in slots
        }

    def start(self, slot: Slot, command: Command, log: Path) -> Handle:
        """The log goes straight to the storage, where no rotation, outage or deletion loses it."""
        log.touch()
        log.chmod(0o666)
        quote = shlex.quote
        lines = [f"echo The log is {quote(str(log))}", f"exec >>{quote(str(log))} 2>&1"]
        lines += [f"export {name}={quote(value)}" for name, value in command.env.items()]
        if self._is_ours(slot):
            lines.append(f'export PATH="$PATH":{quote(str(Path(sys.executable).parent))}')
        for path in map(quote, self._request.paths if slot.gpus else ()):
            lines.append(f"[ -e {path} ] || {{ echo {quote(NO_SUCH_PATH)} {path}; exit 1; }}")
        if command.cwd:
            lines.append(f"[ ! -d {quote(command.cwd)} ] || cd {quote(command.cwd)}")
        script = Path(manifests.launch_script(self._request, slot))
        lines += self._masking(slot, command)
        draft = script.with_suffix(".draft")
        draft.write_text("\n".join([*lines, f"exec {shlex.join(command.with_companion)}", ""]))
        draft.rename(script)
        return _PodProcess(self, slot.name)

    def close(self) -> None:
        """If the API stays away, the pods go with their Job."""
        if not self._round:
            return
        with swallowing(NotNow, Refusal, doing="saving the pods' last state"):
            text = pods.account(
                self._request.name, list(self.pods.values()), self._api.items("event")
            )
            (self._folder / "logs/pods.log").write_text(text)
        for _ in range(20):
            if self._release():
                return
            time.sleep(POLL_SECONDS)

    def waits_for_its_run(self) -> bool:
        running: dict[str, bool] = {}
        with swallowing(NotNow, Refusal, doing="looking for the run's other jobs"):
            selector = f"{RUN_LABEL}={self._request.run},{SLOT_LABEL}"
            for pod in self._api.items("pod", label_selector=selector):
                job = pod["metadata"]["labels"][JOB_LABEL]
                running[job] = running.get(job, True) and pods.is_running(pod)
        return any(all_run for job, all_run in running.items() if job != self._request.name)

    def directions(self, host: str, port: int) -> str:
        relay(host, port)
        profile = self._profile
        context = ["--context", profile.context] if profile.context else []
        forward = ["port-forward", f"job/{self._request.name}", str(port)]
        return shlex.join(["kubectl", *context, "--namespace", profile.namespace, *forward])

    def _is_ours(self, slot: Slot) -> bool:
        return slot.image in (None, self._profile.runner_image)

    def _masking(self, slot: Slot, command: Command) -> list[str]:
        """Lines of shell that run the command with its secrets masked, if the image can."""
        names = (*self._request.secrets, *self._profile.secret_refs)
        if not masking.values_of(names):
            return []
        python = sys.executable if self._is_ours(slot) else IMAGE_PYTHON
        argv = (python, "-c", inspect.getsource(masking), ",".join(names), *command.with_companion)
        return [
            f"! command -v {shlex.quote(python)} >/dev/null || exec {shlex.join(argv)}",
            "echo With no python3 in the image, secrets are masked only once the job has ended.",
        ]

    def _create(self, pause: Pause) -> None:
        totals = {self._profile.gpu_resource: self._request.gpus, "pods": len(self._request.slots)}
        owner = os.environ[manifests.OWNER_VARIABLE]
        for slot in self._request.slots:
            pod = manifests.server_pod(self._profile, self._request, slot, owner, self._round)
            while True:
                try:
                    self._api.create("pod", pod)
                    break
                except NotNow as outage:
                    pause(POLL_SECONDS, str(outage))
                except Refusal as refusal:
                    raise _NoRoom(pods.why_refused(str(refusal), totals)) from refusal

    def _gather(self, pause: Pause) -> None:
        whole = time.monotonic()  # when the job last held all of its GPUs, or none
        reason = ""
        while True:
            pause(POLL_SECONDS / 2, reason)
            try:
                self._look()
                waiting = [pod for pod in self.pods.values() if not pods.is_running(pod)]
                events = [
                    event
                    for each in pods.telling_reasons(self._profile, waiting)
                    for event in self._api.items("event", field_selector=f"reason={each}")
                ]
            except NotNow as outage:
                reason = str(outage)
                continue
            for slot in self._request.slots:
                if exit := pods.ending(self.pods.get(slot.name)):
                    if exit.cause is Cause.PREEMPTED:
                        raise _NoRoom(f"{slot.name} {exit.detail}")
                    raise BackendError(f"{slot.name} {exit.detail or 'ended unasked'}", exit.cause)
            if not waiting:
                return
            waiting.sort(key=pods.is_unschedulable)
            *_, reason = (pods.why_waiting(self._profile, pod, events) for pod in waiting)
            holds = (
                self.pods[s.name]["spec"].get("nodeName") for s in self._request.slots if s.gpus
            )
            if not (pods.is_unschedulable(waiting[-1]) and any(holds)):
                whole = time.monotonic()
            elif time.monotonic() - whole > pods.patience(self._profile, waiting, events):
                raise _NoRoom(reason)

    def _look(self) -> None:
        found = self._api.items("pod", label_selector=self._selector)
        current = (pod for pod in found if pod["metadata"]["name"].endswith(f"-{self._round}"))
        self.pods = {pod["metadata"]["labels"][SLOT_LABEL]: pod for pod in current}

    def _follow(self) -> None:
        while True:
            time.sleep(POLL_SECONDS)
            # An API server that has just started also refuses, until it has read its roles.
            with swallowing(NotNow, Refusal, doing="following the pods"):
                self._look()

    def _release(self) -> bool:
        with swallowing(NotNow, Refusal, doing="deleting the pods"):
            self._api.call("delete_collection", "pod", label_selector=self._selector)
            return True
        return False


class _PodProcess:
    """Stopping is left to `close`, which first saves what would go with the pod."""

    def __init__(self, allocation: KubernetesAllocation, name: str) -> None:
        self._allocation, self._name = allocation, name
        self._stopped = False

    def poll(self) -> Exit | None:
        return Exit(0) if self._stopped else pods.ending(self._allocation.pods.get(self._name))

    def terminate(self) -> None:
        self._stopped = True

    kill = terminate
