"""What the parts of a monitor share."""

import os
import time
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infersweep.backends.base import Command
from infersweep.backends.errors import swallowing
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.monitor.watch import Watch
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.orchestrator.runs.records import Assignment, Progress
from infersweep.orchestrator.runs.secrets import Secrets

# Room that is given up when the disk fills, so that a finished point can still be written.
BALLAST_BYTES = 256 * 1024


@dataclass
class Context:
    folder: AttemptFolder
    assignment: Assignment
    watch: Watch
    secrets: Secrets
    tmp: Path
    progress: Progress = field(default_factory=lambda: Progress(time.time(), ""))
    disk_is_full: bool = False

    def __post_init__(self) -> None:
        with swallowing(OSError, doing="reserving room on the disk"):
            self.folder.ballast.write_bytes(os.urandom(BALLAST_BYTES))

    @property
    def job(self) -> Job:
        return self.assignment.job

    def report(self, activity: str, point: str | None = None, **more: Any) -> None:
        self.progress = replace(self.progress, activity=activity, point=point, **more)
        self.save(self.folder.progress, self.progress)
        with suppress(OSError):
            print(time.strftime("%H:%M:%S"), activity, flush=True)

    def save(self, path: Path, record: object) -> None:
        try:
            storage.write(path, record)
        except OSError as error:
            if not storage.is_disk_full(error):
                raise
            self.disk_is_full = True
            self.folder.ballast.unlink(missing_ok=True)
            storage.write(path, record)

    def record(self, name: str, command: Command) -> None:
        started = {"argv": command.argv, "env": dict(command.env), "cwd": command.cwd}
        storage.append(self.folder.commands, {"name": name, "time": time.time(), **started})

    def close(self) -> None:
        """Once every process has stopped. Finished points were scrubbed as they finished."""
        self.folder.ballast.unlink(missing_ok=True)
        self.secrets.scrub(self.folder.logs)
        for artifacts in self.folder.artifacts("").glob("*"):
            if not self.folder.result(artifacts.name).exists():
                self.secrets.scrub(artifacts)
