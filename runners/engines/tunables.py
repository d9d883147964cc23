"""The flags that `tune: auto` may change, with their values, their limits and what they mend."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import Any

from infersweep.runners.launch import Deployment, Worker
from infersweep.runners.releases import before

_OF_THE_ANSWERS = re.compile(
    r"dtype|quant|torchao|hf-overrides|override-(args|generation)|sliding-window|sparsity"
    r"|accept-thresh|chat-template|rope-|revision|load-format",
    re.I,
)


class Lack(StrEnum):
    """What a server can be short of, as far as a flag can mend it."""

    SEQUENCES = auto()
    CACHE = auto()
    FRONTEND = auto()
    PREFILL = auto()  # Prompts queue, though there is room for them.
    SMOOTH_DECODE = auto()  # Answers stall while prompts are read.


def changes_answers(name: str) -> bool:
    """Whether a flag or a variable of any engine can, going by its name."""
    return bool(_OF_THE_ANSWERS.search(name))


@dataclass(frozen=True)
class Tunable:
    """`mends` says for each lack whether a higher value helps (1) or a lower (-1).

    `usual` is the engine's own value, roughly. A flag that `explores` is also tried with no
    diagnosis. It is left alone where one of its `rivals`, a flag or a variable, is set. One with a
    `unit`, tokens or bytes, sizes the cache, and its values are shares of what the load can fill.
    The engine refuses a value above that of the flag `at_most`.
    """

    flag: str
    values: tuple[Any, ...]
    mends: Mapping[Lack, int] = field(default_factory=dict)
    usual: float = 0
    explores: bool = False
    since: str = "0.0"
    roles: tuple[str, ...] = ("agg", "prefill", "decode")
    on_gpus: bool | None = None  # only with them, or only without
    rivals: tuple[str, ...] = ()
    unit: str = ""
    at_most: str = ""
    suits: Callable[[Deployment, Worker], bool] = lambda *_: True

    def is_for(self, deployment: Deployment, worker: Worker, has_gpus: bool) -> bool:
        return (
            worker.role in self.roles
            and self.on_gpus in (None, has_gpus)
            and not before(deployment.release, self.since)
            and self.suits(deployment, worker)
        )


def _has_its_own_frontend(deployment: Deployment, worker: Worker) -> bool:
    """Behind Dynamo it has none, and data parallelism decides their number by itself."""
    return deployment.routing.type != "dynamo" and worker.parallelism.dp == 1


def _chunks_prompts(_: Deployment, worker: Worker) -> bool:
    return not worker.args.get("no-enable-chunked-prefill")


_READING, _WRITING = ("agg", "prefill"), ("agg", "decode")
_SEQUENCES = (32, 64, 128, 256, 512, 1024, 2048)
_OF_THE_STEP = {Lack.PREFILL: 1, Lack.SMOOTH_DECODE: -1}
_CACHE, _FRONTEND = {Lack.CACHE: 1}, {Lack.FRONTEND: 1}
_VLLM_CACHE = (
    *("gpu-memory-utilization", "kv-cache-memory-bytes", "kv-cache-memory"),
    *("num-gpu-blocks-override", "VLLM_CPU_KVCACHE_SPACE"),
)

# Of the flags that mend one lack, the first is tried first.
VLLM = (
    Tunable("max-num-seqs", _SEQUENCES, {Lack.SEQUENCES: 1}, at_most="max-num-batched-tokens"),
    Tunable("gpu-memory-utilization", (0.95,), _CACHE, 0.92, on_gpus=True, rivals=_VLLM_CACHE),
    Tunable(
        "kv-cache-memory-bytes",
        (0.25, 1),
        _CACHE,
        since="0.10.2",
        on_gpus=False,
        rivals=_VLLM_CACHE,
        unit="bytes",
    ),
    Tunable("kv-cache-dtype", ("fp8",), _CACHE, explores=True, on_gpus=True),
    Tunable("api-server-count", (4, 8), _FRONTEND, 1, since="0.9.1", suits=_has_its_own_frontend),
    Tunable("stream-interval", (4,), _FRONTEND, 1, since="0.11.1", roles=_WRITING),
    Tunable(
        "max-num-batched-tokens",
        (2048, 16384),
        _OF_THE_STEP,
        8192,
        explores=True,
        roles=_READING,
        suits=_chunks_prompts,
    ),
)
SGLANG = (
    Tunable("max-running-requests", _SEQUENCES, {Lack.SEQUENCES: 1}),
    Tunable(
        "mem-fraction-static", (0.9, 0.93), _CACHE, 0.85, on_gpus=True, rivals=("max-total-tokens",)
    ),
    Tunable(
        "max-total-tokens",
        (0.25, 1),
        _CACHE,
        on_gpus=False,
        rivals=("mem-fraction-static",),
        unit="tokens",
    ),
    Tunable("kv-cache-dtype", ("fp8_e4m3",), _CACHE, explores=True, on_gpus=True),
    Tunable(
        "tokenizer-worker-num", (4, 8), _FRONTEND, 1, since="0.5.2", suits=_has_its_own_frontend
    ),
    Tunable("stream-interval", (4,), _FRONTEND, 1, roles=_WRITING),
    Tunable(
        "chunked-prefill-size", (2048, 16384), _OF_THE_STEP, 8192, explores=True, roles=_READING
    ),
    Tunable(
        "enable-mixed-chunk",
        (True,),
        {Lack.SMOOTH_DECODE: 1},
        explores=True,
        roles=("agg",),
        on_gpus=True,
        rivals=("speculative-algorithm",),
    ),
)
