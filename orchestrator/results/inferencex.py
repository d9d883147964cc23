"""InferenceX's result JSON: reading its rows, and saying a job's sizes in its terms."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime
from functools import lru_cache
from math import isfinite, isnan, nan
from pathlib import Path
from typing import Annotated, Any, NamedTuple, Self, get_args

from pydantic import BaseModel, TypeAdapter, ValidationError, model_validator

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.inputs.values import one_of
from infersweep.orchestrator.model.plan import Job
from infersweep.runners import json_files
from infersweep.runners.loads import Start

# A twin's metrics, and what InferenceX calls them.
TWIN_NAMES = {"score": "em_strict", "stderr": "em_strict_se", "samples": "n_eff"}
_FLATTENED = "metrics."
_MOMENT = TypeAdapter(datetime)


class _Names(BaseModel, defer_build=True, coerce_numbers_to_str=True):
    recipe: str
    topology: str
    workload: str
    named: bool


class Point(BaseModel, defer_build=True, coerce_numbers_to_str=True, str_strip_whitespace=True):
    """What a row says that it measured. pandas may have made 8.0 or "8" of 8, and NaN of null."""

    hardware: str = ""
    framework: str
    model: str
    precision: str | None = None
    spec_method: str | None = None
    disagg: bool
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


class Measurement(NamedTuple):
    """A row. `date` is a day, if it can be read as one."""

    line: int
    point: Point
    date: str
    image: str
    notes: str
    metrics: Mapping[str, Any]

    def figures(self, names: Iterable[str] | None = None) -> dict[str, float]:
        """Those of its metrics that are numbers."""
        given = self.metrics
        if self.point.task and "samples" not in given:
            ours = ((name, TWIN_NAMES[name]) for name in ("score", "stderr"))
            given = {**given, **{name: given[theirs] for name, theirs in ours if theirs in given}}
        return {
            name: number
            for name in (given if names is None else names)
            if name in given
            and isfinite(number := x if type(x := given[name]) is float else number_of(x))
        }


def number_of(value: object) -> float:
    """NaN if it is none."""
    with suppress(ValueError, OverflowError):
        return float(value) if isinstance(value, str | int) else nan
    return nan


def measurements(path: Path) -> Iterator[Measurement]:
    """Without holding the whole file. The rows of one point share their `point`."""
    points: dict[object, Point] = {}
    plain = [name for name in Point.model_fields if name not in ("matrix", "coordinates")]
    for number, (line, row) in enumerate(_rows(path), 1):
        try:
            if not isinstance(row, dict):
                raise ValueError("it is no object")
            ours = str((row["coordinates"], row.get("matrix"))) if "coordinates" in row else None
            key = tuple(map(row.get, plain)), ours
            try:
                point = points[key]
            except (KeyError, TypeError):  # A list cannot be a key, and is refused here.
                point = points[key] = Point.model_validate(row)
            image, notes = row.get("image"), row.get("notes")
            said = "; ".join(map(str, notes)) if isinstance(notes, list) else ""
            image = image if isinstance(image, str) else ""
            yield Measurement(line, point, _day(str(row.get("date"))), image, said, _metrics(row))
        except ValueError as error:
            message = (
                f"row {number} is not an InferenceX result: {_why(error)}; see docs/results.md"
            )
            raise refuse(Where(str(path), line), message) from error


def _rows(path: Path) -> Iterator[tuple[int, Any]]:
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


def _metrics(row: Mapping[str, Any]) -> Mapping[str, Any]:
    """`pandas.json_normalize` gives each a column of its own."""
    if isinstance(metrics := row.get("metrics"), dict):
        return metrics
    flat = {k.removeprefix(_FLATTENED): v for k, v in row.items() if k.startswith(_FLATTENED)}
    if not flat and not ("metrics" in row and _is_blank(metrics)):
        raise ValueError("`metrics` is to be an object of numbers")
    return flat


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


def output_per_gpu(row: Mapping[str, Any]) -> float | None:
    """Divided by all GPUs. Under fixed load, a disaggregated row's own is by those that decode."""
    own = row["metrics"].get("output_tput_per_gpu")
    if not (own and row["disagg"] and row.get("isl")):
        return float(own) if own else None
    return float(own * row["num_decode_gpu"] / (row["num_decode_gpu"] + row["num_prefill_gpu"]))


def size_text(row: Mapping[str, Any]) -> str:
    """Such as `1p3d tp4 / dp8 ep8 (28 GPUs)`."""

    def sizes(role: str) -> str:
        kind = "dp" if row[f"{role}_dp_attention"] else "tp"
        experts = f" ep{row[f'{role}_ep']}" if row[f"{role}_ep"] > 1 else ""
        return f"{kind}{row[f'{role}_tp']}{experts}"

    prefill, decode = row["prefill_num_workers"], row["decode_num_workers"]
    gpus = row["num_decode_gpu"]
    if row["disagg"]:
        gpus += row["num_prefill_gpu"]
        text = f"{prefill}p{decode}d {sizes('prefill')} / {sizes('decode')}"
    else:
        text = f"{max(prefill, decode) if prefill > 1 else ''}agg {sizes('decode')}"
    return f"{text} ({gpus} GPU{'s' * (gpus != 1)})"
