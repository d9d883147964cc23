"""Requests that show, before the load, whether the server can give the numbers that are wanted."""

import re
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from infersweep.runners.errors import NotReady, Refused
from infersweep.runners.openai import Api
from infersweep.runners.signatures import CONTEXT_TEXTS

_SAMPLE_WORDS = 16
_QUESTION = "A train covers 133 km in 95 minutes. How many km does it cover in an hour?"
_TRIES = 3


def too_long(api: Api, isl: int, osl: int, timeout: float) -> str | None:
    """What the entry point says, if it will not take a request of these lengths.

    Only the first token is awaited. A failure that says nothing of lengths is left to the load.
    """
    mark = uuid.uuid4().hex[:6]
    words = max(1, int((isl - len(mark)) / _tokens_per_word(api, timeout)))
    try:
        answered = api.first_token(mark + " the" * words, osl, timeout)
    except Refused as error:
        return str(error)
    except NotReady as error:
        return str(error) if any(text in str(error) for text in CONTEXT_TEXTS) else None
    return None if answered else "the stream ended with no token"


def _tokens_per_word(api: Api, timeout: float) -> float:
    with suppress(NotReady, Refused, LookupError, TypeError):
        answers = (api.chat("the" + " the" * n, 1, timeout) for n in (0, _SAMPLE_WORDS))
        short, long = (answer["usage"]["prompt_tokens"] for answer in answers)
        return max(1.0, float(long - short) / _SAMPLE_WORDS)
    return 1.0


def thinks(api: Api, body: Mapping[str, Any], timeout: float) -> bool | None:
    """None if the answers do not show. A model that may think does not always, so it gets tries."""
    fields = {key: value for key, value in body.items() if "think" in key or "template" in key}
    seen: set[bool | None] = set()
    for _ in range(_TRIES):
        try:
            answer = api.chat(f"{uuid.uuid4().hex[:6]}. {_QUESTION}", 512, timeout, fields)
        except (NotReady, Refused):
            return None
        if shown := _shows_thinking(answer):
            return True
        seen.add(shown)
    return False if False in seen else None


def _shows_thinking(answer: Mapping[str, Any]) -> bool | None:
    choice = answer["choices"][0]
    message = choice["message"]
    details = (answer.get("usage") or {}).get("completion_tokens_details") or {}
    reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
    if reasoning.strip() or (details.get("reasoning_tokens") or 0) > 2:
        return True
    # With no parser the block is in the text, and the template may have opened it.
    content = str(message.get("content") or "")
    if re.search(r"</?(\w+:)?think>", content):
        block = re.split(r"</(?:\w+:)?think>", content)[0]
        return bool(re.sub(r"<(\w+:)?think>", "", block).strip())
    return None if choice.get("finish_reason") == "length" else False
