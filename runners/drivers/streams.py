"""What a streamed answer shows. It needs only the standard library, so both sides import it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

# Any other reason, such as `abort` or `content_filter`, means that the answer was broken off.
FINISHED = (
    *("stop", "length", "tool_calls", "function_call"),
    *("eos", "eos_token", "stop_sequence", "max_tokens"),
)
UNCOUNTED = "the stream ended with no token counts; the server must send `usage`"
# From this many tokens in the average chunk, the first is not taken to hold just one.
BUNDLED = 2


@dataclass(frozen=True)
class Ending:
    """`flaw` is why the request does not count, and `written` the tokens that the server claims."""

    flaw: str | None
    written: int = 0


def is_broken_off(finish_reason: object) -> bool:
    return bool(finish_reason) and str(finish_reason).lower() not in FINISHED


def ending(events: Iterable[str], asked: int | None) -> Ending:
    """`events` are the stream's data fields, and `asked` is the request's limit on tokens."""
    usage: dict[str, Any] = {}
    reason, closed = None, False
    for event in events:
        if event == "[DONE]":
            continue
        try:
            chunk = json.loads(event)
            if chunk.get("error") or chunk.get("object") == "error":
                return Ending(f"the stream holds an error: {event[:500]}")
            choices = chunk.get("choices") or ()
            reason = next(filter(None, (choice.get("finish_reason") for choice in choices)), reason)
        except (ValueError, AttributeError, TypeError):
            return Ending(f"the stream holds a torn chunk: {event[:500]}")
        if isinstance(chunk.get("usage"), dict) and chunk["usage"]:
            usage, closed = chunk["usage"], not choices
    if is_broken_off(reason):
        return Ending(f"the server broke the answer off, with finish_reason {reason}")
    counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
    if not all(isinstance(count, int) and count > 0 for count in counts):
        return Ending(UNCOUNTED)
    written: int = usage["completion_tokens"]
    # A stream that was cut has counts too, if every chunk carries them.
    if not (reason or closed or (asked and written >= asked)):
        return Ending("the stream ended before the answer did, with no finish_reason")
    return Ending(None, written)


def first_chunk_tokens(texts: Sequence[str], written: int) -> int:
    """An estimate from the chunks' texts, for a server that does not count each chunk."""
    if len(texts) < 2 or written < BUNDLED * len(texts):
        return 1
    share = len(texts[0]) / max(1, sum(map(len, texts)))
    return min(max(1, round(written * share)), written - len(texts) + 1)
