"""A process on this machine, with all that it forks."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

from infersweep.backends.base import BackendError, Cause, Command, Exit
from infersweep.backends.masking import Pump


class Child:
    """The values in `masked` never reach its log."""

    def __init__(
        self,
        command: Command,
        log: Path,
        *,
        inherit: Mapping[str, str] | None = None,
        listens: bool = False,
        masked: Sequence[str] = (),
    ) -> None:
        self._killed = False
        env = {**(with_own_programs(os.environ) if inherit is None else inherit), **command.env}
        self._pump: Pump | None = None
        with ExitStack() as opened:
            output = opened.enter_context(log.open("ab")).fileno()
            if masked:
                source, sink = os.pipe()
                opened.callback(os.close, sink)
                self._pump, output = Pump(source, os.dup(output), masked), sink
            try:
                self._popen = subprocess.Popen(
                    command.argv,
                    env=env,
                    cwd=command.cwd,
                    stdin=subprocess.PIPE if listens else subprocess.DEVNULL,
                    stdout=output,
                    stderr=subprocess.STDOUT,
                    process_group=0,
                )
            except OSError as error:
                is_missing = error.filename == command.argv[0]
                message = f"cannot start {command.argv[0]}: {error}"
                raise BackendError(
                    message, Cause.PROGRAM_MISSING if is_missing else None
                ) from error

    @property
    def pid(self) -> int:
        return self._popen.pid

    def tell(self, line: str) -> None:
        """If it has died, `poll` says so."""
        with suppress(BrokenPipeError):
            if stdin := self._popen.stdin:
                stdin.write(line.encode() + b"\n")
                stdin.flush()

    def poll(self) -> Exit | None:
        code = self._popen.poll()
        if code is None:
            return None
        self.kill()  # What it forked goes now, before the group's id can be given to another.
        if self._pump:
            self._pump.drain()
            self._pump = None
        return Exit(code)

    def terminate(self) -> None:
        self._popen.terminate()

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)

    def kill_descendants(self) -> None:
        """All that it has forked, though it lives on itself."""
        import psutil

        for process in psutil.Process(self._popen.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()


class Relay:
    """A named pipe that masks what is written to it, and appends that to a log."""

    def __init__(self, pipe: Path, log: Path, masked: Sequence[str]) -> None:
        os.mkfifo(pipe)
        source = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
        self._keeping_open = os.open(pipe, os.O_WRONLY)  # until the real writer has come
        os.set_blocking(source, True)
        sink = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._pump = Pump(source, sink, masked)

    def drain(self) -> None:
        os.close(self._keeping_open)
        self._pump.drain()


def with_own_programs(env: Mapping[str, str]) -> dict[str, str]:
    """Let PATH reach nginx, and the programs beside us though no virtualenv is active."""
    path = [env.get("PATH", os.defpath), str(Path(sys.executable).parent), "/usr/sbin"]
    return {**env, "PATH": os.pathsep.join(path)}
