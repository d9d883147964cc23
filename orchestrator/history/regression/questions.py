"""Two twins, question by question. docs/methods.md says why that sees more than two scores do."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import NormalDist, fmean, pstdev

from infersweep.orchestrator.history.regression.comparison import (
    WIDTH,
    Answers,
    Change,
    Comparison,
    Flip,
)
from infersweep.orchestrator.history.regression.expected import SCORE
from infersweep.orchestrator.results.rows import Row
from infersweep.runners.clients import lm_eval

# So many are named of those that were lost, and as many of those that were gained.
MOST_NAMED = 50
MOST_LETTERS = 1000


def exact_test(lost: int, gained: int) -> float:
    """McNemar's: the chance of so uneven a split either way, if each change were a coin's toss."""
    changed, ways, term = lost + gained, 0, 1
    for count in range(min(lost, gained) + 1):
        ways, term = ways + term, term * (changed - count) // (count + 1)
    return min(1.0, 2 * ways / (1 << changed))


def _shifts(old: Row, new: Row) -> Mapping[str, float]:
    return {name: mark - old.marks[name] for name, mark in new.marks.items() if name in old.marks}


def paired(old: Row, new: Row) -> Answers | None:
    """None if they have no question in common, or one did not keep its marks."""
    if not (shifts := _shifts(old, new)):
        return None
    lost, gained = ([name for name, x in shifts.items() if x * sign > 0] for sign in (-1, 1))
    return Answers(
        task=new.workload,
        lost=len(lost),
        gained=len(gained),
        same=len(shifts) - len(lost) - len(gained),
        p=exact_test(len(lost), len(gained)),
        what=new.key,
        base=old.key,
        questions=tuple(Flip(x, shifts[x] < 0) for x in (*lost[:MOST_NAMED], *gained[:MOST_NAMED])),
    )


def change_of(what: str, old: Row, new: Row) -> Change | None:
    """The change of the score over their common questions. Its `z` stands for the exact test."""
    if not (answers := paired(old, new)):
        return None
    shifts = _shifts(old, new)
    moved, before = fmean(shifts.values()), fmean(old.marks[name] for name in shifts)
    reach = WIDTH * pstdev(shifts.values()) / math.sqrt(len(shifts))
    z = -NormalDist().inv_cdf(min(0.5, max(answers.p, 1e-300)))
    # With marks in between, a few large changes may outweigh many small ones.
    z *= math.copysign(1, moved) * (moved * (answers.gained - answers.lost) > 0)
    interval = moved - reach, moved + reach
    return Change(what, SCORE, 1, moved, z, interval, before, before + moved, keys=(new.key,))


def folders_of(run: Path, rows: Iterable[Row]) -> dict[str, Path]:
    """Where the twins among a run's rows have their files, by their keys."""
    return {row.key: run / row.artifacts for row in rows if row.marks and row.artifacts}


def with_questions(
    comparison: Comparison, before: Mapping[str, Path], after: Mapping[str, Path]
) -> Comparison:
    """With what was asked and answered, given the `folders_of` both sides."""
    pairs = (with_texts(x, before, after) for x in comparison.answers)
    return replace(comparison, answers=tuple(pairs))


def with_texts(answers: Answers, before: Mapping[str, Path], after: Mapping[str, Path]) -> Answers:
    folders = before.get(answers.base), after.get(answers.what)
    names = {flip.id for flip in answers.questions}
    old, new = (lm_eval.exchanges(x, names) if x and names else {} for x in folders)

    def filled(flip: Flip) -> Flip:
        was, now = old.get(flip.id), new.get(flip.id)
        if not (either := now or was):
            return flip
        texts = (
            either.question,
            either.expected,
            was.answer if was else "",
            now.answer if now else "",
        )
        return Flip(flip.id, flip.lost, *map(_ends, texts))

    return replace(answers, questions=tuple(map(filled, answers.questions)))


def _ends(text: str) -> str:
    """A long answer has its result at its end."""
    half = MOST_LETTERS // 2
    return text if len(text) <= MOST_LETTERS else f"{text[:half]} … {text[-half:]}"
