"""Which changes are to blame for the servers that failed, and so which others would fail too."""

import itertools
import math
from collections.abc import Collection, Mapping

from infersweep.orchestrator.model.tuning import Setup, Tweak

# A value that no server has worked with yet makes one fail this often.
UNTRIED = 0.05
# How likely a suspect is beside one value: two changes together, or something else.
OF_A_PAIR, OF_THE_REST = 0.1, 0.02
ROUNDS = 8

Suspect = frozenset[tuple[str, str | None]]


class Crashes:
    """Each of the `failed` has the changes that are to blame, if those are known."""

    def __init__(
        self,
        keys: Collection[str],
        worked: Collection[Setup],
        failed: Mapping[Setup, Collection[Tweak]],
    ) -> None:
        self._keys, self._failed = keys, failed
        self._cleared = {suspect for setup in worked for suspect in self._suspects(setup)}
        lineups: list[list[Suspect]] = [
            [frozenset([tweak]) for tweak in known]
            or [each for each in self._suspects(setup) if each not in self._cleared]
            for setup, known in failed.items()
        ]
        self._guilt = _guilt(lineups)

    def chance_to_work(self, setup: Setup) -> float:
        if setup in self._failed:
            return 0
        untried = sum(frozenset([tweak]) not in self._cleared for tweak in setup.tweaks)
        own = (self._guilt.get(suspect, 0) for suspect in self._suspects(setup))
        return (1 - UNTRIED) ** untried * math.prod(1 - guilt for guilt in own)

    def _suspects(self, setup: Setup) -> list[Suspect]:
        """Each key's value, be that the recipe's own, and each pair of changes."""
        values = dict(setup.tweaks)
        alone = [frozenset([(key, values.get(key))]) for key in self._keys]
        return [*alone, *map(frozenset, itertools.combinations(setup.tweaks, 2))]


def _guilt(lineups: list[list[Suspect]]) -> dict[Suspect, float]:
    """Each failure has one culprit among its suspects. One that explains several is likelier."""
    shares = [dict.fromkeys(lineup, 0.0) for lineup in lineups]

    def guilt(suspect: Suspect, but: object = None) -> float:
        return 1 - math.prod(1 - own.get(suspect, 0) for own in shares if own is not but)

    for own in shares * ROUNDS:
        odds = {x: UNTRIED * OF_A_PAIR ** (len(x) - 1) + guilt(x, but=own) for x in own}
        total = sum(odds.values()) + UNTRIED * OF_THE_REST
        own |= {suspect: each / total for suspect, each in odds.items()}
    return {suspect: guilt(suspect) for own in shares for suspect in own}
