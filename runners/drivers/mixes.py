"""What a load sends whose requests are not all alike: which class comes next, and how long each is.

It needs only the standard library, so both sides import it. docs/methods.md explains the draws.
"""

import bisect
import itertools
import json
import math
import random
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import NormalDist, fmean
from typing import Any, Literal, NamedTuple, Self

# The driver's own option.
OPTION = "--infersweep-mix"

# Each run of so many requests has one length from each of as many equal parts of a distribution.
STRATA = 20
# A class may run ahead of its share, or behind it, by about so many conversations.
LEEWAY = 3
# That is at most this part of a load.
MOST_LEEWAY = 0.25
_GOLDEN = (math.sqrt(5) - 1) / 2


@dataclass(frozen=True)
class Lengths:
    """A distribution of tokens, which is cut off at `least` and `most`.

    A normal one has a `centre` and a `spread`, and a lognormal one has those of its logarithm.
    A listed one has `weights`: each length with its share.
    """

    least: int
    most: int
    shape: Literal["even", "normal", "lognormal", "listed"] = "even"
    centre: float = 0
    spread: float = 0
    weights: tuple[tuple[int, float], ...] = ()

    def at(self, share: float) -> int:
        """The length that this share of all lie below."""
        if self.shape == "even":
            tokens = self.least + math.floor(share * (self.most - self.least + 1))
        elif self.shape == "listed":
            edges = list(itertools.accumulate(weight for _, weight in self.weights[:-1]))
            tokens = self.weights[bisect.bisect(edges, share)][0]
        else:
            value = NormalDist(self.centre, self.spread).inv_cdf(min(max(share, 1e-9), 1 - 1e-9))
            tokens = round(math.exp(value) if self.shape == "lognormal" else value)
        return min(max(tokens, self.least), self.most)

    @property
    def mean(self) -> int:
        return round(fmean(self.at((step + 0.5) / 1000) for step in range(1000)))

    def of_request(self, number: int, seed: str) -> int:
        run, place = divmod(number, STRATA)
        draw = random.Random(f"{seed} {run}")
        shares = [(part + draw.random()) / STRATA for part in range(STRATA)]
        draw.shuffle(shares)
        return self.at(shares[place])


@dataclass(frozen=True, kw_only=True)
class ClassScript:
    """One class of a script, with its `share` of the requests. Its `body` is in each of them.

    Its prompts are made up to `isl`, or are the `lines` of a `file`, or else are those of aiperf's
    trace. A conversation has `turns` that are `pause` seconds apart. In a trace, that is the mean.
    """

    share: float = 1
    body: Mapping[str, Any] = field(default_factory=dict)
    turns: int = 1
    pause: float = 0
    isl: Lengths | None = None
    osl: Lengths | None = None
    prefix: int = 0
    adapters: Sequence[str] = ()
    file: str | None = None
    lines: int = 0
    cache_bust: str = "none"

    @property
    def is_the_trace(self) -> bool:
        return not (self.isl or self.file)


@dataclass(frozen=True, kw_only=True)
class LoadScript:
    """The first conversations of so many `staggered` users are cut short, each by its own share.

    Users who `rest` also pause before each conversation.
    One that `warms_up` begins with a conversation of each class. `requests` are planned, if that is
    known. A request names an adapter as `adapter_prefix` and its name, unless it is the `model`.
    """

    parts: Sequence[ClassScript]
    seed: int
    staggered: int = 0
    rest: bool = False
    warms_up: bool = False
    requests: int | None = None
    tokenizer: str = ""
    model: str = ""
    adapter_prefix: str = ""

    @classmethod
    def read(cls, text: str) -> Self:
        given, parts = json.loads(text), []
        for part in given["parts"]:
            lengths = {key: Lengths(**part[key]) for key in ("isl", "osl") if key in part}
            parts.append(ClassScript(**part | lengths))
        return cls(**given | {"parts": parts})

    def rest_before(self, ticket: "Ticket") -> float:
        """It is as long as the other pauses on average. If all were alike, users who once met in a
        step of the engine would stay together, and gather into waves."""
        share = 2 * (ticket.ordinal * _GOLDEN % 1) if self.staggered > 1 else 1
        return share * self.parts[ticket.number].pause * self.rest


def model_name(name: str, served: str, adapter_prefix: str) -> str:
    """What a request calls an adapter, or the model itself."""
    is_whole = name == served or name.startswith(adapter_prefix)
    return name if is_whole else adapter_prefix + name


class Ticket(NamedTuple):
    """A conversation: the `number` of its class, and its `ordinal` among those of that class.

    It is the first of a staggered `user`, or else that is 0. Users count from 1.
    """

    number: int
    ordinal: int
    user: int = 0

    def session(self) -> str:
        """A new id for it, from which each of aiperf's processes can tell all that."""
        return ".".join(map(str, (uuid.uuid4().hex[:16], *self)))

    @classmethod
    def of(cls, session: str) -> Self:
        return cls(*map(int, session.split(".")[1:]))


class Dealer:
    """Draws the class of each new conversation, as from an urn that is refilled as it goes.

    So the classes come in no set order, and yet a short load has each one's share of requests.
    """

    def __init__(self, script: LoadScript) -> None:
        self._script, self._parts = script, script.parts
        self._draw, self._users = random.Random(script.seed), itertools.count(1)
        self._sent, self._begun = [0] * len(self._parts), [0] * len(self._parts)
        self._samples = list(range(len(self._parts))) * script.warms_up
        urn = max(LEEWAY * part.turns / part.share for part in self._parts)
        self._urn = max(1, min(urn, MOST_LEEWAY * (script.requests or math.inf)))

    def deal(self) -> Ticket:
        """`count` has to be told of it before the next."""
        number = self._samples[0] if self._samples else self._drawn()
        self._begun[number] += 1
        user = next(self._users)
        return Ticket(number, self._begun[number] - 1, user * (user < self._script.staggered))

    def count(self, ticket: Ticket, turns: int) -> None:
        """The samples of the warm-up are on top of the shares."""
        if self._samples:
            del self._samples[0]
        else:
            self._sent[ticket.number] += turns

    def turns_of(self, ticket: Ticket) -> int:
        """Users who all began with a whole conversation would be at the same turn for ever."""
        turns = self._parts[ticket.number].turns
        if self._samples or not ticket.user:
            return turns
        return turns - math.floor(ticket.user * _GOLDEN % 1 * turns)

    def _drawn(self) -> int:
        total = sum(self._sent) + self._urn
        owed = zip(self._parts, self._sent, strict=True)
        weights = [max(0, part.share * total - sent) / part.turns for part, sent in owed]
        return self._draw.choices(range(len(weights)), weights)[0]
