"""`profile`: a profiler's trace of one point."""

from dataclasses import replace
from pathlib import Path

from infersweep.orchestrator.cli import actions, progress, running
from infersweep.orchestrator.control.profiling import create_profile
from infersweep.orchestrator.model.plan import Profiling
from infersweep.orchestrator.results.lookup import find_point, name_of
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import current_states


def profile(
    path: Path, typed: str, tool: str | None, start_step: int | None, steps: int | None
) -> int:
    """What is not given is as in the point's recipe."""
    run = RunFolder.open(path)
    found = find_point(run, current_states(run), typed)
    usual = found.job.profiling or Profiling()
    options = {"start_step": start_step, "steps": steps}
    given = {name: value for name, value in options.items() if value is not None}
    profiling = replace(
        usual,
        tool=tool or usual.tool,
        window=replace(usual.window, **given),
        windows={role: replace(own, **given) for role, own in usual.windows.items()},
    )
    repeat = create_profile(run, found, profiling)
    actions.set_outputs(run=repeat.path)
    progress.say(f"profiling {name_of(found.row)} with {profiling.tool}, in {repeat.path}")
    return running.supervise(repeat)
