"""Sends questions to their parsers: a short job with no GPU for each image and interpreter."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.orchestrator.checking.cache import CachedChecks
from infersweep.orchestrator.checking.errands import Errand, errands_in
from infersweep.orchestrator.checking.questions import Place, Question
from infersweep.orchestrator.inputs.templates import escape
from infersweep.orchestrator.model.plan import Job, Process
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.runners.engines import inquiry

TIME_LIMIT_SECONDS = 1200  # An image may have to be pulled first.

Asked = Mapping[Place, Sequence[Question]]


def ask(asked: Asked, cluster: Cluster, runs: Path) -> dict[Place, tuple[CachedChecks, str]]:
    """For each place, what it answered, and why it did not answer everything."""
    by_image: defaultdict[object, dict[Place, Sequence[Question]]] = defaultdict(dict)
    for place, own in asked.items():
        by_image[place.image, place.python][place] = own
    with errands_in(runs, cluster) as errands:
        parsers: dict[Place, tuple[Errand, str]] = {}
        for index, places in enumerate(by_image.values()):
            names = {place: f"parser-{number}" for number, place in enumerate(places)}
            processes = [_process(names[p], p, own, cluster) for p, own in places.items()]
            errand = errands.add(f"check-{index}", _like(places), processes, TIME_LIMIT_SECONDS)
            parsers |= {place: (errand, name) for place, name in names.items()}
        errands.run()
        return {place: _collect(*parsers[place], own) for place, own in asked.items()}


def _like(asked: Asked) -> Job:
    """The first of the jobs, with the mounts of all, since a set-up may need any."""
    jobs = [question.job for own in asked.values() for question in own]
    if not (options := [job.slurm for job in jobs if job.slurm]):
        return jobs[0]
    mounts = dict.fromkeys(mount for each in options for mount in each.mounts)
    return replace(jobs[0], slurm=replace(options[0], mounts=tuple(mounts)))


def _process(name: str, place: Place, own: Sequence[Question], cluster: Cluster) -> Process:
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
        for file in (inquiry.SCRIPT, AttemptFolder.answers_of(name), f"{name}.json")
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


def _collect(errand: Errand, name: str, asked: Sequence[Question]) -> tuple[CachedChecks, str]:
    releases, answers = inquiry.read(errand.folder.logs / AttemptFolder.answers_of(name))
    known = dict(zip((question.key for question in asked), answers, strict=False))
    return CachedChecks(releases, known), errand.why_unfinished(name)
