"""What the planner and the linter need to know of an engine."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any

from infersweep.runners.engines.memory import MemoryUse
from infersweep.runners.engines.tunables import Tunable
from infersweep.runners.launch import Args, Deployment, Program, Seat, Worker
from infersweep.runners.profilers import Profiler


@dataclass(frozen=True)
class Engine:
    """`complete` adds the flags that follow from the deployment, `program` those of one seat.

    Each is asked about a role's first worker only. Names make its answer fit the others.
    Only `complete` may raise `Unsupported`, since the linter goes no further.
    """

    program: Callable[[Deployment, Worker, Seat], Program]
    complete: Callable[[Deployment, Worker], Worker] = lambda _, worker: worker
    # The request fields that make it write exactly as many tokens as were asked for.
    exact_length: Mapping[str, Any] = field(default_factory=lambda: {"ignore_eos": True})
    routers: tuple[str, ...] = ("none", "command")
    # Flags that may not be typed, each with what decides it.
    derived: Mapping[str, str] = field(default_factory=dict)
    # Other spellings of its flags.
    aliases: Mapping[str, str] = field(default_factory=dict)
    has_metrics: bool = True
    simulated: bool = False
    # Requests must name the model as its command line does, be that a path.
    named_by_source: bool = False
    # The flag that lists its LoRA adapters, and whether a request names one as MODEL:ADAPTER.
    adapter_flag: str | None = None
    adapters_follow_the_model: bool = False
    context_flag: str | None = None
    # Where a POST empties its prefix cache, if it has such a route.
    reset_path: Callable[[Worker], str | None] = lambda _: None
    # What its flags amount to, where that is known.
    gpus: Callable[[Args], int] | None = None
    caches_prefixes: Callable[[Args], bool] | None = None
    memory: Callable[[Args], MemoryUse] = lambda _: MemoryUse()
    # The distribution whose version is the engine's release.
    package: str | None = None
    # The release that an image's name shows, where what is derived depends on that.
    release_in: Callable[[str], str | None] | None = None
    profiler: Profiler | None = None
    tunables: tuple[Tunable, ...] = ()

    def objection(self, args: Args) -> str | None:
        """Why it would refuse these flags together, though its parser takes each."""
        for tunable in self.tunables:
            value = number(args, tunable.flag, 0)
            if value > number(args, tunable.at_most, value):
                return f"`{tunable.flag}` may not be above `{tunable.at_most}`"
        return None


ADDRESS_FLAGS = {"host": "the allocation", "port": "the allocation"}
# The flags by which the processes of one worker find each other, in any engine.
SPANNING_FLAGS = (
    *("nnodes", "node-rank", "master-addr", "master-port", "headless", "dist-init-addr"),
    *(f"data-parallel-{x}" for x in ("size-local", "start-rank", "rank", "address", "rpc-port")),
    "data-parallel-hybrid-lb",
)


def number(args: Args, flag: str, default: int = 1) -> int:
    """A flag's number. As vLLM reads it, `2k` is 2000 and `2K` is 2048."""
    if not (found := re.fullmatch(r"(\d+)|(\d+(?:\.\d+)?)([kmgKMG])", str(args.get(flag)))):
        return default
    plain, amount, unit = found.groups()
    if plain:
        return int(plain)
    return int(Decimal(amount) * (1000 if unit.islower() else 1024) ** " kmg".index(unit.lower()))


def context(deployment: Deployment, args: Args, flag: str) -> dict[str, Any]:
    """What was typed, else what the workload needs, and in either case room for a twin's eval."""
    if flag not in args:
        return {flag: deployment.context} if deployment.context else {}
    too_short = number(args, flag, deployment.eval_context) < deployment.eval_context
    return {flag: deployment.eval_context} if too_short else {}


def parser_flags(deployment: Deployment) -> dict[str, Any]:
    """Behind Dynamo it is the frontend that parses, and it learns how from the `dyn-` flags."""
    parsers = deployment.parsers
    args = {"reasoning-parser": parsers.reasoning}
    if deployment.routing.type == "dynamo":
        args |= {"dyn-reasoning-parser": parsers.reasoning, "dyn-tool-call-parser": parsers.tools}
    else:
        args["tool-call-parser"] = parsers.tools
    return {flag: parser for flag, parser in args.items() if parser}
