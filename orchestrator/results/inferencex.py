"""InferenceX's result JSON, read as rows and written from them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from functools import lru_cache
from math import isfinite, isnan, nan
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError, model_validator

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.inputs.values import one_of
from infersweep.orchestrator.model.coordinates import Coordinates
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.model.prices import NO_PRICES, Prices, costs
from infersweep.orchestrator.model.search import Size
from infersweep.orchestrator.results.points import medians, on_all_gpus
from infersweep.orchestrator.results.rows import Accuracy, Row
from infersweep.orchestrator.runs.provenance import model_of
from infersweep.orchestrator.runs.records import Manifest, Status
from infersweep.runners import json_files
from infersweep.runners.loads import Start

# A twin's metrics, and what InferenceX calls them.
TWIN_NAMES = {"score": "em_strict", "stderr": "em_strict_se", "samples": "n_eff"}
_FILTERS = {
    "exact_match,strict-match": "em_strict",
    "exact_match_stderr,strict-match": "em_strict_se",
    "exact_match,flexible-extract": "em_flexible",
    "exact_match_stderr,flexible-extract": "em_flexible_se",
}
_NESTED = ("coordinates", "matrix", "traffic", "classes")
_MOMENT = TypeAdapter(datetime)


class _Names(BaseModel, defer_build=True, coerce_numbers_to_str=True):
    recipe: str
    topology: str
    workload: str
    named: bool
    written: int = 0


class _Point(BaseModel, defer_build=True, coerce_numbers_to_str=True, str_strip_whitespace=True):
    """What a row says that it measured. pandas may have made 8.0 or "8" of 8, and NaN of null."""

    hardware: str = ""
    framework: str
    model: str
    precision: str | None = None
    spec_method: str | None = None
    disagg: bool
    is_multinode: bool | None = None
    prefill_tp: int = 0
    prefill_ep: int = 0
    prefill_dp_attention: bool = False
    prefill_num_workers: int
    num_prefill_gpu: int = 0
    decode_tp: int
    decode_ep: int
    decode_dp_attention: bool
    decode_num_workers: int
    num_decode_gpu: int
    isl: int | None = None
    osl: int | None = None
    task: str | None = None
    workload: str | None = None
    conc: int | None = None
    request_rate: float | None = None
    speed: float | None = None
    simulated: bool | None = None
    repeat: int | None = None
    start: Annotated[str, *one_of(get_args(Start))] = "together"
    matrix: dict[str, Any] | None = None
    coordinates: _Names | None = None
    traffic: dict[str, str] | None = None
    accuracy: Accuracy | None = None
    search: str | None = None
    unconfirmed: bool = False
    classes: tuple[str, ...] = ()

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, row: dict[str, Any]) -> dict[str, Any]:
        return {name: value for name, value in row.items() if not _is_blank(value)}

    @model_validator(mode="after")
    def _is_placed(self) -> Self:
        needed = ["prefill_tp", "num_prefill_gpu"] * self.disagg
        needed += [] if self.task or self.request_rate or self.speed else ["conc"]
        if lacking := [name for name in needed if name not in self.model_fields_set]:
            raise ValueError(f"`{lacking[0]}` is missing")
        return self

    def corrected(self) -> Self:
        """The point as it really ran. InferenceX's own rows misstate their sizes in three ways."""
        if self.coordinates:
            return self
        given, true = vars(self), dict[str, Any]()
        for role in ("prefill", "decode"):
            tp, ep, workers = (given[f"{role}_{size}"] for size in ("tp", "ep", "num_workers"))
            # Experts are spread over the same GPUs as the rest, and were counted on top of them.
            if given[f"num_{role}_gpu"] == tp * ep * (workers or 1):
                true[f"num_{role}_gpu"] = max(tp, ep) * (workers or 1)
        workers = self.prefill_num_workers, self.decode_num_workers
        if self.disagg and workers == (0, 0):  # Both roles have been given the total of all GPUs.
            true["num_prefill_gpu"] = 0
        elif self.task and self.is_multinode is False and workers == (1, 1):  # It is one server.
            true |= {"disagg": False, "prefill_num_workers": 0, "decode_num_workers": 0}
        return self.model_copy(update=true)


class Entry(NamedTuple):
    """One object of the file. Those of one point share `point`, a row that has no figures yet.

    `date` is a day, if it can be read as one.
    """

    line: int
    point: Row
    date: str
    image: str
    notes: tuple[Note, ...]
    metrics: Mapping[str, Any]

    def figures(self, names: Iterable[str] | None = None) -> dict[str, float]:
        """Those of its metrics that are numbers."""
        given = self.metrics
        if self.point.is_twin and "samples" not in given:
            ours = ((name, TWIN_NAMES[name]) for name in ("score", "stderr"))
            given = {**given, **{name: given[theirs] for name, theirs in ours if theirs in given}}
        return {
            name: number
            for name in (given if names is None else names)
            if name in given
            and isfinite(number := x if type(x := given[name]) is float else number_of(x))
        }


def read(path: Path, prices: Prices = NO_PRICES, for_a_search: bool = False) -> Iterator[Row]:
    """A search can use only loads that have a pace and a GPU, so for one the others are refused."""
    for number, entry in enumerate(entries(path)):
        point, metrics = entry.point, entry.figures()
        if for_a_search and not point.is_twin and (point.pace.level <= 0 or point.gpus < 1):
            message = f"row {number + 1} has no load or no GPU; mend `conc` and `num_decode_gpu`"
            raise refuse(Where(str(path), entry.line), message)
        if (price := prices.of(point.hardware)) is not None:
            output = on_all_gpus(point, metrics).get("output_tput_per_gpu")
            metrics |= costs(price, metrics.get(THROUGHPUT), output)
        image = {"image": entry.image} if entry.image else {}
        yield replace(
            point,
            number=number,
            metrics=metrics,
            date=entry.date,
            notes=entry.notes,
            image=entry.image or None,
            settings=image,
        )


def number_of(value: object) -> float:
    """NaN if it is none."""
    with suppress(ValueError, OverflowError):
        return float(value) if isinstance(value, str | int) else nan
    return nan


def entries(path: Path) -> Iterator[Entry]:
    """The file's rows, one at a time, so that the whole file is never in memory."""
    points: dict[object, Row] = {}
    plain = [name for name in _Point.model_fields if name not in _NESTED]
    for number, (line, row) in enumerate(_objects(path), 1):
        try:
            if not isinstance(row, dict):
                raise ValueError("it is no object")
            row = row if isinstance(row.get("metrics"), dict) else _nested(row)
            ours = str([row.get(name) for name in _NESTED]) if any(map(row.get, _NESTED)) else None
            key = tuple(map(row.get, plain)), ours
            try:
                point = points[key]
            except (KeyError, TypeError):  # A list cannot be a key, and is refused here.
                point = points[key] = _row_of(_Point.model_validate(row).corrected(), path.name)
            image = image if isinstance(image := row.get("image"), str) else ""
            notes = _notes(row) if isinstance(row.get("notes"), list) else ()
            yield Entry(line, point, _day(str(row.get("date"))), image, notes, _metrics(row))
        except ValueError as error:
            message = (
                f"row {number} is not an InferenceX result: {_why(error)}; see docs/results.md"
            )
            raise refuse(Where(str(path), line), message) from error


def _row_of(point: _Point, source: str) -> Row:
    """The row of a point, with no figures.

    Only our own exports have `coordinates`, and so names.
    """
    layout, workers = layout_of(vars(point)), max(1, point.decode_num_workers)
    named_load, names = point.task or point.workload, point.coordinates
    at = Coordinates(
        recipe=names.recipe if names else "",
        topology=names.topology if names else layout,
        workload=names.workload if names else named_load or f"{point.isl}/{point.osl}",
        concurrency=None,
        matrix=tuple((key, "") for key in point.matrix or ()),
    )
    size = Size(
        gpus=point.num_decode_gpu + point.num_prefill_gpu * point.disagg,
        workers=workers,
        worker_gpus=max(1, point.num_decode_gpu // workers),
        ranks=max(1, point.decode_tp * point.decode_dp_attention),
        disaggregated=point.disagg,
    )
    return Row(
        run=source,
        kind="eval" if point.task else "benchmark",
        recipe=at.recipe,
        topology=at.topology,
        server=at.server,
        workload=at.workload,
        named=bool(names and names.named),
        written=names.written if names else 0,
        model=point.model,
        simulated=bool(point.simulated),
        hardware=point.hardware,
        framework=point.framework,
        precision=point.precision,
        labels={"spec-decoding": point.spec_method} if point.spec_method else {},
        layout=layout,
        size=size,
        sizes=_sizes_of(point),
        decode_gpus=point.num_decode_gpu if point.num_prefill_gpu else 0,
        gpus=size.gpus,
        isl=None if named_load else point.isl,
        osl=None if named_load else point.osl,
        traffic=tuple((point.traffic or {}).items()),
        start=point.start,
        concurrency=point.conc or None,
        request_rate=point.request_rate or None,
        speed=point.speed or None,
        repeat=point.repeat or 0,
        matrix=point.matrix or {},
        accuracy=point.accuracy,
        search=point.search,
        unconfirmed=point.unconfirmed,
        class_names=point.classes,
    )


def _sizes_of(point: _Point) -> dict[str, int]:
    """As a run's rows have them. They are empty where the row does not tell its workers."""
    given, found = vars(point), dict[str, int]()
    roles = {"prefill": "prefill_", "decode": "decode_"} if point.disagg else {"decode": ""}
    for role, prefix in roles.items():
        workers = given[f"{role}_num_workers"] or int(not point.disagg)
        if not (gpus := workers and given[f"num_{role}_gpu"] // workers):
            return {}
        dp = gpus if given[f"{role}_dp_attention"] else 1
        sizes = {"workers": workers, "tp": gpus // dp, "pp": 1, "dp": dp, "ep": given[f"{role}_ep"]}
        found |= {prefix + name: size for name, size in sizes.items()}
    return found


def _notes(row: Mapping[str, Any]) -> tuple[Note, ...]:
    return tuple(Note(NoteCode.OTHER, str(text)) for text in row["notes"])


def _objects(path: Path) -> Iterator[tuple[int, Any]]:
    row = None
    try:
        for row in json_files.items(path):
            yield row
    except OSError as error:
        message = f"{error.strerror}; name a run's folder or a JSON file"
        raise refuse(Where(str(path)), message) from error
    except json_files.BadJson as error:
        message = f"{error}, or name a run's folder or InferenceX's results"
        raise refuse(Where(str(path), error.line), message) from error
    if row is None:
        raise refuse(Where(str(path), 1), "holds no rows; give a list of InferenceX's results")


def _is_blank(value: object) -> bool:
    return value in (None, "") or (isinstance(value, float) and isnan(value))


def _nested(row: Mapping[str, Any]) -> dict[str, Any]:
    """`pandas.json_normalize` gives each key of an object a column of its own."""
    nested: dict[str, Any] = defaultdict(dict)
    for column, value in row.items():
        group, dot, key = column.partition(".")
        if dot and (group == "metrics" or (group in _NESTED and not _is_blank(value))):
            nested[group][key] = value
    return {**row, **nested}


def _metrics(row: Mapping[str, Any]) -> Mapping[str, Any]:
    if isinstance(metrics := row.get("metrics"), dict):
        return metrics
    if "metrics" in row and _is_blank(metrics):
        return {}
    raise ValueError("`metrics` is to be an object of numbers")


@lru_cache(maxsize=4096)
def _day(given: str) -> str:
    """pandas writes a date with a time of day, or in milliseconds."""
    with suppress(ValueError):
        return date.fromisoformat(given).isoformat()
    with suppress(ValidationError):
        when = _MOMENT.validate_python(given)
        return (when.astimezone(UTC) if when.tzinfo else when).date().isoformat()
    return "" if given in ("None", "nan") else given


def _why(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    if not (name := ".".join(map(str, first["loc"]))):
        return first["msg"].removeprefix("Value error, ")
    if first["type"] == "missing":
        return f"`{name}` is missing"
    return f"`{name}` is {first['input']!r:.60} ({first['msg'].lower()})"


def size_fields(job: Job) -> dict[str, Any]:
    disaggregated = "agg" not in job.pools
    found: dict[str, Any] = {
        "disagg": disaggregated,
        "is_multinode": disaggregated or job.nodes > 1,
    }
    for role in ("prefill", "decode"):
        pool = job.pools.get(role) or job.pools["agg"]
        sizes = pool.parallelism
        found |= {
            f"{role}_tp": sizes.tp * sizes.dp,
            f"{role}_ep": sizes.ep,
            f"{role}_dp_attention": sizes.dp > 1,
            f"{role}_num_workers": pool.workers if disaggregated or pool.workers > 1 else 0,
            f"num_{role}_gpu": pool.gpus,
        }
    return found


def layout_of(row: Mapping[str, Any]) -> str:
    """Such as `1p3d tp4 / dp8 ep8 (28 GPUs)`."""

    def sizes(role: str) -> str:
        kind = "dp" if row[f"{role}_dp_attention"] else "tp"
        experts = f" ep{row[f'{role}_ep']}" if row[f"{role}_ep"] > 1 else ""
        return f"{kind}{row[f'{role}_tp']}{experts}"

    prefill, decode = row["prefill_num_workers"], row["decode_num_workers"]
    gpus = row["num_decode_gpu"]
    if row["disagg"] and not prefill + decode:
        text = "disaggregated"
    elif row["disagg"]:
        gpus += row["num_prefill_gpu"]
        text = f"{prefill}p{decode}d {sizes('prefill')} / {sizes('decode')}"
    else:
        text = f"{max(prefill, decode) if prefill > 1 else ''}agg {sizes('decode')}"
    return f"{text} ({gpus} GPU{'s' * (gpus != 1)})"


def export(manifest: Manifest, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """The ok repeats of each point that kept up, since the format has no status."""
    jobs = {job.id: job for job in (*manifest.jobs, *manifest.reserve)}
    behind = {point.key for point in medians(rows) if point.overloaded}
    kept = (row for row in rows if row.status is Status.OK and row.key not in behind)
    return [_exported(jobs[row.job], row) for row in kept]


def _exported(job: Job, row: Row) -> dict[str, Any]:
    load = next(point.load for point in job.points if point.measure == row.measure)
    theirs: dict[str, Any] = {
        "hardware": row.hardware,
        "framework": row.framework,
        "model": model_of(job),
        "precision": row.precision,
        "spec_method": row.speculation,
        **size_fields(job),
    }
    metrics = dict(row.metrics)
    if "total_power_w" not in metrics:  # Earlier releases stored the total under this name.
        metrics.pop("avg_power_w", None)
    if load.type == "eval":
        theirs["task"] = load.task
        names = (TWIN_NAMES | _FILTERS).items()
        metrics |= {name: row.metrics[ours] for ours, name in names if ours in row.metrics}
    else:
        theirs |= {"isl": row.isl, "osl": row.osl}
    if load.type == "mix":
        theirs |= {"workload": row.workload, "classes": list(row.class_names)}
    if load.type == "replay":
        theirs["workload"], metrics = row.workload, _as_agentic(metrics, row.gpus)
    theirs |= {"conc": row.concurrency, "image": row.image, "metrics": metrics, "date": row.date}
    theirs["coordinates"] = {
        **{name: getattr(row, name) for name in ("recipe", "topology", "workload")},
        "concurrency": None if row.is_twin else row.concurrency,
        "named": row.named,
        **({"written": row.written} if row.written else {}),
    }
    optional = ("simulated", "repeat", "request_rate", "speed", "matrix", "accuracy", "search")
    ours = {name: getattr(row, name) for name in (*optional, "unconfirmed")}
    ours["notes"], ours["traffic"] = list(map(str, row.notes)), dict(row.traffic)
    ours["start"] = row.is_staggered and row.start  # InferenceX's own start together.
    return theirs | {name: value for name, value in ours.items() if value}


def _as_agentic(metrics: dict[str, float], gpus: int) -> dict[str, float]:
    """For a replay, InferenceX divides both directions by all GPUs, and its ITL is its TPOT."""
    found = {name: value for name, value in metrics.items() if not name.endswith("_itl")}
    for name, value in metrics.items():
        if name.endswith("_tpot"):
            found[name.replace("_tpot", "_itl")] = value
        elif name in ("input_tput", "output_tput"):
            found[f"{name}_per_gpu"] = value / gpus
    return found
