"""Points from run folders and from InferenceX's JSON, in one form."""

import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Any

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.model.prices import NO_PRICES, Prices, costs
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.results import inferencex
from infersweep.orchestrator.results.run_rows import placed_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.live_state import current_states
from infersweep.orchestrator.runs.provenance import digest_of, framework_of, image_of, model_of
from infersweep.orchestrator.runs.state import JobState
from infersweep.runners import json_files
from infersweep.runners.pace import Pace

_SIMULATED = " (simulated)"
# The two starts are two series. Where both are shown, the earlier method is marked.
STAGGERED, TOGETHER = " (staggered)", ", started together"


@dataclass(frozen=True, kw_only=True)
class Sample:
    """One measurement of a point. `settings` may differ between two measurements of one thing.

    A published row has no `recipe`, and its sizes and lengths are its topology and its workload.
    `experiment` is the id of a point's first repeat, and `point` is this repeat's. `first` holds
    the figures of an earlier measurement, if the gate has had it measured again. `origin` is what
    is known of the software that it ran. `reason` is why it is not ok, and `message` has the
    failure and the `notes` in one text.
    """

    source: str
    model: str
    system: str
    variant: str
    topology: str
    workload: str
    concurrency: int | None
    twin: bool
    metrics: Mapping[str, float]
    date: str = ""
    status: str = "ok"
    settings: Mapping[str, str] = field(default_factory=dict)
    message: str = ""
    evidence: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    repeat: int = 0
    spread: str | None = None
    recipe: str = ""
    named: bool = False
    experiment: str = ""
    sizes: str = ""
    lengths: str = ""
    request_rate: float | None = None
    speed: float | None = None
    overloaded: bool = False
    hardware: str = ""
    point: str = ""
    reused: bool = False
    first: Mapping[str, float] = field(default_factory=dict)
    targets: tuple[Target, ...] = ()
    matrix: Mapping[str, Any] = field(default_factory=dict)
    origin: Mapping[str, str] = field(default_factory=dict)
    spared: bool = False  # by a search
    searched: bool = False
    best: bool = False
    predicted: Mapping[str, float] = field(default_factory=dict)
    floor: float | None = None
    reason: str = ""
    notes: tuple[str, ...] = ()
    artifacts: str | None = None
    staggered: bool = False

    @property
    def framework(self) -> str:
        return self.system.removeprefix(self.hardware).strip()

    @cached_property
    def pace(self) -> Pace:
        return Pace() if self.twin else Pace(self.concurrency, self.request_rate, self.speed)

    @property
    def paced_by(self) -> str:
        """What sets its curve apart from that of the concurrencies."""
        return "" if self.twin or self.pace.kind == "concurrency" else f"by {self.pace.kind}"

    @property
    def coordinates(self) -> Hashable:
        """The mocker's numbers never answer the same question as an engine's."""
        if not self.recipe:
            return self.key
        return self.recipe, self.topology, self.workload, self.pace, self.model.endswith(_SIMULATED)

    @property
    def load(self) -> str:
        return f"{self.workload} ({self.lengths})" if self.lengths else self.workload

    @property
    def view(self) -> str:
        """The points of one view share a chart and a frontier."""
        return f"{self.model}, {self.load}"

    @cached_property
    def pool(self) -> str:
        return f"{self.model}, {self.system}, {self.load}"

    @cached_property
    def curve(self) -> str:
        return ", ".join(
            filter(None, (self.pool, self.variant, self.recipe, self.topology, self.paced_by))
        )

    @cached_property
    def series(self) -> str:
        """Its curve from night to night, whatever becomes of its model, precision or lengths."""
        if not self.recipe:
            return self.curve + STAGGERED * self.staggered
        names = (self.system, self.recipe, self.topology, self.workload, self.paced_by)
        marks = _SIMULATED * self.model.endswith(_SIMULATED) + STAGGERED * self.staggered
        return ", ".join(filter(None, names)) + marks

    @property
    def kind(self) -> str:
        """Its pool, by lengths and not by name, so that published rows can tell a run's noise."""
        return f"{self.model}, {self.system}, {self.lengths or self.workload}"

    @cached_property
    def key(self) -> str:
        """What it measures."""
        return self.curve if self.twin else f"{self.curve} at {self.pace}"


def load_samples(path: Path, prices: Prices = NO_PRICES) -> list[Sample]:
    """From a run's folder, or from a file of InferenceX's JSON."""
    if path.is_dir():
        run = RunFolder.open(path)
        return run_samples(run, current_states(run), prices)
    return [_measured(*each, prices) for each in published_points(path)]


def baseline_of(run: RunFolder) -> list[Sample] | None:
    return storage.read(run.baseline, list[Sample])


def published_points(path: Path) -> Iterator[tuple[Sample, inferencex.Measurement]]:
    """Each row, with a sample that has no figures. The rows of one point share that sample."""
    known: dict[int, Sample] = {}
    for row in inferencex.measurements(path):
        if id(row.point) not in known:
            known[id(row.point)] = _published(path.name, row.point)
        yield known[id(row.point)], row


def _published(source: str, row: inferencex.Point) -> Sample:
    named_load = row.task or row.workload
    sample = Sample(
        source=source,
        model=row.model + _SIMULATED * bool(row.simulated),
        system=f"{row.hardware} {row.framework}",
        variant=_variant(row.precision, row.spec_method),
        topology=inferencex.size_text(vars(row)),
        workload=named_load or f"{row.isl}/{row.osl}",
        concurrency=row.conc or None,
        request_rate=row.request_rate or None,
        speed=row.speed or None,
        hardware=row.hardware,
        twin=bool(row.task),
        metrics={},
        repeat=row.repeat or 0,
        matrix=row.matrix or {},
        staggered=row.start == "staggered",
    )
    if not (at := row.coordinates):  # Only our own exports have them.
        return sample
    lengths = "" if named_load else sample.workload
    return replace(sample, **vars(at), sizes=sample.topology, lengths=lengths)


def _measured(point: Sample, row: inferencex.Measurement, prices: Prices) -> Sample:
    metrics = row.figures()
    if (price := prices.of(point.hardware)) is not None:
        output = inferencex.output_per_gpu({**vars(row.point), "metrics": metrics})
        metrics |= costs(price, metrics.get(THROUGHPUT), output)
    settings = {"image": row.image} if row.image else {}
    point = replace(point, message=row.notes, notes=(row.notes,)) if row.notes else point
    return replace(point, metrics=metrics, date=row.date, settings=settings)


def _variant(precision: str | None, speculation: str | None) -> str:
    return " ".join(filter(None, (precision, None if speculation == "none" else speculation)))


def run_samples(
    run: RunFolder, states: Sequence[JobState], prices: Prices = NO_PRICES
) -> list[Sample]:
    cluster = run.manifest.cluster
    date = datetime.fromtimestamp(run.manifest.created, UTC).date().isoformat()
    commands = {state.job.id: commands_of(state) for state in states}
    settings = {s.job.id: _settings(s.job, ran=bool(image_of(s.job, cluster))) for s in states}
    origins = {state.job.id: _origin(run, state) for state in states}
    experiments: dict[Hashable, str] = {}
    samples = []
    for job, point, at, row in placed_rows(run, states, prices):
        failure = row.fault and f"{row.fault}: {row.message}"
        sample = Sample(
            source=run.path.name,
            model=model_of(job) + _SIMULATED * row.simulated,
            system=f"{row.hardware} {framework_of(job)}",
            variant=_variant(job.precision, job.labels.get("spec-decoding")),
            recipe=at.recipe,
            topology=at.topology,
            workload=at.workload,
            concurrency=point.concurrency,
            request_rate=point.request_rate,
            speed=point.speed,
            overloaded=row.overloaded,
            hardware=row.hardware or "",
            named=at.named,
            experiment=experiments.setdefault((job.id, point.measure, point.pace), point.id),
            sizes=inferencex.size_text(inferencex.size_fields(job)),
            lengths=f"{row.isl}/{row.osl}" if row.isl else "",
            twin=job.kind == "eval",
            metrics=row.metrics,
            date=date,
            status=row.status,
            settings={**settings[job.id], "load": point.measure},
            message="; ".join(filter(None, (failure, *row.notes))),
            evidence=row.evidence,
            commands=(*commands[job.id][""], *commands[job.id][point.id]),
            repeat=point.repeat,
            point=point.id,
            reused=row.reused,
            first=row.first_metrics,
            targets=job.stop.targets if job.stop else (),
            matrix=row.matrix,
            origin=origins[job.id],
            spared=row.is_spared,
            searched=bool(row.search),
            best=row.best,
            predicted=row.predicted,
            floor=point.gates.min_score,
            reason=failure or row.message or "",
            notes=row.notes,
            artifacts=row.artifacts,
            staggered=row.start == "staggered",
        )
        samples.append(sample)
    return samples


def _settings(job: Job, ran: bool) -> dict[str, str]:
    settings = {"image" if ran else "unused image": job.image} if job.image else {}
    for process in reversed(job.server.processes):
        settings |= {f"{process.role} {name}": value for name, value in process.env.items()}
        settings |= {f"{process.role} {flag}": v or "on" for flag, v in process.flags().items()}
    return settings


def _origin(run: RunFolder, state: JobState) -> dict[str, str]:
    tools: dict[str, str] = {}
    for attempt in state.attempts:
        tools |= storage.read_if_whole(attempt.folder.tools, dict[str, str]) or {}
    found = {
        "image digest": digest_of(state.job, run.manifest.cluster),
        "engine version": tools.get("engine") or tools.get("server"),
        "recipe commit": run.manifest.commits.get(state.job.source),
    }
    return {name: value for name, value in found.items() if value}


def commands_of(state: JobState) -> defaultdict[str, list[str]]:
    """The latest of each, by point. The server's are under the empty name."""
    latest: dict[str, Any] = {}
    for attempt in state.attempts:
        with swallowing(ValueError, doing=f"reading {attempt.folder.commands}"):
            latest.update((c["name"], c) for c in json_files.appended(attempt.folder.commands))
    commands = defaultdict(list)
    for name, command in latest.items():
        line = shlex.join(
            ["env", *(f"{k}={v}" for k, v in command["env"].items()), *command["argv"]]
        )
        commands[name.removeprefix("client-") if name.startswith("client-") else ""].append(line)
    return commands
