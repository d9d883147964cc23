"""A process on this machine, with all that it forks."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from infersweep.backends.base import BackendError, Command, Exit


class Child:
    def __init__(
        self,
        command: Command,
        log: Path,
        *,
        inherit: Mapping[str, str] | None = None,
        listens: bool = False,
    ) -> None:
        self._killed = False
        env = {**(with_own_programs(os.environ) if inherit is None else inherit), **command.env}
        with log.open("ab") as output:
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
                raise BackendError(f"cannot start {command.argv[0]}: {error}") from error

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
        return Exit(code)

    def terminate(self) -> None:
        self._popen.terminate()

    def kill(self) -> None:
        if not self._killed:
            self._killed = True
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._popen.pid, signal.SIGKILL)


def with_own_programs(env: Mapping[str, str]) -> dict[str, str]:
    """Let PATH reach nginx, and the programs beside us though no virtualenv is active."""
    path = [env.get("PATH", os.defpath), str(Path(sys.executable).parent), "/usr/sbin"]
    return {**env, "PATH": os.pathsep.join(path)}
