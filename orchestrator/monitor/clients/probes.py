"""The few requests that show, before a load's first point, whether any of its points can be ok."""

from dataclasses import dataclass, replace
from functools import partial

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.judging import criteria, evidence
from infersweep.orchestrator.monitor.judging.evidence import Evidence
from infersweep.orchestrator.monitor.server.server import Serving
from infersweep.runners.drivers.streams import UNCOUNTED
from infersweep.runners.loads import FixedLoad, ReplayLoad
from infersweep.runners.server import probes
from infersweep.runners.server.openai import Api

REPLAY_TOKENS = 128


def try_out(context: Context, serving: Serving, point: Point) -> Evidence:
    """The probes also show whether KV moves, before an hour's load is spent on finding out."""
    watch, before = context.watch, serving.read_counters()
    speculates = any(got.drafts for workers in before.values() for got in workers.values())
    prober = _Prober(serving.api, context.job.deadlines.stall, speculates)
    tried = watch.call(partial(prober.each_class, point))
    watch.check()
    if tried.failure or not (shown := evidence.weigh(before, serving.read_counters())).failure:
        return tried
    rate = {name: x for name, x in shown.metrics.items() if name == "kv_transfer_rate"}
    return Evidence(rate, failure=shown.failure)


@dataclass(frozen=True)
class _Prober:
    api: Api
    timeout: float
    speculates: bool

    def each_class(self, point: Point) -> Evidence:
        """Each class of a mix is tried as it would be alone."""
        if not (classes := point.classes()):
            return self._probe(point)
        seen = []
        for name, own in classes.items():
            seen.append(self._probe(own))
            if failure := seen[-1].failure:
                return Evidence(failure=criteria.blamed_on(name, failure))
        return max(seen, key=lambda each: (bool(each.cuts_at), each.buffered is not None))

    def _probe(self, point: Point) -> Evidence:
        api, timeout = self.api, self.timeout
        longest, thinking = point.criteria.longest, point.criteria.thinking
        for name in point.criteria.models:
            if said := probes.refuses_model(api, name, timeout):
                message = f"the server does not take `{name}` for a model or an adapter"
                return Evidence(failure=Failure(Fault.BAD_ARGUMENT, message, (said,)))
        if longest and (said := probes.too_long(api, *longest, timeout)):
            message = f"a request of {longest[0]} + {longest[1]} tokens does not get through"
            return Evidence(failure=Failure(Fault.CONTEXT_EXCEEDED, message, (said,)))
        # Under fixed load, the check of lengths already finds prompts that were cut.
        is_even = isinstance(point.load, FixedLoad) and point.load.is_plain
        most = 0 if is_even or not longest else point.criteria.most_input or longest[0]
        cut = probes.cuts_at(api, most, timeout) if most else None
        if cut and longest and cut < longest[0]:
            message = (
                f"the server cuts a prompt of {most} tokens to {cut}, and answers all the same"
            )
            return Evidence(failure=Failure(Fault.CONTEXT_EXCEEDED, message))
        served = None if thinking is None else probes.thinks(api, point.load.body, timeout)
        if served is not None and served != thinking:
            said = (
                "thinks, though thinking is off"
                if served
                else "does not think, though thinking is on"
            )
            return Evidence(failure=Failure(Fault.THINKING_MISMATCH, f"the server {said}"))
        tried = Evidence()
        if isinstance(load := point.load, FixedLoad | ReplayLoad):
            tried = self._answer(point, load)
            if tried.failure or tried.buffered:  # One odd answer must not decide a whole curve.
                tried = self._answer(point, load)
        tried = replace(tried, cuts_at=cut)
        if thinking is not None and served is None:
            return replace(
                tried,
                notes=(
                    Note(
                        NoteCode.THINKING_UNKNOWN,
                        "its answers do not show whether the server thinks",
                    ),
                ),
            )
        return tried

    def _answer(self, point: Point, load: FixedLoad | ReplayLoad) -> Evidence:
        """Sends one request with the fields that aiperf will send."""
        if isinstance(load, FixedLoad):
            tokens = load.osl
        else:
            longest = point.criteria.longest
            tokens = min(longest[1], REPLAY_TOKENS) if longest else REPLAY_TOKENS
        legacy = "--use-legacy-max-tokens" in load.args
        body = {**load.body, "max_tokens" if legacy else "max_completion_tokens": tokens}
        if not (answer := probes.answer(self.api, body, tokens, self.timeout, self.speculates)):
            return Evidence()  # The load will show why, and is held to the same checks.
        if answer.written is None:
            return Evidence(failure=Failure(Fault.REQUEST_ERRORS, UNCOUNTED))
        failure = criteria.wrong_answers(point, answer.written, 100 * (answer.written / tokens - 1))
        return Evidence(
            failure=failure, buffered=answer.buffered, counts_chunks=answer.counts_chunks
        )
