"""The columns of a table of rows: the usual ones, and those that are asked for by name."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import partial
from typing import Any

from infersweep.orchestrator.inputs.errors import Where, refuse, suggest
from infersweep.orchestrator.model.metrics import (
    ACCEPTANCE,
    ATTAINMENT,
    INTERACTIVITY,
    METRICS,
    THROUGHPUT,
    split_class,
)
from infersweep.orchestrator.model.targets import bearing_on
from infersweep.orchestrator.results.rows import PUBLIC_FIELDS, Row

_GROUPS = ("metrics", "sizes", "matrix", "labels")
_FIELDS = [name for name in PUBLIC_FIELDS if name not in _GROUPS]
_PACES = {"conc": "concurrency", "req/s": "request_rate", "speed": "speed"}
# Heading, scale and format.
_SHOWN = {
    THROUGHPUT: (METRICS[THROUGHPUT].unit, 1, ",.1f"),
    ATTAINMENT: ("SLO %", 100, ".1f"),
    ACCEPTANCE: ("acceptance", 1, ".2f"),
    "cost_per_million_tokens": ("$/Mtok", 1, ",.3f"),
}


@dataclass(frozen=True)
class Column:
    heading: str
    value: Callable[[Row], Any]
    scale: float = 1
    spec: str = ".6g"

    def text(self, row: Row) -> str:
        if (value := self.value(row)) is None:
            return ""
        if isinstance(value, bool):
            return str(value).lower()
        return format(value * self.scale, self.spec) if isinstance(value, float) else str(value)


def _cell(value: Any) -> Any:
    if isinstance(value, tuple):
        return " | ".join(map(str, value))
    if isinstance(value, list | dict):
        return json.dumps(value)
    return str(value) if isinstance(value, StrEnum) else value


def _field(name: str, row: Row) -> Any:
    return _cell(getattr(row, name))


def _member(group: str, key: str, row: Row) -> Any:
    return _cell(getattr(row, group).get(key))


def _keys(rows: Iterable[Row], group: str) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in getattr(row, group)))


def of_fields(*names: str) -> list[Column]:
    return [Column(name, partial(_field, name)) for name in names]


def of_the_matrix(rows: Sequence[Row], prefix: str = "") -> list[Column]:
    return [Column(prefix + key, partial(_member, "matrix", key)) for key in _keys(rows, "matrix")]


def of_the_engine(rows: Sequence[Row]) -> list[Column]:
    """Only where the rows have several."""
    return of_fields("release") if len({row.engine for row in rows}) > 1 else []


def of_the_pace(rows: Sequence[Row]) -> list[Column]:
    columns = (Column(heading, partial(_field, name)) for heading, name in _PACES.items())
    return [column for column in columns if any(map(column.value, rows))]


def class_rows(rows: Sequence[Row]) -> list[Row]:
    """A row for each class of each mix, with the class's own name, metrics and targets."""
    return [
        replace(
            row,
            workload=f"{row.workload}: {name}",
            metrics=metrics,
            targets=bearing_on((x for x in row.targets if x.load_class), name),
        )
        for row in rows
        for name, metrics in row.classes.items()
    ]


def of_the_classes(rows: Sequence[Row]) -> list[Column]:
    """For `class_rows`."""
    names = (*of_fields("topology"), Column("class", partial(_field, "workload")))
    count = _figure("requests", "requests", 1, ",.0f")
    return [*names, *of_the_pace(rows), count, *of_the_load(rows, "p99_ttft")]


def of_the_load(rows: Sequence[Row], *more: str) -> Iterator[Column]:
    """Each says which statistic it is. Those that the targets name are among them.

    A headline figure is followed by its margin.
    """
    given = (name for name in _SHOWN if any(name in row.metrics for row in rows))
    targeted = (target.metric for row in rows for target in row.targets)
    named = (THROUGHPUT, INTERACTIVITY, "median_ttft", *more, *targeted, *given)
    for name in dict.fromkeys(named):
        load_class, base = split_class(name)
        level, _, kind = base.partition("_")
        latency = (
            f"{level} {kind.upper()} ms",
            1000,
            ",.1f" if kind in ("tpot", "itl") else ",.0f",
        )
        statistic = (f"{level} tok/s/user", 1, ",.1f") if kind == "intvty" else latency
        heading, scale, spec = _SHOWN.get(base, statistic)
        yield _figure(name, f"{load_class} {heading}".lstrip(), scale, spec)
        if any(f"{name}_margin" in row.metrics for row in rows):
            yield _figure(f"{name}_margin", "±%", 100, ".1f")


def of_the_twins() -> list[Column]:
    return [_figure(name, name, 1, ".3f") for name in ("score", "stderr")]


def _figure(name: str, heading: str, scale: float, spec: str) -> Column:
    def value(row: Row) -> float | None:
        return float(row.metrics[name]) if name in row.metrics else None

    return Column(heading, value, scale, spec)


def named(rows: Sequence[Row], typed: Sequence[str], option: str = "--columns") -> list[Column]:
    """A field, or a metric, size, matrix key or label, with or without its group before it."""
    if not (names := _split(typed)):
        return []
    known: dict[str, Callable[[Row], Any]] = {}
    for group in reversed(_GROUPS):
        for key in (*_keys(rows, group), *(METRICS if group == "metrics" else ())):
            known[key] = known[f"{group}.{key}"] = partial(_member, group, key)
    known |= {key: partial(_member, "matrix", key) for key in _keys(rows, "matrix")}
    known |= {name: partial(_field, name) for name in _FIELDS}
    known["note_codes"] = lambda row: " | ".join(note.code for note in row.notes)
    for name in names:
        if name not in known:
            raise refuse(Where(option), f"there is no column `{name}`; {suggest(name, known)}")
    return [Column(name, known[name]) for name in names]


def ordered(rows: Sequence[Row], typed: Sequence[str]) -> list[Row]:
    """Upwards, or downwards by a name that has a `-` before it. Rows with no value come last."""
    found = list(rows)
    for name in reversed(_split(typed)):
        (column,) = named(rows, [name.removeprefix("-") or name], "--sort")
        pairs = [(column.value(row), row) for row in found]
        given = [pair for pair in pairs if pair[0] is not None]
        given.sort(key=lambda pair: (isinstance(pair[0], str), pair[0]), reverse=name[0] == "-")
        found = [row for _, row in given] + [row for value, row in pairs if value is None]
    return found


def _split(typed: Sequence[str]) -> list[str]:
    """A twin's `exact_match,strict-match` cannot be named, but its `score` can."""
    return [name for text in typed for name in re.split(r"[,\s]+", text) if name]
