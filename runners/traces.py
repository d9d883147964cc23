"""Checks a trace before a GPU is held for it, and finds how long its requests get."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any


class BadTrace(Exception):
    def __init__(self, file: Path, line: int, message: str) -> None:
        super().__init__(message)
        self.file, self.line = file, line


@dataclass(frozen=True)
class Extent:
    """How many conversations there are, and the longest input, output and sum of both."""

    conversations: int
    isl: int
    osl: int
    context: int


def measure(format: str, files: Sequence[Path], max_context: int | None = None) -> Extent:
    """A WEKA trace longer than `max_context` is left out, as aiperf leaves it out."""
    if format == "weka":
        conversations = [list(_weka(_parse(f, 1, f.read_bytes()), f)) for f in files]
        if max_context:
            conversations = [c for c in conversations if all(i + o <= max_context for i, o in c)]
    else:
        conversations = _mooncake(files[0])
    requests = [request for conversation in conversations for request in conversation]
    if not requests:
        limit = f" within max_context ({max_context})" if max_context else ""
        raise BadTrace(files[0], 1, f"the trace has no conversation{limit}; supply one that has")
    inputs, outputs = zip(*requests, strict=True)
    return Extent(len(conversations), max(inputs), max(outputs), max(map(sum, requests)))


def _parse(file: Path, line: int, data: bytes) -> dict[str, Any]:
    try:
        value = json.loads(data)
    except json.JSONDecodeError as error:
        hint = "; for one request a line, set `format: mooncake`" if "Extra" in error.msg else ""
        message = f"not valid JSON ({error.msg}){hint or '; mend it'}"
        raise BadTrace(file, line + error.lineno - 1, message) from error
    except (UnicodeDecodeError, RecursionError) as error:
        raise BadTrace(file, line, "not JSON text; save the trace as UTF-8") from error
    if not isinstance(value, dict):
        raise BadTrace(file, line, "expected a JSON object; check the workload's `format`")
    return value


def _length(request: Any, key: str, file: Path, line: int) -> int:
    value = request.get(key) if isinstance(request, dict) else None
    if type(value) is not int or value < 0:
        raise BadTrace(file, line, f'a request lacks "{key}"; give it as a number of tokens')
    return value


def _weka(trace: dict[str, Any], file: Path) -> Iterator[tuple[int, int]]:
    if not isinstance(trace.get("requests"), list):
        raise BadTrace(file, 1, 'a WEKA trace has a list of "requests"; check `format`')
    for request in trace["requests"]:
        if isinstance(request, dict) and request.get("type") == "subagent":
            yield from _weka(request, file)
        else:
            yield _length(request, "in", file, 1), _length(request, "out", file, 1)


def _mooncake(file: Path) -> list[list[tuple[int, int]]]:
    sessions: dict[str | int, list[tuple[int, int]]] = {}
    history: Counter[str | int] = Counter()
    for line, data in enumerate(file.read_bytes().splitlines(), 1):
        if not data.strip():
            continue
        request = _parse(file, line, data)
        session = str(request["session_id"]) if request.get("session_id") else line
        literal = request.get("text_input") or request.get("messages") or request.get("payload")
        if literal:  # With no tokenizer at hand, a generous guess.
            read = len(json.dumps(literal)) // 2
        else:
            read = _length(request, "input_length", file, line)
        written = _length({"output_length": 0, **request}, "output_length", file, line)
        sessions.setdefault(session, []).append((history[session] + read, written))
        history[session] += read + written
    return list(sessions.values())
