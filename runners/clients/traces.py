"""Checks a trace before a GPU is held for it, and finds its lengths and what it shares."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infersweep.runners import json_files

BadTrace = json_files.BadJson
MOONCAKE_BLOCK = 512


@dataclass(frozen=True)
class Extent:
    """How many conversations there are, and the longest input, output and sum of both.

    `verbatim` is a line with a whole request body, which aiperf cannot add anything to.
    """

    conversations: int
    isl: int
    osl: int
    context: int
    verbatim: int | None = None


@dataclass(frozen=True)
class _Turn:
    """One line of a Mooncake trace. `literal` names the key that holds its own text, if any."""

    line: int
    session: str | int
    history: int
    read: int
    written: int
    blocks: Sequence[int]
    literal: str | None


def measure(
    format: str, files: Sequence[Path], max_context: int | None = None, block: int = MOONCAKE_BLOCK
) -> Extent:
    """A WEKA trace longer than `max_context` is left out, as aiperf leaves it out."""
    verbatim = None
    if format == "weka":
        conversations = [list(_weka(_document(file), file)) for file in files]
        if max_context:
            conversations = [c for c in conversations if all(i + o <= max_context for i, o in c)]
    else:
        sessions: dict[str | int, list[tuple[int, int]]] = {}
        for turn in _mooncake(files[0], block):
            sessions.setdefault(turn.session, []).append((turn.history + turn.read, turn.written))
            verbatim = verbatim or (turn.line if turn.literal == "payload" else None)
        conversations = list(sessions.values())
    requests = [request for conversation in conversations for request in conversation]
    if not requests:
        limit = f" within max_context ({max_context})" if max_context else ""
        raise BadTrace(files[0], 1, f"the trace has no conversation{limit}; supply one that has")
    inputs, outputs = zip(*requests, strict=True)
    return Extent(len(conversations), max(inputs), max(outputs), max(map(sum, requests)), verbatim)


def shared_share(file: Path, conversations: int, across: bool, block: int) -> float | None:
    """What an endless cache would hit in the first conversations of a Mooncake trace.

    With `across`, conversations share blocks with each other. None where the trace has its own
    text, of which the tokens are not known.
    """
    sessions: set[str | int] = set()
    prefixes: set[int] = set()
    hits = total = 0
    for turn in _mooncake(file, block):
        sessions.add(turn.session)
        if len(sessions) > conversations:
            break
        if turn.literal:
            return None
        prefix = known = 0
        if across and not turn.history:
            for each in turn.blocks:
                prefix = hash((prefix, each))
                known += prefix in prefixes
                prefixes.add(prefix)
        hits += turn.history + min(turn.read, known * block)
        total += turn.history + turn.read
    return hits / total if total else None


def _objects(file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, value in json_files.values(file):
        if not isinstance(value, dict):
            raise BadTrace(file, line, "expected a JSON object; check the workload's `format`")
        yield line, value


def _document(file: Path) -> dict[str, Any]:
    found = list(_objects(file))
    if len(found) > 1:
        message = "a WEKA trace is one JSON object; for one request a line, set `format: mooncake`"
        raise BadTrace(file, found[1][0], message)
    return found[0][1] if found else {}


def _length(request: Any, key: str, file: Path, line: int) -> int:
    value = request.get(key) if isinstance(request, dict) else None
    if isinstance(value, float) and value.is_integer():  # as pandas writes a column with gaps
        value = int(value)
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


def _mooncake(file: Path, block: int) -> Iterator[_Turn]:
    history: Counter[str | int] = Counter()
    for line, request in _objects(file):
        session = str(request["session_id"]) if request.get("session_id") else line
        literal = next((k for k in ("text_input", "messages", "payload") if request.get(k)), None)
        if literal:  # With no tokenizer at hand, a generous guess.
            read = len(json.dumps(request[literal])) // 2
        else:
            read = _length(request, "input_length", file, line)
        written = _length({"output_length": 0, **request}, "output_length", file, line)
        blocks = request.get("hash_ids") or []
        if not isinstance(blocks, list) or any(isinstance(each, list | dict) for each in blocks):
            raise BadTrace(file, line, '"hash_ids" is a list of numbers; write it like [1, 2]')
        if blocks and read <= (len(blocks) - 1) * block:
            said = f"{len(blocks)} hash_ids are too many for {read} tokens, in blocks of {block}"
            raise BadTrace(file, line, f"{said}; set `isl-block-size` in `client_args`")
        yield _Turn(line, session, history[session], read, written, blocks, literal)
        history[session] += read + written
