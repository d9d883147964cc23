"""Figures from runs, InferenceX's JSON and aiconfigurator's CSV, in the terms of a search."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.search import Size
from infersweep.orchestrator.planning.searches import size_of
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.results import inferencex
from infersweep.orchestrator.results.run_rows import placed_rows
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.provenance import framework_of, hardware_of, model_of
from infersweep.orchestrator.runs.records import Status
from infersweep.runners import csv_files
from infersweep.runners.json_files import BadJson
from infersweep.runners.pace import Pace

_SIZE_KEYS = ("shape", "tp", "dp", "ep")
# aiconfigurator's columns: those of every row, and those that give the size of each kind of row.
_ESTIMATES = (
    "isl",
    "osl",
    "concurrency",
    "ttft",
    "tokens/s/gpu",
    "tokens/s/user",
    "num_total_gpus",
)
_AGGREGATED, _DISAGGREGATED = ("tp", "pp", "dp"), ("(d)tp", "(d)pp", "(d)dp", "(d)workers")


@dataclass(frozen=True, kw_only=True)
class Setting:
    """What the servers that compete have in common. A load has `lengths`, or else only a name."""

    model: str = ""
    hardware: str = ""
    framework: str = ""
    precision: str = ""
    simulated: bool = False
    lengths: tuple[int, int] | None = None
    workload: str = ""
    staggered: bool = False

    def __str__(self) -> str:
        load = "/".join(map(str, self.lengths or ())) or self.workload
        system = " ".join(filter(None, (self.hardware, self.framework, self.precision)))
        marks = ("staggered" * self.staggered, "simulated" * self.simulated)
        return ", ".join(filter(None, (self.model, system, load, *marks)))


@dataclass(frozen=True, kw_only=True)
class Source:
    """A server in its setting. `name` is its topology's, and `sizes` are in InferenceX's terms."""

    setting: Setting
    size: Size
    sizes: str = ""
    name: str = ""
    speculation: str = "none"


@dataclass(frozen=True)
class Entry:
    """One row, with its `number` from 0. `matrix` has its values that are not sizes."""

    number: int
    source: Source
    pace: Pace
    metrics: Metrics
    date: str = ""
    matrix: Mapping[str, Any] = field(default_factory=dict)


def read(path: Path) -> list[Entry]:
    """Without twins, and without points that failed or were overloaded."""
    if path.is_dir():
        return list(_of_a_run(RunFolder.open(path)))
    if path.suffix.lower() == ".csv":
        try:
            return list(_estimated(path))
        except BadJson as error:
            raise refuse(Where(str(path), error.line), str(error)) from error
        except OSError as error:
            raise refuse(Where(str(path)), f"{error.strerror}; check the path") from error
    return list(_published(path))


def source_of(job: Job, point: Point, at: Coordinates, cluster: Cluster) -> Source:
    load = point.load
    setting = Setting(
        model=model_of(job),
        hardware=hardware_of(job, cluster),
        framework=framework_of(job),
        precision=job.precision or "",
        simulated=job.server.simulated,
        lengths=(load.prompt_length, load.osl) if load.type == "fixed" else None,
        workload=at.workload,
        staggered=load.type != "eval" and load.is_staggered,
    )
    return Source(
        setting=setting,
        size=size_of(job),
        sizes=inferencex.size_text(inferencex.size_fields(job)),
        name=at.topology,
        speculation=job.labels.get("spec-decoding", "none"),
    )


def _of_a_run(run: RunFolder) -> Iterator[Entry]:
    for number, (job, point, at, row) in enumerate(placed_rows(run)):
        if job.kind == "benchmark" and row.status is Status.OK and not row.overloaded:
            source = source_of(job, point, at, run.manifest.cluster)
            yield Entry(number, source, point.pace, row.metrics, matrix=_flags(row.matrix))


def _published(path: Path) -> Iterator[Entry]:
    for number, row in enumerate(inferencex.measurements(path)):
        if (point := row.point).task:
            continue
        pace = Pace(point.conc or None, point.request_rate or None, point.speed or None)
        if pace.level <= 0 or point.num_decode_gpu < 1:
            message = f"row {number + 1} has no load or no GPU; mend `conc` and `num_decode_gpu`"
            raise refuse(Where(str(path), row.line), message)
        matrix = _flags(point.matrix or {})
        yield Entry(number, _source(point), pace, row.figures(), row.date, matrix)


def _source(point: inferencex.Point) -> Source:
    named, workers = point.coordinates, max(1, point.decode_num_workers)
    setting = Setting(
        model=point.model,
        hardware=point.hardware,
        framework=point.framework,
        precision=point.precision or "",
        simulated=bool(point.simulated),
        lengths=(point.isl, point.osl) if point.isl and point.osl else None,
        workload=named.workload if named else point.workload or "",
        staggered=point.start == "staggered",
    )
    size = Size(
        gpus=point.num_decode_gpu + point.num_prefill_gpu * point.disagg,
        workers=workers,
        worker_gpus=max(1, point.num_decode_gpu // workers),
        ranks=max(1, point.decode_tp * point.decode_dp_attention),
        disaggregated=point.disagg,
    )
    return Source(
        setting=setting,
        size=size,
        sizes=inferencex.size_text(vars(point)),
        name=named.topology if named else "",
        speculation=point.spec_method or "none",
    )


def _flags(matrix: Mapping[str, Any]) -> dict[str, Any]:
    return {key: x for key, x in matrix.items() if key.rpartition(".")[2] not in _SIZE_KEYS}


def _estimated(path: Path) -> Iterator[Entry]:
    """Its throughput counts only output tokens, and its times are in milliseconds."""
    disaggregated = bool(csv_files.header(path, _DISAGGREGATED))
    columns = (*_ESTIMATES, *(_DISAGGREGATED if disaggregated else _AGGREGATED))
    for number, (line, cells) in enumerate(csv_files.rows(path, columns)):
        figures = [_positive(path, line, *pair) for pair in zip(columns, cells, strict=True)]
        isl, osl, users, ttft, output, interactivity, gpus, tp, pp, dp, *workers = figures
        size = Size(
            round(gpus), round(sum(workers)) or 1, round(tp * pp * dp), round(dp), disaggregated
        )
        setting = Setting(framework="aiconfigurator", lengths=(round(isl), round(osl)))
        metrics = {THROUGHPUT: output * (isl + osl) / osl, INTERACTIVITY: interactivity}
        metrics["median_ttft"] = ttft / 1000
        yield Entry(number, Source(setting=setting, size=size), Pace(max(1, round(users))), metrics)


def _positive(path: Path, line: int, column: str, cell: str) -> float:
    if not (number := inferencex.number_of(cell.replace(",", "."))) > 0 or number == float("inf"):
        raise BadJson(path, line, f"`{column}` is `{cell[:40]}`; write a number above zero")
    return number
