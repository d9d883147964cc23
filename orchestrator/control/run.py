"""A run, as a program handles it."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.checking.preflight import preflight_again
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.control.supervision.conclusion import conclusion_of
from infersweep.orchestrator.control.supervision.events import Event
from infersweep.orchestrator.control.supervision.session import supervising
from infersweep.orchestrator.history.regression.baseline import verdict_of
from infersweep.orchestrator.history.regression.comparison import Comparison
from infersweep.orchestrator.model.prices import parse_prices
from infersweep.orchestrator.reporting import exports
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import current_states, is_supervised
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.state import read_states

if TYPE_CHECKING:
    import pandas

WAIT_TICK_SECONDS = 0.1

Price = float | Mapping[str, float] | Sequence[str] | None


def priced_rows(folder: RunFolder, price: Price) -> list[Row]:
    prices = parse_prices(price)
    rows = read_rows(folder, current_states(folder), prices)
    prices.check(row.hardware for row in rows)
    return rows


class Run:
    """A sweep that has been submitted. Get one from `Plan.submit` or `open_run`.

    All its state is in its folder, and a background process supervises its jobs. So it goes on
    when your program ends, and any number of `Run` objects and CLI commands may share it.
    """

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._events_read = 0

    def __repr__(self) -> str:
        return f"<Run {self.path}>"

    def __fspath__(self) -> str:
        return str(self.path)

    @property
    def path(self) -> Path:
        """The run's folder, as an absolute path. A `Run` can also be used as that path."""
        return self._folder.path

    @property
    def ok(self) -> bool:
        """Whether every point is `ok` or `skipped`, and none has fallen behind the baseline.

        A search that has its answer may also have met `gpu_oom`, or a twin below its floor.
        """
        return conclusion_of(self._folder, current_states(self._folder)).ok

    @property
    def comparison(self) -> Comparison | None:
        """The verdict against its baseline, as far as it has come. None if it has no baseline."""
        return verdict_of(self._folder, current_states(self._folder))

    def rows(self, price: Price = None) -> list[dict[str, Any]]:
        """A dict for every planned point as it stands now, as in `results --format json`.

        It does not wait for the run, and changes nothing in it. `price` is for a GPU-hour, in place
        of the profile's: `1.95`, or by hardware `{"b200": 1.95}`.
        """
        return exports.as_dicts(priced_rows(self._folder, price))

    def to_pandas(self, price: Price = None) -> "pandas.DataFrame":
        """The rows with a column for each metric and the like, as in `results --format csv`."""
        import pandas

        headings, cells = exports.as_table(priced_rows(self._folder, price))
        return pandas.DataFrame(cells, columns=headings)

    def wait(
        self, on_event: Callable[[Event], object] | None = None, timeout: float | None = None
    ) -> Self:
        """Block until no job is running or due, and return this run. Failed points raise nothing.

        `on_event` is called in this thread with each event that this object has not yet passed on,
        from the start of the run. If jobs are left and have no supervisor, one is started.

        Raises `TimeoutError` after `timeout` seconds, and `RuntimeError` if that supervisor dies.
        After any exception, Ctrl-C included, the run goes on: wait again, or `cancel` it.
        """
        started, restarted = time.monotonic(), False
        while True:
            starting = self._supervisor is not None and self._supervisor.poll() is None
            supervised = starting or is_supervised(self._folder)
            if on_event:
                for event in self._new_events():
                    on_event(event)
            if not supervised:
                if self._is_over():
                    return self
                if restarted:
                    said = "\n".join(tail(self._folder.log))
                    raise RuntimeError(f"the supervisor of {self.path} died:\n{said}")
                self._supervisor, restarted = session.detach(self._folder), True
            if timeout is not None and time.monotonic() - started >= timeout:
                raise TimeoutError(f"{self.path} is still running after {timeout:g} s")
            time.sleep(WAIT_TICK_SECONDS)

    def cancel(self) -> Self:
        """Stop every job, block until the cluster holds none, and return this run.

        Finished points are kept. It is safe to repeat, and to call while another thread waits.
        Raises `InputError` if the jobs cannot be reached from this machine.
        """
        session.cancel(self._folder)
        return self

    def resume(self, failed: bool = False) -> Self:
        """Submit each point that was never measured, and with `failed` the failed ones too.

        Returns this run without waiting. Raises `InputError` if it is still being supervised, or
        cannot run from here.
        """
        with supervising(self._folder) as supervisor:
            preflight_again(self._folder, supervisor.states, failed)
            supervisor.reopen(failed)
        self._supervisor = session.detach(self._folder)
        return self

    def _is_over(self) -> bool:
        states, cancelled = read_states(self._folder), self._folder.cancelled.exists()
        return not any(state.live or (state.wanted and not cancelled) for state in states)

    def _new_events(self) -> Iterator[Event]:
        if not self._folder.events.exists():
            return
        with self._folder.events.open("rb") as file:
            file.seek(self._events_read)
            whole = [line for line in file if line.endswith(b"\n")]
        for line in whole:
            self._events_read += len(line)
            if event := _event(line):
                yield event


def _event(line: bytes) -> Event | None:
    with swallowing(ValueError, doing="reading an event that a full disk has torn"):
        return Event(**json.loads(line))
    return None
