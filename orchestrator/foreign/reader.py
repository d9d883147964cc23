"""Reads a foreign document, and knows afterwards which of its keys nobody asked for."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from infersweep.orchestrator.inputs.document import Items, Table, Text, locate, where_of
from infersweep.orchestrator.inputs.errors import Remark, Where, refuse

TRUE, FALSE = ("true", "yes", "on"), ("false", "no", "off")
_WHOLE = re.compile(r"\d{1,9}")
_Steps = tuple[str, ...]


@dataclass
class Translation:
    document: Table
    notes: list[Remark] = field(default_factory=list)
    sweep: str = ""  # the same for all that one `sweep` stands for


class Reader:
    """Paths are dotted. Taking a mapping takes all that is in it."""

    def __init__(self, root: Table) -> None:
        self.root = root
        self.notes: list[Remark] = []
        self._taken: set[_Steps] = set()

    def where(self, path: str) -> Where:
        return locate(self.root, _steps(path))

    def peek(self, path: str) -> Any:
        value: Any = self.root
        for step in _steps(path):
            if not isinstance(value, dict):
                return None
            value = value.get(step)
        return value

    def take(self, path: str, default: Any = None) -> Any:
        self._taken.add(_steps(path))
        value = self.peek(path)
        return default if value is None else value

    def text(self, path: str, default: str | None = None) -> Any:
        value = self.take(path, default)
        if not isinstance(value, str | None):
            raise refuse(self.where(path), f"`{path}` takes one value; remove the list or mapping")
        return value

    def required(self, path: str) -> Any:
        if (value := self.text(path)) is None:
            raise refuse(self.where(path), f"`{path}` is missing; add it")
        return value

    def number(self, path: str, default: int = 0) -> int:
        value = self.take(path)
        return default if value is None else whole(value, self.where(path))

    def switch(self, path: str, default: bool = False) -> bool:
        text = str(self.take(path, default)).lower()
        if text not in TRUE + FALSE:
            raise refuse(self.where(path), f"`{path}` cannot be `{text}`; write true or false")
        return text in TRUE

    def table(self, path: str) -> Table:
        if (value := self.take(path)) is None:
            return Table(self.where(path))
        if not isinstance(value, Table):
            raise refuse(
                self.where(path), f"`{path}` takes a mapping; write it like {{key: value}}"
            )
        return value

    def items(self, path: str) -> list[Any]:
        value = self.take(path, [])
        if not isinstance(value, list):
            raise refuse(self.where(path), f"`{path}` takes a list; write it like [a, b]")
        return value

    def accept(self, path: str, *values: str) -> None:
        """Take a key only if it asks for what happens anyway."""
        if str(self.peek(path)).lower() in values:
            self.take(path)

    def note(self, rule: str, path: str, message: str) -> None:
        self.notes.append(Remark(rule, self.where(path), message))

    def finish(self, document: Mapping[str, Any], hints: Mapping[str, str]) -> Translation:
        """`hints` says, by the start of a path, what to do about a key that was left."""
        entered = {path[:length] for path in self._taken for length in range(1, len(path))}
        for path in self._left(self.root, (), entered):
            hint = next(
                (h for start, h in hints.items() if path.startswith(start)), "it has no effect"
            )
            self.note("not-honoured", path, f"`{path}` is not honoured; {hint}")
        return Translation(located(document, self.root.where), self.notes)

    def _left(self, table: Table, above: _Steps, entered: set[_Steps]) -> Iterator[str]:
        for key, value in table.items():
            path = (*above, key)
            if path in self._taken or value in (None, {}):
                continue
            if isinstance(value, Table) and path in entered:
                yield from self._left(value, path, entered)
            else:
                yield ".".join(path)


@lru_cache(maxsize=4096)
def _steps(path: str) -> _Steps:
    return tuple(path.split("."))


def whole(value: Any, where: Where) -> int:
    if not _WHOLE.fullmatch(str(value)):
        raise refuse(where_of(value, where), f"`{value}` is not a whole number; write one")
    return int(value)


def located(value: Any, where: Where) -> Any:
    """The value with a place, as if typed.

    Typed parts keep their lines, and a new None is dropped.
    """
    if value is None or hasattr(value, "where"):
        return value
    if isinstance(value, dict):
        table = Table(where)
        for key, item in value.items():
            if item is not None:
                own = key if isinstance(key, Text) else Text(str(key), where_of(item, where))
                table[own] = located(item, own.where)
        return table
    if isinstance(value, list | tuple):
        return Items(where, (located(item, where) for item in value))
    return Text(str(value).lower() if isinstance(value, bool) else str(value), where)


def rewritten(text: Text, new: str) -> Text:
    return Text(new, text.where, text.quoted)
