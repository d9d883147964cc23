"""Our side of `ask_engine.py`: whom it can ask, and what it answers."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from infersweep.runners import json_files

SCRIPT = "ask_engine.py"
# The programs whose parsers it knows, and the package that reads each one's variables.
PROGRAMS = {
    "vllm": "vllm",
    "dynamo.vllm": "vllm",
    "sglang.launch_server": "sglang",
    "dynamo.sglang": "sglang",
    "trtllm-serve": "tensorrt_llm",
    "dynamo.trtllm": "tensorrt_llm",
    "transformers": "transformers",
    "dynamo.mocker": "dynamo",
    "dynamo.frontend": "dynamo",
    "vllm_router.launch_router": "vllm_router",
    "sglang_router.launch_router": "sglang_router",
}
# A variable that starts so is meant for an engine, and for no library below it.
ENGINE_PREFIXES = ("VLLM_", "SGLANG_", "SGL_", "TRTLLM_", "TLLM_")


@dataclass(frozen=True)
class Releases:
    """`witnesses` are the packages' own records, by path, with the time of their last change."""

    versions: Mapping[str, str] = field(default_factory=dict)
    witnesses: Mapping[str, int] = field(default_factory=dict)
    is_absent: bool = False  # the program itself

    def standing(self) -> dict[str, int]:
        """The witnesses that this machine sees unchanged."""
        found: dict[str, int] = {}
        for path, changed in self.witnesses.items():
            with suppress(OSError):
                found |= {path: changed} if Path(path).stat().st_mtime_ns == changed else {}
        return found


@dataclass(frozen=True)
class ParserReply:
    """`flags` are all that the parser has, if it objects. `removed` variables are fatal."""

    objection: str | None = None
    flags: Sequence[str] = ()
    removed: Mapping[str, str] = field(default_factory=dict)
    unread: Sequence[str] = ()

    @property
    def accepted(self) -> bool:
        return self.objection is None and not self.removed


@cache
def script() -> str:
    return (Path(__file__).parent / SCRIPT).read_text()


def split(argv: Sequence[str]) -> tuple[str, tuple[str, ...]] | None:
    """The program of a command and its arguments, if it is one that can be asked."""
    words = list(argv[1:] if argv[0] == "trtllm-llmapi-launch" else argv)
    program, *arguments = words[2:] if words[1:2] == ["-m"] and words[2:] else words
    return (program, tuple(arguments)) if program in PROGRAMS else None


def read(path: Path) -> tuple[Releases, list[ParserReply]]:
    """What the inquiry wrote, as far as it got."""
    records = list(json_files.appended(path))
    answers = [ParserReply(**record) for record in records if "objection" in record]
    return Releases(**records[0]) if records else Releases(), answers
