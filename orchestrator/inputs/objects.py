"""Python's dicts and lists as a document, so that they are checked as a file is."""

import numbers
import os
from collections.abc import Iterable, Mapping
from typing import Any

from infersweep.orchestrator.inputs.document import MAX_DEPTH, Items, Table, Text, add
from infersweep.orchestrator.inputs.errors import Where, refuse


def document_of(value: Any, name: str, depth: int = 0) -> Any:
    """A Python value as a document. In place of a line, each value has a path: `recipe['tp']`."""
    where = Where(name)
    if depth > MAX_DEPTH:
        raise refuse(where, f"nesting is over the limit of {MAX_DEPTH} levels; flatten it")
    if value is None:
        return None
    if isinstance(value, str | os.PathLike):
        if "\0" in (text := os.fspath(value)):
            raise refuse(where, "a NUL character cannot be passed to a program; remove it")
        return Text(text, where, quoted=True)
    if isinstance(value, numbers.Real):  # bool too
        return Text(str(value).lower(), where)
    if isinstance(value, Mapping):
        table = Table(where)
        for key, item in value.items():
            path = f"{name}[{key!r}]"
            add(table, document_of(str(key), path), document_of(item, path, depth + 1))
        return table
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        items = (document_of(item, f"{name}[{n}]", depth + 1) for n, item in enumerate(value))
        return Items(where, items)
    kind = type(value).__name__
    raise refuse(where, f"a {kind} has no meaning here; give text, a number, a list or a dict")
