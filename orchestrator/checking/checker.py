"""The check by the engines and the clients themselves, as `run`, `serve` and `doctor` make it."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from infersweep.orchestrator.checking import cache, clients, parser_jobs
from infersweep.orchestrator.checking.cache import CachedChecks
from infersweep.orchestrator.checking.digests import pinned, pulled
from infersweep.orchestrator.checking.questions import (
    Place,
    Question,
    absent,
    problems,
    questions,
    unchecked,
    unread,
)
from infersweep.orchestrator.inputs.errors import InputError, Problem, Remark
from infersweep.orchestrator.lint.linter import Finding, finding_of
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.recipe.cluster import Cluster, LocalCluster
from infersweep.runners.engines import inquiry
from infersweep.runners.releases import is_known

_log = logging.getLogger(__name__)

Say = Callable[[str], None]
Warn = Callable[[Sequence[Finding]], None]
_log_findings: Warn = partial(_log.info, "%s")
# A recipe, by its source and its name.
RecipeKey = tuple[str, str]


@dataclass
class Verdicts:
    """`accepted` names the programs that had nothing against any of their commands."""

    accepted: list[str] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    notes: list[Remark] = field(default_factory=list)


def check(sweep: Sweep, runs: Path, say: Say = _log.info) -> tuple[Sweep, Verdicts]:
    """The sweep is planned again where the engine turns out to be another release."""
    checker = Checker(sweep.cluster, runs, say)
    asked, offered, followed = _questions(sweep), _of_auto(sweep), dict[RecipeKey, str]()
    for _ in range(2):  # The release may be known beforehand, or only from the first answers.
        if sweep.replan and (releases := checker.releases(asked)) != followed:
            sweep, followed = replace(sweep.replan(releases), cluster=sweep.cluster), dict(releases)
            asked, offered = _questions(sweep), _of_auto(sweep)
        checker.ask([*asked, *(question for own in offered.values() for question in own)])
    verdicts = checker.verdicts(asked)
    refused = {name for name, own in offered.items() if checker.verdicts(own).problems}
    sweep = replace(sweep, refused=refused)
    for case in clients.cases(sweep.files, sweep.jobs, sweep.cluster):
        say(f"checking {case.point.workload} with {case.client}")
        found = clients.judge(case, sweep.cluster)
        if isinstance(found, Problem):
            verdicts.problems.append(found)
        elif found and found.rule not in case.file.recipe.waive:
            verdicts.notes.append(found)
    return sweep, verdicts


def checked(
    sweep: Sweep,
    runs: Path,
    say: Say = _log.info,
    warn: Warn = _log_findings,
) -> Sweep:
    """Warns of what could not be checked, and refuses what was rejected."""
    sweep, verdicts = check(sweep, runs, say)
    warn(list(map(finding_of, verdicts.notes)))
    if verdicts.problems:
        raise InputError(*verdicts.problems)
    if verdicts.accepted:
        say(f"accepted by {', '.join(verdicts.accepted)}")
    return sweep


def _questions(sweep: Sweep) -> list[Question]:
    return list(questions(sweep.written, sweep.cluster, sweep.as_written))


def _of_auto(sweep: Sweep) -> dict[object, list[Question]]:
    """For each value of `tune: auto`. One that is refused is left out, and is nobody's fault."""
    offered = (each for each in sweep.tryouts if not each.is_listed)
    return {x.name: list(questions([x.draft], sweep.cluster, sweep.jobs_of([x]))) for x in offered}


class Checker:
    def __init__(self, cluster: Cluster, runs: Path, say: Callable[[str], None]) -> None:
        self._cluster, self._runs, self._say = cluster, runs, say
        self._known: dict[Place, CachedChecks] = {}
        self._trouble: dict[Place, str] = {}

    def releases(self, questions: Sequence[Question]) -> Mapping[RecipeKey, str]:
        """Those known so far, of the engines for which launches depend on the release."""
        found = {}
        for question in questions:
            subject, place = question.subject, question.place
            if place and question.role and subject.engine.release_in:
                version = self._recall(place).releases.versions.get(subject.engine.package or "")
                if version and is_known(version):
                    found[subject.file.release_key] = version
        return found

    def ask(self, questions: Sequence[Question]) -> None:
        new: defaultdict[Place, dict[str, Question]] = defaultdict(dict)
        for question in questions:
            place = question.place
            if place and place not in self._trouble and not self._answer(question):
                new[place][question.key] = question
        if not new:
            return
        self._say(f"checking commands with {', '.join(sorted({p.program for p in new}))}")
        asked = {place: list(own.values()) for place, own in new.items()}
        for place, (known, trouble) in parser_jobs.ask(asked, self._cluster, self._runs).items():
            before = self._recall(place)
            self._known[place] = known = CachedChecks(
                known.releases if known.releases != inquiry.Releases() else before.releases,
                {**before.answers, **known.answers},
            )
            if not new[place].keys() <= known.answers.keys():
                self._trouble[place] = trouble
            if known.answers:
                cache.remember(place, self._cluster, known)

    def verdicts(self, questions: Sequence[Question]) -> Verdicts:
        found, well = Verdicts(), dict[str, bool]()
        for question in questions:
            answer, judge = self._answer(question), self._judge(question)
            well[judge] = well.get(judge, True) and bool(answer and answer.accepted)
            found.problems += problems(question, answer, judge) if answer else ()
            if question.place and self._recall(question.place).releases.is_absent:
                found.problems.append(absent(question, question.place))
                continue
            waived = question.subject.recipe.waive
            found.notes += (note for note in self._notes(question) if note.rule not in waived)
        found.accepted = [judge for judge, ok in well.items() if ok]
        found.problems = list(dict.fromkeys(found.problems))
        found.notes = list(dict.fromkeys(found.notes))
        return found

    def _notes(self, question: Question) -> Iterator[Remark]:
        if not (place := question.place):
            if question.job.engine == "command" or not question.role:
                yield unchecked(question, "a `command`", "no parser of it is known")
        elif not (answer := self._answer(question)):
            yield unchecked(question, f"{place.program}'s flags", self._trouble[place])
        else:
            yield from unread(question, answer, self._judge(question))
            if question.process.files:
                yield unchecked(question, "its file of settings", "only flags are parsed")

    def _recall(self, place: Place) -> CachedChecks:
        if place not in self._known:
            self._known[place] = cache.recall(place, self._cluster)
        return self._known[place]

    def _answer(self, question: Question) -> inquiry.ParserReply | None:
        return self._recall(question.place).answers.get(question.key) if question.place else None

    def _judge(self, question: Question) -> str:
        """Such as `vllm 0.31.0`, or `dynamo.vllm 1.6.1 on vllm 0.31.0`."""
        if not (place := question.place):
            return ""
        versions = self._recall(place).releases.versions
        package = inquiry.PROGRAMS[place.program].replace("_", "-")
        own = f"{package} {versions.get(package, '')}".strip()
        if not place.program.startswith("dynamo."):
            return own
        dynamo = f"{place.program} {versions.get('ai-dynamo', '')}".strip()
        return dynamo if package == "dynamo" else f"{dynamo} on {own}"


def with_digests(sweep: Sweep, say: Say = _log.info, warn: Warn = _log_findings) -> Sweep:
    """On this machine it also pulls the images, and refuses the sweep if one cannot be had."""
    if isinstance(sweep.cluster, LocalCluster):
        cluster, notes = pulled(sweep.cluster, sweep, say)
    else:
        cluster, notes = pinned(sweep.cluster, sweep.jobs)
    warn(unless_waived(notes, sweep))
    return replace(sweep, cluster=cluster)


def unless_waived(notes: Sequence[Remark], sweep: Sweep) -> list[Finding]:
    waived = {(file.source, rule) for file in sweep.files for rule in file.recipe.waive}
    return [finding_of(note) for note in notes if (note.where.file, note.rule) not in waived]
