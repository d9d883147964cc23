"""What the parts of a monitor share."""

import time
from dataclasses import asdict, dataclass, field
from pathlib import Path

from infersweep.backends.base import Command
from infersweep.orchestrator.monitor.watch import Watch
from infersweep.orchestrator.planning.plan import Job
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.orchestrator.runs.records import Assignment, Progress
from infersweep.orchestrator.secrets import Secrets


@dataclass(frozen=True)
class Context:
    folder: AttemptFolder
    assignment: Assignment
    watch: Watch
    secrets: Secrets
    tmp: Path
    started: float = field(default_factory=time.time)

    @property
    def job(self) -> Job:
        return self.assignment.job

    def report(self, activity: str, point: str | None = None) -> None:
        print(time.strftime("%H:%M:%S"), activity, flush=True)
        storage.write(self.folder.progress, Progress(self.started, activity, point))

    def record(self, name: str, command: Command) -> None:
        storage.append(self.folder.commands, {"name": name, "time": time.time(), **asdict(command)})
