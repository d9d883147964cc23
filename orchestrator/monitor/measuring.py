"""Runs the client of one point."""

import sys
import tempfile
import time
from pathlib import Path

from infersweep.backends.base import Command, Exit
from infersweep.backends.child import Child
from infersweep.orchestrator.monitor import checks
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.serving import Serving
from infersweep.orchestrator.monitor.watch import JobFailed, stop_all
from infersweep.orchestrator.planning.identity import digest
from infersweep.orchestrator.planning.plan import Point
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.records import Failure, Fault, Result
from infersweep.runners import aiperf, aiperf_output, lm_eval
from infersweep.runners.client import NoArtifact
from infersweep.runners.launch import Program
from infersweep.runners.loads import EvalLoad


def measure(context: Context, serving: Serving, point: Point) -> Result:
    out = context.folder.artifacts(point.id)
    out.mkdir(parents=True, exist_ok=True)
    log = context.folder.log(f"client-{point.id}")
    try:
        # Short, because aiperf puts sockets there.
        with tempfile.TemporaryDirectory(prefix="isw-", ignore_cleanup_errors=True) as scratch:
            program = _program(context, serving, point, Path(scratch))
            env = {**context.assignment.cluster.env, "TMPDIR": scratch, **program.env}
            exit = _run(context, serving, point, Command(program.argv, env, program.cwd), log)
    finally:
        context.secrets.scrub(out)
    try:
        if isinstance(point.load, EvalLoad):
            return checks.judge_eval(point, point.load, lm_eval.read(out, point.load.task))
        return checks.judge_load(context.job, point, aiperf_output.read(out))
    except NoArtifact as error:
        message = f"{error}, and exited with status {exit.code}"
        return Result(point.id, Failure(Fault.CRASHED, message, tail(log)))


def _program(context: Context, serving: Serving, point: Point, scratch: Path) -> Program:
    python = context.assignment.cluster.client_python or sys.executable
    target, load, concurrency = serving.target, point.load, point.concurrency
    run, out = context.folder.run, context.folder.artifacts(point.id)
    if isinstance(load, EvalLoad):
        return lm_eval.program(python, target, load, concurrency=concurrency, run=run, out=out)
    if (tokenizer := Path(target.tokenizer)).is_absolute() and tokenizer.is_dir():
        aiperf.stage_tokenizer(tokenizer, scratch)
    seed = _seed(context, point)
    return aiperf.program(
        python, target, load, concurrency=concurrency, seed=seed, run=run, out=out, scratch=scratch
    )


def _seed(context: Context, point: Point) -> int:
    """Its own for each point of a server, and the same from run to run so that runs compare.

    An endpoint's cache outlives the run, so there the seed is new each time.
    """
    once = "" if context.job.server.processes else context.assignment.request.name
    return int(digest(point.measure, point.concurrency, once)[:7], 16)


def _run(context: Context, serving: Serving, point: Point, command: Command, log: Path) -> Exit:
    job, watch = context.job, context.watch
    context.record(log.stem, command)
    # Each grows as requests complete: aiperf's records, and lm_eval's progress bar.
    out = context.folder.artifacts(point.id)
    pulse = log if isinstance(point.load, EvalLoad) else out / aiperf.RECORDS
    started = moved = time.monotonic()
    size = 0
    client = Child(command, log)
    try:
        while not (exit := client.poll()):
            watch.pause()
            serving.check_roster()
            if pulse.exists() and size != (size := pulse.stat().st_size):
                moved = time.monotonic()
            # Silence alone may be a long answer or a trace's think time.
            if time.monotonic() - moved > job.deadlines.stall:
                if not serving.answers():
                    message = f"no request completed in {job.deadlines.stall:g} s, nor did a probe"
                    raise JobFailed(Failure(Fault.HUNG, message))
                moved = time.monotonic()
            if time.monotonic() - started > job.point_deadline(point):
                message = f"a point took over {job.point_deadline(point):g} s; raise timeouts.point"
                raise JobFailed(Failure(Fault.HUNG, message, tail(log)))
    finally:
        client.kill()
        stop_all([client])
    # If the server lost a process, that is the failure, and not what the client made of it.
    watch.call(serving.roster.recount)
    watch.check()
    serving.check_roster()
    return exit
