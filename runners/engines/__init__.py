"""Inference engines, by the name that a recipe uses."""

from infersweep.runners.engines import command, mocker, transformers
from infersweep.runners.engines.base import Engine

ENGINES: dict[str, Engine] = {
    "transformers": transformers.ENGINE,
    "mocker": mocker.ENGINE,
    "command": command.ENGINE,
}
