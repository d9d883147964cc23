"""Client processes that get ready while the model loads, and stay ready between points."""

import json
import shutil
import sys
import tempfile
import uuid
from collections.abc import Sequence
from pathlib import Path

from infersweep.backends.base import Command
from infersweep.backends.child import Child, Relay
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.monitor.clients import commands as client_commands
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.watch import JobFailed
from infersweep.orchestrator.runs.logs import tail
from infersweep.runners.clients import client
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.clients.client import Driver
from infersweep.runners.loads import NO_SERVER, trace_in

READY = b"standing by"


class Clients:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._python = context.assignment.cluster.client_python or sys.executable
        self._log = context.folder.log("standby")
        self._standing: list[tuple[Driver, Child]] = []
        self._status = context.tmp / "status"
        self._busy: Child | None = None
        self._datasets: Path | None = None
        self._builds: list[tuple[Child, Path]] = []
        self._relays: dict[Path, Relay] = {}

    def prepare(self) -> None:
        """All at the start, so that none takes the CPU from a point that is being measured."""
        tokenizer = Path(self._context.job.server.tokenizer)
        if tokenizer.is_absolute() and tokenizer.is_dir():
            aiperf.stage_tokenizer(tokenizer, self._context.tmp)
        replays: dict[object, Point] = {}
        for point in self._context.job.points:
            if trace := trace_in(point.load):
                size = trace.conversations and max(trace.conversations, point.concurrency or 0)
                replays.setdefault((point.measure, size), point)
        if replays:
            self._datasets = self._make_room(tokenizer)
        for point in self._context.job.points:
            self._standby(self._driver(point))
        for point in replays.values():
            self._build(point)

    @property
    def ready(self) -> bool:
        alive = sum(not child.poll() for _, child in self._standing)
        built = all(status.exists() or child.poll() for child, status in self._builds)
        return built and (not alive or self._log.read_bytes().count(READY) >= alive)

    def refusal(self) -> Failure | None:
        """Why the client cannot get ready. That is known long before the server is up."""
        if not any(child.poll() for _, child in self._standing):
            return None
        if not (refusal := client.refusal_in("\n".join(tail(self._log)))):
            return None
        if refusal.of_the_tokenizer:
            return Failure(Fault.MODEL_MISSING, refusal.about(self._context.job.server.tokenizer))
        return Failure(Fault.BAD_ARGUMENT, f"the client refuses to run: {refusal.said}")

    def start(self, point: Point, arguments: Sequence[str], cwd: Path, log: Path) -> None:
        driver = self._driver(point)
        argv = driver.argv(self._python, *arguments)
        self._context.record(log.stem, Command(argv, self._env(driver), str(cwd)))
        self._status.unlink(missing_ok=True)
        self._busy = self._fork(driver, arguments, cwd, log, self._status)

    def poll(self) -> int | None:
        """The exit status of the client that was started last."""
        if self._status.exists() and (status := self._status.read_text()):
            if relay := self._relays.pop(self._status, None):
                relay.drain()
            return int(status)
        exit = self._busy.poll() if self._busy else None
        return exit.code if exit else None

    def interrupt(self) -> None:
        """End the client that was started last. Its standby stays."""
        if self._busy:
            self._busy.kill_descendants()

    def close(self) -> None:
        for _, child in self._standing:
            child.kill()
        if self._datasets:
            shutil.rmtree(self._datasets, ignore_errors=True)

    def _make_room(self, tokenizer: Path) -> Path | None:
        """Makes a folder for this job's links to kept prompts.

        To aiperf, local tokenizers are alike.
        """
        if not (kept := self._context.assignment.cluster.dataset_cache):
            return None
        files = sorted(tokenizer.glob("*token*")) if tokenizer.is_absolute() else ()
        folder = Path(kept, digest(str(tokenizer), [file.stat().st_mtime_ns for file in files]))
        try:
            folder.mkdir(parents=True, exist_ok=True)
            return Path(tempfile.mkdtemp(prefix=".job-", dir=folder))
        except OSError as error:
            message = f"the profile's dataset_cache, {kept}, cannot be written: {error.strerror}"
            raise JobFailed(Failure(Fault.MODEL_MISSING, message)) from error

    def _build(self, point: Point) -> None:
        """The prompts of a large trace take many minutes. If this fails, the point will say why."""
        context, tmp = self._context, self._context.tmp
        destination = context.job.destination(NO_SERVER)
        arguments = client_commands.arguments(
            context.job, point, destination, "", context.folder.run, tmp
        )
        log, status = context.folder.log("datasets"), tmp / f"built-{point.id}"
        child = self._fork(self._driver(point), ("--build", *arguments), tmp, log, status)
        self._builds.append((child, status))

    def _fork(
        self, driver: Driver, argv: Sequence[str], cwd: Path, log: Path, status: Path
    ) -> Child:
        child = self._standby(driver)
        if secrets := self._context.secrets.values:
            pipe = self._context.tmp / f"{uuid.uuid4().hex}.pipe"
            self._relays[status], log = Relay(pipe, log, secrets), pipe
        child.tell(
            json.dumps({"argv": argv, "cwd": cwd, "log": log, "status": status}, default=str)
        )
        return child

    def _driver(self, point: Point) -> Driver:
        return client_commands.driver(self._context.job, point, self._context.tmp, self._datasets)

    def _env(self, driver: Driver) -> dict[str, str]:
        own = {"TMPDIR": str(self._context.tmp), **driver.env}
        return {**self._context.assignment.cluster.env, **own}

    def _standby(self, driver: Driver) -> Child:
        for known, child in self._standing:
            if known == driver and not child.poll():
                return child
        command = Command(driver.standby(self._python), self._env(driver))
        child = Child(command, self._log, listens=True, masked=self._context.secrets.values)
        self._standing.append((driver, child))
        return child
