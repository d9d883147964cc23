"""A file of one's own requests, read as a stream of turns."""

import base64
import mimetypes
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from infersweep.runners import csv_files, json_files
from infersweep.runners.clients import trace_formats
from infersweep.runners.clients.trace_formats import LIMITS, Turn
from infersweep.runners.json_files import BadJson

_PROMPT_KEYS = ("prompt", "text", "messages")
_CSV_COLUMNS = (*LIMITS, "system", "image", "model", "class")
_CONSTRAINTS = (
    *("structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar"),
    *("json_schema", "regex", "ebnf", "stop", "stop_token_ids"),
)
_URLS = ("data:", "http://", "https://", "file://")


def ends_by_itself(fields: Mapping[str, Any]) -> bool:
    """Whether a request's answer has a form or a stop word, and so cannot have a set length."""
    form = fields.get("response_format")
    has_a_form = form and not (isinstance(form, Mapping) and form.get("type") == "text")
    must_call = fields.get("tool_choice") not in (None, "auto", "none")
    is_free = fields.get("ignore_eos") is False
    return bool(has_a_form or must_call or is_free or any(map(fields.get, _CONSTRAINTS)))


def read(file: Path) -> Iterator[Turn]:
    spellings: dict[str, str] = {}  # A class goes by the first way in which it is written.
    for line, entry in _entries(file):
        content, extra = _content(entry, file, line), trace_formats.request_fields(entry)
        key = "text_input" if isinstance(content, str) else "messages"
        written = _limit(entry, file, line)
        model, name = (_name(entry, each, file, line) for each in ("model", "class"))
        if name:
            name = spellings.setdefault(unicodedata.normalize("NFKC", name).casefold(), name)
        given = {key: content, "extra": extra, "output_length": written, "model": model}
        yield Turn(
            line,
            {field: value for field, value in given.items() if value},
            trace_formats.guess(content, extra),
            written,
            literal=key,
            media=trace_formats.media_tokens(content),
            load_class=name,
        )


def _entries(file: Path) -> Iterator[tuple[int, Mapping[str, Any]]]:
    if json_files.is_json(file):
        for line, value in json_files.items(file):
            entry = value if isinstance(value, dict) else {"prompt": value}
            # A file of OpenAI's batch API has each request under this key.
            yield line, entry | entry["body"] if isinstance(entry.get("body"), dict) else entry
    elif column := next((key for key in _PROMPT_KEYS[:2] if csv_files.header(file, [key])), None):
        names = [column, *(x for x in _CSV_COLUMNS if csv_files.header(file, [column, x]))]
        for line, cells in csv_files.rows(file, names):
            yield line, dict(zip(names, cells, strict=True))
    else:
        formats = "JSON Lines, a JSON list or CSV, with a `prompt`, `text` or `messages` for each"
        raise BadJson(file, 1, f"this is no file of prompts; give {formats}")


def _content(entry: Mapping[str, Any], file: Path, line: int) -> Any:
    """Its text, or its messages if it is more than that."""
    content: Any = next(filter(None, map(entry.get, _PROMPT_KEYS)), None)
    is_text = isinstance(content, str) and content.strip()
    is_chat = isinstance(content, list) and all(
        isinstance(m, dict) and "role" in m for m in content
    )
    if not (is_text or is_chat):
        fix = 'give it a "prompt" or "text", or "messages" that each have a "role"'
        raise BadJson(file, line, f"this holds no prompt; {fix}")
    system, images = entry.get("system"), entry.get("images") or entry.get("image") or []
    if is_text and not (images or (system and isinstance(system, str))):
        return content
    *earlier, last = content if is_chat else [{"role": "user", "content": content}]
    if system and isinstance(system, str):
        earlier.insert(0, {"role": "system", "content": system})
    if images:
        last = _with_images(last, images if isinstance(images, list) else [images])
    messages = [*earlier, last]
    for part in (part for message in messages for part in _parts(message)):
        if isinstance(image := part.get("image_url"), dict):
            image["url"] = _image_url(image.get("url"), file, line)
    return messages


def _with_images(message: Mapping[str, Any], images: list[Any]) -> dict[str, Any]:
    own = _parts(message) or [{"type": "text", "text": message.get("content") or ""}]
    shown = ({"type": "image_url", "image_url": {"url": image}} for image in images)
    return {**message, "content": [*shown, *own]}


def _parts(message: Mapping[str, Any]) -> list[dict[str, Any]]:
    content = message.get("content")
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def _image_url(typed: Any, file: Path, line: int) -> str:
    """A path is read here, since the server may not have it. Only an image is ever read."""
    if isinstance(typed, str) and typed.startswith(_URLS):
        return typed
    kind = mimetypes.guess_type(typed)[0] if isinstance(typed, str) else None
    if not (kind and kind.startswith("image/")):
        fix = "give a URL, or the path of a .png or a .jpg"
        raise BadJson(file, line, f"`{str(typed)[:60]}` is no image; {fix}")
    try:
        data = (file.parent / typed).read_bytes()
    except OSError as error:
        fix = "give a path relative to this file"
        raise BadJson(file, line, f"{typed[:200]}: {error.strerror}; {fix}") from error
    return f"data:{kind};base64,{base64.b64encode(data).decode()}"


def _limit(entry: Mapping[str, Any], file: Path, line: int) -> int:
    """0 if it has none."""
    for key in (key for key in LIMITS if entry.get(key) not in (None, "")):
        typed = str(entry[key]).removesuffix(".0")
        if not (typed.isdecimal() and int(typed)):
            raise BadJson(file, line, f'"{key}" cannot be `{typed[:40]}`; write a number of tokens')
        return int(typed)
    return 0


def _name(entry: Mapping[str, Any], key: str, file: Path, line: int) -> str | None:
    if (value := entry.get(key)) is None:
        return None
    if isinstance(value, list | dict) or not (name := str(value).strip()).isprintable():
        raise BadJson(file, line, f'"{key}" is one name; write it like "chat"')
    return name or None
