"""Has aiperf send the conversations of a `mixes.LoadScript`.

aiperf plays one data set, with one body. Here its timing process deals each conversation to a
class, and the worker that gets it writes its turns. aiperf keeps the history and the pauses.
"""

import json
import os
import random
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import mixes
import window
from patched import aiperf_prompts

VARIABLE = "INFERSWEEP_MIX"


class Dealt(NamedTuple):
    """The `number` of a request's class, and whether a whole conversation `is_over` with it."""

    number: int
    is_over: bool


@cache
def _script() -> Any:
    return mixes.LoadScript.read(os.environ[VARIABLE]) if VARIABLE in os.environ else None


def class_of(credit: Any) -> Dealt | None:
    if not (script := _script()):
        return None
    number = mixes.Ticket.of(credit.x_correlation_id).number
    part = script.parts[number]
    is_whole = part.is_the_trace or credit.num_turns == part.turns
    return Dealt(number, credit.is_final_turn and is_whole)


def rest_before(turn: Any) -> float:
    if turn.turn_index or not (script := _script()):
        return 0
    return float(script.rest_before(mixes.Ticket.of(turn.x_correlation_id)))


def prepare() -> None:
    """Before aiperf forks its workers, none of which then has to do this under load."""
    if (script := _script()) and any(part.isl for part in script.parts):
        _writer()


@cache
def _writer() -> Any:
    from aiperf.common.tokenizer import Tokenizer

    trust = bool(os.environ["INFERSWEEP_REMOTE_CODE"])
    tokenizer = Tokenizer.from_pretrained(_script().tokenizer, trust_remote_code=trust)
    return aiperf_prompts.writer_for(tokenizer)


@cache
def _dealer() -> Any:
    """One for all phases, so that none repeats the prompts of another."""
    return mixes.Dealer(_script())


def patches() -> list[tuple[Any, str, Any]]:
    from aiperf.timing.conversation_source import ConversationSource
    from aiperf.workers.worker import Worker

    draw, retrieve = ConversationSource.next, Worker._retrieve_conversation

    def next_session(self: Any, x_correlation_id: str | None = None) -> Any:
        if not (script := _script()):
            return draw(self, x_correlation_id)
        ticket = _dealer().deal()
        is_recorded = script.parts[ticket.number].is_the_trace
        session = draw(self, ticket.session()) if is_recorded else _session(self, ticket)
        _dealer().count(ticket, len(session.metadata.turns))
        return session

    async def retrieve_conversation(self: Any, *, credit_context: Any, **which: Any) -> Any:
        if not (script := _script()):
            return await retrieve(self, credit_context=credit_context, **which)
        ticket = mixes.Ticket.of(credit_context.credit.x_correlation_id)
        if (part := script.parts[ticket.number]).is_the_trace:
            conversation = await retrieve(self, credit_context=credit_context, **which)
        else:
            conversation = _conversation(ticket)
        for turn in conversation.turns:
            turn.extra_body = {**part.body, **(turn.extra_body or {})}
        return conversation

    return [
        (ConversationSource, "next", next_session),
        (Worker, "_retrieve_conversation", retrieve_conversation),
    ]


def _session(source: Any, ticket: Any) -> Any:
    from aiperf.common.enums import CacheBustTarget
    from aiperf.common.models import ConversationMetadata, TurnMetadata
    from aiperf.timing.conversation_source import SampledSession, build_cache_bust_marker

    part, turns = _script().parts[ticket.number], _dealer().turns_of(ticket)
    if (name := f"class {ticket.number}, {turns} turns") not in source._metadata_lookup:
        later = [TurnMetadata(delay_ms=1000 * part.pause or None)] * (turns - 1)
        about = ConversationMetadata(conversation_id=name, turns=[TurnMetadata(), *later])
        source._metadata_lookup[name] = about
    session = SampledSession(name, source._metadata_lookup[name], ticket.session())
    if part.cache_bust != "none":
        sharers = part.lines if part.cache_bust == "point" else 1
        session.cache_bust_target = target = CacheBustTarget.SYSTEM_PREFIX
        session.cache_bust_marker = build_cache_bust_marker(
            source._benchmark_id, ticket.ordinal // sharers, ticket.number, "mix", target=target
        )
    return session


def _conversation(ticket: Any) -> Any:
    from aiperf.common.enums import ConversationContextMode
    from aiperf.common.models import Conversation

    script = _script()
    part = script.parts[ticket.number]
    turns = [_read_turn(part, ticket)] if part.file else _made_up_turns(part, ticket)
    for turn in (turn for turn in turns if turn.model):
        turn.model = mixes.model_name(turn.model, script.model, script.adapter_prefix)
    if ticket.user and (tokens := turns[0].max_tokens):
        turns[0].max_tokens = window.first_answer(ticket.user - 1, script.staggered, tokens)
    return Conversation(
        session_id=f"{ticket.number}.{ticket.ordinal}",
        turns=turns,
        system_message=_prefix(ticket.number),
        context_mode=ConversationContextMode.DELTAS_WITHOUT_RESPONSES,
    )


@cache
def _lines_of(file: str) -> Any:
    return aiperf_prompts.Lines(Path(file))


def _read_turn(part: Any, ticket: Any) -> Any:
    from aiperf.common.models import Text, Turn

    line = json.loads(_lines_of(part.file)[ticket.ordinal % part.lines])
    return Turn(
        texts=[] if "messages" in line else [Text(contents=[line["text_input"]])],
        raw_messages=line.get("messages"),
        max_tokens=line.get("output_length"),
        model=line.get("model"),
        extra_body=line.get("extra"),
    )


def _made_up_turns(part: Any, ticket: Any) -> list[Any]:
    from aiperf.common.models import Text, Turn

    seed, first = f"{_script().seed} {ticket.number}", ticket.ordinal * part.turns
    draw = random.Random(f"{seed} text {ticket.ordinal}")
    return [
        Turn(
            texts=[Text(contents=[_writer().text(part.isl.of_request(n, f"{seed} in"), draw)])],
            max_tokens=part.osl.of_request(n, f"{seed} out"),
            model=part.adapters[ticket.ordinal % len(part.adapters)] if part.adapters else None,
        )
        for n in range(first, first + part.turns)
    ]


@cache
def _prefix(number: int) -> str | None:
    tokens, draw = _script().parts[number].prefix, random.Random(f"{_script().seed} {number}")
    return str(_writer().text(tokens, draw)) if tokens else None
