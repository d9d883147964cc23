"""What the planner needs to know of an engine."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from infersweep.runners.launch import Deployment, Program, Seat, Worker


@dataclass(frozen=True)
class Engine:
    program: Callable[[Deployment, Worker, Seat], Program]
    # The request fields that make it write exactly as many tokens as were asked for.
    exact_length: Mapping[str, Any] = field(default_factory=lambda: {"ignore_eos": True})
    routers: tuple[str, ...] = ("none", "command")
    # Flags that infersweep sets, each with what decides it.
    derived: Mapping[str, str] = field(default_factory=dict)
    has_metrics: bool = True
    simulated: bool = False
    # Requests must name the model as its command line does, be that a path.
    named_by_source: bool = False


ADDRESS_FLAGS = {"host": "the allocation", "port": "the allocation"}
