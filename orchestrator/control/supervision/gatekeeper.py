"""Judges results as they arrive, and has whatever is flagged measured again before it counts."""

from collections import defaultdict
from collections.abc import Sequence

from infersweep.orchestrator.control.supervision.events import Event
from infersweep.orchestrator.control.supervision.supervisor import Supervisor
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.baseline import expected_of
from infersweep.orchestrator.history.regression.comparison import flags_of
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.state import JobState


class Gatekeeper:
    """A point is doubted only once its job has ended, so that one server repeats all of them."""

    def __init__(self, supervisor: Supervisor, baseline: list[Row]) -> None:
        self._supervisor, self._baseline = supervisor, baseline
        self._expected = expected_of(supervisor.run)
        self._seen: object = None
        self._told: set[object] = set()

    def check(self) -> None:
        supervisor = self._supervisor
        seen = [(s.settled, [len(a.results) for a in s.attempts]) for s in supervisor.states]
        if seen == self._seen or supervisor.stopping:
            return
        self._seen = seen
        rows, points = read_rows(supervisor.run, supervisor.states), defaultdict(list)
        for row in (row for row in rows if row.status in ("ok", "skipped")):
            points[row.key].append(row.id)
        comparison = gate.compare(self._baseline, rows, expected=self._expected)
        owners = {p.id: state for state in supervisor.states for p in state.job.points}
        doubted: dict[str, JobState] = {}
        for flag in flags_of(comparison):
            jobs = {id: owners[id] for key in flag.keys for id in points[key]}
            fresh = {id: state for id, state in jobs.items() if id not in state.doubts}
            if due := {id: state for id, state in fresh.items() if state.settled}:
                doubted |= due
                self._tell("flagged", flag, f"measuring again, to confirm: {flag}")
            elif not fresh and all(state.settled for state in jobs.values()):
                self._tell("regression", flag, f"regression: {flag}")
                if supervisor.run.manifest.fail_fast:
                    supervisor.cancel("regression")
        if doubted and not supervisor.stopping:
            self._doubt(doubted)

    def _doubt(self, points: dict[str, JobState]) -> None:
        for id, state in points.items():
            state.doubts[id] = len(state.attempts)
        storage.write(self._supervisor.run.doubts, _doubts(self._supervisor.states), dict[str, int])

    def _tell(self, type: str, flag: object, message: str) -> None:
        about = type, *(getattr(flag, name, None) for name in ("what", "metric", "code"))
        if about not in self._told:
            self._told.add(about)
            self._supervisor.tell(Event(type, "", message))


def _doubts(states: Sequence[JobState]) -> dict[str, int]:
    return {id: made for state in states for id, made in state.doubts.items()}
