"""What a GPU-hour costs, and so what tokens do. No price is in any id."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from infersweep.orchestrator.inputs import values
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.metrics import COSTS

# Millions of tokens in an hour, at one token a second.
MILLIONS_AN_HOUR = 3600 / 1e6
_OPTION = Where("--price")


@dataclass(frozen=True)
class Prices:
    """Prices by a word of the hardware's name. The empty name stands for all other hardware."""

    named: Mapping[str, float] = field(default_factory=dict)

    def of(self, hardware: str | None, otherwise: float | None = None) -> float | None:
        fitting = (name for name in self.named if _names(name, hardware or ""))
        name = max(fitting, key=len, default=None)
        return otherwise if name is None else self.named[name]

    def check(self, hardware: Iterable[str | None]) -> None:
        """A misspelt name must not quietly leave the profile's price, or none."""
        known = sorted(set(filter(None, hardware)))
        for name in filter(None, self.named if known else ()):
            if not any(_names(name, each) for each in known):
                fix = f"name one of {', '.join(known)}, or give the price alone"
                raise refuse(_OPTION, f"no hardware is called `{name}`; {fix}")


NO_PRICES = Prices()


def _names(name: str, hardware: str) -> bool:
    """`b200` names `NVIDIA B200`, but not `gb200`."""
    word = rf"(?<![a-z0-9]){re.escape(name.lower())}(?![a-z0-9])"
    return not name or bool(re.search(word, hardware.lower()))


def parse_prices(given: Sequence[str] | Mapping[str, float] | float | None) -> Prices:
    """Reads `b200=1.95` or `1.95`, as text or as Python values."""
    if isinstance(given, Mapping):
        given = [f"{name}={price}" for name, price in given.items()]
    elif isinstance(given, int | float | str):
        given = [str(given)]
    parts = (part for text in given or () for part in re.split(r",(?=[^,=]*[^\d,=][^,=]*=)", text))
    try:
        pairs = (part.rpartition("=") for part in parts)
        return Prices({name.strip(): values.price(price) for name, _, price in pairs})
    except ValueError as error:
        raise refuse(_OPTION, f"{error}, or b200=1.95") from error


def costs(price: float | None, tokens: float | None, output: float | None) -> dict[str, float]:
    """`tokens` and `output` are a second's, divided by all of the job's GPUs."""
    rates = dict(zip(COSTS, (tokens, output), strict=True))
    if price is None:
        return {}
    return {name: price / (rate * MILLIONS_AN_HOUR) for name, rate in rates.items() if rate}
