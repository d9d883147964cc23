"""What a streamed answer shows. It needs only the standard library, so both sides import it."""

import json
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

# Any other reason, such as `abort` or `content_filter`, means that the answer was broken off.
FINISHED = (
    *("stop", "length", "tool_calls", "function_call"),
    *("eos", "eos_token", "stop_sequence", "max_tokens"),
)
UNCOUNTED = "the stream ended with no token counts; the server must send `usage`"
# From this many tokens in the average chunk, the first is not taken to hold just one.
BUNDLED = 2
_STEP_NS = 10**6  # No engine takes a step in much less.
_OPENS = re.compile(r"<(?:\w+:)?think(?:ing)?>|\[THINK]|◁think▷|<\|channel\|>analysis<\|message\|>")
_CLOSES = re.compile(
    r"</(?:\w+:)?think(?:ing)?>|\[/THINK]|◁/think▷|<\|channel\|>final<\|message\|>"
)


@dataclass(frozen=True)
class StreamEnd:
    """`flaw` is why the request does not count, and `written` the tokens that the server claims."""

    flaw: str | None
    written: int = 0


def is_broken_off(finish_reason: object) -> bool:
    return bool(finish_reason) and str(finish_reason).lower() not in FINISHED


def ending(events: Iterable[str], asked: int | None) -> StreamEnd:
    """`events` are the stream's data fields, and `asked` is the request's limit on tokens."""
    usage: dict[str, Any] = {}
    reason, closed = None, False
    for event in events:
        if event == "[DONE]":
            continue
        try:
            chunk = json.loads(event)
            if chunk.get("error") or chunk.get("object") == "error":
                return StreamEnd(f"the stream holds an error: {event[:500]}")
            choices = chunk.get("choices") or ()
            if any(choice.get("index") for choice in choices):
                return StreamEnd(
                    "the stream holds several choices, which are timed as one; remove `n`"
                )
            reason = next(filter(None, (choice.get("finish_reason") for choice in choices)), reason)
        except (ValueError, AttributeError, TypeError):
            return StreamEnd(f"the stream holds a torn chunk: {event[:500]}")
        if isinstance(chunk.get("usage"), dict) and chunk["usage"]:
            usage, closed = chunk["usage"], not choices
    if is_broken_off(reason):
        return StreamEnd(f"the server broke the answer off, with finish_reason {reason}")
    counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if not all(isinstance(count, int) and count > 0 for count in counts):
        return StreamEnd(UNCOUNTED)
    written: int = usage["completion_tokens"]
    # A stream that was cut has counts too, if every chunk carries them.
    if not (reason or closed or (asked and written >= asked)):
        return StreamEnd("the stream ended before the answer did, with no finish_reason")
    return StreamEnd(None, written)


class Chunk(NamedTuple):
    """One that may hold tokens. It has no `text` if they are special, and `closes` the answer if
    it gives the reason. `so_far` counts the tokens, from a server that tells that."""

    at: int
    text: str = ""
    closes: bool = False
    so_far: int | None = None


def silent_chunk(at: int, event: Any) -> Chunk | None:
    """The chunk of an event with no text. None if it only opens the answer, or only counts it."""
    with suppress(LookupError, TypeError, AttributeError):
        choice, usage = event["choices"][0], event.get("usage") or {}
        closes = bool(choice.get("finish_reason"))
        if closes or not (choice.get("delta") or {}).get("role"):
            return Chunk(at, "", closes, usage.get("completion_tokens"))
    return None


def silent_tail(chunks: Sequence[Chunk], written: int) -> Sequence[Chunk]:
    """The chunks after the last text that held tokens, which must be timed as they are counted."""
    spoken = [place for place, chunk in enumerate(chunks) if chunk.text]
    if len(spoken) >= written or (spoken and chunks[spoken[-1]].so_far == written):
        return ()
    tail = chunks[spoken[-1] + 1 :] if spoken else chunks
    if not (spoken and tail and tail[-1].closes):
        return tail
    # Some servers close with a chunk of its own, straight after the last token.
    before, steps = chunks[-2].at, max(1, len(chunks) - 2 - spoken[0])
    took_a_step = 2 * (tail[-1].at - before) * steps > max(
        before - chunks[spoken[0]].at, _STEP_NS * steps
    )
    return tail if took_a_step else tail[:-1]


def first_chunk_tokens(chunks: Sequence[Chunk], written: int) -> int:
    """Those up to the first text, estimated for a server that does not count each chunk.

    `chunks` end with the last one that held tokens.
    """
    spoken = [place for place, chunk in enumerate(chunks) if chunk.text]
    if len(spoken) < 2:
        return 1
    first, last = chunks[spoken[0]], chunks[spoken[-1]]
    in_text = written * (last.at - first.at or 1) / (chunks[-1].at - first.at or 1)
    if in_text < BUNDLED * len(spoken):
        return min(1 + spoken[0], max(1, written - len(spoken) + 1))
    share = len(first.text) / sum(len(chunk.text) for chunk in chunks)
    return min(max(1, round(in_text * share)), written - len(spoken) + 1)


def split_reasoning(text: str) -> tuple[str | None, str]:
    """The reasoning, or None if the text has no block of it, and the answer.

    The chat template may have opened the block. One that is never closed leaves no answer.
    """
    *reasoning, answer = _CLOSES.split(text)
    if reasoning:
        return _OPENS.sub("", "".join(reasoning)).strip(), answer.lstrip()
    if _OPENS.match(text.lstrip()):
        return _OPENS.sub("", text).strip(), ""
    return None, text
