"""What stands between the clients and the workers, by the name that a recipe uses."""

from collections.abc import Callable

from infersweep.runners.launch import Deployment, Front
from infersweep.runners.routers import plain

ROUTERS: dict[str, Callable[[Deployment], Front]] = {
    "none": plain.direct,
    "command": plain.command,
}
