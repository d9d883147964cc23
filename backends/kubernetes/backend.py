"""On the user's machine: submit, poll and cancel."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path

from infersweep.backends.base import (
    NO_MPI,
    Allocation,
    Backend,
    BackendError,
    Cause,
    JobRequest,
    JobStatus,
    NotNow,
    State,
    Submission,
)
from infersweep.backends.doctor import Check, Need
from infersweep.backends.errors import swallowing
from infersweep.backends.kubernetes import doctor, manifests, pods, rbac
from infersweep.backends.kubernetes.allocation import KubernetesAllocation
from infersweep.backends.kubernetes.api import KubernetesApi, Refusal
from infersweep.backends.kubernetes.manifests import (
    ACCOUNT,
    JOB_LABEL,
    RUN_LABEL,
    SLOT_LABEL,
    Object,
)
from infersweep.backends.kubernetes.profile import KubernetesProfile
from infersweep.backends.kubernetes.transfer import Transfer

_NO_NAMESPACE = re.compile(r'^namespaces "\S+" not found|namespace \S+ because it is being termin')
_Judge = Callable[[JobRequest, Object | None, list[Object]], JobStatus]


class KubernetesBackend(Backend[KubernetesProfile]):
    def __init__(self, profile: KubernetesProfile, root: Path) -> None:
        super().__init__(profile, root)
        self.poll_interval = profile.poll_interval
        self._api = KubernetesApi(profile)
        self._transfer = Transfer(profile, self._api, root)
        self._events: list[Object] | None = None

    @cached_property
    def _gpus(self) -> list[int] | None:
        return pods.capacity(self.profile, self._api)

    def objection(self, request: JobRequest) -> str | None:
        if request.needs_mpi:
            return NO_MPI
        try:
            gpus = self._gpus
        except NotNow as error:
            return str(error)
        if gpus is None or self.profile.autoscaled or pods.fits(request, gpus):
            return None
        has = f"{len(gpus)} nodes have {sum(gpus)} {self.profile.gpu_resource}"
        return f"it never fits: it needs {request.gpus} GPUs, and the {has}"

    def render(self, request: JobRequest) -> str:
        job = manifests.monitor_job(self.profile, request, self.profile.service_account or ACCOUNT)
        servers = (manifests.server_pod(self.profile, request, s, "UID", 1) for s in request.slots)
        return manifests.as_yaml([job, *servers])

    def examine(self, needs: Sequence[Need]) -> Iterator[Check]:
        return doctor.examine(self.profile, self._api, self._transfer, needs)

    def submit(self, request: JobRequest) -> str:
        if handle := self.find(request):
            return handle
        self._transfer.push(request.run, request.folder, request.inputs)
        account = self.profile.service_account or ACCOUNT
        if not self.profile.service_account and not self._api.read("service_account", account):
            account = request.name
        self._note(request).write_text("{}")
        job = self._api.call(
            "create", "job", body=manifests.monitor_job(self.profile, request, account)
        )
        return self._release(request, job)

    def find(self, request: JobRequest) -> str | None:
        if not self._note(request).exists():
            return None  # It is written before the first try.
        if job := self._api.read("job", request.name):
            return self._release(request, job)
        self._transfer.pull(request.run, [request.folder])
        return request.name if (self.root / request.folder / "logs/monitor.log").exists() else None

    def poll(self, jobs: Sequence[Submission]) -> Mapping[str, JobStatus]:
        return self._fetching(jobs, self._status)

    def look(self, jobs: Sequence[Submission]) -> Mapping[str, JobStatus]:
        return self._fetching(jobs, self._seen)

    def _fetching(self, jobs: Sequence[Submission], status: _Judge) -> Mapping[str, JobStatus]:
        requests = [job.request for job in jobs]
        try:
            found, owned = self._list(requests)
            statuses = {r.name: status(r, found.get(r.name), owned[r.name]) for r in requests}
            for state in (State.RUNNING, State.ENDED):
                if folders := [r.folder for r in requests if statuses[r.name].state is state]:
                    self._transfer.pull(requests[0].run, folders, final=state is State.ENDED)
        except (NotNow, BackendError) as error:
            if isinstance(error, Refusal) and _NO_NAMESPACE.search(str(error)):
                known = JobStatus(State.ENDED, str(error), Cause.CANCELLED)
            else:
                cause = error.cause if isinstance(error, BackendError) else None
                known = JobStatus(State.UNKNOWN, str(error), cause)
            return {request.name: known for request in requests}
        return statuses

    def cancel(self, jobs: Sequence[Submission]) -> None:
        """A monitor that runs is asked to stop, so that it saves what its pods have to say."""
        requests = [job.request for job in jobs]
        with swallowing(NotNow, Refusal, doing="cancelling jobs"):
            found, owned = self._list(requests)
            for request in (request for request in requests if request.name in found):
                with swallowing(OSError, doing="noting that a job is cancelled"):
                    self._conclude(request, JobStatus(State.ENDED, cause=Cause.CANCELLED), [])
                if monitor := _monitor(owned[request.name]):
                    self._api.delete("pod", monitor["metadata"]["name"])
                else:
                    self._api.delete("job", request.name)

    def allocation(self, request: JobRequest) -> Allocation:
        return KubernetesAllocation(self.profile, self.root / request.folder, request)

    def close(self) -> None:
        self._transfer.close()

    def _release(self, request: JobRequest, job: Object) -> str:
        """Create what a suspended Job owns, and let it start."""
        if not job["spec"].get("suspend"):
            return request.name
        owner = job["metadata"]["uid"]
        names = [name for name in request.secrets if name not in self.profile.secret_refs]
        if unset := next((name for name in names if name not in os.environ), None):
            self._api.delete("job", request.name)
            raise BackendError(f"the variable {unset} is not set; export it", Cause.REFUSED)
        try:
            if job["spec"]["template"]["spec"]["serviceAccountName"] == request.name:
                metadata = manifests.owned_by(request.name, request, owner)
                for each in rbac.monitor_objects(self.profile, metadata):
                    self._api.create(re.sub("(?<=.)([A-Z])", r"_\1", each["kind"]).lower(), each)
            if values := {name: os.environ[name] for name in names}:
                self._api.create("secret", manifests.secret(request, owner, values))
            self._api.call("patch", "job", name=request.name, body={"spec": {"suspend": False}})
        except Refusal as refusal:
            self._api.delete("job", request.name)
            message = f"{refusal}; have what `infersweep rbac` prints applied"
            raise BackendError(message, Cause.REFUSED) from refusal
        return request.name

    def _list(
        self, requests: Sequence[JobRequest]
    ) -> tuple[dict[str, Object], defaultdict[str, list[Object]]]:
        """Jobs and their pods by name, in two calls however many there are."""
        owned: defaultdict[str, list[Object]] = defaultdict(list)
        if not requests:
            return {}, owned
        selector = f"{RUN_LABEL}={requests[0].run}"
        found = self._api.items("job", label_selector=selector)
        for pod in self._api.items("pod", label_selector=selector):
            owned[pod["metadata"]["labels"][JOB_LABEL]].append(pod)
        self._events = None
        return {job["metadata"]["name"]: job for job in found}, owned

    def _all_events(self) -> list[Object]:
        """Once a poll, and only if they are needed."""
        if self._events is None:
            self._events = self._api.items("event")
        return self._events

    def _status(self, request: JobRequest, job: Object | None, owned: list[Object]) -> JobStatus:
        """A Job that has ended is deleted, with what it owns."""
        if job is None:
            return self._seen(request, None, owned)
        if (status := self._of_job(job, owned)).state is not State.ENDED:
            return status
        self._conclude(request, status, owned)
        self._api.delete("job", request.name)
        # A Job that had no pod yet may have got one since the listing.
        return self._seen(request, None, owned) if _monitor(owned) else JobStatus(State.RUNNING)

    def _seen(self, request: JobRequest, job: Object | None, owned: list[Object]) -> JobStatus:
        """A job has not ended while one of its pods is left."""
        status = self._conclusion(request) if job is None else self._of_job(job, owned)
        if status.state is not State.ENDED or all(map(pods.is_over, owned)):
            return status
        stuck = job is not None and status.cause is not None  # as on an image that cannot be pulled
        return JobStatus(State.PENDING if stuck else State.RUNNING, status.detail)

    def _of_job(self, job: Object, owned: list[Object]) -> JobStatus:
        """Whatever its pods still hold."""
        monitor = _monitor(owned)
        failed = pods.condition(job, "FailureTarget", "True") or pods.condition(
            job, "Failed", "True"
        )
        if failed and failed.get("reason") == "DeadlineExceeded":
            return JobStatus(State.ENDED, "DeadlineExceeded", Cause.TIME_LIMIT)
        if monitor and "running" in pods.state(monitor):
            return JobStatus(State.RUNNING)
        if (monitor or failed) and (exit := pods.ending(monitor)):
            detail = f"the monitor's pod {exit.detail or f'exited with status {exit.code}'}"
            return JobStatus(State.ENDED, detail, exit.cause)
        try:
            reason = pods.why_not_started(self.profile, job, owned, self._all_events())
        except BackendError as error:
            return JobStatus(State.ENDED, str(error), error.cause)
        return JobStatus(State.PENDING, reason)

    def _note(self, request: JobRequest) -> Path:
        return self.root / request.folder / "kubernetes.json"

    def _conclude(self, request: JobRequest, status: JobStatus, owned: Sequence[Object]) -> None:
        """Keep the first reason, and the events, since both go with the Job."""
        note = self._note(request)
        if not self._noted(request):
            text = pods.account(request.name, owned, self._all_events())
            (self.root / request.folder / "logs/events.log").write_text(text)
            draft = note.with_name(f".kubernetes.{os.getpid()}")
            draft.write_text(json.dumps({"detail": status.detail, "cause": status.cause}))
            draft.replace(note)

    def _noted(self, request: JobRequest) -> dict[str, str]:
        with swallowing(ValueError, doing="reading why a job ended"):
            return dict(json.loads(self._note(request).read_bytes()))
        return {}

    def _conclusion(self, request: JobRequest) -> JobStatus:
        note = self._noted(request)
        cause = Cause(note["cause"]) if note.get("cause") else None
        return JobStatus(State.ENDED, note.get("detail", "its Job is gone"), cause)


def _monitor(owned: Sequence[Object]) -> Object | None:
    return next((pod for pod in owned if SLOT_LABEL not in pod["metadata"]["labels"]), None)
