"""The runs in a folder of runs, and which of them can be deleted."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from infersweep.orchestrator.history.regression.baseline import acceptance_of, verdict_of
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse
from infersweep.orchestrator.results.run_rows import read_rows, twins_due
from infersweep.orchestrator.results.sources import baseline_of
from infersweep.orchestrator.runs.folder import RunFolder, folders_in
from infersweep.orchestrator.runs.live_state import current_states, is_supervised
from infersweep.orchestrator.runs.state import JobState

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class RunInfo:
    """A run at a glance. `state` is running, unfinished, cancelled, done or unreadable.

    `links` are those beside it that point to it or into it, and `reuses` the runs that hold its
    reused points. If it had a `baseline`, its `verdict` is passed, failed or accepted, once known.
    """

    run: str
    state: str
    created: float
    links: tuple[str, ...] = ()
    recipes: tuple[str, ...] = ()
    points: Mapping[str, int] = field(default_factory=dict)
    reuses: tuple[str, ...] = ()
    baseline: str | None = None
    verdict: str | None = None


def runs_in(runs: Path) -> list[RunInfo]:
    """The oldest first."""
    if not runs.is_dir():
        raise refuse(Where(str(runs)), "is no folder; name the one that holds runs, with --runs")
    links = defaultdict(list)
    for link in sorted(path for path in runs.iterdir() if path.is_symlink()):
        target = Path(os.path.realpath(link))
        for folder in (target, *target.parents):
            links[folder].append(link.name)
    found = [RunFolder.open(path) for path in folders_in(runs)]
    entries = (replace(_entry(run), links=tuple(links[run.path])) for run in found)
    return sorted(entries, key=lambda entry: (entry.created, entry.run))


def _entry(run: RunFolder) -> RunInfo:
    try:
        states, base = current_states(run), baseline_of(run)
        found, accepted = verdict_of(run, states), acceptance_of(run)
        inner = [state_of(each, current_states(each)) for each in run.profiler_runs()]
    except InputError as error:
        _log.info("%s", error)
        return RunInfo(run.path.name, "unreadable", run.plan.stat().st_mtime)
    state = state_of(run, states)
    # A job that could not be reached may be running still.
    is_in_use = "running" in inner or any(each.is_lost for each in states)
    rows, reused = read_rows(run, states), run.manifest.reused.values()
    verdict = None
    if found and state in ("done", "cancelled"):
        verdict = "accepted" if accepted else "failed" if found.failed else "passed"
    return RunInfo(
        run.path.name,
        "running" if is_in_use else state,
        run.manifest.created,
        recipes=tuple(dict.fromkeys(job.recipe for job in run.manifest.jobs)),
        points=dict(Counter(str(row.status) for row in rows)),
        reuses=tuple(sorted({Path(each.run).name for each in reused})),
        baseline=base[0].run if base else None,
        verdict=verdict,
    )


def state_of(run: RunFolder, states: Sequence[JobState]) -> str:
    if is_supervised(run) or any(state.live for state in states):
        return "running"
    if run.cancelled.exists():
        return "cancelled"
    is_done = all(state.settled for state in states) and not twins_due(run, states)
    return "done" if is_done else "unfinished"


def sort_out(entries: Sequence[RunInfo], keep: int, before: float) -> Iterator[tuple[RunInfo, str]]:
    """Each run that is old, with the reason to spare it if there is one.

    Old means created before that time, and not among the `keep` newest.
    """
    old = [each for each in entries[: max(0, len(entries) - keep)] if each.created < before]
    reasons = {each.run: _reason(each) for each in old}
    for entry in reversed(entries):  # A run reuses only from those before it.
        if reasons.get(entry.run, "it is not old"):
            for name in entry.reuses:
                if name in reasons:
                    reasons[name] = reasons[name] or f"{entry.run} reuses its points"
    return ((entry, reasons[entry.run]) for entry in old)


def _reason(entry: RunInfo) -> str:
    if entry.links:
        return f"`{entry.links[0]}` points to it"
    return f"it is {entry.state}" if entry.state in ("running", "unreadable") else ""
