"""Inference engines, by the name that a recipe uses."""

from infersweep.runners.engines import command, mocker, sglang, transformers, trtllm, vllm
from infersweep.runners.engines.base import Engine

ENGINES: dict[str, Engine] = {
    "vllm": vllm.ENGINE,
    "sglang": sglang.ENGINE,
    "trtllm": trtllm.ENGINE,
    "transformers": transformers.ENGINE,
    "mocker": mocker.ENGINE,
    "command": command.ENGINE,
}
