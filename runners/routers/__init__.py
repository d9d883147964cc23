"""What stands between the clients and the workers, by the name that a recipe uses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from infersweep.runners.launch import Deployment, Front
from infersweep.runners.routers import dynamo, plain, sglang, vllm

if TYPE_CHECKING:  # httpx is slow to import, and planning has no use for it.
    from infersweep.runners.server.openai import Api


@dataclass(frozen=True)
class RouterKind:
    """`registered` counts the prefill and decode workers that the router has for a model.

    `package` is the distribution whose version is the router's release.
    """

    front: Callable[[Deployment], Front]
    registered: Callable[["Api", str, str], Mapping[str, int]] | None = None
    package: str | None = None


ROUTERS = {
    "none": RouterKind(plain.direct),
    "command": RouterKind(plain.command),
    "dynamo": RouterKind(dynamo.front, dynamo.registered, "ai-dynamo"),
    "sglang": RouterKind(sglang.front, sglang.registered, "sglang-router"),
    "vllm": RouterKind(vllm.front, vllm.registered, "vllm-router"),
}
