"""Sends questions to their parsers: a short job with no GPU for each image."""

import json
import tempfile
import time
import uuid
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from infersweep.backends.base import Backend, BackendError, JobRequest, NotNow, State, Submission
from infersweep.backends.errors import swallowing
from infersweep.orchestrator import checking
from infersweep.orchestrator.checking.cache import CachedChecks
from infersweep.orchestrator.checking.questions import Place, Question
from infersweep.orchestrator.inputs.templates import escape
from infersweep.orchestrator.model.plan import Process, Server
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.records import Assignment
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.runners.engines import inquiry
from infersweep.runners.server.signatures import exceptions

QUEUE_SECONDS = 300
TIME_LIMIT_SECONDS = 1200  # An image may have to be pulled first.
CANCEL_SECONDS = 30

Asked = Mapping[Place, Sequence[Question]]


@dataclass
class _ParserJob:
    folder: AttemptFolder
    request: JobRequest
    places: Sequence[Place]
    submission: Submission | None = None
    over: bool = False
    trouble: str = ""


def ask(asked: Asked, cluster: Cluster, runs: Path) -> dict[Place, tuple[CachedChecks, str]]:
    """For each place, what it answered, and why it did not answer everything."""
    by_image: defaultdict[str | None, dict[Place, Sequence[Question]]] = defaultdict(dict)
    for place, own in asked.items():
        by_image[place.image][place] = own
    with tempfile.TemporaryDirectory(prefix=".check-", dir=runs, ignore_cleanup_errors=True) as tmp:
        run, name = RunFolder(Path(tmp).resolve()), uuid.uuid4().hex[:10]
        errands = [
            _prepare(run, name, f"check-{index}", own, cluster)
            for index, own in enumerate(by_image.values())
        ]
        with closing(cluster.connect(run.path)) as backend:
            try:
                _follow(backend, errands)
            finally:
                _call_off(backend, errands)
        secrets = Secrets(cluster.secrets)
        return {
            place: (known, secrets.mask(trouble))
            for errand in errands
            for place, known, trouble in _collect(errand, asked)
        }


def _prepare(run: RunFolder, run_id: str, name: str, asked: Asked, cluster: Cluster) -> _ParserJob:
    folder, like = run.attempt(name, 1), next(iter(asked.values()))[0].job
    processes = tuple(
        _process(f"parser-{index}", place, own, folder, cluster)
        for index, (place, own) in enumerate(asked.items())
    )
    server = Server(processes, None, like.server.served_name, like.server.tokenizer)
    job = replace(like, id=name, server=server, points=())
    if own := [q.job.slurm for each in asked.values() for q in each if q.job.slurm]:
        mounts = dict.fromkeys(mount for each in own for mount in each.mounts)
        job = replace(job, slurm=replace(own[0], mounts=tuple(mounts)))  # Set-up may need any.
    request = replace(
        request_for(job, cluster, run_id, 1),
        module=checking.__name__,
        time_limit=TIME_LIMIT_SECONDS,
        queue_limit=min(QUEUE_SECONDS, like.deadlines.queue),
        errand=True,
        withheld=like.server.secrets,
    )
    folder.make()
    storage.write(folder.assignment, Assignment(cluster, request, job))
    return _ParserJob(folder, request, list(asked))


def _process(
    name: str, place: Place, own: Sequence[Question], folder: AttemptFolder, cluster: Cluster
) -> Process:
    listed = [{"argv": q.argv, "env": q.env, "variables": q.variables} for q in own]
    asked = {"program": place.program, "package": inquiry.PROGRAMS[place.program]}
    files = {
        inquiry.SCRIPT: inquiry.script(),
        f"{name}.json": json.dumps({**asked, "questions": listed}),
        **{file: "{}" for question in own for file in question.process.files},
    }
    program = escape(cluster.programs.get(place.program, place.program))
    script, answers, questions = (
        f"${{scratch}}/{file}"
        for file in (inquiry.SCRIPT, folder.answers(name).name, f"{name}.json")
    )
    env = {**own[0].env, cluster.device_variable: ""}
    return Process(
        *(name, "parser", 0, 0, ()),
        argv=("${python}", script, "parse", program, answers, questions),
        env={variable: escape(value) for variable, value in env.items()},
        stage=0,
        image=own[0].process.image,
        files={file: escape(text) for file, text in files.items()},
        setup=place.setup,
    )


def _follow(backend: Backend[Any], errands: Sequence[_ParserJob]) -> None:
    """Waits for the jobs. The queue's limit counts only the time in which none of them runs."""
    patience = min(errand.request.queue_limit for errand in errands)
    end = time.monotonic() + (patience + TIME_LIMIT_SECONDS) * len(errands)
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
        if all(errand.over for errand in errands):
            return
        time.sleep(backend.poll_interval)
    for errand in (errand for errand in errands if not errand.over):
        errand.trouble = f"its job did not get done in time ({errand.trouble or 'no reason given'})"


def _poll(backend: Backend[Any], errands: Sequence[_ParserJob]) -> set[State]:
    live = [(each, each.submission) for each in errands if each.submission and not each.over]
    statuses = backend.poll([submission for _, submission in live]) if live else {}
    for errand, _ in live:
        status = statuses[errand.request.name]
        errand.over, errand.trouble = status.state is State.ENDED, status.detail
    return {status.state for status in statuses.values()}


def _call_off(backend: Backend[Any], errands: Sequence[_ParserJob]) -> None:
    """Cancels copies of the jobs, so that the originals keep their reasons."""
    left, end = [replace(errand) for errand in errands], time.monotonic() + CANCEL_SECONDS
    for errand in (each for each in left if not each.submission and not each.over):
        # It may have gone out, and left no handle.
        with swallowing(NotNow, BackendError, doing="looking for a parser's job"):
            if handle := backend.find(errand.request):
                errand.submission = Submission(errand.request, handle)
    while live := [each.submission for each in left if each.submission and not each.over]:
        backend.cancel(live)
        if time.monotonic() > end:
            return
        time.sleep(backend.poll_interval)
        _poll(backend, left)


def _collect(errand: _ParserJob, asked: Asked) -> Iterator[tuple[Place, CachedChecks, str]]:
    for index, place in enumerate(errand.places):
        name = f"parser-{index}"
        releases, answers = inquiry.read(errand.folder.logs / errand.folder.answers(name).name)
        keys = (question.key for question in asked[place])
        logs = (errand.folder.log(log) for log in ("monitor", name))
        lines = [line for log in logs for line in tail(log) if not line.startswith("srun:")]
        *_, said = errand.trouble, *lines, *exceptions(lines)
        known = CachedChecks(releases, dict(zip(keys, answers, strict=False)))
        yield place, known, (said if errand.over else errand.trouble) or "it gave no answer"
