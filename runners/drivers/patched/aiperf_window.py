"""Runs aiperf's measured phase for as long as its window needs, and writes down where that is."""

import asyncio
import itertools
import json
import math
import os
import time
import uuid
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import precision
import window
from patched import aiperf_mix, aiperf_open_loop

VARIABLE = "INFERSWEEP_WINDOW"
LOOK_SECONDS = 0.05
# How long requests that were cancelled may take to come back.
CANCEL_SECONDS = 10.0
_ENDS = ("total_expected_requests", "expected_duration_sec", "expected_num_sessions")


def patches() -> list[tuple[Any, str, Any]]:
    from aiperf.timing.phase.runner import PhaseRunner
    from aiperf.timing.strategies.request_rate import RequestRateStrategy
    from aiperf.workers import worker

    create, build = PhaseRunner.__init__, PhaseRunner._build_strategy
    execute, needs = RequestRateStrategy.execute_phase, worker._phase_needs_first_token_callback
    count = worker.Worker._populate_response_metrics

    def create_runner(self: Any, *, config: Any, **others: Any) -> None:
        """The ends that aiperf was given become the window's."""
        self.given = config
        if config.phase == "profiling" and _options().get("staggered"):
            config = config.model_copy(update=dict.fromkeys(_ENDS))
        create(self, config=config, **others)

    def build_strategy(self: Any) -> Any:
        if self.phase != "profiling":
            return build(self)
        strategy = aiperf_open_loop.sender_for(self) or build(self)
        return Windowed(self, strategy, _options()) if _options() else strategy

    async def execute_phase(self: Any) -> None:
        is_closed = self._config.arrival_pattern == "concurrency_burst"
        await (_closed_loop(self) if is_closed else execute(self))

    def tells_of_first_tokens(phase: Any) -> bool:
        return VARIABLE in os.environ or aiperf_open_loop.VARIABLE in os.environ or needs(phase)

    def count_both_directions(self: Any, context: Any, record: Any, parsed: Any = None) -> None:
        """A worker reports one number of tokens to the sender, and a throughput needs them all."""
        if parsed is None:
            parsed = self.inference_client.endpoint.extract_response_data(record)
        count(self, context, record, parsed)
        if VARIABLE in os.environ and context.output_sequence_length:
            usage = next(response.usage for response in reversed(parsed) if response.usage)
            context.output_sequence_length += usage.prompt_tokens or 0

    return [
        (PhaseRunner, "__init__", create_runner),
        (PhaseRunner, "_build_strategy", build_strategy),
        (RequestRateStrategy, "execute_phase", execute_phase),
        (worker, "_phase_needs_first_token_callback", tells_of_first_tokens),
        (worker.Worker, "_populate_response_metrics", count_both_directions),
    ]


def _options() -> dict[str, Any]:
    return dict(json.loads(os.environ.get(VARIABLE, "{}")))


async def _closed_loop(strategy: Any) -> None:
    """It sleeps until a user is free. aiperf's own asks over and over, and takes a whole core."""
    issue = strategy._credit_issuer.issue_credit

    async def go_on() -> None:
        while await issue(await strategy._continuation_turns.get()):
            pass

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(go_on())
        while await issue(strategy._conversation_source.next().build_first_turn()):
            pass


class Windowed:
    """One of aiperf's strategies, or one for an open loop, with a window around it.

    aiperf calls the methods that have no underscore. Times are seconds from the start.
    """

    def __init__(self, runner: Any, strategy: Any, options: dict[str, Any]) -> None:
        self._runner, self._strategy, self._options = runner, strategy, options
        self._staggered = options["staggered"]
        given, ends = runner.given, dict[str, Any]()
        if self._staggered:
            ends = {"requests": given.total_expected_requests}
            ends["seconds"] = given.expected_duration_sec
            # aiperf's usual 30 s would leave the longest answers out of every figure.
            ends["grace"] = given.grace_period_sec if options["has_grace"] else math.inf
        plan = window.WindowPlan(**options["plan"], **ends)
        self._window = window.Window(plan, precision.PrecisionJudge(**options["judge"]))
        self._users = plan.users if self._staggered else 0
        self._spacer = window.Spacer(plan.users) if options.get("even") else None
        self._trace = _Trace(runner, self._window) if options.get("trace") else None
        self._ttfts: dict[int, float] = {}
        self._first: int | None = None
        self._is_over = asyncio.Event()
        self._issue: Callable[[Any], Awaitable[bool]] = runner._credit_issuer._issue_credit_internal
        runner._credit_issuer._issue_credit_internal = self._send

    async def setup_phase(self) -> None:
        await self._strategy.setup_phase()

    async def execute_phase(self) -> None:
        self._watcher = asyncio.create_task(self._watch())
        await self._strategy.execute_phase()

    async def finalize_phase(self) -> None:
        if not self._watcher.cancel():
            self._watcher.result()  # It has ended, and an error in it must not pass unseen.
        await self._pass_on("finalize_phase")

    async def handle_first_token(self, first: Any) -> None:
        self._ttfts[first.credit_id] = first.ttft_ns / 1e9
        await self._pass_on("handle_first_token", first)

    async def handle_credit_result(self, returned: Any) -> None:
        await self._pass_on("handle_credit_result", returned)
        if returned.cancelled and self._runner._credit_issuer._issuing_stopped:
            return
        number, now, figures = returned.credit.id, self._now(), self._figures(returned)
        if self._spacer:
            self._spacer.end(now, figures.get("e2el") if number >= self._users else None)
        if dealt := aiperf_mix.class_of(returned.credit):
            figures |= {"class": dealt.number} if figures else {}
            if dealt.is_over or returned.error:
                self._window.has_served(dealt.number)
        self._window.end(number, now, figures)
        if self._trace:
            self._trace.end(returned.credit, now)
        self._follow()

    async def handle_credit_return(self, credit: Any, error: str | None = None) -> None:
        await self._strategy.handle_credit_return(credit, error=error)

    async def _pass_on(self, method: str, *arguments: Any) -> None:
        if handle := getattr(self._strategy, method, None):
            await handle(*arguments)

    def _now(self) -> float:
        return float(time.perf_counter() - self._runner._lifecycle.started_at_perf_sec)

    def _figures(self, returned: Any) -> dict[str, float]:
        ttft = self._ttfts.pop(returned.credit.id, None)
        if returned.error or not (returned.request_latency_ns and returned.output_sequence_length):
            return {}
        e2el, tpot = returned.request_latency_ns / 1e9, returned.inter_token_latency_ns
        figures = {"tokens": returned.output_sequence_length, "e2el": e2el, "ttft": ttft or e2el}
        return figures | ({"tpot": tpot / 1e9} if tpot else {})

    async def _send(self, turn: Any) -> bool:
        """A user who rests has a place already, and keeps no other from sending."""
        if not (seconds := aiperf_mix.rest_before(turn)):
            return await self._send_now(turn)
        self._runner._scheduler.schedule_later(seconds, self._send_now(turn))
        return True

    async def _send_now(self, turn: Any) -> bool:
        from msgspec.structs import replace

        if self._spacer and (wait := self._spacer.due() - self._now()) > 0:
            await asyncio.sleep(wait)
        if self._runner._credit_issuer._issuing_stopped:
            return False
        number, osl = self._window.sent, self._options.get("osl")
        if osl and number < self._users - 1:
            turn = replace(turn, max_tokens_override=window.first_answer(number, self._users, osl))
        self._window.send(self._now(), bool(self._trace and self._trace.send(turn, number)))
        self._follow()
        return await self._issue(turn)

    def _follow(self) -> None:
        """Writes down where the window has moved, and stops sending once it has closed."""
        found = self._window
        if self._is_over.is_set() or (found.first == self._first and found.last is None):
            return
        self._first, entry = found.first, dict[str, Any]()
        zero = self._runner._lifecycle.started_at_ns / 1e9
        if self._staggered:
            entry |= {"first": found.first, "opens": zero + found.opens}
        if found.last is not None:
            self._is_over.set()
            self._runner._credit_issuer.mark_sending_complete()
            closed = {"last": found.last, "closes": zero + found.closes, "fillers": found.fillers}
            entry |= closed if self._staggered else {}
            entry["early"] = found.is_early
        with Path(window.LEDGER).open("a") as ledger:
            print(json.dumps(entry), file=ledger)

    async def _watch(self) -> None:
        while not self._is_over.is_set():
            await _until(self._is_over.wait(), LOOK_SECONDS)
            self._window.look(self._now())
            if self._trace:
                self._trace.look(self._now())
            self._follow()
        self._runner._execution_task.cancel()  # or an open loop would go on counting requests due
        if self._staggered:
            await self._let_go()

    async def _let_go(self) -> None:
        """Ends the requests that were sent only to keep the load up."""
        runner, patience = self._runner, self._options["drains_for"]
        await _until(self._all_back(), patience)
        await runner._credit_router.cancel_all_credits()
        await _until(self._all_back(), CANCEL_SECONDS)
        if runner._branch_orchestrator:
            runner._branch_orchestrator.cleanup()
        runner._progress.all_credits_returned_event.set()

    async def _all_back(self) -> None:
        while self._runner._progress.in_flight:
            await asyncio.sleep(LOOK_SECONDS / 5)


async def _until(condition: Awaitable[object], seconds: float) -> None:
    task = asyncio.ensure_future(condition)
    await asyncio.wait([task], timeout=seconds)
    task.cancel()


class _Trace:
    """Chooses the conversations of a replay, so that the same ones are measured at every pace.

    The warm-up sends first turns alone, under markers of their own. Then the trace is played from
    its beginning. If it has a set number of conversations, further ones only hold the load up.
    """

    def __init__(self, runner: Any, measured: window.Window) -> None:
        self._window, self._branches = measured, runner._branch_orchestrator
        self._left = runner.given.expected_num_sessions or math.inf
        self._source = source = runner._conversation_source
        self._openings = itertools.cycle(
            each for each in source.dataset_metadata.conversations if each.is_root
        )
        self._warming: set[str] = set()
        self._planned: set[str] = set()
        self._playing: set[str] = set()
        self._last = 0
        self._draw, source.next = source.next, self._next
        if self._branches:
            spawned = self._branches.get_branch_ids
            self._branches.get_branch_ids = lambda credit: (
                [] if credit.x_correlation_id in self._warming else spawned(credit)
            )

    def send(self, turn: Any, number: int) -> bool:
        """Whether the request is a filler."""
        if is_planned := turn.effective_root_correlation_id in self._planned:
            self._last = number + 1
        return not is_planned

    def end(self, credit: Any, now: float) -> None:
        if credit.is_final_turn:
            self._playing.discard(credit.x_correlation_id)
        if not self._branches:  # or else a subagent may be about to begin
            self.look(now)

    def look(self, now: float) -> None:
        subagents = self._branches._child_root.values() if self._branches else ()
        if not (self._left or self._playing) and self._planned.isdisjoint(subagents):
            self._window.played(self._last, now)

    def _next(self) -> Any:
        if not self._window.is_warm:
            return self._opening()
        session = self._draw()
        if self._left:
            self._left -= 1
            self._planned.add(session.x_correlation_id)
            self._playing.add(session.x_correlation_id)
        return session

    def _opening(self) -> Any:
        from aiperf.common.enums import CacheBustTarget
        from aiperf.timing.conversation_source import SampledSession

        whole, name = next(self._openings), str(uuid.uuid4())
        self._warming.add(name)
        return SampledSession(
            conversation_id=whole.conversation_id,
            metadata=whole.model_copy(update={"turns": whole.turns[:1]}),
            x_correlation_id=name,
            cache_bust_marker=f"[{name[:13]}]\n\n",
            cache_bust_target=CacheBustTarget.SYSTEM_PREFIX,
        )
