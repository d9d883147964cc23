"""A comparison in words: as lines of text, and as Markdown for a pull request."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

from infersweep.orchestrator.history.regression.comparison import Change, Comparison, Verdict
from infersweep.orchestrator.history.regression.expected import MAIN, SCORE
from infersweep.orchestrator.model.metrics import THROUGHPUT, figure_text
from infersweep.orchestrator.reporting import sides
from infersweep.orchestrator.reporting.exports import markdown_table, markdown_text
from infersweep.orchestrator.runs.logs import count, one_line

MAX_COMMENT_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters.
_VERDICTS = {
    Verdict.PASSED: "no regression",
    Verdict.WORSE: "worse than the baseline",
    Verdict.UNSURE: "unsure, since one measurement cannot tell these losses from noise",
    Verdict.NOT_JUDGED: "nothing could be judged",
}
_FAILING = ("regressions", "newly_failed", "lost")
# Of each kind, in the opening of a run that has failed its gate.
MOST_AT_THE_TOP = 6
# These are folded away once they have more lines. Between two values, the ratios say the most.
MOST_UNFOLDED = 8
_OF_DETAIL = ("Questions that were lost",)
_OF_THE_GATE = ("Regressions", "Unsure", "Improvements", "What differs")
MOST_LETTERS = 300  # of a setting that differs
_HEADINGS = ("what", "metric", "base", "new", "change", "95% interval")


def headline(comparison: Comparison, accepted: str | None = None) -> str:
    because = f", and accepted: {one_line(accepted)}" if accepted else ""
    names = " against ".join(reversed(comparison.sides))
    points = f"{count(comparison.matched, 'point')} compared: {_VERDICTS[comparison.verdict]}"
    return one_line(f"{names}, " * bool(names) + points + because)


def lines(
    comparison: Comparison,
    accepted: str | None = None,
    brief: bool = False,
    commands: Sequence[str] = (),
) -> Iterator[str]:
    """The comparison in words, with the losses first. With `brief`, only what fails it."""
    beside = () if brief else ("unsure", "changed", "added", "missing", "notes", "improvements")
    for name in (*_FAILING, *beside):
        yield from _section(name, getattr(comparison, name))
    if not brief:
        yield from _section("answers", [x for x in comparison.answers if x.lost or x.gained])
        yield from _section("at each pace", list(map(sides.ratio_text, comparison.ratios)))
        yield from _section("at equal tok/s/user", sides.sentences(comparison))
    yield from _section("next", commands)
    if comparison.baseline and comparison.failed:
        yield one_line(f"baseline: {comparison.baseline}")
    yield headline(comparison, accepted)


def opening(comparison: Comparison, run: Path) -> Iterator[str]:
    """What the reader of a failed gate needs first. It is short enough for a chat message."""
    yield one_line(f"{run.name} is worse than its baseline {comparison.baseline}".strip())
    of_curves = {(key, c.metric) for c in comparison.regressions if c.points > 1 for key in c.keys}
    apart = (c for c in comparison.regressions if (c.what, c.metric) not in of_curves)
    sections = {name: getattr(comparison, name) for name in _FAILING}
    sections["regressions"] = sorted(apart, key=lambda change: change.metric != THROUGHPUT)
    sections["changed"] = comparison.changed or ["nothing on record"]
    for name, entries in sections.items():
        more = [f"and {len(entries) - MOST_AT_THE_TOP} more"] * (len(entries) > MOST_AT_THE_TOP)
        yield from _section(name, [*entries[:MOST_AT_THE_TOP], *more])
    yield from _section("next", next_commands(comparison, run))


def next_commands(comparison: Comparison, run: Path) -> list[str]:
    """What to do about a run that has failed its gate."""
    if not comparison.failed:
        return []
    folder, runs = shlex.quote(str(run)), shlex.quote(str(run.parent))
    look = f"logs {folder}" if comparison.newly_failed else f"trend {runs}"
    return [f"infersweep {look}", f"infersweep accept {folder} --reason 'why this is fine'"]


def _section(name: str, entries: Sequence[object]) -> Iterator[str]:
    if entries:
        yield f"{name.replace('_', ' ')}:"
        yield from (f"  - {one_line(str(entry))}" for entry in entries)


def as_markdown(comparison: Comparison, commands: Sequence[str] = ()) -> str:
    """What matters most comes first, since it may be cut short."""
    flagged = {change.metric for change in (*comparison.regressions, *comparison.improvements)}
    points = [each for each in comparison.points if each.metric in {*MAIN, SCORE, *flagged}]
    # Between two values, the model and the system are told once, and each pace has its ratios.
    table = partial(_table, opening=_opening(comparison.points) if comparison.sides else "")
    sections = {
        "What ran": _list(sides.releases(comparison)),
        "At equal tok/s/user": _list(sides.sentences(comparison))
        + sides.at_equal_intvty(comparison),
        "At each pace": sides.at_each_pace(comparison),
        "Answers": sides.answers(comparison.answers),
        "Regressions": table(comparison.regressions),
        "Newly failed": _list(comparison.newly_failed),
        "Lost": _list(comparison.lost),
        "Unsure": table(comparison.unsure),
        "Next": _list(commands),
        "Baseline": _list(
            [comparison.baseline] if comparison.baseline and not comparison.sides else ()
        ),
        "What differs": _list(map(_cut, comparison.changed)),
        "Improvements": table(comparison.improvements),
        "Notes": _list(comparison.notes),
        "Questions that were lost": _list(sides.lost_questions(comparison.answers)),
        "Each point": "" if comparison.ratios else table(points),
        "Added": _list(comparison.added),
        "Missing": _list(comparison.missing),
    }
    folded = _OF_DETAIL + _OF_THE_GATE * bool(comparison.ratios)
    parts = [_part(title, text, title in folded) for title, text in sections.items() if text]
    title = headline(replace(comparison, sides=tuple(map(markdown_text, comparison.sides))))
    page = "".join([f"### {title}\n", *parts]).encode()
    if len(page) > MAX_COMMENT_BYTES:
        page = page[:MAX_COMMENT_BYTES].rpartition(b"\n")[0]
        page += b"\n\n`infersweep compare --json` has the rest.\n"
    return page.decode()


def _part(title: str, text: str, may_fold: bool) -> str:
    if may_fold and (len(text.splitlines()) > MOST_UNFOLDED or len(text) > 100 * MOST_UNFOLDED):
        return f"\n<details><summary>{title}</summary>\n\n{text}\n</details>\n"
    return f"\n**{title}**\n\n{text}"


def _list(entries: Iterable[object]) -> str:
    return "".join(f"- {markdown_text(entry)}\n" for entry in entries)


def _opening(changes: Sequence[Change]) -> str:
    """The parts with which all of their names begin."""
    parts = zip(*(change.what.split(", ")[:-1] for change in changes), strict=False)
    return "".join(f"{own[0]}, " for own in takewhile(lambda own: len(set(own)) == 1, parts))


def _cut(text: str) -> str:
    return text if len(text) <= MOST_LETTERS else f"{text[:MOST_LETTERS]} …"


def _table(changes: Sequence[Change], opening: str) -> str:
    """The `opening` that all names share is left out."""
    return markdown_table(_HEADINGS, (_cells(x, opening) for x in changes)) if changes else ""


def _cells(change: Change, opening: str) -> Sequence[str]:
    what = change.what.removeprefix(opening) + (
        f" ({change.points} points)" if change.points > 1 else ""
    )
    what += f", a drift since {change.since}" if change.since else ""
    values = map(figure_text, (change.base, change.new))
    interval = " to ".join(map(change.size, change.interval or ()))
    return what, change.metric, *values, change.size(change.change), interval
