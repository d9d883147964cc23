"""The distinct commands of a sweep, and the environments that have to judge them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.lint.linter import subjects_of
from infersweep.orchestrator.lint.subject import Subject
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job, Process
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.processes import serve
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.runners.engines import inquiry
from infersweep.runners.launch import Role

# Variables that decide which code is imported.
_LOADING = re.compile(r"PATH$|^PYTHON(HOME|USERBASE|NOUSERSITE)$|^LD_|PLUGINS$")


@dataclass(frozen=True)
class Place:
    """A program, and all that decides which release of it is found."""

    program: str
    image: str | None
    setup: tuple[str, ...]
    loading: tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Question:
    """One process of a `job`. A router has no `role`, and a user's own command no `place`.

    `variables` are those of the recipe that look meant for an engine.
    """

    subject: Subject
    job: Job
    process: Process
    role: Role | None
    place: Place | None
    argv: tuple[str, ...]
    env: Mapping[str, str]
    variables: tuple[str, ...]

    @cached_property
    def key(self) -> str:
        return digest(self.argv, self.env, self.variables)


def questions(drafts: Sequence[Draft], cluster: Cluster, jobs: Sequence[Job]) -> Iterator[Question]:
    """Of each launch that is in one of the jobs. The workers of a role are alike, but not seats."""
    by_server = {digest(job.server): job for job in jobs}
    for subject in subjects_of(drafts, cluster):
        if job := by_server.get(digest(serve(subject.launch, subject.recipe, cluster))):
            for process in job.server.processes:
                if process.worker == 0 or process.role == "router":
                    yield _question(subject, job, process, cluster)


def _question(subject: Subject, job: Job, process: Process, cluster: Cluster) -> Question:
    worker = next((worker for worker in subject.workers if worker.role == process.role), None)
    env = {name: _with_stand_ins(value) for name, value in process.env.items()}
    env.pop(cluster.device_variable, None)
    program, argv = inquiry.split(process.argv) or (None, ())
    loading = tuple((name, value) for name, value in env.items() if _LOADING.search(name))
    image = process.image if cluster.runs_images else None
    place = Place(program, image, process.setup, loading) if program else None
    typed = worker.env if worker else ()
    return Question(
        *(subject, job, process, worker.role if worker else None, place),
        argv=tuple(map(_with_stand_ins, argv)),
        env=env,
        variables=tuple(name for name in typed if name.startswith(inquiry.ENGINE_PREFIXES)),
    )


def _with_stand_ins(text: str) -> str:
    """For what only an allocation knows. The parser is asked in the folder of the files."""

    def stand_in(name: str) -> str:
        if name.endswith("port"):
            return str(20000 + int(digest(name.rpartition(".")[2]), 16) % 10000)
        return "127.0.0.1" if name.endswith("host") else "." if name in ("scratch", "tmp") else name

    return templates.fill(text, stand_in, last=True)
