"""The two sides of a comparison in words and tables: their ratios, and their answers."""

import itertools
import math
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter

from infersweep.orchestrator.history.regression.comparison import Answers, Comparison, Ratio
from infersweep.orchestrator.model.metrics import figure_text
from infersweep.orchestrator.reporting.exports import markdown_table

# So many lost questions of each twin are quoted in a comment, each part in so many letters.
MOST_QUOTED, QUOTE_LETTERS = 5, 200


def _times(ratio: float | None) -> str:
    return "" if ratio is None else f"{ratio:.2f}x"


def releases(comparison: Comparison) -> list[str]:
    pairs = zip(comparison.sides, comparison.releases, strict=True)
    return [own if own.startswith(f"{side} ") else f"{side}: {own}" for side, own in pairs if own]


def sentences(comparison: Comparison) -> list[str]:
    """One for each workload."""
    if not comparison.at_equal_intvty:
        said = "the two frontiers do not overlap; measure more concurrencies"
        return [said] if comparison.ratios else []
    groups = itertools.groupby(comparison.at_equal_intvty, attrgetter("what"))
    base, new = comparison.sides
    return [f"{what}: {new} gives {summary(list(own), base)}" for what, own in groups]


def summary(ratios: Sequence[Ratio], base: str) -> str:
    """The mean is over the whole overlap, so it does not lean to where points lie close."""
    speeds = [math.log(each.intvty or 1) for each in ratios]
    logs = [math.log(each.ratio) for each in ratios]
    said = f"the throughput per GPU of {base}"
    if len(ratios) == 1:
        return f"{_times(ratios[0].ratio)} {said} at {figure_text(ratios[0].intvty)} tok/s/user"
    steps = itertools.pairwise(zip(speeds, logs, strict=True))
    area = sum((x1 - x0) * (y0 + y1) / 2 for (x0, y0), (x1, y1) in steps)
    mean = math.exp(area / (speeds[-1] - speeds[0]))
    ends = " to ".join(_times(math.exp(end(logs))) for end in (min, max))
    span = " to ".join(figure_text(ratios[end].intvty) for end in (0, -1))
    return f"{_times(mean)} {said} ({ends}), from {span} tok/s/user"


def ratio_text(ratio: Ratio) -> str:
    beside = {"tok/s/user": ratio.intvty_ratio, "median TTFT": ratio.ttft_ratio}
    values = f"from {figure_text(ratio.base)} to {figure_text(ratio.new)}"
    parts = [f"{_times(x)} {name}" for name, x in beside.items() if x]
    return f"{ratio.what} at {ratio.pace}: " + ", ".join(
        [f"{_times(ratio.ratio)} tok/s/GPU ({values})", *parts]
    )


def _throughputs(ratio: Ratio) -> tuple[str, ...]:
    return figure_text(ratio.base), figure_text(ratio.new), _times(ratio.ratio)


def _headings(comparison: Comparison) -> tuple[str, ...]:
    return *(f"{side} tok/s/GPU" for side in comparison.sides), "ratio"


def at_equal_intvty(comparison: Comparison) -> str:
    rows = [(x.what, figure_text(x.intvty), *_throughputs(x)) for x in comparison.at_equal_intvty]
    headings = ("workload", "tok/s/user", *_headings(comparison))
    return "\n" + markdown_table(headings, rows) if rows else ""


def at_each_pace(comparison: Comparison) -> str:
    rows = [
        (x.what, x.pace or "", *_throughputs(x), _times(x.intvty_ratio), _times(x.ttft_ratio))
        for x in comparison.ratios
    ]
    headings = ("workload", "pace", *_headings(comparison), "tok/s/user", "median TTFT")
    return markdown_table(headings, rows) if rows else ""


def answers(pairs: Sequence[Answers]) -> str:
    """A task's name is enough, unless several pairs have it."""
    is_plain = len({each.task for each in pairs}) == len(pairs)
    rows = [
        (x.task if is_plain else x.what, *map(str, (x.lost, x.gained, x.same)), f"{x.p:.2g}")
        for x in pairs
    ]
    return markdown_table(("task", "lost", "gained", "same", "p"), rows) if rows else ""


def lost_questions(pairs: Iterable[Answers]) -> Iterator[str]:
    for pair in pairs:
        lost = (flip for flip in pair.questions if flip.lost and flip.question)
        for flip in itertools.islice(lost, MOST_QUOTED):
            question = textwrap.shorten(flip.question, QUOTE_LETTERS, placeholder=" …")
            expected, after = map(_ending, (flip.expected, flip.after))
            yield f"{question} (expected: {expected}; answered: {after or 'nothing'})"


def _ending(text: str) -> str:
    return text if len(text) <= QUOTE_LETTERS else f"… {text[-QUOTE_LETTERS:]}"
