"""From what bound a server to the change that should mend it."""

import math
from collections.abc import Callable, Container, Iterator, Sequence

from infersweep.orchestrator.model.tuning import Clue, Knob, Purpose, Setup, Want
from infersweep.orchestrator.search.tuning.scores import ERRORS
from infersweep.orchestrator.search.tuning.tuner import LIKELY, Pick, Tuner
from infersweep.runners.engines.tunables import Lack

# A server with less than this share of the best throughput is not worth mending.
WITHIN_REACH = 0.4
# A mend that has lost may only have laid bare one of these.
LIMITS = (Lack.SEQUENCES, Lack.CACHE)


def to_mend(
    tuner: Tuner, mended: Sequence[Setup], clues_of: Callable[[Setup], Sequence[Clue]]
) -> Pick | None:
    """`mended` are the servers that diagnoses have led to so far, in order.

    A value is not tried twice on one listed server, nor is its flag after it has lost.
    """
    for parent, lacks in _parents(tuner, mended):
        tried = {x for setup in tuner.entrants if setup.base == parent.base for x in setup.tweaks}
        for clue in (each for each in clues_of(parent) if each.want and each.want.lack in lacks):
            for knob in tuner.knobs[parent.base]:
                value = clue.want and remedy(knob, dict(parent.tweaks).get(knob.key), clue.want)
                if not value or (knob.key, value) in tried:
                    continue
                setup = parent.changed(knob.key, value)
                if tuner.crashes.chance_to_work(setup) >= LIKELY or not tuner.scores:
                    return Pick(setup, Purpose.MEND, clue.sentence)
    return None


def remedy(knob: Knob, value: str | None, want: Want) -> str | None:
    """The nearest of its values that gives the server what it wants, or else the farthest."""
    if not (sign := knob.mends.get(want.lack)) or knob.role not in ("", want.role):
        return None
    amounts = dict(zip(knob.values, knob.amounts, strict=True))
    now = max(amounts.get(value or "", knob.usual), want.had * knob.counts)
    further = sorted((sign * x, value) for value, x in amounts.items() if sign * x > sign * now)
    enough = (each for each in further if not knob.counts or each[0] >= want.needs)
    return next(enough, further[-1])[1] if further else None


def _parents(tuner: Tuner, mended: Sequence[Setup]) -> Iterator[tuple[Setup, Container[Lack]]]:
    """Of each listed server, the best that has come of it and the last that was mended.

    Each comes with the lacks that are worth mending in it.
    """
    if not tuner.scores:
        yield from ((setup, tuple(Lack)) for setup in reversed(list(tuner.entrants)))
        return
    values = {setup: score.value for setup, score in tuner.scores.items()}
    best_first = sorted(values, key=values.__getitem__, reverse=True)
    near = [x for x in best_first if values[x] >= values[best_first[0]] + math.log(WITHIN_REACH)]
    for base in dict.fromkeys(setup.base for setup in near):
        own = [setup for setup in near if setup.base == base]
        yield own[0], tuple(Lack)
        for last in [setup for setup in mended if setup in own][-1:]:
            has_lost = values[last] + ERRORS * tuner.scores[last].error < values[own[0]]
            yield last, LIMITS if has_lost else tuple(Lack)
