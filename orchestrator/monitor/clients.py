"""Client processes that get ready while the model loads, and stay ready between points."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path

from infersweep.backends.base import Command
from infersweep.backends.child import Child
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.planning.plan import Point
from infersweep.runners import aiperf, lm_eval
from infersweep.runners.client import Driver
from infersweep.runners.loads import EvalLoad

READY = b"standing by"


class Clients:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._python = context.assignment.cluster.client_python or sys.executable
        self._log = context.folder.log("standby")
        self._standing: list[tuple[Driver, Child]] = []
        self._status = context.tmp / "status"
        self._busy: Child | None = None

    def prepare(self) -> None:
        """All at the start, so that none takes the CPU from a point that is being measured."""
        tokenizer = Path(self._context.job.server.tokenizer)
        if tokenizer.is_absolute() and tokenizer.is_dir():
            aiperf.stage_tokenizer(tokenizer, self._context.tmp)
        for point in self._context.job.points:
            self._standby(self._driver(point))

    @property
    def ready(self) -> bool:
        alive = sum(not child.poll() for _, child in self._standing)
        return not alive or self._log.read_bytes().count(READY) >= alive

    def start(self, point: Point, arguments: Sequence[str], cwd: Path, log: Path) -> None:
        driver = self._driver(point)
        argv = driver.argv(self._python, *arguments)
        self._context.record(log.stem, Command(argv, self._env(driver), str(cwd)))
        self._status.unlink(missing_ok=True)
        request = {"argv": arguments, "cwd": cwd, "log": log, "status": self._status}
        self._busy = self._standby(driver)
        self._busy.tell(json.dumps(request, default=str))

    def poll(self) -> int | None:
        """The exit status of the client that was started last."""
        if self._status.exists() and (status := self._status.read_text()):
            return int(status)
        exit = self._busy.poll() if self._busy else None
        return exit.code if exit else None

    def close(self) -> None:
        for _, child in self._standing:
            child.kill()

    def _driver(self, point: Point) -> Driver:
        server = self._context.job.server
        if isinstance(point.load, EvalLoad):
            return lm_eval.driver(point.load, server.key_variable)
        return aiperf.driver(
            point.load,
            server.key_variable,
            server.tokenizer,
            server.trust_remote_code,
            self._context.tmp,
        )

    def _env(self, driver: Driver) -> dict[str, str]:
        own = {"TMPDIR": str(self._context.tmp), **driver.env}
        return {**self._context.assignment.cluster.env, **own}

    def _standby(self, driver: Driver) -> Child:
        for known, child in self._standing:
            if known == driver and not child.poll():
                return child
        command = Command(driver.standby(self._python), self._env(driver))
        self._standing.append((driver, Child(command, self._log, listens=True)))
        return self._standing[-1][1]
