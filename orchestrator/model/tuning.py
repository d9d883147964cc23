"""A tuning, as a run stores it. New fields need defaults, so that old runs still open."""

from collections.abc import Container, Mapping
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto
from itertools import compress

from infersweep.runners.engines.tunables import Lack

# A key of the recipe, and its value as YAML.
Tweak = tuple[str, str]


@dataclass(frozen=True)
class Want:
    """What the workers of a role lack. Each `had` so many sequences or tokens, and `needs` more."""

    lack: Lack
    role: str = "agg"
    had: float = 0
    needs: float = 0


@dataclass(frozen=True)
class Clue:
    """What bound a point, in words. It has a `want` if a flag may mend that."""

    sentence: str
    want: Want | None = None


@dataclass(frozen=True, kw_only=True)
class Knob:
    """A key, and the values that it may be given in place of the recipe's.

    `mends` says for each lack whether more of it helps (1) or less (-1). Its values come to
    `amounts`, and the recipe's to `usual`. If it `counts`, those are sequences or tokens. Unless it
    `explores`, it waits for a diagnosis. It has no values if it is left as the recipe sets it.
    """

    key: str
    values: tuple[str, ...]
    role: str = ""  # of the workers that it reaches, if not all
    amounts: tuple[float, ...] = ()
    usual: float = 0
    mends: Mapping[Lack, int] = field(default_factory=dict)
    counts: bool = False
    explores: bool = True
    changes_answers: bool = False

    def without(self, values: Container[str]) -> "Knob":
        kept = [value not in values for value in self.values]
        amounts = tuple(compress(self.amounts, kept))
        return replace(self, values=tuple(compress(self.values, kept)), amounts=amounts)


@dataclass(frozen=True)
class Setup:
    """The server of the listed curve of that number, with some keys changed."""

    base: int
    tweaks: tuple[Tweak, ...] = ()

    def changed(self, key: str, value: str | None) -> "Setup":
        """With no value, the key is as the recipe has it."""
        others = [tweak for tweak in self.tweaks if tweak[0] != key]
        return Setup(self.base, tuple(sorted(others if value is None else [*others, (key, value)])))


class Purpose(StrEnum):
    MEND = auto()  # A diagnosis calls for it.
    EXPLORE = auto()
    ANSWER = auto()  # It has the changes that seem to gain, and no others.
    WITHOUT = auto()  # It is the answer without one of its changes.


REASONS = {
    Purpose.EXPLORE: "No diagnosis calls for a change, so it explores.",
    Purpose.ANSWER: "It has the changes that seem to gain, and no others.",
    Purpose.WITHOUT: "It shows what one of the changes gives, by going without it.",
}


@dataclass(frozen=True)
class Variant:
    """A server that a tuning has chosen to try, at first at that `level`.

    It is left if it falls short of the `bar`, in throughput for each GPU. While the `noise` leaves
    that in doubt, its points may take `patience` seconds. `evidence` is a diagnosis that led to it.
    """

    setup: Setup
    purpose: Purpose
    level: float
    bar: float = 0
    noise: float = 0
    patience: float | None = None
    evidence: str = ""


@dataclass(frozen=True)
class Kept:
    """A change in the answer, and the share of throughput that it adds to the server without it.

    The `gain` may be off by the `margin`. There is none if that server was not measured, or if the
    change `is_needed` for any point to meet the targets.
    """

    change: str
    evidence: str
    gain: float | None = None
    margin: float = 0
    is_needed: bool = False


@dataclass(frozen=True)
class Waypoint:
    """One server of a tuning, with its score as a throughput, or else its trouble."""

    job: str
    label: str
    why: str
    throughput: float | None
    trouble: str = ""


@dataclass(frozen=True, kw_only=True)
class Tuning:
    """What the tuning for one workload has come to, in so many `starts` of a server.

    The answer is the server of `job`, with the throughput `after`. The best of the recipe as it
    was written had that `before`.
    """

    workload: str
    job: str
    before: float | None
    after: float | None
    starts: int
    kept: tuple[Kept, ...]
    path: tuple[Waypoint, ...]
    remarks: tuple[str, ...] = ()
