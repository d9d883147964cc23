"""The distinct commands of a sweep, who has to judge each, and what their answers mean."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.inputs.errors import Problem, Remark, Where
from infersweep.orchestrator.lint.linter import subjects_of
from infersweep.orchestrator.lint.subject import Subject
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job, Process
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.processes import serve
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.runners.engines import inquiry
from infersweep.runners.engines.inquiry import ParserReply
from infersweep.runners.flags import flag_name
from infersweep.runners.launch import Role

# Variables that decide which code is imported.
_LOADING = re.compile(r"PATH$|^PYTHON(HOME|USERBASE|NOUSERSITE)$|^LD_|PLUGINS$")
_UNKNOWN = re.compile(r"(?:unrecognized arguments|No such option|ambiguous option):? (.*)", re.S)
_FLAG = re.compile(r"(?<![\w-])--[\w.-]*\w")
_UNTYPED = Where("")
MAX_SAID = 600


@dataclass(frozen=True)
class Place:
    """A program, and all that decides which release of it is found."""

    program: str
    image: str | None
    setup: tuple[str, ...]
    loading: tuple[tuple[str, str], ...]
    python: str | None = None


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
    """A question for each launch of the jobs.

    A role's workers are alike, but their seats are not.
    """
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
    python = cluster.python_of(job.engine)
    place = Place(program, image, process.setup, loading, python) if program else None
    typed = worker.env if worker else ()
    return Question(
        *(subject, job, process, worker.role if worker else None, place),
        argv=tuple(map(_with_stand_ins, argv)),
        env=env,
        variables=tuple(name for name in typed if name.startswith(inquiry.ENGINE_PREFIXES)),
    )


def _with_stand_ins(text: str) -> str:
    """The text, with made-up values for what only an allocation knows."""

    def stand_in(name: str) -> str:
        if name.endswith("port"):
            return str(20000 + int(digest(name.rpartition(".")[2]), 16) % 10000)
        return "127.0.0.1" if name.endswith("host") else "." if name in ("scratch", "tmp") else name

    return templates.fill(text, stand_in, last=True)


def problems(question: Question, answer: ParserReply, judge: str) -> Iterator[Problem]:
    """`judge` is the program and its release."""
    subject, role = question.subject, question.role
    for name, advice in answer.removed.items():
        yield Problem(subject.where(role, name), f"{judge} refuses `{name}`; {advice}")
    if answer.objection is None:
        return
    said = " ".join(answer.objection.split())
    given = [flag_name(word) for word in question.argv if _FLAG.fullmatch(word)]
    unknown = _UNKNOWN.search(said)
    # Beside an unknown flag, a parser may name those of its own that could have been meant.
    real = set(map(flag_name, answer.flags)) if unknown else set()
    mentioned = map(flag_name, _FLAG.findall(unknown[1] if unknown else said))
    named = [name for name in mentioned if name not in real]
    # A flag with a dot sets one key of the flag before the dot.
    blamed = [flag for name in named for flag in given if name in (flag, flag.partition(".")[0])]
    for flag in (blamed if unknown else blamed[:1]) or [""]:
        where = subject.where(role, flag, flag.removeprefix("no-"), default=_UNTYPED)
        if unknown and flag:
            message = f"{judge} has no flag `--{flag}`; {_nearest(flag, answer.flags)}"
        else:
            message = f"{judge} rejects its command: {said[:MAX_SAID]}"
        if flag and where is _UNTYPED:
            message += f" (`--{flag}` is derived; `{flag}: false` in `args` leaves it out)"
        yield Problem(subject.topology if where is _UNTYPED else where, message)


def unread(question: Question, answer: ParserReply, judge: str) -> Iterator[Remark]:
    for name in answer.unread:
        where = question.subject.where(question.role, name)
        yield Remark("unread-variable", where, f"{judge} does not read `{name}`")


def absent(question: Question, place: Place) -> Problem:
    where = question.subject.file.where("engine" if question.role else "router")
    fix = "name an image that has it" if place.image else "install it, or set `engine_python`"
    there = f"in {place.image}" if place.image else "where the jobs run"
    return Problem(where, f"{place.program} is not installed {there}; {fix}")


def unchecked(question: Question, what: str, why: str) -> Remark:
    file = question.subject.file
    where = file.where("engine" if question.role else "router")
    return Remark("not-checked", where, f"could not check {what}: {why}")


def _nearest(flag: str, known: Sequence[str]) -> str:
    names = sorted({flag_name(each) for each in known if each.startswith("--")})
    longer = [name for name in names if name.startswith(flag)]
    near = difflib.get_close_matches(flag, longer or names, n=1, cutoff=0 if longer else 0.5)
    return f"the nearest is `--{near[0]}`" if near else "none is near it, so remove it"
