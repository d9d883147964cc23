"""What a point sends to the server, with nothing left to decide."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from infersweep.runners import json_files

# For a client that is only checked or prepared, and sends nothing.
NO_SERVER = "http://127.0.0.1:1"


@dataclass(frozen=True)
class Files:
    """Files that a client reads, by their paths below `root`. The first is the one it is given.

    Those in `parsed` are JSON, and what is copied and hashed is their plain form.
    """

    root: str
    names: tuple[str, ...]
    digest: str
    parsed: tuple[str, ...] = ()

    @property
    def folder(self) -> str:
        """Where a run keeps its copy."""
        return f"inputs/{self.digest}"

    def given_in(self, run: Path) -> Path:
        """A run's copy of the one that the client is given."""
        return run / self.folder / self.names[0]

    def copy_into(self, run: Path) -> None:
        for name in self.names:
            source, copy = Path(self.root, name), run / self.folder / name
            copy.parent.mkdir(parents=True, exist_ok=True)
            if name in self.parsed:
                with copy.open("wb") as file:
                    file.writelines(json_files.plain(source))
            elif source.is_file():
                shutil.copyfile(source, copy)


@dataclass(frozen=True, kw_only=True)
class Traffic:
    """`body` is merged into every request; `args` and `env` go to aiperf."""

    body: Mapping[str, Any] = field(default_factory=dict)
    args: tuple[str, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class FixedLoad(Traffic):
    type: Literal["fixed"] = "fixed"
    isl: int
    osl: int
    range_ratio: float
    requests_per_user: int
    warmup_per_user: int


@dataclass(frozen=True, kw_only=True)
class ReplayLoad(Traffic):
    """`source` is a file format when there are `files`, and else one of aiperf's data sets.

    `cache_bust` is what may share a prefix. `starts` are the shares of a conversation between
    which the scenario joins it.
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


def files_of(load: Load) -> Files | None:
    return None if isinstance(load, FixedLoad) else load.files


@dataclass(frozen=True)
class Target:
    """The server that a client measures. `key_variable` names where its API key is."""

    url: str
    model: str
    tokenizer: str
    trust_remote_code: bool
    request_timeout: float
    key_variable: str | None = None
    metrics_urls: tuple[str, ...] = ()
    session_header: str | None = None
    power_urls: tuple[str, ...] = ()
    counts_chunks: bool = False  # It bundles tokens, and can say how many are in each chunk.
