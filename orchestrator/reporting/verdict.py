"""A comparison in words: as lines of text, and as Markdown for a pull request."""

from collections.abc import Iterable, Iterator, Sequence

from infersweep.orchestrator.history.regression.comparison import Change, Comparison, Verdict
from infersweep.orchestrator.history.regression.expected import MAIN, SCORE
from infersweep.orchestrator.reporting.exports import figure_text, markdown_table, markdown_text
from infersweep.orchestrator.runs.logs import one_line

MAX_COMMENT_BYTES = 60_000  # GitHub refuses a comment of over 65,536 characters.
_VERDICTS = {
    Verdict.PASSED: "no regression",
    Verdict.WORSE: "worse than the baseline",
    Verdict.NOT_JUDGED: "nothing could be judged",
}
_FAILING = ("newly_failed", "lost", "regressions")
_HEADINGS = ("what", "metric", "base", "new", "change", "95% interval")


def headline(comparison: Comparison, accepted: str | None = None) -> str:
    because = f", and accepted: {one_line(accepted)}" if accepted else ""
    return f"{comparison.matched} points compared: {_VERDICTS[comparison.verdict]}{because}"


def lines(
    comparison: Comparison, accepted: str | None = None, brief: bool = False
) -> Iterator[str]:
    """The comparison in words. With `brief`, only what fails it."""
    beside = () if brief else ("changed", "added", "missing", "notes", "improvements")
    for name in (*beside, *_FAILING):
        if entries := getattr(comparison, name):
            yield f"{name.replace('_', ' ')}:"
            yield from (f"  - {one_line(str(entry))}" for entry in entries)
    yield headline(comparison, accepted)


def as_markdown(comparison: Comparison) -> str:
    """What matters most comes first, since it may be cut short."""
    flagged = {change.metric for change in (*comparison.regressions, *comparison.improvements)}
    points = [each for each in comparison.points if each.metric in {*MAIN, SCORE, *flagged}]
    sections = {
        "Regressions": _table(comparison.regressions),
        "Newly failed": _list(comparison.newly_failed),
        "Lost": _list(comparison.lost),
        "What differs": _list(comparison.changed),
        "Improvements": _table(comparison.improvements),
        "Notes": _list(comparison.notes),
        "Each point": _table(points),
        "Added": _list(comparison.added),
        "Missing": _list(comparison.missing),
    }
    parts = [f"\n**{title}**\n\n{text}" for title, text in sections.items() if text]
    page = "".join([f"### {headline(comparison)}\n", *parts]).encode()
    if len(page) > MAX_COMMENT_BYTES:
        page = page[:MAX_COMMENT_BYTES].rpartition(b"\n")[0]
        page += b"\n\n`infersweep compare --json` has the rest.\n"
    return page.decode()


def _list(entries: Iterable[object]) -> str:
    return "".join(f"- {markdown_text(entry)}\n" for entry in entries)


def _table(changes: Sequence[Change]) -> str:
    return markdown_table(_HEADINGS, map(_cells, changes)) if changes else ""


def _cells(change: Change) -> Sequence[str]:
    what = change.what + (f" ({change.points} points)" if change.points > 1 else "")
    what += f", a drift since {change.since}" if change.since else ""
    values = map(figure_text, (change.base, change.new))
    interval = " to ".join(map(change.size, change.interval or ()))
    return what, change.metric, *values, change.size(change.change), interval
