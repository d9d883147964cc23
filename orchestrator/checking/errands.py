"""Short jobs with no GPU, which run on the cluster before a run exists."""

import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from infersweep.backends.base import Backend, BackendError, JobRequest, NotNow, State, Submission
from infersweep.backends.errors import swallowing
from infersweep.orchestrator import checking
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.plan import Job, Process, Server
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.caches import kept_folders
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.records import Assignment
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.runners.server.signatures import exceptions

QUEUE_SECONDS = 300
CANCEL_SECONDS = 30


@dataclass
class Errand:
    folder: AttemptFolder
    request: JobRequest
    submission: Submission | None = None
    over: bool = False
    trouble: str = ""

    def why_unfinished(self, process: str) -> str:
        logs = (self.folder.log(log) for log in ("monitor", process))
        lines = [line for log in logs for line in tail(log) if not line.startswith("srun:")]
        *_, said = self.trouble, *lines, *exceptions(lines)
        why = (said if self.over else self.trouble) or "it gave no answer"
        return Secrets(self.request.secrets).mask(why)


class Errands:
    """Those that are sent together, each in its own folder of `run`."""

    def __init__(self, cluster: Cluster, run: RunFolder) -> None:
        self._cluster, self._run, self._id = cluster, run, uuid.uuid4().hex[:10]
        self._errands: list[Errand] = []

    def add(self, name: str, like: Job, processes: Sequence[Process], time_limit: float) -> Errand:
        """The errand gets the mounts and options of the job that it is `like`."""
        server = Server(tuple(processes), None, like.server.served_name, like.server.tokenizer)
        job, folder = replace(like, id=name, server=server, points=()), self._run.attempt(name, 1)
        request = request_for(job, self._cluster, self._id, 1)
        request = replace(
            request,
            kept=request.kept or kept_folders(like, self._cluster),
            module=checking.__name__,
            time_limit=time_limit,
            queue_limit=min(QUEUE_SECONDS, like.deadlines.queue),
            errand=True,
            withheld=like.server.secrets,
        )
        folder.make()
        storage.write(folder.assignment, Assignment(self._cluster, request, job))
        self._errands.append(errand := Errand(folder, request))
        return errand

    def run(self, tick: Callable[[], None] = lambda: None) -> None:
        """Returns once none is left on the cluster. `tick` is called after each look at them."""
        with closing(self._cluster.connect(self._run.path)) as backend:
            try:
                _follow(backend, self._errands, tick)
            finally:
                _call_off(backend, self._errands)


@contextmanager
def errands_in(runs: Path, cluster: Cluster) -> Iterator[Errands]:
    """Their folder is among the runs, since the nodes can see that folder."""
    made = not runs.exists()
    try:
        runs.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=".check-", dir=runs, ignore_cleanup_errors=True
        ) as tmp:
            yield Errands(cluster, RunFolder(Path(tmp).resolve()))
    except OSError as error:
        message = f"cannot hold a run ({error.strerror}); choose another folder with --runs"
        raise refuse(Where(str(runs)), message) from error
    finally:
        if made:
            with suppress(OSError):
                runs.rmdir()


def _follow(backend: Backend[Any], errands: Sequence[Errand], tick: Callable[[], None]) -> None:
    """Waits for the jobs. The queue's limit counts only the time in which none of them runs."""
    patience = min(errand.request.queue_limit for errand in errands)
    end = time.monotonic() + sum(patience + each.request.time_limit for each in errands)
    moved = time.monotonic()
    while time.monotonic() < min(end, moved + patience):
        for errand in (each for each in errands if not each.submission and not each.over):
            try:
                errand.submission = Submission(errand.request, backend.submit(errand.request))
                moved = time.monotonic()  # An image may have taken long to import.
            except NotNow as reason:
                errand.trouble = str(reason)
            except BackendError as error:
                errand.over, errand.trouble = True, str(error)
        if State.RUNNING in _poll(backend, errands):
            moved = time.monotonic()
        tick()
        if all(errand.over for errand in errands):
            return
        time.sleep(backend.poll_interval)
    for errand in (errand for errand in errands if not errand.over):
        errand.trouble = f"its job did not get done in time ({errand.trouble or 'no reason given'})"


def _poll(backend: Backend[Any], errands: Sequence[Errand]) -> set[State]:
    live = [(each, each.submission) for each in errands if each.submission and not each.over]
    statuses = backend.poll([submission for _, submission in live]) if live else {}
    for errand, _ in live:
        status = statuses[errand.request.name]
        errand.over, errand.trouble = status.state is State.ENDED, status.detail
    return {status.state for status in statuses.values()}


def _call_off(backend: Backend[Any], errands: Sequence[Errand]) -> None:
    """Cancels copies of the jobs, so that the originals keep their reasons."""
    left, end = [replace(errand) for errand in errands], time.monotonic() + CANCEL_SECONDS
    for errand in (each for each in left if not each.submission and not each.over):
        # It may have gone out, and left no handle.
        with swallowing(NotNow, BackendError, doing="looking for an errand"):
            if handle := backend.find(errand.request):
                errand.submission = Submission(errand.request, handle)
    while live := [each.submission for each in left if each.submission and not each.over]:
        backend.cancel(live)
        if time.monotonic() > end:
            return
        time.sleep(backend.poll_interval)
        _poll(backend, left)
