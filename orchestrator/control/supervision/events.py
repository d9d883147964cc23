"""What a supervisor tells of a run."""

import time
from dataclasses import dataclass, field

from infersweep.orchestrator.runs.logs import one_line


@dataclass(frozen=True)
class Event:
    """Something that happened in a run. Its `str` is a line for a log.

    `type` is submitted, waiting, progress, point, ended, tuning, flagged, regression or stopping.
    `job` is empty where it is about the whole run, and `point` is the id of its point, if any.
    """

    type: str
    job: str
    message: str = ""
    point: str | None = None
    time: float = field(default_factory=time.time)

    def __str__(self) -> str:
        clock = time.strftime("%H:%M:%S", time.localtime(self.time))
        return one_line(" ".join(filter(None, (clock, self.job, self.point, self.message))))
