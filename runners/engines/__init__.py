"""Inference engines, by the name that a recipe uses."""

from infersweep.runners.engines import command, transformers
from infersweep.runners.engines.base import Engine

ENGINES: dict[str, Engine] = {
    "transformers": transformers.ENGINE,
    "command": command.ENGINE,
}
