"""JSON and JSON Lines as people save them, and the plain form in which clients get them."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TextIO

# In characters: what is read of a list at a time, and the longest that one of its entries may be.
CHUNK, MAX_ENTRY = 2**20, 2**26
_OPENING, _COMMA, _CLOSING = map(re.compile, (r"\s*\[(?!\s*\])\s*", r"\s*,\s*", r"[\s\[]*\]"))
_SAVE_AS = "not UTF-8 text; save the file as UTF-8"
_DECODER = json.JSONDecoder()
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class BadJson(Exception):
    def __init__(self, file: Path, line: int, message: str) -> None:
        super().__init__(message)
        self.file, self.line = file, line


def lines(file: Path) -> Iterator[tuple[int, str]]:
    """The lines of any text file, with their numbers."""
    with _open(file) as text:
        try:
            for number, line in enumerate(text, 1):
                yield number, _checked(line, file, number).lstrip("\ufeff")
        except UnicodeError as error:
            raise BadJson(file, 1, _SAVE_AS) from error


def is_json(file: Path) -> bool:
    return file.suffix.lower() in (".json", ".jsonl") or _first_character(file) in ("{", "[")


def is_list(file: Path) -> bool:
    return _first_character(file) == "["


def values(file: Path) -> Iterator[tuple[int, Any]]:
    """Each line's value, or else the file's one value, with the number of the line."""
    numbered, first = (pair for pair in lines(file) if pair[1].strip()), True
    for number, text in numbered:
        try:
            value = json.loads(text)
        except (ValueError, RecursionError) as error:
            if not first or file.suffix.lower() == ".jsonl":
                raise _bad(file, number, error) from error
            yield 1, _whole(file)
            return
        first = False
        yield number, value


def items(file: Path) -> Iterator[tuple[int, Any]]:
    """Like `values`, but a file that is one list gives its entries, without ever holding them all.

    The standard library parses each entry. ijson cannot take its place: it refuses the NaN that
    Python writes and the unsigned 64-bit hashes of traces, and deep nesting exhausts its memory.
    """
    if not is_list(file):
        yield from values(file)
        return
    with _open(file) as source:
        text, at, number, gap = source.read(CHUNK), 0, 1, _OPENING
        while True:
            between = gap.match(text, at)
            if not between and (closed := _CLOSING.match(text, at)):
                if (text[closed.end() :] + source.read(CHUNK)).strip():
                    raise BadJson(file, number, "more follows the list; give one value a line")
                return
            start = between.end() if between else at
            try:
                if not between:
                    raise json.JSONDecodeError("Expecting ',' or ']'", text, at)
                value, end = _DECODER.raw_decode(text, start)
            except (ValueError, RecursionError) as error:
                if len(text) - at < MAX_ENTRY and (more := source.read(max(CHUNK, len(text) - at))):
                    text, at = text[at:] + more, 0
                    continue
                raise _bad(file, number - text.count("\n", 0, at), error) from error
            number += text.count("\n", at, start)
            _checked(text[start:end], file, number)
            yield number, value
            at, number, gap = end, number + text.count("\n", start, end), _COMMA


def plain(file: Path) -> Iterator[bytes]:
    return (line(value) for _, value in values(file))


def line(value: Any) -> bytes:
    """One line of JSON, in ASCII.

    Deeper keys keep their order, since a tool's schema is a prompt.
    """
    ordered = dict(sorted(value.items())) if isinstance(value, dict) else value
    return json.dumps(ordered).encode() + b"\n"


def appended(file: Path) -> Iterator[dict[str, Any]]:
    """The records that a program has written so far. Its last line may be torn."""
    if file.exists():
        with file.open("rb") as lines:
            yield from (json.loads(line) for line in lines if line.endswith(b"\n"))


def _open(file: Path) -> TextIO:
    with file.open("rb") as head:
        return file.open(encoding=json.detect_encoding(head.read(4)), errors="surrogateescape")


def _first_character(file: Path) -> str:
    with _open(file) as text, suppress(UnicodeError):
        return text.read(4096).lstrip()[:1]
    return ""


def _checked(text: str, file: Path, number: int) -> str:
    if "\0" in text or (not text.isascii() and _NOT_TEXT.search(text)):
        raise BadJson(file, number, _SAVE_AS)
    return text


def _whole(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except (ValueError, RecursionError) as error:
        raise _bad(file, 1, error) from error


def _bad(file: Path, line: int, error: Exception) -> BadJson:
    if isinstance(error, json.JSONDecodeError):
        within = error.doc.rstrip().count("\n", 0, error.pos)
        return BadJson(file, line + within, f"not valid JSON ({error.msg}); mend it")
    return BadJson(file, line, "not JSON text; save the file as UTF-8")
