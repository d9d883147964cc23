"""Applies the rules to the drafts of a sweep."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.inputs import shipped
from infersweep.orchestrator.inputs.errors import (
    InputError,
    Problem,
    Remark,
    Where,
    refuse,
    suggest,
)
from infersweep.orchestrator.lint import launches, secrets
from infersweep.orchestrator.lint.rules import CHECK_RULES, RULES, Rule, Severity
from infersweep.orchestrator.lint.subject import Subject
from infersweep.orchestrator.planning.drafts import Draft, make_drafts
from infersweep.orchestrator.planning.fitting import sizer
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import outline_sweep
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.recipe.loader import load_recipes
from infersweep.orchestrator.recipe.schema import RecipeFile

MAX_NEIGHBOURS = 100
# Those that a fix may name, and that the files of other tools do not have.
_NATIVE_KEY = re.compile(
    r"`(thinking|acceptance|max_context|api_key_env|headers|router\.\w+|model\.\w+_parser)`"
)
MIN_SIBLINGS = 3
NEARLY_ALL = 0.9


@dataclass(frozen=True, order=True)
class Finding:
    """What a lint rule found. `severity` is error or warning, and `line` is 0 where none is."""

    file: str
    line: int
    rule: str
    severity: Severity
    message: str

    def __str__(self) -> str:
        return f"{Where(self.file, self.line)}: {self.severity}: {self.message} [{self.rule}]"


def lint(files: Sequence[RecipeFile], cluster: Cluster, drafts: Sequence[Draft]) -> list[Finding]:
    for file in files:
        for name in file.recipe.waive:
            if name not in RULES | CHECK_RULES:
                raise refuse(
                    file.where("waive", name),
                    f"`{name}` is no rule; {suggest(name, RULES | CHECK_RULES)}",
                )
    return sorted(
        {
            _finding(rule, where, message, file.foreign)
            for file, rule, where, message in _raised(files, cluster, drafts)
            if rule.id not in file.recipe.waive
        }
    )


def lint_recipes(options: SweepOptions) -> tuple[list[Finding], list[Problem]]:
    """It goes on past a recipe that cannot be read, and also returns the problems of those."""
    problems: list[Problem] = []
    outline = outline_sweep(options, problems)
    return lint(outline.files, outline.cluster, outline.written), problems


def finding_of(note: Remark) -> Finding:
    return _finding(CHECK_RULES[note.rule], note.where, note.message)


def _finding(rule: Rule, where: Where, message: str, foreign: bool = False) -> Finding:
    text = f"{message}; {rule.fix}" if rule.fix else message
    if foreign and _NATIVE_KEY.search(text.partition("; ")[2]):
        text += " (with --set, or after `import`)"
    return Finding(where.file, where.line, rule.id, rule.severity, text)


def _raised(
    files: Sequence[RecipeFile], cluster: Cluster, drafts: Sequence[Draft]
) -> Iterator[tuple[RecipeFile, Rule, Where, str]]:
    subjects = subjects_of(drafts, cluster)
    for subject in subjects:
        for rule in [RULES["cannot-run"]] if subject.is_hollow else RULES.values():
            for where, message in rule.check(subject) if rule.check else ():
                yield subject.file, rule, where, message
    for subject in {id(subject.file): subject for subject in subjects}.values():
        for where, message in secrets.plain_secret(subject):
            yield subject.file, RULES["plain-secret"], where, message
    for subject, message in launches.unfit(subjects):
        yield subject.file, RULES[sizer.RULE], subject.topology, message
    for file in files:
        for note in (*file.notes, *cluster.notes):
            yield file, RULES[note.rule], note.where, note.message
    own = set(map(id, subjects))
    for subject, message in lacking([*subjects, *_neighbours(files, cluster)]):
        if id(subject) in own:
            yield subject.file, RULES["sibling-setting"], subject.file.where("name"), message


def subjects_of(drafts: Sequence[Draft], cluster: Cluster) -> list[Subject]:
    alike = defaultdict(list)
    for draft in drafts:
        alike[draft.launch, draft.index, draft.situation.kind].append(draft)
    return [Subject(each, cluster) for each in alike.values()]


def _neighbours(files: Sequence[RecipeFile], cluster: Cluster) -> Iterator[Subject]:
    """The other recipes of these models in the same folders. Unreadable ones are passed over."""
    given = {Path(file.source).resolve() for file in files}
    models = {file.recipe.model.id for file in files}
    for folder in {path.parent for path in given} - {shipped.RECIPES.resolve()}:
        others = (path for path in sorted(folder.glob("*.y*ml")) if path not in given)
        for path, _ in zip(others, range(MAX_NEIGHBOURS), strict=False):
            with swallowing(InputError, doing=f"reading the sibling {path}"):
                if found := [f for f in load_recipes([str(path)]) if f.recipe.model.id in models]:
                    yield from subjects_of(make_drafts(found, cluster), cluster)


def _settings(subject: Subject) -> set[str]:
    """A flag counts as set whichever way it is set."""
    names = {name for worker in subject.workers for name in (*worker.args, *worker.env)}
    return {name.removeprefix("no-") for name in names}


def lacking(subjects: Sequence[Subject]) -> Iterator[tuple[Subject, str]]:
    """Siblings serve one model on one engine, in one manner, under one type of load."""
    families: dict[object, dict[str, tuple[Subject, set[str]]]] = defaultdict(dict)
    for subject in subjects:
        recipe, situation = subject.recipe, subject.situation
        if situation.kind == "benchmark" and not subject.is_hollow:
            manner = subject.launch.router, len(situation.topology.shape.workers)
            family = recipe.model.id, recipe.engine, manner, subject.has_load("fixed")
            key = f"{subject.file.source} {recipe.name}"
            families[family].setdefault(key, (subject, set()))[1].update(_settings(subject))
    for members in families.values():
        others = len(members) - 1
        counts = Counter(name for _, names in members.values() for name in names)
        usual = [name for name, count in counts.items() if count >= NEARLY_ALL * others]
        for subject, names in members.values() if others >= MIN_SIBLINGS else ():
            for name in sorted(set(usual) - names):
                yield (
                    subject,
                    f"`{name}` is set by {counts[name]} of its {others} siblings, but not here",
                )


class LintError(InputError):
    """`submit` found lint errors, and submitted nothing. `findings` holds those errors."""

    def __init__(self, findings: Sequence[Finding]) -> None:
        self.findings = list(findings)
        problems = (Problem(Where(f.file, f.line), f"{f.message} [{f.rule}]") for f in findings)
        super().__init__(*problems)
