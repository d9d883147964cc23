"""aiperf's chat endpoint with our headers, which times every token that it counts."""

from functools import cached_property
from typing import Any

import headers
import streams
from aiperf.common.models import ParsedResponse, TextResponseData
from aiperf.endpoints.openai_chat import ChatEndpoint
from aiperf.plugin import plugins

# On an answer's first text: how many tokens had been written by then.
FIRST_TOKENS = "first_tokens"


def register() -> None:
    usual = plugins.get_entry("endpoint", "chat")
    plugins.register(
        "endpoint", "chat", LoadChat, priority=usual.priority + 1, metadata=usual.metadata
    )
    if plugins.get_class("endpoint", "chat") is not LoadChat:
        raise AttributeError("its registry keeps its own chat endpoint")


class LoadChat(ChatEndpoint):  # type: ignore[misc]
    @cached_property
    def _our_headers(self) -> dict[str, str]:
        return dict(headers.of_this_client())

    def get_endpoint_headers(self, request: Any) -> dict[str, str]:
        """They are in no command line, and in none of aiperf's files of settings."""
        return {**self._our_headers, **super().get_endpoint_headers(request)}

    def extract_chat_response_data(self, event: Any) -> Any:
        """Some servers do not say what kind of object a chunk is."""
        if not event.get("object"):
            event["object"] = "chat.completion.chunk"
        return super().extract_chat_response_data(event)

    def extract_response_data(self, record: Any) -> Any:
        return _with_silent_tokens(record, super().extract_response_data(record))

    def process_responses(self, record: Any, **how: Any) -> Any:
        parsed, turn = super().process_responses(record, **how)
        return _with_silent_tokens(record, parsed), turn


def _with_silent_tokens(record: Any, parsed: list[Any]) -> list[Any]:
    """aiperf times only the chunks that have text. It keeps the list, and may bring it again."""
    spoken = [each for each in parsed if each.data]
    if spoken and FIRST_TOKENS in spoken[0].metadata:
        return parsed
    usage = next((each.usage for each in reversed(parsed) if each.usage), None)
    written = usage.completion_tokens if usage else None
    if not isinstance(written, int) or len(spoken) >= written:
        return parsed
    chunks = _chunks(record, spoken)
    tail = streams.silent_tail(chunks, written)
    timed = chunks[: max((n + 1 for n, each in enumerate(chunks) if each.text), default=0)]
    silent = [ParsedResponse(each.at, TextResponseData(text="")) for each in tail]
    parsed[:] = sorted((*parsed, *silent), key=lambda each: each.perf_ns)
    for first in (*spoken, *silent)[:1]:
        first.metadata[FIRST_TOKENS] = streams.first_chunk_tokens([*timed, *tail], written)
    return parsed


def _chunks(record: Any, spoken: list[Any]) -> list[Any]:
    """The chunks of an answer. Only the events with no text are parsed again."""
    chunks = [
        streams.Chunk(
            each.perf_ns, each.data.get_text(), False, each.usage and each.usage.completion_tokens
        )
        for each in spoken
    ]
    known = {chunk.at for chunk in chunks}
    others = (each for each in record.responses if each.perf_ns not in known)
    chunks += filter(None, (streams.silent_chunk(x.perf_ns, x.get_json()) for x in others))
    return sorted(chunks, key=lambda chunk: chunk.at)
