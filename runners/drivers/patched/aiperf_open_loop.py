"""Takes the place of aiperf's timing for the measured part of an open loop.

aiperf's own starts afresh when it falls behind, and does not say when a request was due.
"""

import asyncio
import json
import os
import time
from collections import deque
from pathlib import Path
from typing import Any

import open_loop
import window

VARIABLE = "INFERSWEEP_SCHEDULE"
# How often in a point the backlog is judged, and the fewest seconds between.
LOOKS, LOOK_SECONDS = 100, 0.1
# Once it is overloaded, so many answers are awaited before the rest are dropped.
LEAST_ANSWERS = 5


def sender_for(runner: Any) -> "_Sender | None":
    """None unless the load is an open loop."""
    if not (typed := os.environ.get(VARIABLE)):
        return None
    schedule = json.loads(typed)
    return (AtItsTimestamps if "speed" in schedule else AtARate)(runner, schedule)


class _Sender:
    """aiperf calls the methods that have no underscore. Times are seconds from the start."""

    def __init__(self, runner: Any, schedule: dict[str, Any]) -> None:
        self._runner, self._schedule = runner, schedule
        self._source, self._clock = runner._conversation_source, runner._lifecycle
        self._backlog = open_loop.Backlog(0, 0)
        self._overloaded = False
        self._watcher: asyncio.Task[None] | None = None

    async def execute_phase(self) -> None:
        self._ledger = Path(open_loop.LEDGER).open("w", buffering=1)  # noqa: SIM115
        self._watcher = asyncio.create_task(self._watch())
        await self._send_all()

    async def finalize_phase(self) -> None:
        if self._watcher and not self._watcher.cancel():
            self._watcher.result()  # It has ended, and an error in it must not pass unseen.

    async def handle_first_token(self, first: Any) -> None:
        self._backlog.begun.setdefault(first.credit_id, self._now())

    async def handle_credit_result(self, returned: Any) -> None:
        for times in (self._backlog.begun, self._backlog.ended):
            times.setdefault(returned.credit.id, self._now())

    async def _send_all(self) -> None:
        raise NotImplementedError

    def _now(self) -> float:
        return float(time.perf_counter() - self._clock.started_at_perf_sec)

    def _record(self, **entry: object) -> None:
        print(json.dumps(entry), file=self._ledger)

    async def _send(self, turn: Any, due: float, free: float = 0) -> None:
        """`free` is when the conversation's last answer ended."""
        if self._overloaded:
            return
        lag = self._now() - max(due, free)  # Our own, for which the server is not to blame.
        self._backlog.due.append(due + lag)
        due_ns, free_ns = (self._clock.started_at_ns + round(at * 1e9) for at in (due, free))
        self._record(session=turn.x_correlation_id, turn=turn.turn_index, due=due_ns, free=free_ns)
        await self._runner._credit_issuer.issue_credit(turn)

    async def _watch(self) -> None:
        backlog = self._backlog
        while not (how := backlog.overload(self._now())):
            due = self._now() + max(LOOK_SECONDS, backlog.span / LOOKS)
            await asyncio.sleep(due - self._now())
            # If we were held up, the server gets as long again for the burst that follows.
            await asyncio.sleep(self._now() - due)
            if self._runner._credit_issuer._issuing_stopped:  # Its window has closed.
                return
        self._overloaded = True
        self._record(overloaded=how)
        self._runner._credit_issuer.mark_sending_complete()
        while len(backlog.ended) < min(LEAST_ANSWERS, len(backlog.due)):
            await asyncio.sleep(LOOK_SECONDS)
        await self._runner._credit_router.cancel_all_credits()

    def _following(self, credit: Any) -> tuple[Any, Any]:
        """The conversation's next turn, and what the trace says of it."""
        from aiperf.credit.structs import TurnToSend

        about = self._source.get_next_turn_metadata(credit)
        return TurnToSend.from_previous_credit(credit, about), about


class AtARate(_Sender):
    """Each arrival is the next turn of a conversation that is ready for it, or else a new one."""

    async def setup_phase(self) -> None:
        schedule = dict(self._schedule)
        is_endless = schedule.pop("endless", False)
        lap = open_loop.arrivals(**schedule)
        self._arrivals = open_loop.over_and_over(lap, schedule["rate"]) if is_endless else lap
        self._backlog = open_loop.Backlog(len(lap), lap[-1], is_endless=is_endless)
        self._ready: deque[Any] = deque()

    async def _send_all(self) -> None:
        for due in self._arrivals:
            await asyncio.sleep(due - self._now())
            turn = self._ready.popleft() if self._ready else self._source.next().build_first_turn()
            await self._send(turn, due)

    async def handle_credit_return(self, credit: Any, error: str | None = None) -> None:
        if not credit.is_final_turn:
            turn, about = self._following(credit)
            pause = (about.delay_ms or 0) / 1000
            asyncio.get_running_loop().call_later(pause, self._ready.append, turn)


class AtItsTimestamps(_Sender):
    """A turn cannot be sent before the last one has its answer, but is due all the same."""

    async def setup_phase(self) -> None:
        conversations = self._source.dataset_metadata.conversations
        self._conversations = sorted(conversations, key=lambda each: each.turns[0].timestamp_ms)
        self._origin = self._conversations[0].turns[0].timestamp_ms
        stamps = [turn.timestamp_ms for each in conversations for turn in each.turns]
        last = max(stamp for stamp in stamps if stamp is not None)
        self._backlog = open_loop.Backlog(len(stamps), self._scaled(last - self._origin))

    async def finalize_phase(self) -> None:
        await super().finalize_phase()
        if self._schedule.get("trimmed") and (span := self._backlog.steady_span()):
            opens, closes = (self._clock.started_at_ns / 1e9 + at for at in span)
            Path(window.LEDGER).write_text(json.dumps({"opens": opens, "closes": closes}) + "\n")

    def _scaled(self, milliseconds: float) -> float:
        return float(milliseconds / 1000 / self._schedule["speed"])

    async def _send_all(self) -> None:
        for each in self._conversations:
            turn = self._source.session_for_conversation(each.conversation_id).build_first_turn()
            due = self._scaled(each.turns[0].timestamp_ms - self._origin)
            await asyncio.sleep(due - self._now())
            await self._send(turn, due)

    async def handle_credit_return(self, credit: Any, error: str | None = None) -> None:
        if credit.is_final_turn:
            return
        (turn, about), now = self._following(credit), self._now()
        if about.timestamp_ms is None:
            due = now + self._scaled(about.delay_ms or 0)
        else:
            due = self._scaled(about.timestamp_ms - self._origin)
        self._runner._scheduler.schedule_later(max(0, due - now), self._send(turn, due, now))
