"""The formats of traces, each read as a stream of turns."""

import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from infersweep.runners import csv_files, json_files
from infersweep.runners.json_files import BadJson as BadTrace

COLUMNS = {
    "azure": ("TIMESTAMP", "ContextTokens", "GeneratedTokens"),
    "burstgpt": ("Timestamp", "Request tokens", "Response tokens"),
}
# A key that shows the format of a file's first record, by the order in which they are looked for.
_TELLING = {
    **{"requests": "weka", "chat_id": "bailian", "conversations": "sharegpt"},
    **dict.fromkeys(("input_length", "text_input", "messages", "payload"), "mooncake"),
}
FORMATS = ("weka", "mooncake", "bailian", "azure", "burstgpt", "sharegpt")
LIMITS = ("max_completion_tokens", "max_tokens")
# A line's other keys, such as an id or a reference answer, are no part of its request.
_REQUEST_FIELDS = (
    *("tools", "tool_choice", "parallel_tool_calls", "functions", "function_call"),
    *("response_format", "structured_outputs", "guided_json", "guided_regex", "guided_choice"),
    *("temperature", "top_p", "top_k", "min_p", "seed", "stop", "logit_bias", "n"),
    *("presence_penalty", "frequency_penalty", "repetition_penalty", "logprobs", "top_logprobs"),
    *("reasoning_effort", "chat_template_kwargs", "priority", "ignore_eos", "min_tokens"),
    *("guided_grammar", "json_schema", "regex", "ebnf", "stop_token_ids", "lora_path"),
    *("mm_processor_kwargs", "add_generation_prompt", "continue_final_message", "documents"),
)
# The room for an image, a sound or a video. Only the model knows how many tokens it makes of one.
MEDIA_TOKENS = 4096
# In JSON, where a quote within a text has a backslash before it.
_MEDIA = re.compile(r'"type": "(?:input_)?(?:image|audio|video)(?:_url)?"')
_MEDIA_DATA = re.compile(r'"(?:url|data|image|image_url)": "[^"]*"')
_ASKING, _ANSWERING = ("human", "user"), ("gpt", "chatgpt", "assistant", "bing", "bard")
_GROUPED = re.compile(r"[1-9]\d{0,2}([,. '\u00a0\u202f]\d{3})+")


@dataclass(frozen=True, slots=True)
class Turn:
    """One request. `record` is what aiperf's loader is given for it, and `at` is in seconds.

    `read` are its own prompt's tokens. They come on top of the `history` of its `session`, if that
    is kept. `literal` names the key that holds its text, if it has any, and `read` is then a guess.
    It `is_reworded` if aiperf would not understand its line, and has fields that are `unsent`.
    Its images and the like may take `media` tokens more. A prompt may name its `load_class`.
    """

    line: int
    record: Mapping[str, Any]
    read: int
    written: int
    at: float | None = None
    session: str | None = None
    keeps_history: bool = False
    blocks: Sequence[int] = ()
    literal: str | None = None
    failed: bool = False
    is_reworded: bool = False
    unsent: tuple[str, ...] = ()
    media: int = 0
    load_class: str | None = None


def detect(file: Path) -> str:
    if file.is_dir():
        return "weka"
    if json_files.is_json(file):
        first = next((value for _, value in json_files.items(file)), None)
        keys = first if isinstance(first, dict) else ()
        if found := next((format for key, format in _TELLING.items() if key in keys), None):
            return found
    for format, columns in COLUMNS.items():
        if csv_files.header(file, columns):
            return format
    known = f"the formats are {', '.join(FORMATS)}, and `type: prompts` takes your own prompts"
    raise BadTrace(file, 1, f"this is no trace of a known format; {known}")


def objects(file: Path) -> Iterator[tuple[int, dict[str, Any]]]:
    for line, value in json_files.items(file):
        if not isinstance(value, dict):
            raise BadTrace(file, line, "expected a JSON object; check the workload's `format`")
        yield line, value


def length(request: Any, key: str, file: Path, line: int) -> int:
    value = request.get(key) if isinstance(request, dict) else None
    if isinstance(value, float) and value.is_integer():  # as pandas writes a column with gaps
        value = int(value)
    if type(value) is not int or value < 0:
        raise BadTrace(file, line, f'a request lacks "{key}"; give it as a number of tokens')
    return value


def guess(content: Any, fields: Mapping[str, Any] | None = None) -> int:
    """Guesses the tokens of its text. With no tokenizer at hand, the guess is generous."""
    tools = (fields or {}).get("tools")
    return len(_MEDIA_DATA.sub("", json.dumps(content))) // 2 + (guess(tools) if tools else 0)


def media_tokens(content: Any) -> int:
    return (
        0 if isinstance(content, str) else MEDIA_TOKENS * len(_MEDIA.findall(json.dumps(content)))
    )


def request_fields(entry: Mapping[str, Any]) -> dict[str, Any]:
    return {name: entry[name] for name in _REQUEST_FIELDS if entry.get(name) not in (None, [])}


def _date(stamp: float) -> float | None:
    """A timestamp in seconds. The size of a date shows its unit, down to nanoseconds."""
    scaled = (stamp / 1000.0**n for n in range(4))
    return next((seconds for seconds in scaled if is_date(seconds)), None)


def is_date(seconds: float) -> bool:
    """Counted from 1970, it lies between the years 2001 and 2286."""
    return 1e9 <= seconds < 1e10


def _number(value: Any) -> float | None:
    with suppress(TypeError, ValueError):
        return number if math.isfinite(number := float(value)) else None
    return None


def _blocks(request: Mapping[str, Any], file: Path, line: int) -> list[Any]:
    blocks = request.get("hash_ids") or []
    if not isinstance(blocks, list) or not {list, dict}.isdisjoint(map(type, blocks)):
        raise BadTrace(file, line, '"hash_ids" is a list of numbers; write it like [1, 2]')
    return blocks


def _mooncake(file: Path) -> Iterator[Turn]:
    for line, typed in objects(file):
        request = _in_aiperfs_words(typed)
        literal = next((k for k in ("text_input", "messages", "payload") if request.get(k)), None)
        if literal:
            read = guess(request[literal], typed)
        else:
            read = length(request, "input_length", file, line)
        written = length({"output_length": 0, **request}, "output_length", file, line)
        stamp = _number(request.get("timestamp"))
        yield Turn(
            *(line, request, read, written, None if stamp is None else stamp / 1000),
            session=str(request["session_id"]) if request.get("session_id") else None,
            keeps_history=True,
            blocks=_blocks(request, file, line),
            literal=literal,
            is_reworded=request != typed,
            unsent=("model",) if typed.get("model") else (),
            media=media_tokens(request[literal]) if literal else 0,
        )


def _in_aiperfs_words(typed: Mapping[str, Any]) -> dict[str, Any]:
    """It takes every timestamp for milliseconds, and passes over the keys that it does not know."""
    request, fields = dict(typed), request_fields(typed)
    if "messages" in request:
        fields.pop("tools", None)
    if fields:
        request = {key: value for key, value in request.items() if key not in fields}
        request["extra"] = {**fields, **(request.get("extra") or {})}
    if not request.get("output_length") and (
        limit := next(filter(None, map(typed.get, LIMITS)), 0)
    ):
        request["output_length"] = limit
    stamp = _number(request.get("timestamp")) or 0
    if (date := _date(stamp)) and not math.isclose(1000 * date, stamp):
        request["timestamp"] = 1000 * date
    return request


def _bailian(file: Path) -> Iterator[Turn]:
    """Each turn's prompt holds the conversation so far."""
    places: dict[float | None, tuple[str, int]] = {}  # The conversation of each, and its turn.
    for line, request in objects(file):
        read, written = (length(request, f"{x}_length", file, line) for x in ("input", "output"))
        chat, parent, at = map(
            _number, map(request.get, ("chat_id", "parent_chat_id", "timestamp"))
        )
        if chat is None or at is None:
            raise BadTrace(file, line, 'a request lacks "chat_id" or "timestamp"; give numbers')
        at = _date(at) or at
        session, before = places.get(parent, (str(chat), 0))
        places[chat] = session, before + 1
        blocks = [
            int(x) if isinstance(x, float) and x.is_integer() else x
            for x in _blocks(request, file, line)
        ]
        record = {
            **{"chat_id": int(chat), "parent_chat_id": int(parent or 0) if before else -1},
            **{"turn": before + 1, "timestamp": at, "hash_ids": blocks},
            **{"input_length": read, "output_length": written},
        }
        yield Turn(
            line, record, read, written, at, session, blocks=blocks, failed=not (read and written)
        )


def _table(file: Path, columns: Sequence[str]) -> Iterator[Turn]:
    for line, (stamp, *counts) in csv_files.rows(file, columns):
        read, written = (
            _tokens(*pair, file, line) for pair in zip(counts, columns[1:], strict=True)
        )
        at = _seconds(stamp, file, line)
        record = {"timestamp": at, "input_length": read, "output_length": written}
        yield Turn(line, record, read, written, at, failed=not (read and written))


def _tokens(cell: str, column: str, file: Path, line: int) -> int:
    if re.fullmatch(r"\d{1,3}\.000", cell):
        raise BadTrace(file, line, f"`{cell}` may be read in two ways; write it with no point")
    grouped = _GROUPED.fullmatch(cell)
    number = _number(re.sub(r"\D", "", cell) if grouped else cell.replace(",", "."))
    if number is None or number < 0 or not number.is_integer():
        raise BadTrace(file, line, f"{column} cannot be `{cell[:40]}`; write a number of tokens")
    return int(number)


def _seconds(cell: str, file: Path, line: int) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", cell):
        raise BadTrace(file, line, f"`{cell}` may be read in two ways; write it with no comma")
    if (number := _number(cell.replace(",", "."))) is not None:
        return _date(number) or number
    with suppress(ValueError):
        moment = datetime.fromisoformat(re.sub(r"^(\d{4})/(\d\d)/", r"\1-\2-", cell))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
    fix = "write seconds, or a date like 2023-11-16 18:15:46.68"
    raise BadTrace(file, line, f"`{cell[:40]}` is no time; {fix}")


def _sharegpt(file: Path) -> Iterator[Turn]:
    """Each question that has an answer. The driver counts the tokens of that."""
    for number, (line, entry) in enumerate(objects(file)):
        messages = entry.get("conversations")
        if not isinstance(messages, list) or not all(isinstance(each, dict) for each in messages):
            raise BadTrace(file, line, 'an entry lacks "conversations"; give a list of messages')
        question, system = None, entry.get("system") or ""
        for message in messages:
            sender, text = str(message.get("from")).lower(), message.get("value")
            system = text if sender == "system" else system
            if sender in _ANSWERING and question and text and isinstance(text, str):
                question, system = f"{system}\n\n{question}" if system else question, ""
                session, read, written = f"c{number}", guess(question), guess(text)
                texts = {"session_id": session, "text_input": question, "recorded_answer": text}
                record = {**texts, "output_length": written}
                yield Turn(line, record, read, written, None, session, True, literal="text_input")
            question = text if sender in _ASKING and isinstance(text, str) else None


READERS: dict[str, Callable[[Path], Iterator[Turn]]] = {
    "mooncake": _mooncake,
    "bailian": _bailian,
    "azure": lambda file: _table(file, COLUMNS["azure"]),
    "burstgpt": lambda file: _table(file, COLUMNS["burstgpt"]),
    "sharegpt": _sharegpt,
}
