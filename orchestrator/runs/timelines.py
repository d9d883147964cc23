"""The timeline that a point has left among its artifacts."""

from pathlib import Path

from infersweep.orchestrator.model import timeline
from infersweep.orchestrator.model.timeline import Timeline
from infersweep.orchestrator.runs import storage


def timeline_in(run: Path, artifacts: str | None) -> Timeline | None:
    """`artifacts` is as a row has it. Twins have none, nor the points of earlier releases."""
    return storage.read_if_whole(run / artifacts / timeline.FILE, Timeline) if artifacts else None
