"""From a parser's answer to the lines of the recipe. Nothing here touches a process or a file."""

import difflib
import re
from collections.abc import Iterator, Sequence

from infersweep.orchestrator.checking.questions import Place, Question
from infersweep.orchestrator.inputs.errors import Note, Problem, Where
from infersweep.runners.engines.inquiry import Answer
from infersweep.runners.flags import flag_name

_UNKNOWN = re.compile(r"(?:unrecognized arguments|No such option|ambiguous option):? (.*)", re.S)
_FLAG = re.compile(r"(?<![\w-])--[\w.-]*\w")
_UNTYPED = Where("")
MAX_SAID = 600


def problems(question: Question, answer: Answer, judge: str) -> Iterator[Problem]:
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


def unread(question: Question, answer: Answer, judge: str) -> Iterator[Note]:
    for name in answer.unread:
        where = question.subject.where(question.role, name)
        yield Note("unread-variable", where, f"{judge} does not read `{name}`")


def absent(question: Question, place: Place) -> Problem:
    where = question.subject.file.where("engine" if question.role else "router")
    fix = "name an image that has it" if place.image else "install it, or set `engine_python`"
    there = f"in {place.image}" if place.image else "where the jobs run"
    return Problem(where, f"{place.program} is not installed {there}; {fix}")


def unchecked(question: Question, what: str, why: str) -> Note:
    file = question.subject.file
    where = file.where("engine" if question.role else "router")
    return Note("not-checked", where, f"could not check {what}: {why}")


def _nearest(flag: str, known: Sequence[str]) -> str:
    names = sorted({flag_name(each) for each in known if each.startswith("--")})
    longer = [name for name in names if name.startswith(flag)]
    near = difflib.get_close_matches(flag, longer or names, n=1, cutoff=0 if longer else 0.5)
    return f"the nearest is `--{near[0]}`" if near else "none is near it, so remove it"
