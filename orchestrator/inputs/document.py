"""YAML as mappings, lists and text that remember where they were typed.

No scalar is given a type here, so `off`, `n` and `1.10` stay as they are until the schema says
what they mean. The tree is built from the parser's events, which lets limits apply at once.
"""

import codecs
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, Self

import yaml

from infersweep.orchestrator.inputs.errors import Where, refuse

MAX_BYTES = 2 * 1024 * 1024
MAX_VALUES = 200_000
MAX_DEPTH = 32

_TOO_DEEP = f"nesting is over the limit of {MAX_DEPTH} levels; flatten it"
_TOO_MANY = (
    f"the file is over the limit of {MAX_VALUES:,} values once aliases are expanded; use fewer"
)
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_NOWHERE = Where("")
_NULLS = frozenset(("", "~", "null", "Null", "NULL"))
_CURLY_QUOTES = "\u201c\u201d\u2018\u2019"
_SYNTAX_HINTS = (
    ("\t", "indent with spaces, not tabs"),
    ("\u00a0", "replace the no-break spaces with plain ones"),
    ("${", 'put a value that holds ${...} in quotes, as in "${port}"'),
    ("", "check the indentation, brackets and quotes here and on the line above"),
)


class Text(str):
    __slots__ = ("quoted", "tag", "where")
    where: Where
    quoted: bool
    tag: str | None

    def __new__(cls, text: str, where: Where, quoted: bool = False, tag: str | None = None) -> Self:
        self = str.__new__(cls, text)
        self.where, self.quoted, self.tag = where, quoted, tag
        return self


class Table(dict[str, Any]):
    """A mapping. Its keys are `Text`."""

    __slots__ = ("where",)

    def __init__(self, where: Where, items: Iterable[tuple[str, Any]] = ()) -> None:
        self.update(items)
        self.where = where


class Items(list[Any]):
    __slots__ = ("where",)

    def __init__(self, where: Where, items: Iterable[Any] = ()) -> None:
        self.extend(items)
        self.where = where


# A key that came again, its first value and its last.
Repeat = tuple[Text, Any, Any]


def where_of(value: Any, default: Where) -> Where:
    return getattr(value, "where", default)


def respelled(key: str, name: str, where: Where) -> Text:
    """`name` as a key. Most keys are spelled so already, and need no copy."""
    return key if key == name and isinstance(key, Text) else Text(name, where)


def locate(root: Table, path: Iterable[str | int]) -> Where:
    """Where the value at `path` was typed. Steps that lead nowhere are passed over."""
    where = root.where
    value: Any = root
    for step in path:
        if isinstance(value, dict) and step in value:
            keys = list(value)
            where = where_of(keys[keys.index(step)], where)
            value = value[step]
        elif isinstance(value, list) and isinstance(step, int) and step < len(value):
            value = value[step]
            where = where_of(value, where)
    return where


def read(path: Path, *, tags: tuple[str, ...] = (), repeats: list[Repeat] | None = None) -> Table:
    """A repeated key is refused, unless there is a list of `repeats` to put it on."""
    file = str(path)
    try:
        with path.open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise refuse(Where(file), f"cannot be read: {error.strerror}; check the path") from error
    if len(data) > MAX_BYTES:
        limit = f"{MAX_BYTES // 2**20} MiB"
        raise refuse(Where(file, 1), f"the file is over the limit of {limit}; split it")
    root = parse(decode(data, file), Where(file, 1), tags=tags, repeats=repeats)
    if not isinstance(root, Table):
        raise refuse(Where(file, 1), "expected lines of `key: value`; see docs/recipes.md")
    return root


def parse(
    text: str, start: Where, *, tags: tuple[str, ...] = (), repeats: list[Repeat] | None = None
) -> Any:
    builder = _Builder(start, tags, repeats)
    try:
        return builder.document(text)
    except yaml.MarkedYAMLError as error:
        lines = text.splitlines() or [""]
        index = min(error.problem_mark.line if error.problem_mark else 0, len(lines) - 1)
        if "nesting depth" in str(error.problem):  # libyaml reads ahead, and has a limit too.
            raise refuse(builder.at(index), _TOO_DEEP) from error
        near = "".join(lines[max(0, index - 1) : index + 1])
        hint = next(hint for sign, hint in _SYNTAX_HINTS if sign in near)
        raise refuse(builder.at(index), f"not valid YAML ({error.problem}); {hint}") from error
    except yaml.reader.ReaderError as error:
        index = text.encode().count(b"\n", 0, error.position)
        raise refuse(builder.at(index), "a control character; remove it") from error
    except UnicodeEncodeError as error:
        raise refuse(start, "not UTF-8 text; type it again") from error


def decode(data: bytes, file: str) -> str:
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return data.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        where = Where(file, data.count(b"\n", 0, error.start) + 1)
        raise refuse(where, "not UTF-8 text; save the file as UTF-8") from error


class _Builder:
    _events: Iterator[Any]

    def __init__(self, start: Where, tags: tuple[str, ...], repeats: list[Repeat] | None) -> None:
        self._start, self._tags = start, tags
        self._anchors: dict[str, tuple[Any, int, int]] = {}  # value, size, height
        self._repeats = repeats
        self._size = 0
        self._deepest = 0
        self._index, self._where = 0, start

    def at(self, index: int) -> Where:
        if index != self._index and self._start.line:
            self._index, self._where = index, Where(self._start.file, self._start.line + index)
        return self._where

    def document(self, text: str) -> Any:
        root, self._events = None, iter(_LOADER(text).get_event, None)
        for event in self._events:
            if isinstance(event, yaml.DocumentStartEvent):
                value = self._value(next(self._events), 0)
                if value is not None and root is not None:
                    where = self.at(event.start_mark.line if event.start_mark else 0)
                    raise refuse(where, "a second YAML document; give it a file of its own")
                root = root if value is None else value
        return root

    def _grow(self, where: Where, size: int, depth: int) -> None:
        self._size += size
        self._deepest = max(self._deepest, depth)
        if depth > MAX_DEPTH:
            raise refuse(where, _TOO_DEEP)
        if self._size > MAX_VALUES:
            raise refuse(where, _TOO_MANY)

    def _value(self, event: Any, depth: int) -> Any:
        where = self.at(event.start_mark.line)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                message = f"`*{event.anchor}` has no finished `&{event.anchor}` above it"
                raise refuse(where, f"{message}; define it, or put the text in quotes")
            value, size, height = self._anchors[event.anchor]
            self._grow(where, size, depth + height)
            return value
        if event.tag not in (None, "!", "tag:yaml.org,2002:str", *self._tags):
            raise refuse(where, f"the tag `{event.tag}` has no meaning here; remove it")
        before, deepest, self._deepest = self._size, self._deepest, depth
        if isinstance(event, yaml.ScalarEvent):
            value = self._scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = Items(where, self._children(where, depth))
        else:
            value = self._table(where, self._children(where, depth))
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - before, self._deepest - depth
        self._deepest = max(deepest, self._deepest)
        return value

    def _scalar(self, event: Any) -> Text | None:
        text, where = event.value, self.at(event.start_mark.line)
        self._size += 1 + len(text) // 100  # An alias repeats a long text as cheaply as a short.
        if self._size > MAX_VALUES:
            raise refuse(where, _TOO_MANY)
        if "\0" in text:
            raise refuse(where, "a NUL character cannot be passed to a program; remove it")
        if event.style or event.tag:
            return Text(text, where, True, event.tag)
        if text in _NULLS:
            return None
        if text[0] in _CURLY_QUOTES:
            raise refuse(where, f'{text} has curly quotes; type plain ones (")')
        return Text(text.strip(), where)

    def _children(self, where: Where, depth: int) -> list[Any]:
        self._grow(where, 1, depth + 1)
        children = []
        for event in self._events:
            if type(event) is yaml.ScalarEvent and not (event.anchor or event.tag):  # nearly all
                children.append(self._scalar(event))
            elif isinstance(event, yaml.CollectionEndEvent):
                break
            else:
                children.append(self._value(event, depth + 1))
        return children

    def _table(self, where: Where, children: list[Any]) -> Table:
        table, inherited = Table(where), []
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Text):
                raise refuse(where_of(key, where), "a key must be a name; put the value in quotes")
            if key == "<<" and not key.quoted:
                inherited += value if isinstance(value, list) else [value]
            else:
                if key in table and self._repeats is not None:
                    self._repeats.append((key, table.pop(key), value))
                add(table, key, value)
        for base in inherited:
            if not isinstance(base, Table):
                raise refuse(where, "`<<` merges mappings; give it the alias of one")
            table.update({key: value for key, value in base.items() if key not in table})
        return table


def add(table: Table, key: Text, value: Any) -> None:
    if key in table:
        first = locate(table, [key])
        raise refuse(key.where, f"`{key}` is repeated (first at {first}); keep only one")
    table[key] = value


def merge(base: Any, over: Any) -> Any:
    """Mappings merge, null deletes, and anything else replaces.

    A null that finds nothing to delete stays, since a later layer may bring what it is meant for.
    """
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    merged = Table(where_of(over, where_of(base, _NOWHERE)), base.items())
    for key, value in over.items():
        below = merged.get(key)
        if value is None and below is not None:
            del merged[key]
        elif isinstance(below, dict) and isinstance(value, dict):
            merged[key] = merge(below, value)
        else:
            merged.pop(key, None)  # so that the key, which holds the location, is replaced too
            merged[key] = value
    return merged
