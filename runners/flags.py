"""From a mapping of settings to command-line flags."""

import json
import re
from functools import lru_cache
from typing import Any, Self

from infersweep.runners.launch import Args

# One letter, or vLLM's `-O3` and `-O.level`.
_SHORT = re.compile(r".|O\d|O\..+")
_JSON = json.JSONEncoder(sort_keys=True, separators=(",", ":"), ensure_ascii=False)


class Number(float):
    """A number that reaches a command line as it was typed: `1.10` may be a revision."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number


@lru_cache(maxsize=4096)
def flag_name(typed: str) -> str:
    """`max_model_len` and `--max-model-len` are one flag. What follows a dot is a JSON key."""
    head, dot, key = typed.strip().lstrip("-").partition(".")
    return head.replace("_", "-") + dot + key


def render(args: Args) -> tuple[str, ...]:
    """True is a bare flag, false is none, a list is several values, and a mapping is JSON."""
    argv: list[str] = []
    for name, value in sorted(args.items()):
        flag = f"-{name}" if _SHORT.fullmatch(name) else f"--{name}"
        if value is True:
            argv.append(flag)
        elif isinstance(value, list) and not any(isinstance(v, list | dict) for v in value):
            argv += [flag, *map(as_text, value)]
        elif value is not False and value is not None:
            argv += [flag, as_text(value)]
    return tuple(argv)


def as_text(value: Any) -> str:
    if isinstance(value, str) or type(value) is int:
        return str(value)
    return value.text if isinstance(value, Number) else _JSON.encode(value)
