"""`Run`: a sweep that has been submitted, as the API and the command line handle it."""

import json
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.checking.preflight import preflight_again
from infersweep.orchestrator.control.arguments import Price, StrPath, several
from infersweep.orchestrator.control.log_reader import read_logs
from infersweep.orchestrator.control.nightly import accept_run
from infersweep.orchestrator.control.observer import PROGRAM, Observer
from infersweep.orchestrator.control.snapshot import Snapshot
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.control.supervision.events import Event
from infersweep.orchestrator.control.supervision.supervisor import Supervisor
from infersweep.orchestrator.history.regression.comparison import Comparison
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest
from infersweep.orchestrator.model.plan import Profiling
from infersweep.orchestrator.reporting import exports
from infersweep.orchestrator.results.lookup import name_of
from infersweep.orchestrator.results.run_rows import twins_due
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import current_states, is_supervised
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.state import JobState, read_states
from infersweep.runners.profilers import TOOLS

if TYPE_CHECKING:
    import pandas

WAIT_TICK_SECONDS = 0.1


class Run:
    """A sweep that has been submitted. Get one from `Plan.submit` or `open_run`.

    All its state is in its folder, and a background process supervises its jobs. So it goes on
    when your program ends, and any number of `Run` objects and CLI commands may share it.
    """

    def __init__(self, folder: RunFolder, observer: Observer = PROGRAM) -> None:
        self._folder, self._observer = folder, observer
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

        A search that has its answer may also have met `gpu_oom`, or a twin below its floor. One
        whose budget ran out before it measured anything is not ok.
        """
        return Snapshot(self._folder).ok

    @property
    def comparison(self) -> Comparison | None:
        """The verdict against its baseline, as far as it has come. None if it has no baseline."""
        return Snapshot(self._folder).comparison

    @property
    def url(self) -> str | None:
        """The address of the server that `Plan.serve` holds, while it is ready."""
        attempts = (state.last for state in current_states(self._folder) if state.live)
        return next((at.progress.url for at in attempts if at and at.progress), None)

    def status(self) -> dict[str, Any]:
        """Where each job stands, what it has taken and what is left, as in `status --json`."""
        return Snapshot(self._folder).status()

    def rows(self, price: Price = None) -> list[dict[str, Any]]:
        """A dict for every planned point as it stands now, as in `results --format json`.

        It does not wait for the run, and changes nothing in it. `price` is for a GPU-hour, in place
        of the profile's: `1.95`, or by hardware `{"b200": 1.95}`.
        """
        return exports.as_dicts(Snapshot(self._folder, price).rows)

    def to_pandas(self, price: Price = None) -> "pandas.DataFrame":
        """The rows with a column for each metric and the like, as in `results --format csv`."""
        import pandas

        headings, cells = exports.as_table(Snapshot(self._folder, price).rows)
        return pandas.DataFrame(cells, columns=headings)

    def results(
        self,
        format: str = "json",
        *,
        columns: str | Sequence[str] = (),
        sort: str | Sequence[str] = (),
        price: Price = None,
    ) -> str:
        """The rows as `infersweep results` prints them: json, csv, markdown or inferencex."""
        return Snapshot(self._folder, price).results(format, several(columns), several(sort))

    def point(self, name: str) -> dict[str, Any]:
        """One row with its `bottleneck`, `timeline` and `commands`, as in `show --json`.

        `name` is the start of its id, or words of its row such as `tp2 chat 16` or `best`. Raises
        `InputError` unless just one point fits.
        """
        return Snapshot(self._folder).point(name).to_dict()

    def requests(self, name: str) -> "pandas.DataFrame":
        """Every request of one load point, in the order of sending. `name` is as for `point`.

        The columns `ttft`, `tpot`, `e2el`, `intvty`, `isl`, `osl` and `send_lag` have the units of
        the row's metrics, which cover the `measured` requests. `warmup` marks those that came
        before. The other columns are `start`, in seconds from the first request, `cached_tokens`,
        `conversation`, `turn`, `cancelled`, `error`, and in a mix `class`.
        """
        import pandas

        return pandas.DataFrame(Snapshot(self._folder).requests(name))

    def export(
        self,
        name: str = "best",
        format: str = "shell",
        *,
        port: int = 8000,
        image: str | None = None,
        max_context: int | None = None,
        rate: float | None = None,
        price: Price = None,
    ) -> str:
        """One point's server as a deployment: shell, compose, kubernetes or dynamo.

        `name` is as for `point`, and the options are those of `infersweep export`. The text begins
        with the measurement that stands behind it, and with what differs from that.
        """
        return Snapshot(self._folder, price).export(name, format, port, image, max_context, rate)

    def logs(
        self, job: str = "", process: str = "", *, tail: int = 100, follow: bool = False
    ) -> Iterator[str]:
        """The text of the logs, in pieces. The options are those of `infersweep logs`."""
        return read_logs(self._folder, job, process, tail, follow)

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
        session.cancel(self._folder, self._observer.follow)
        return self

    def resume(self, failed: bool = False, baseline: StrPath | None = None) -> Self:
        """Submit each point that was never measured, and with `failed` the failed ones too.

        With a `baseline`, the run is gated against that, and what looks worse is measured again.

        Returns this run without waiting. Raises `InputError` if it is still being supervised, or
        cannot run from here.
        """
        from infersweep.orchestrator.control.creation import add_baseline

        def reopen(supervisor: Supervisor) -> None:
            preflight_again(self._folder, supervisor.states, failed)
            if baseline is not None:
                afresh = [JobState(state.job, {}) for state in supervisor.states]
                preflight_again(self._folder, afresh, failed)
                add_baseline(self._folder, Path(baseline))
            supervisor.reopen(failed)

        return self._supervise(reopen)

    def profile(
        self,
        name: str,
        tool: str | None = None,
        start_step: int | None = None,
        steps: int | None = None,
    ) -> "Run":
        """Repeat one point under a profiler, as `infersweep profile` does.

        Returns a new run without waiting. Its row has the files in `traces`. `name` is as for
        `point`, and an option that is not given is as in the point's recipe.
        """
        from infersweep.orchestrator.control.creation import create_profiler_run

        state, row = Snapshot(self._folder).find(name)
        if tool not in (None, *TOOLS):
            raise refuse(Where("tool"), f"`{tool}` is no profiler; {suggest(str(tool), TOOLS)}")
        usual, options = (
            state.job.profiling or Profiling(),
            {"start_step": start_step, "steps": steps},
        )
        given = {option: value for option, value in options.items() if value is not None}
        profiling = replace(
            usual,
            tool=tool or usual.tool,
            window=replace(usual.window, **given),
            windows={role: replace(window, **given) for role, window in usual.windows.items()},
        )
        point = next(point for point in state.job.points if point.id == row.id)
        repeat = create_profiler_run(self._folder, state.job, point, profiling)
        self._observer.say(f"profiling {name_of(row)} with {profiling.tool}")
        self._observer.created(repeat)
        return start(repeat, self._observer)

    def accept(self, reason: str) -> Self:
        """Make this night the baseline though it failed its gate, and record why. Returns it."""
        if unmeasured := accept_run(self._folder, reason):
            said = f"{unmeasured} of its points have no result, so they keep their earlier baseline"
            self._observer.say(said)
        return self

    def _supervise(self, first: Callable[[Supervisor], None] | None = None) -> Self:
        """Supervises it in this process if the observer stays, and else in the background."""
        if first or self._observer.stays:
            with session.supervising(self._folder) as supervisor:
                if first:
                    first(supervisor)
                if self._observer.stays:
                    self._observer.follow(supervisor)
                    session.write_report(self._folder)
                    return self
        self._supervisor = session.detach(self._folder)
        return self

    def _is_over(self) -> bool:
        states, cancelled = read_states(self._folder), self._folder.cancelled.exists()
        is_due = any(state.wanted for state in states) or twins_due(self._folder, states)
        return not any(state.live for state in states) and (cancelled or not is_due)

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


def open_run(path: StrPath = "runs/latest") -> Run:
    """The run in that folder, of this or any earlier release, finished or not.

    A link is followed once, now. Raises `InputError` if the folder holds no run that can be read.
    """
    folder = RunFolder.open(Path(path))
    _ = folder.manifest
    return Run(folder)


def start(folder: RunFolder, observer: Observer) -> Run:
    """Starts to supervise a run that has just been created."""
    return Run(folder, observer)._supervise()


def run_to_its_end(folder: RunFolder, observer: Observer) -> Run:
    run = start(folder, observer)
    return run if observer.stays else run.wait()


def _event(line: bytes) -> Event | None:
    with swallowing(ValueError, doing="reading an event that a full disk has torn"):
        return Event(**json.loads(line))
    return None
