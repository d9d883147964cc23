"""Flags, environment variables and request fields: values that pass through to a program."""

import json
import re
import shlex
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.inputs.document import (
    MAX_DEPTH,
    Items,
    Table,
    Text,
    add,
    respelled,
    where_of,
)
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.inputs.values import SCALAR_SCHEMA, Variable
from infersweep.runners.flags import Number, flag_name

FLAG_KEYS = ("args", "client_args")
_BOOLEANS = {"true": True, "yes": True, "false": False, "no": False}
# Many flags take `on`, `off` or a quoted "true" as a word. Only a switch reads them as booleans.
_SWITCH = re.compile(r"(enable|disable|no|use|trust|enforce|skip)-")
_FLAG = re.compile(r"\w[\w.+-]*")
_JSON_START = re.compile(r"""\s*\{\s*["'}]""")
_NUMBER = re.compile(
    r"(?P<whole>0|-?[1-9]\d{0,30})|-?(?:\d*\.\d+(?:[eE][-+]?\d\d?)?|\d+[eE]-\d\d?)"
)
_SWITCH_WORDS = {"on": "true", "off": "false", "true": "true", "false": "false"}


def normalise(value: Any) -> Any:
    """Give each flag one spelling, and JSON in a string its structure, so that layers merge."""
    if isinstance(value, Items):
        return Items(value.where, map(normalise, value))
    if not isinstance(value, Table):
        return value
    table = Table(value.where, value.items())
    for key, item in value.items():
        if isinstance(item, Table):
            table[key] = _flags(item) if key in FLAG_KEYS else normalise(item)
        elif isinstance(item, Items):
            table[key] = normalise(item)
    return table


def _flags(typed: Table) -> Table:
    flags = Table(typed.where)
    for key, value in typed.items():
        where, name = where_of(key, typed.where), flag_name(key)
        if not _FLAG.fullmatch(name):
            raise refuse(where, f"`{key}` is not a flag's name; write `flag-name: value`")
        if isinstance(value, Text) and _JSON_START.match(value):
            value = _from_json(value)
        elif isinstance(value, Text) and value.lower() in _SWITCH_WORDS and _SWITCH.match(name):
            value = Text(_SWITCH_WORDS[value.lower()], where)
        add(flags, respelled(key, name, where), value)
    return flags


def _from_json(text: Text) -> Any:
    where = text.where

    def located(value: Any, depth: int) -> Any:
        if depth > MAX_DEPTH:
            raise RecursionError
        if isinstance(value, tuple):
            table = Table(where)
            for key, item in value:
                add(table, Text(key, where), located(item, depth + 1))
            return table
        if isinstance(value, list):
            return Items(where, (located(item, depth + 1) for item in value))
        return Text(value, where, quoted=True) if isinstance(value, str) else value

    # An expression may stand bare, where JSON would have a number.
    source = re.sub(
        r'"(?:\\.|[^"\\])*"|(\$\{[^}]*\})', lambda m: f'"{m[1]}"' if m[1] else m[0], text
    )
    try:
        return located(json.loads(source, object_pairs_hook=tuple), 0)
    except RecursionError as error:
        raise refuse(where, f"JSON nested over {MAX_DEPTH} levels; flatten it") from error
    except ValueError as error:
        raise refuse(where, f"not valid JSON ({error}); mend it, or write a mapping") from error


def resolve(value: Any, expand: Callable[[str], str | int]) -> Any:
    """Expand templates, and give unquoted text the type that it spells."""
    if isinstance(value, Text) and not value.quoted and (typed := _spelled(value)) is not None:
        return typed
    if isinstance(value, str):
        expanded = expand(value)
        return str(expanded) if isinstance(expanded, str) else expanded
    if isinstance(value, dict):
        return {str(key): resolve(item, expand) for key, item in value.items()}
    if isinstance(value, list):
        return [resolve(item, expand) for item in value]
    return value


@lru_cache(maxsize=4096)
def _spelled(text: str) -> bool | int | Number | None:
    if number := _NUMBER.fullmatch(text):
        return int(text) if number["whole"] else Number(str(text))
    return _BOOLEANS.get(text.lower())


def resolve_now(value: Any) -> Any:
    return resolve(value, templates.expand_now)


def _mapping(value: Any) -> Any:
    if not isinstance(value, dict):
        raise ValueError("expected a mapping; write it like {name: value}")
    return value


def _text(value: Any) -> Any:
    if value is not None and not isinstance(value, str):
        raise ValueError("a variable holds text; put the value in quotes")
    return value


def _command(value: Any) -> tuple[str, ...]:
    if isinstance(value, Text):
        value = [Text(word, value.where) for word in shlex.split(value)]
    if not (value and isinstance(value, list) and all(isinstance(word, str) for word in value)):
        raise ValueError('expected a list of words; write it like [python, serve.py, "${port}"]')
    return tuple(value)


# Plain validators hand values on as they are, so that they keep their locations.
Settings = Annotated[dict[str, Any], PlainValidator(_mapping), WithJsonSchema({"type": "object"})]
Env = dict[
    Variable,
    Annotated[
        str | None,
        PlainValidator(_text),
        WithJsonSchema({"anyOf": [SCALAR_SCHEMA, {"type": "null"}]}),
    ],
]
Argv = Annotated[
    tuple[str, ...],
    PlainValidator(_command),
    WithJsonSchema({"type": ["array", "string"], "items": SCALAR_SCHEMA}),
]


def folder_of(argv: tuple[str, ...], workdir: Path | None) -> str | None:
    """With no `workdir`, a command runs in the folder of the file that holds it."""
    return str(workdir or where_of(argv[0], Where("")).resolve(".")) if argv else None
