"""`serve`: start one topology, and hold it."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.orchestrator.cli import EXIT_FAILED, EXIT_INTERRUPTED, progress, running
from infersweep.orchestrator.control.supervision.session import supervising
from infersweep.orchestrator.inputs import values
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.planner import plan_drafts
from infersweep.orchestrator.planning.sweep import Sweep, plan_sweep
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.retries import RESPONSES
from infersweep.orchestrator.runs.state import JobState


def serve(options: SweepOptions, topology: str | None, hold: str, runs: Path, check: bool) -> int:
    try:
        seconds = values.seconds(hold)
    except ValueError as error:
        raise refuse(Where("--for"), str(error)) from error
    sweep = _held(plan_sweep(options), topology, seconds)
    if seconds > (sweep.cluster.time_limit or seconds):
        raise refuse(Where("--for"), "is longer than the cluster's `time_limit`; shorten it")
    run = running.create(sweep, runs, check=check)
    if not isinstance(run, RunFolder):
        return run
    with supervising(run) as supervisor:
        (state,) = supervisor.states
        supervisor.before_submitting = _Announcer(state, hold).announce
        running.drive(supervisor, progress.Lines(supervisor.states))
    if state.ending and (failure := state.ending.failure):
        progress.say(f"{state.ending.summary}; {RESPONSES[failure.fault].advice}")
        for line in failure.evidence:
            print(f"  | {one_line(line)}", file=sys.stderr)
        return EXIT_FAILED
    return 0 if state.ending and not state.ending.cancelled else EXIT_INTERRUPTED


def _held(sweep: Sweep, topology: str | None, seconds: float) -> Sweep:
    """As it is launched for the longest context and the highest concurrency that are left."""
    drafts = _of_one_topology(sweep.drafts, topology)
    draft = max(drafts, key=lambda d: (d.situation.kind == "benchmark", *_demands(d)))
    if not draft.launch.deployment:
        raise refuse(draft.file.where("endpoint"), "an endpoint is up already; just use it")
    (job,) = plan_drafts([draft], sweep.cluster, isolate=False).jobs
    held = replace(
        job, id=f"{job.shape}-served", points=(), stop=None, hold=seconds, profiling=None
    )
    replan = sweep.replan
    return replace(
        sweep,
        drafts=[draft],
        jobs=[held],
        replan=replan and (lambda releases: _held(replan(releases), topology, seconds)),
    )


def _demands(draft: Draft) -> tuple[float, int]:
    return draft.situation.context or float("inf"), draft.situation.concurrency or 0


def _of_one_topology(drafts: Sequence[Draft], wanted: str | None) -> list[Draft]:
    """By its label, or by its number in the list that a refusal shows."""
    groups: dict[tuple[int, int], list[Draft]] = {}
    for draft in drafts:
        groups.setdefault((id(draft.file), draft.index), []).append(draft)
    labelled = [(own[0].coordinates.topology, own) for own in groups.values()]
    chosen = [own for n, (label, own) in enumerate(labelled, 1) if wanted in (None, label, str(n))]
    if len(chosen) == 1:
        return chosen[0]
    listed = ", ".join(f"{n} ({label})" for n, (label, _) in enumerate(labelled, 1))
    wrong = f"{len(chosen)} topologies fit" if chosen else f"there is no topology `{wanted}`"
    raise refuse(Where("--topology"), f"{wrong}, and one is served; name one of {listed}")


class _Announcer:
    def __init__(self, state: JobState, hold: str) -> None:
        self._state, self._hold, self._told = state, hold, False

    def announce(self) -> None:
        now = self._state.last and self._state.last.progress
        if self._told or not now or not now.url:
            return
        self._told = True
        print(now.url, flush=True)
        progress.say(f"the model is {self._state.job.server.served_name}, at {now.url}/v1")
        if now.directions:
            port = now.url.rpartition(":")[2]
            progress.say(f"for http://127.0.0.1:{port} on your own machine: {now.directions}")
        progress.say(f"it is held for {self._hold}; Ctrl-C or `infersweep cancel` ends it sooner")
