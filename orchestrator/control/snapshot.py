"""A run as it stands at one moment, and all that can be read from it. Nothing here changes it."""

import json
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

from infersweep.orchestrator.control.arguments import Price
from infersweep.orchestrator.history.estimate import timings_beside
from infersweep.orchestrator.history.listing import state_of
from infersweep.orchestrator.history.outlook import Outlook, Timings, outlook_of
from infersweep.orchestrator.history.regression.baseline import acceptance_of, verdict_of
from infersweep.orchestrator.history.regression.comparison import Comparison
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest
from infersweep.orchestrator.model.prices import parse_prices
from infersweep.orchestrator.model.timeline import Timeline
from infersweep.orchestrator.reporting import columns, exports, verdict
from infersweep.orchestrator.reporting.bottleneck import Bottleneck, bottleneck_of
from infersweep.orchestrator.results import inferencex
from infersweep.orchestrator.results.lookup import find_point, name_of
from infersweep.orchestrator.results.points import contests, is_untried, medians
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs.folder import RunFolder, timeline_in
from infersweep.orchestrator.runs.live_state import current_states
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.state import JobState, commands_of
from infersweep.runners.clients.aiperf.live import Follower
from infersweep.runners.clients.aiperf.records import request_table

FORMATS = ("json", "csv", "markdown", "inferencex")


@dataclass(frozen=True)
class PointDetails:
    """`commands` are the server's, and then the client's."""

    row: Row
    bottleneck: Bottleneck | None
    timeline: Timeline | None
    commands: Sequence[str]

    def to_dict(self) -> dict[str, Any]:
        bound = self.bottleneck
        more = {
            "bottleneck": bound and {"cause": bound.cause, "sentence": bound.sentence},
            "timeline": self.timeline and asdict(self.timeline),
            "commands": self.commands,
        }
        return exports.as_dicts([self.row])[0] | dict(json.loads(json.dumps(more)))


class Snapshot:
    def __init__(self, run: RunFolder, price: Price = None) -> None:
        self.run, self._prices = run, parse_prices(price)
        self.states = current_states(run)

    @cached_property
    def rows(self) -> list[Row]:
        rows = read_rows(self.run, self.states, self._prices)
        self._prices.check(row.hardware for row in rows)
        return rows

    @cached_property
    def comparison(self) -> Comparison | None:
        return verdict_of(self.run, self.states)

    @property
    def ok(self) -> bool:
        answered = any(row.best for row in self.rows)
        is_well = all(row.status.is_well or (row.is_evidence and answered) for row in self.rows)
        regressed = self.comparison is not None and self.comparison.failed
        return is_well and not regressed and not any(map(is_untried, contests(self.rows)))

    def verdict_lines(self) -> list[str]:
        """The lines of what fails its gate. While it runs, a flagged point may yet be cleared."""
        if not self.comparison:
            return []
        *reasons, headline = verdict.lines(self.comparison, acceptance_of(self.run), brief=True)
        has_ended = self.run.cancelled.exists() or all(state.settled for state in self.states)
        return [*reasons, headline + ("" if has_ended else ", so far")]

    def outlook(self, earlier: Timings | None = None) -> Outlook:
        """`earlier` has the timings of the runs beside it, for a caller that has read them."""
        if earlier is None:
            earlier = {} if all(s.settled for s in self.states) else timings_beside(self.run)
        return outlook_of(self.states, time.time(), earlier, self.run.cancelled.exists())

    def status(self, earlier: Timings | None = None) -> dict[str, Any]:
        return {
            "run": self.run.path.name,
            "state": state_of(self.run, self.states),
            "regressed": self.comparison.failed if self.comparison else None,
            **asdict(self.outlook(earlier)),
        }

    def results(self, format: str, wanted: Sequence[str], order: Sequence[str]) -> str:
        if format not in FORMATS:
            raise refuse(Where("format"), f"`{format}` is no format; {suggest(format, FORMATS)}")
        rows = columns.ordered(self.rows, order)
        chosen = columns.named(rows, wanted)
        if format == "csv":
            return exports.as_csv(rows, chosen)
        if format == "markdown":
            return exports.as_markdown(rows, chosen)
        if format == "inferencex":
            if chosen:
                raise refuse(Where("--columns"), "InferenceX's format has its own; choose another")
            return exports.as_json(inferencex.export(self.run.plan_now(), rows))
        if chosen:
            return exports.as_json({c.heading: c.value(row) for c in chosen} for row in rows)
        return exports.as_json(map(exports.public_fields, rows))

    def find(self, name: str) -> tuple[JobState, Row]:
        row = find_point(self.run, self.rows, name)
        return next(state for state in self.states if state.job.id == row.job), row

    def point(self, name: str) -> PointDetails:
        state, row = self.find(name)
        commands, timeline = commands_of(state), timeline_in(self.run.path, row.artifacts)
        has_load = not row.is_twin and (row.metrics or timeline) and not row.traces
        bound = (
            bottleneck_of(timeline, row.metrics, row.notes, row.concurrency) if has_load else None
        )
        return PointDetails(
            row, bound, timeline, [*commands[""].values(), *commands[row.id].values()]
        )

    def requests(self, name: str) -> list[dict[str, Any]]:
        _, row = self.find(name)
        follower = Follower(self.run.path / (row.artifacts or ""), classes=row.class_names)
        follower.catch_up()
        if not follower.records:
            why = "it is an accuracy twin" if row.is_twin else f"it is {row.status}"
            why = "their file is gone" if row.status is Status.OK and not row.is_twin else why
            message = f"has no requests of {name_of(row)}, since {why}; name another point"
            raise refuse(Where(str(self.run.path)), message)
        return request_table(follower)

    def export(
        self,
        name: str,
        format: str,
        port: int,
        image: str | None,
        max_context: int | None,
        rate: float | None,
    ) -> str:
        from infersweep.orchestrator.reporting.deployments import formats
        from infersweep.orchestrator.reporting.deployments.blueprint import Blueprint
        from infersweep.orchestrator.reporting.deployments.capacity import capacity_for

        state, row = self.find(name)
        cluster = self.run.manifest.cluster
        point = next((p for p in medians(self.rows) if p.key == row.key and p.repeats), row)
        price = self._prices.of(row.hardware, cluster.gpu_hour_price)
        capacity = None if rate is None else capacity_for(point, rate, price)
        plan = Blueprint(state.job, cluster, point, port, image, max_context, capacity)
        return formats.deployment(plan, format)
