"""What a point sends to the server, with nothing left to decide."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from infersweep.runners import json_files
from infersweep.runners.clients import traces
from infersweep.runners.pace import Pace

# For a client that is only checked or prepared, and sends nothing.
NO_SERVER = "http://127.0.0.1:1"
# How long a request rate is kept up, if its load has no end of its own.
RATE_SECONDS = 60
# Where a recipe gives no length, a point ends once its figures are known this well.
USUAL_PRECISION = 0.03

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
    type: Literal["fixed"] = "fixed"
    isl: int
    osl: int
    range_ratio: float
    requests_per_user: int
    warmup_per_user: int
    prefix_length: int = 0
    duration: float | None = None

    @property
    def prompt_length(self) -> int:
        return self.prefix_length + self.isl


@dataclass(frozen=True, kw_only=True)
class ReplayLoad(Traffic):
    """`source` is a file format when there are `files`, and else one of aiperf's data sets.

    `cache_bust` is what may share a prefix. `starts` are the shares of a conversation between
    which the scenario joins it. A file of prompts has `requests_per_user`. One pass through a trace
    has `turns` requests within `span` seconds, where that is known.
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

    @property
    def osl(self) -> int | None:
        """The length of every answer, which only a file of prompts has."""
        return self.files.excerpt.osl if self.files and self.files.excerpt else None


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


Load = FixedLoad | ReplayLoad | EvalLoad


def planned_requests(load: FixedLoad | ReplayLoad, pace: Pace) -> int | None:
    """How many are measured, at most. None where the server's speed decides it, or a trace's."""
    usual = _usual_requests(load, pace)
    return max(usual, load.tail_requests) if usual and load.elastic else usual


def _usual_requests(load: FixedLoad | ReplayLoad, pace: Pace) -> int | None:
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


def busy_users(load: FixedLoad | ReplayLoad, pace: Pace) -> int:
    """Those who always have a request in flight. A trace's users think, and a rate's wait."""
    return (pace.concurrency or 0) if load.osl and not pace.request_rate else 0


def planned_seconds(load: Load, pace: Pace) -> float | None:
    """None where the server's speed decides it."""
    if isinstance(load, EvalLoad):
        return None
    if pace.speed and isinstance(load, ReplayLoad):
        return load.span / pace.speed
    return (planned_requests(load, pace) or 0) / pace.level if pace.is_open else load.duration


def files_of(load: Load) -> Files | None:
    return None if isinstance(load, FixedLoad) else load.files


@dataclass(frozen=True)
class Destination:
    """The server that a client measures. An endpoint `is_up` before it is first asked.

    `point_timeout` is for a whole point. `targets` has the limits of each metric that one names.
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
    targets: Mapping[str, Sequence[float]] = field(default_factory=dict)
    disaggregated: bool = False
    counts_chunks: bool = False  # It bundles tokens, and can say how many are in each chunk.


def is_a_trace(load: Load) -> bool:
    """Whether it has conversations of its own lengths, and is no file of prompts."""
    return isinstance(load, ReplayLoad) and not load.osl


def is_unmarked(load: Load) -> bool:
    """Whether its prompts can hit what an earlier point has left in the cache."""
    return isinstance(load, ReplayLoad) and load.cache_bust == "none"
