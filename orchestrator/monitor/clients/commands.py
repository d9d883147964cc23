"""The client's command for a point: what the monitor runs, and what `plan` shows."""

from dataclasses import replace
from pathlib import Path

from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.runners.clients import lm_eval
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.clients.client import Driver
from infersweep.runners.loads import NO_SERVER, Destination, EvalLoad, ReplayLoad, is_a_trace


def driver(job: Job, point: Point, tmp: Path, datasets: Path | None = None) -> Driver:
    destination, load = job.destination(NO_SERVER), point.load
    if isinstance(load, EvalLoad):
        return lm_eval.driver(load, destination)
    kept = datasets if is_a_trace(load) else None
    return aiperf.driver(load, destination, tmp, kept)


def arguments(
    job: Job, point: Point, destination: Destination, attempt: str, run: Path, out: Path
) -> tuple[str, ...]:
    """`attempt` is a name that no other attempt has."""
    if isinstance(point.load, EvalLoad):
        return lm_eval.arguments(destination, point.load, point.concurrency or 1, run, out)
    seed = _seed(job, point, attempt)
    # A profiler waits for its steps, however soon the figures are known.
    load = replace(point.load, elastic=False, precision=None) if job.profiling else point.load
    destination = replace(destination, targets=job.limits_of(point))
    return aiperf.arguments(destination, load, point.pace, seed, run, out)


def _seed(job: Job, point: Point, attempt: str) -> int:
    """Its own for each point of a server, and the same from run to run so that runs compare.

    An endpoint's cache outlives the run, so there the seed is new each time. A replay's points
    share one, so that they play the same conversations, and markers keep their prompts apart.
    """
    if isinstance(point.load, ReplayLoad):
        return aiperf.REPLAY_SEED
    once = "" if job.server.processes else attempt + point.id
    return int(digest(point.measure, *point.pace.parts, once or point.repeat or "")[:7], 16)
