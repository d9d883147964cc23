"""What a point sends to the server, with nothing left to decide."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from infersweep.runners import json_files
from infersweep.runners.clients import traces
from infersweep.runners.drivers.mixes import Lengths
from infersweep.runners.pace import Pace

# For a client that is only checked or prepared, and sends nothing.
NO_SERVER = "http://127.0.0.1:1"
# How long a request rate is kept up, if its load has no end of its own.
RATE_SECONDS = 60
# Where a recipe gives no length, a point ends once its figures are known this well.
USUAL_PRECISION = 0.03

# The most that a chat template adds for one more turn.
TURN_TOKENS = 32

Start = Literal["staggered", "together"]


@dataclass(frozen=True)
class Files:
    """Files that a client reads, by their paths below `root`. The first is the one it is given.

    Of those in `parsed`, what is copied and hashed is the plain form, or else the `excerpt`.
    """

    root: str
    names: tuple[str, ...]
    digest: str
    parsed: tuple[str, ...] = ()
    excerpt: traces.Excerpt | None = None

    @property
    def folder(self) -> str:
        """Where a run keeps its copy."""
        return f"inputs/{self.digest}"

    def given_in(self, run: Path) -> Path:
        """A run's copy of the one that the client is given."""
        return run / self.folder / self.names[0]

    def plain(self, source: Path) -> Iterator[bytes]:
        return traces.plain(source, self.excerpt) if self.excerpt else json_files.plain(source)

    def copy_into(self, run: Path) -> None:
        for name in self.names:
            source, copy = Path(self.root, name), run / self.folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if name in self.parsed:
                with copy.open("wb") as file:
                    file.writelines(self.plain(source))
            elif source.is_file():
                shutil.copyfile(source, copy)


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """`body` is merged into every request; `args` and `env` go to aiperf.

    `goodput` has limits in seconds. `burstiness` is the shape of the gaps at a request rate, which
    are even with None. `requests` is their number at every pace. With a `precision`, the load
    ends once its figures are known that well.

    An `elastic` load was given no length. It too may end early. Neither ends before the
    `tail_requests` that its targets take. A stored load with no `start` began together.
    """

    body: Mapping[str, Any] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    goodput: Mapping[str, float] = field(default_factory=dict)
    burstiness: float | None = 1.0
    requests: int | None = None
    precision: float | None = None
    start: Start = "together"
    elastic: bool = False
    tail_requests: int = 0

    @property
    def is_staggered(self) -> bool:
        return self.start == "staggered"


@dataclass(frozen=True, kw_only=True)
class FixedLoad(Traffic):
    """`isl` and `osl` are those of one turn. Where they have distributions, they are the means.

    A conversation has `conversation_turns`, with `think_seconds` between them, and takes the next
    of the `adapters`.
    """

    type: Literal["fixed"] = "fixed"
    isl: int
    osl: int
    range_ratio: float
    requests_per_user: int
    warmup_per_user: int
    prefix_length: int = 0
    duration: float | None = None
    isl_distribution: Lengths | None = None
    osl_distribution: Lengths | None = None
    conversation_turns: int = 1
    think_seconds: float = 0
    adapters: tuple[str, ...] = ()

    @property
    def prompt_length(self) -> int:
        return self.prefix_length + self.isl

    @property
    def inputs(self) -> Lengths:
        return self.isl_distribution or self._up_to(self.isl)

    @property
    def outputs(self) -> Lengths:
        return self.osl_distribution or self._up_to(self.osl)

    @property
    def has_distributions(self) -> bool:
        return bool(self.isl_distribution or self.osl_distribution)

    @property
    def is_plain(self) -> bool:
        """Whether its requests are all of one kind, as those of InferenceX are."""
        return not (self.has_distributions or self.conversation_turns > 1)

    @property
    def longest_prompt(self) -> int:
        """That of a conversation's last turn."""
        history = (self.conversation_turns - 1) * (self.inputs.most + self.outputs.most)
        return self.prefix_length + history + self.inputs.most

    @property
    def mean_history(self) -> float:
        return (self.conversation_turns - 1) * (self.isl + self.osl) / 2

    def _up_to(self, tokens: int) -> Lengths:
        return Lengths(max(1, int(tokens * self.range_ratio)), tokens)


@dataclass(frozen=True, kw_only=True)
class ReplayLoad(Traffic):
    """`source` is a file format when there are `files`, and else one of aiperf's data sets.

    `cache_bust` is what may share a prefix. `starts` are the shares of a conversation between
    which the scenario joins it. A file of prompts has `requests_per_user`. One pass through a trace
    has `turns` requests within `span` seconds, where that is known. A file of prompts `is_uneven`
    if some of its answers need not have its `osl`.
    """

    type: Literal["replay"] = "replay"
    source: str
    files: Files | None
    duration: float | None
    conversations: int | None
    scenario: str | None
    think_time: bool
    max_osl: int | None
    max_context: int | None
    cache_bust: str = "conversation"
    starts: tuple[float, float] | None = None
    requests_per_user: int = 0
    warmup_per_user: int = 0
    stamped: bool = False  # It is played at its timestamps.
    turns: int = 0
    span: float = 0
    is_uneven: bool = False

    @property
    def osl(self) -> int | None:
        """The length of an answer, which only a file of prompts may have."""
        return self.files.excerpt.osl if self.files and self.files.excerpt else None

    @property
    def is_of_prompts(self) -> bool:
        return bool(self.files and self.files.excerpt and self.files.excerpt.format == "prompts")


@dataclass(frozen=True)
class LoadClass:
    """One load of a mix, with its `share` of the requests.

    A conversation has so many `turns`, on average.
    """

    name: str
    share: float
    load: Annotated[FixedLoad | ReplayLoad, Field(discriminator="type")]
    turns: int = 1


@dataclass(frozen=True, kw_only=True)
class MixLoad(Traffic):
    """The mix says how its classes are paced and measured. Each has its own body and goodput."""

    type: Literal["mix"] = "mix"
    classes: tuple[LoadClass, ...]
    requests_per_user: int
    warmup_per_user: int
    duration: float | None = None


@dataclass(frozen=True, kw_only=True)
class EvalLoad:
    type: Literal["eval"] = "eval"
    task: str
    files: Files | None
    limit: int | None
    num_fewshot: int | None
    metric: str | None
    max_tokens: int
    context: int
    body: Mapping[str, Any] = field(default_factory=dict)


Benchmark = FixedLoad | ReplayLoad | MixLoad
Load = Benchmark | EvalLoad


def class_names(load: Load) -> tuple[str, ...]:
    return tuple(each.name for each in load.classes) if isinstance(load, MixLoad) else ()


def parts_of(load: Load) -> list[FixedLoad | ReplayLoad]:
    """The loads of a mix's classes, or else the load itself. A twin has none."""
    if isinstance(load, MixLoad):
        return [each.load for each in load.classes]
    return [] if isinstance(load, EvalLoad) else [load]


def trace_in(load: Load) -> ReplayLoad | None:
    """The load that has conversations of its own lengths, if it or one of its classes is one."""
    replays = (part for part in parts_of(load) if isinstance(part, ReplayLoad))
    return next((part for part in replays if not part.is_of_prompts), None)


def answer_length(load: Benchmark) -> int | None:
    """None unless every request asks for the same, or for a `range_ratio` of it."""
    if isinstance(load, FixedLoad):
        return load.osl if load.is_plain else None
    return load.osl if isinstance(load, ReplayLoad) and not load.is_uneven else None


def mean_lengths(load: Load) -> tuple[int, int] | None:
    """Of a request's input and output. None where only a file or a server can tell."""
    if isinstance(load, FixedLoad):
        return round(load.prompt_length + load.mean_history), load.osl
    if not isinstance(load, MixLoad):
        return None
    read = written = 0.0
    for each in load.classes:
        if not (own := mean_lengths(each.load)):
            return None
        read, written = read + each.share * own[0], written + each.share * own[1]
    return round(read), round(written)


def planned_requests(load: Benchmark, pace: Pace) -> int | None:
    """How many are measured, at most. None where the server's speed decides it, or a trace's."""
    usual = _usual_requests(load, pace)
    return max(usual, load.tail_requests) if usual and load.elastic else usual


def _usual_requests(load: Benchmark, pace: Pace) -> int | None:
    if load.requests:
        return max(load.requests, pace.concurrency or 0)
    if pace.concurrency:
        return None if load.duration else load.requests_per_user * pace.concurrency or None
    if isinstance(load, ReplayLoad) and (
        pace.speed or not (load.duration or load.requests_per_user)
    ):
        return load.turns
    return max(1, round(pace.level * (load.duration or RATE_SECONDS)))


def has_a_window(load: Traffic, pace: Pace) -> bool:
    """Whether some of its requests only lead up to the measured ones, or hold the load up."""
    return load.is_staggered and not pace.speed


def _think_seconds(load: Load) -> float:
    """The longest pause of a conversation that is made up."""
    return max((x.think_seconds for x in parts_of(load) if isinstance(x, FixedLoad)), default=0)


def busy_users(load: Benchmark, pace: Pace) -> int:
    """Those who always have a request in flight. Some users think, and those of a rate wait."""
    has_pauses = is_a_trace(load) or _think_seconds(load) or pace.request_rate
    return 0 if has_pauses else pace.concurrency or 0


def planned_seconds(load: Load, pace: Pace) -> float | None:
    """None where the server's speed decides it."""
    if isinstance(load, EvalLoad):
        return None
    if pace.speed and isinstance(load, ReplayLoad):
        return load.span / pace.speed
    return (planned_requests(load, pace) or 0) / pace.level if pace.is_open else load.duration


def files_of(load: Load) -> list[Files]:
    readers = [load] if isinstance(load, EvalLoad) else parts_of(load)
    return [each.files for each in readers if not isinstance(each, FixedLoad) and each.files]


@dataclass(frozen=True)
class Destination:
    """The server that a client measures. An endpoint `is_up` before it is first asked.

    `point_timeout` is for a whole point. `targets` has the limits of each metric that one names,
    by the class of a mix. Those of the whole load are under the empty name.
    """

    url: str
    model: str
    tokenizer: str
    trust_remote_code: bool
    request_timeout: float
    headers: Mapping[str, str] = field(default_factory=dict)  # as `drivers/headers.py` takes them
    is_up: bool = False
    metrics_urls: tuple[str, ...] = ()
    session_header: str | None = None
    power_urls: tuple[str, ...] = ()
    point_timeout: float = 7200
    targets: Mapping[str, Mapping[str, Sequence[float]]] = field(default_factory=dict)
    disaggregated: bool = False
    counts_chunks: bool = False  # It bundles tokens, and can say how many are in each chunk.
    adapter_prefix: str = ""  # what stands before an adapter's name in a request


def is_a_trace(load: Load) -> bool:
    return trace_in(load) is not None


def has_conversations(load: Load) -> bool:
    """Whether it may have pauses, and histories for a cache to keep."""
    made_up = (part for part in parts_of(load) if isinstance(part, FixedLoad))
    return is_a_trace(load) or any(part.conversation_turns > 1 for part in made_up)


def is_unmarked(load: Load) -> bool:
    """Whether its prompts can hit what an earlier point has left in the cache."""
    return any(isinstance(x, ReplayLoad) and x.cache_bust == "none" for x in parts_of(load))
