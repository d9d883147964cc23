"""Requests that show, before the load, whether the server can give the numbers that are wanted."""

import itertools
import json
import logging
import uuid
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from infersweep.runners.drivers import streams
from infersweep.runners.server.errors import NotReady, Refused
from infersweep.runners.server.openai import Api
from infersweep.runners.server.signatures import CONTEXT_TEXTS

_log = logging.getLogger(__name__)

_SAMPLE_WORDS = 16
_QUESTION = "A train covers 133 km in 95 minutes. How many km does it cover in an hour?"
_TRIES = 3
_WHOLE = 0.95
_USAGE = {"include_usage": True}
_EACH_CHUNK = {**_USAGE, "continuous_usage_stats": True}
# Less is within the noise of one request.
_LEAST_DECODE_SECONDS = 0.1
_NO_TIME_SECONDS = 0.01


def too_long(api: Api, isl: int, osl: int, timeout: float) -> str | None:
    """What the entry point says, if it will not take a request of these lengths.

    Only the first token is awaited. A failure that says nothing of lengths is left to the load.
    """
    try:
        answered = api.first_token(_prompt(api, isl, timeout), osl, timeout)
    except Refused as error:
        return str(error)
    except NotReady as error:
        return str(error) if any(text in str(error) for text in CONTEXT_TEXTS) else None
    return None if answered else "the stream ended with no token"


def refuses_model(api: Api, name: str, timeout: float) -> str | None:
    """What the entry point says, if it has no such adapter. Other failures are left to the load."""
    try:
        api.with_model(name).complete(timeout)
    except Refused as error:
        return str(error)
    except NotReady as error:
        _log.info("the probe of an adapter failed: %s", error)
    return None


def cuts_at(api: Api, isl: int, timeout: float) -> int | None:
    """The tokens that the server has read of so long a prompt, if it has dropped the others."""
    try:
        read = int(api.chat(_prompt(api, isl, timeout), 1, timeout)["usage"]["prompt_tokens"])
    except (NotReady, Refused, LookupError, TypeError) as error:
        _log.info("a long prompt was not seen to be cut: %r", error)
        return None
    return read if 0 < read < _WHOLE * isl - _SAMPLE_WORDS else None


def _prompt(api: Api, tokens: int, timeout: float) -> str:
    mark = uuid.uuid4().hex[:6]
    return mark + " the" * max(1, int((tokens - len(mark)) / _tokens_per_word(api, timeout)))


def _tokens_per_word(api: Api, timeout: float) -> float:
    try:
        answers = (api.chat("the" + " the" * n, 1, timeout) for n in (0, _SAMPLE_WORDS))
        short, long = (answer["usage"]["prompt_tokens"] for answer in answers)
        return max(1.0, float(long - short) / _SAMPLE_WORDS)
    except (NotReady, Refused, LookupError, TypeError) as error:
        _log.info("a word is taken to be one token: %r", error)
        return 1.0


@dataclass(frozen=True)
class ProbeReply:
    """What one stream showed. Only a server that bundles tokens has a use for `counts_chunks`.

    `written` is None if the server counts no tokens.
    `buffered` is false if the answer took no time to write, and None if only the load can tell.
    """

    written: int | None
    buffered: bool | None
    counts_chunks: bool


def answer(
    api: Api, body: Mapping[str, Any], tokens: int, timeout: float, speculates: bool = False
) -> ProbeReply | None:
    """The reply to a prompt that a model would answer in a word. None if no stream finished.

    A server that `speculates` may bundle the tokens of other answers, though not of this one.
    """
    flaws = set()
    limit = {key: 1 for key in body if key == "max_completion_tokens"}
    for options in (_EACH_CHUNK, _USAGE):  # A strict server refuses the first.
        try:
            events = _events(api, {**body, "stream_options": options}, tokens, timeout)
            data = [text for _, text in events]
            times = [at for at, text in events if _has_text(text)]
            if len(times) > 2 * tokens:
                return ProbeReply(len(times), None, False)
            if (end := streams.ending(data, tokens)).flaw or not times:
                flaws.add(end.flaw if times else None)
                continue
            one_token = _events(api, limit, 1, timeout)[-1][0]
            counted = sum('"completion_tokens"' in text for text in data) >= len(times) > 1
            counts_chunks = (
                counted and options is _EACH_CHUNK and (speculates or end.written > len(data))
            )
            return ProbeReply(
                end.written, _buffered(times, events[-1][0], one_token), counts_chunks
            )
        except (NotReady, Refused) as error:
            _log.info("a probe's stream failed: %s", error)
    return ProbeReply(None, None, False) if flaws == {streams.UNCOUNTED} else None


def _buffered(texts: Sequence[float], end: float, one_token: float) -> bool | None:
    """Whether it streamed for much less time than its tokens after the first took.

    From when each text came, when the stream ended, and how long an answer of one token takes.
    """
    decoding = end - one_token
    if decoding < _NO_TIME_SECONDS:
        return False
    streaming = (end - texts[0]) * len(texts) / max(1, len(texts) - 1)
    return True if decoding > max(_LEAST_DECODE_SECONDS, 2 * streaming) else None


def _events(
    api: Api, body: Mapping[str, Any], tokens: int, timeout: float
) -> list[tuple[float, str]]:
    """A server that would write on and on is cut off."""
    prompt = f"{uuid.uuid4().hex[:6]}. Answer with the one word: yes"
    with closing(api.stream(prompt, tokens, timeout, body)) as stream:
        events = list(itertools.islice(stream, 2 * tokens + 16))
    if not events:
        raise NotReady("the stream is empty")
    return events


def _has_text(event: str) -> bool:
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        choice = json.loads(event)["choices"][0]
        delta = choice.get("delta") or choice["message"]
        return any(map(delta.get, ("content", "reasoning_content", "reasoning", "tool_calls")))
    return False


def thinks(api: Api, body: Mapping[str, Any], timeout: float) -> bool | None:
    """None if the answers do not show. A model that may think does not always, so it gets tries."""
    fields = {key: value for key, value in body.items() if "think" in key or "template" in key}
    seen: set[bool | None] = set()
    for _ in range(_TRIES):
        try:
            answer = api.chat(f"{uuid.uuid4().hex[:6]}. {_QUESTION}", 512, timeout, fields)
        except (NotReady, Refused) as error:
            _log.info("the probe of thinking failed: %s", error)
            return None
        if shown := _shows_thinking(answer):
            return True
        seen.add(shown)
    return False if False in seen else None


def _shows_thinking(answer: Mapping[str, Any]) -> bool | None:
    choice = answer["choices"][0]
    message = choice["message"]
    details = (answer.get("usage") or {}).get("completion_tokens_details") or {}
    parsed = message.get("reasoning_content") or message.get("reasoning") or ""
    if parsed.strip() or (details.get("reasoning_tokens") or 0) > 2:
        return True
    inline, _ = streams.split_reasoning(str(message.get("content") or ""))
    if inline is not None:
        return bool(inline)
    return None if choice.get("finish_reason") == "length" else False
