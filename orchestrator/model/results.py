"""One measurement, as it is stored."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated

from pydantic import BeforeValidator

from infersweep.orchestrator.model.faults import Failure
from infersweep.orchestrator.model.notes import Note, NoteCode, StoredNote
from infersweep.runners.pace import Pace

# Goes up when a release corrects how points are measured, so that no earlier one is reused.
METHOD = 2
# JSON has no NaN, so earlier releases stored it as null.
Figure = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]
Metrics = Mapping[str, float]


@dataclass(frozen=True)
class Result:
    """One measurement. It is ok if it has no failure. A metric that is no number becomes a note."""

    point: str
    failure: Failure | None = None
    metrics: Mapping[str, Figure] = field(default_factory=dict)
    notes: tuple[StoredNote, ...] = ()
    client: str = ""
    started: float = 0.0
    finished: float = 0.0
    method: int = 0
    overloaded: bool = False
    traces: tuple[str, ...] = ()  # of a profiler, by their paths among the point's artifacts
    pace: Pace | None = None
    repeat: int = 0
    engine_version: str | None = None
    marks: Mapping[str, float] = field(default_factory=dict)  # a twin's score for each question

    def __post_init__(self) -> None:
        if lacking := [name for name, value in self.metrics.items() if not math.isfinite(value)]:
            metrics = {name: x for name, x in self.metrics.items() if name not in lacking}
            note = Note(NoteCode.NO_NUMBER, f"the client gave no number for {', '.join(lacking)}")
            object.__setattr__(self, "metrics", metrics)
            object.__setattr__(self, "notes", (*self.notes, note))
