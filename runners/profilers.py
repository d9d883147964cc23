"""How an engine is made to record a trace, with its own profiler or under Nsight Systems."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from infersweep.runners.launch import Args

TORCH, NSYS = TOOLS = ("torch", "nsys")
# By what a worker is behind. Dynamo has moved its routes, so the newer place is tried first.
ROUTES = {"dynamo": ("/engine/control/{}_profile", "/engine/{}_profile")}
OWN_ROUTES = ("/{}_profile",)


@dataclass(frozen=True)
class Capture:
    """One worker records `steps` of its forward passes into `folder`, from `start_step` on."""

    tool: str
    start_step: int
    steps: int
    folder: str


@dataclass(frozen=True)
class Profiler:
    """`request` is the body that starts a capture. With None, the engine starts it by itself.

    An engine with a `key_variable` takes that request only with the key that it finds there.
    """

    flags: Callable[[Capture], Args] = lambda _: {}
    env: Callable[[Capture], Mapping[str, str]] = lambda _: {}
    request: Callable[[Capture], Mapping[str, Any]] | None = None
    key_variable: str | None = None


def nsys(folder: str, args: Sequence[str], has_secrets: bool) -> tuple[str, ...]:
    """What to put before a worker's command. The engine says when to record, through CUDA.

    nsys writes the environment into its trace. Only its later releases can be told not to.
    """
    return (
        *("nsys", "profile", "--trace=cuda,nvtx", "--cuda-graph-trace=node"),
        *("--capture-range=cudaProfilerApi", "--capture-range-end=stop"),
        *("--trace-fork-before-exec=true", "--force-overwrite=true"),
        *(["--discard-environment=true"] if has_secrets else []),
        f"--output={folder}/%h-%p",
        *args,
    )
