"""What aiperf and lm_eval have in common."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.runners.drivers import headers, standby
from infersweep.runners.loads import Destination

_PYDANTIC = re.compile(
    r" \[type=.*|For further information.*|^\d+ validation errors? for .*|Value error,"
)


@dataclass(frozen=True)
class BadInput:
    """Why a client can never run with its input. `record` counts from 0, in `file`."""

    said: str
    file: str | None = None
    record: int = 0
    of_the_tokenizer: bool = False

    def about(self, tokenizer: str) -> str:
        fix = "set `model.tokenizer` to a hub id or a folder that has one"
        return f"the tokenizer of {tokenizer} does not load ({self.said}); {fix}"


def refusal_in(output: str) -> BadInput | None:
    said = (x for x in reversed(output.splitlines()) if x.startswith(standby.REFUSED))
    if not (line := next(said, None)):
        return None
    found = json.loads(line.removeprefix(standby.REFUSED))
    return BadInput(**{**found, "said": " ".join(_PYDANTIC.sub("", found["said"]).split())})


class NoArtifact(Exception):
    """The client left no result that can be read."""


@dataclass(frozen=True)
class Driver:
    """A script of `drivers`, which is known before the server is. Points that have equal ones
    can be forked from one process that has done the `preparation`."""

    name: str
    env: Mapping[str, str]
    preparation: Mapping[str, Any]

    def argv(self, python: str, *arguments: str) -> tuple[str, ...]:
        return python, str(Path(standby.__file__).with_name(f"run_{self.name}.py")), *arguments

    def standby(self, python: str) -> tuple[str, ...]:
        return self.argv(python, "--standby", json.dumps(self.preparation))


def environment(destination: Destination) -> dict[str, str]:
    return {
        headers.VARIABLE: json.dumps(destination.headers),
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_UPDATE_DOWNLOAD_COUNTS": "0",
        "TOKENIZERS_PARALLELISM": "false",  # Its threads would not survive a fork.
    }
