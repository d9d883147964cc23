"""Runs the client of one point."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.monitor.clients import commands as client_commands
from infersweep.orchestrator.monitor.clients.recorder import Recorder
from infersweep.orchestrator.monitor.clients.standby import Clients
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.judging import evidence, results
from infersweep.orchestrator.monitor.judging.evidence import Evidence
from infersweep.orchestrator.monitor.server.server import Serving
from infersweep.orchestrator.runs.logs import tail
from infersweep.runners.clients import client, lm_eval, traces
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.clients.aiperf import output as aiperf_output
from infersweep.runners.clients.aiperf.live import Follower
from infersweep.runners.clients.client import NoArtifact
from infersweep.runners.loads import EvalLoad, Load, ReplayLoad
from infersweep.runners.server.signatures import exceptions

_UNTRIED = Evidence()
Look = Callable[[], Result | None]


def measure(
    context: Context, serving: Serving, clients: Clients, point: Point, tried: Evidence = _UNTRIED
) -> Result:
    before = serving.read_counters()
    run, out = context.folder.run, context.folder.artifacts(point.id)
    recorder = Recorder(context, point)
    look = _looker(context, point, recorder.follower)
    status = run_client(context, serving, clients, point, tried, look, recorder)
    if isinstance(status, Result):
        serving.require_life("a point was heading past its target")
        return status
    load, pinned = point.load, context.job.server.pinned_acceptance
    seen = evidence.weigh(before, serving.read_counters(), pinned)
    metrics = {**seen.metrics, **recorder.metrics}
    shown = replace(tried, metrics=metrics, notes=seen.notes, failure=seen.failure)
    try:
        if isinstance(load, EvalLoad):
            return results.judge_eval(point, load, lm_eval.read(out, load.task), shown)
        report = _with_sharing(aiperf_output.read(recorder.follower, load, point.pace), load, run)
    except NoArtifact as error:
        words = tail(context.folder.client_log(point.id)) or tail(context.folder.log("standby"))
        if said := _usage_error(point, words, out):
            return Result(point.id, Failure(Fault.BAD_ARGUMENT, f"the client refuses it: {said}"))
        message = f"{error}, and exited with status {status}"
        return Result(point.id, Failure(Fault.CRASHED, message, words))
    result, signs = results.judge_load(context.job, point, report, shown), report.signs
    has_lost_some = (report.errors or signs.unmeasured_errors) and not result.failure
    if signs.abandoned or signs.overloaded or has_lost_some:
        serving.require_life("a point ended with requests unanswered")
    return result


def run_client(
    context: Context,
    serving: Serving,
    clients: Clients,
    point: Point,
    tried: Evidence,
    look: Look,
    recorder: Recorder,
) -> int | Result:
    """The client's exit status, or the result with which `look` has ended it."""
    run, out = context.folder.run, context.folder.artifacts(point.id)
    out.mkdir(parents=True, exist_ok=True)
    log = context.folder.client_log(point.id)
    destination = replace(serving.destination, counts_chunks=tried.counts_chunks)
    load, attempt = point.load, context.assignment.request.name
    arguments = client_commands.arguments(context.job, point, destination, attempt, run, out)
    # The pulse grows as requests complete: lm_eval's progress bar, or aiperf's records.
    if isinstance(load, EvalLoad):
        pulse = log
        cwd = lm_eval.working_folder(load, run, context.tmp) or out
    else:
        cwd, pulse = out, out / aiperf.RECORDS
    clients.start(point, arguments, cwd, log)
    with recorder.sampling(serving):
        status = _follow(context, serving, clients, point, pulse, look, recorder)
    recorder.follower.catch_up()
    context.secrets.scrub(out)
    return status


def _with_sharing(
    report: aiperf_output.LoadOutput, load: Load, run: Path
) -> aiperf_output.LoadOutput:
    """aiperf says what a cache could have hit only for a WEKA trace."""
    if not (isinstance(load, ReplayLoad) and load.files) or load.source == "weka":
        return report
    if load.source == "burst_gpt":  # It has lengths alone.
        return replace(report, metrics={**report.metrics, "theoretical_cache_hit_rate": 0})
    share = traces.shared_share(
        load.files.given_in(run),
        report.signs.conversations,
        across=load.cache_bust != "conversation",
        block=aiperf.block_size(load.args, load.source),
        format=load.source,
    )
    found = {} if share is None else {"theoretical_cache_hit_rate": share}
    return replace(report, metrics={**report.metrics, **found})


def _usage_error(point: Point, words: Sequence[str], out: Path) -> str | None:
    """What would stop the client again on a fresh server."""
    if refusal := client.refusal_in("\n".join(words)):
        return refusal.said
    if isinstance(point.load, EvalLoad) and (raised := exceptions(words)):
        return raised[-1] if lm_eval.cannot_load(out, raised[-1]) else None
    return None


def _looker(context: Context, point: Point, follower: Follower) -> Look:
    if isinstance(load := point.load, EvalLoad) or not context.assignment.briefing:
        return lambda: None
    from infersweep.orchestrator.monitor.clients.early_stop import (
        EarlyStop,  # numpy is slow to import.
    )

    return EarlyStop(context.job, point, load, follower).look


def _follow(
    context: Context,
    serving: Serving,
    clients: Clients,
    point: Point,
    pulse: Path,
    look: Look,
    recorder: Recorder,
) -> int | Result:
    job, watch = context.job, context.watch
    started = moved = time.monotonic()
    size, hopeless = 0, None
    while (status := clients.poll()) is None:
        watch.pause()
        serving.check_roster()
        recorder.tick()
        if not hopeless and (hopeless := look()):
            clients.interrupt()
        if pulse.exists() and size != (size := pulse.stat().st_size):
            moved = time.monotonic()
        # Silence alone may be a long answer or a trace's think time.
        if time.monotonic() - moved > job.deadlines.stall:
            if not serving.answers():
                message = f"no request completed in {job.deadlines.stall:g} s, nor did a probe"
                raise watch.fail(Failure(Fault.HUNG, message))
            moved = time.monotonic()
        if time.monotonic() - started > job.point_deadline(point):
            message = f"a point took over {job.point_deadline(point):g} s; raise timeouts.point"
            raise watch.fail(Failure(Fault.HUNG, message))
    # If the server lost a process, that is the failure, and not what the client made of it.
    watch.call(serving.roster.recount)
    watch.diagnosis.scan(now=True)
    watch.check()
    serving.check_roster()
    return hopeless or status
