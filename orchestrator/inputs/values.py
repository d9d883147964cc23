"""Values that people spell in several ways, as field types."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, PlainValidator, WithJsonSchema

from infersweep.orchestrator.inputs.document import where_of
from infersweep.orchestrator.inputs.errors import Where, suggest
from infersweep.runners.launch import Role

MAX_CONCURRENCY = 1_000_000
MAX_WORKERS = 1024
LEAST_RATE, MAX_RATE = 0.001, 100_000

_RANGE = re.compile(r"(\d{1,9}) *(?:\.\.\.?|[-\u2010-\u2015\u2026\u2212]) *(\d{1,9})")
_RATES = re.compile(r"(\d*\.?\d+)x?(?: *(?:\.\.\.?|[-\u2013\u2026]) *(\d+(?:\.\d+)?)x?)?(?: ?/s)?")
_SPAN = re.compile(r"(\d+(?:\.\d+)?) *([a-z]*) *")
_SECONDS_IN = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
    **dict.fromkeys(("w", "week", "weeks"), 7 * 86400),
}


def seconds(value: Any) -> float:
    text = str(value).strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", text):
        text += "s"
    elif clock := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d\d):(\d\d)", text):
        text = "{}d{}h{}m{}s".format(*clock.groups("0"))
    spans = _SPAN.findall(text)
    if _SPAN.sub("", text) or not spans or any(unit not in _SECONDS_IN for _, unit in spans):
        raise ValueError(f"`{value}` is not a duration; write it like 45s, 90m or 1h30m")
    total = sum(float(number) * _SECONDS_IN[unit] for number, unit in spans)
    if not 0 < total <= 366 * 86400:
        raise ValueError(f"`{value}` is out of range; give more than zero and at most a year")
    return total


def age(text: str) -> float:
    """An age in seconds. A bare number may mean days, and an `m` months, so both are refused."""
    if re.search(r"[\d ][mM]?$", text.strip()):
        raise ValueError(f"`{text}` may be read in several ways; write it like 30d, 12h or 90min")
    return seconds(text)


def concurrencies(value: Any) -> tuple[int, ...]:
    """A number, a range that doubles, or a list of either."""
    found: set[int] = set()
    for item in value if isinstance(value, list | tuple) else [value]:
        for text in str(item).strip("[] ").split(","):
            found.update(_doubling(text.strip()))
    if not found:
        raise ValueError("the list is empty; write it like [1, 8, 64] or 1..512")
    return tuple(sorted(found))


def _doubling(text: str) -> list[int]:
    ends = _RANGE.fullmatch(text)
    if not ends and not re.fullmatch(r"0|[1-9]\d{0,8}", text):
        raise ValueError(f"`{text}` is not a concurrency; write it like 8, [1, 8, 64] or 1..512")
    low, high = map(int, ends.groups() if ends else (text, text))
    if low > high:
        raise ValueError(f"`{text}` runs backwards; write {high}..{low}")
    if low < 1 or high > MAX_CONCURRENCY:
        raise ValueError(f"`{text}` is out of range; stay between 1 and {MAX_CONCURRENCY:,}")
    return [*(low << n for n in range(high.bit_length()) if low << n < high), high]


def rates(value: Any) -> tuple[float, ...]:
    """Rates or speeds, written like concurrencies but with fractions allowed."""
    found: set[float] = set()
    for item in value if isinstance(value, list | tuple) else [value]:
        for text in str(item).strip("[] ").split(","):
            if not (ends := _RATES.fullmatch(text.strip())):
                raise ValueError(f"`{text}` is not a number; write it like 2, [0.5, 4] or 1..16")
            low, high = float(ends[1]), float(ends[2] or ends[1])
            if not LEAST_RATE <= low <= high <= MAX_RATE:
                raise ValueError(
                    f"`{text}` is out of range; go up from {LEAST_RATE} to {MAX_RATE:,}"
                )
            found.update((low * 2**n for n in range(math.ceil(math.log2(high / low)))), [high])
    if not found:
        raise ValueError("the list is empty; write it like [1, 2.5, 4] or 1..16")
    return tuple(sorted(found))


def latency(value: Any) -> float:
    """A latency in seconds."""
    if not (match := re.fullmatch(r"(\d*\.?\d+) *(ms|s|)", str(value).strip().lower())):
        raise ValueError(f"`{value}` is not a latency; write it like 80ms or 2s")
    if not float(match[1]):
        raise ValueError("no request takes no time; give more than zero")
    if not match[2] and float(match[1]) >= 10:
        raise ValueError(f"`{value}` has no unit; write {value}ms or {value}s")
    return float(match[1]) / (1000 if match[2] == "ms" else 1)


def shares(value: Any) -> dict[str, float]:
    """Weights by name, as shares of their sum. Those of zero are left out."""
    if not isinstance(value, Mapping):
        raise ValueError("expected a weight for each; write it like {chat: 70%, long: 30%}")
    typed = {name: str(weight).strip() for name, weight in value.items() if weight is not None}
    for text in typed.values():
        if not re.fullmatch(r"\d{0,9}\.?\d{1,9} ?%?", text):
            raise ValueError(f"`{text[:60]}` is no weight; write it like 70% or 7")
    weights = {name: float(text.rstrip("% ")) for name, text in typed.items()}
    total, percents = sum(weights.values()), sum(text.endswith("%") for text in typed.values())
    if percents and (percents < len(typed) or abs(total - 100) > 1):
        raise ValueError("percentages must add up to 100%; mend them, or write plain weights")
    if not total:
        raise ValueError("nothing has a weight; give one more than zero")
    return {name: round(weight / total, 9) for name, weight in weights.items() if weight}


def price(value: Any) -> float:
    if not re.fullmatch(r"\$? *\d*\.?\d+", text := str(value).strip()):
        raise ValueError(f"`{value}` is not a price; write it like 1.95")
    return float(text.lstrip("$"))


@dataclass(frozen=True)
class Shape:
    """How many workers each role has."""

    workers: tuple[tuple[Role, int], ...]

    def __str__(self) -> str:
        counts = dict(self.workers)
        if "agg" in counts:
            return "agg" if counts["agg"] == 1 else f"{counts['agg']}agg"
        return f"{counts['prefill']}p{counts['decode']}d"


def shape(value: Any) -> Shape:
    text = re.sub(r"[\s_-]", "", str(value).lower())
    if match := re.fullmatch(r"(\d{1,9})p(\d{1,9})d", text):
        found = Shape((("prefill", int(match[1])), ("decode", int(match[2]))))
    elif match := re.fullmatch(r"(\d{0,9})agg(?:regated)?", text):
        found = Shape((("agg", int(match[1] or 1)),))
    else:
        raise ValueError(f"`{value}` is not a shape; write agg, 2agg, 1p1d, 2p5d or the like")
    for role, count in found.workers:
        if not 1 <= count <= MAX_WORKERS:
            fix = f"give each role 1 to {MAX_WORKERS}, or use `agg` for no disaggregation"
            raise ValueError(f"`{value}` has {count} {role} workers; {fix}")
    return found


def one_of(choices: Collection[str], **aliases: str) -> tuple[BeforeValidator, WithJsonSchema]:
    """Annotations for a name in any case."""

    def choose(value: Any) -> str:
        text = str(value).strip().lower()
        text = aliases.get(re.sub(r"\W|_", "", text), text)
        if text not in choices:
            raise ValueError(f"`{value}` is not known; {suggest(text, choices)}")
        return text

    return BeforeValidator(choose), WithJsonSchema({"enum": list(choices)})


def switches(on: str, off: str) -> dict[str, str]:
    """The ways to say yes and no, as aliases for `one_of`."""
    return dict.fromkeys(("true", "yes", "on"), on) | dict.fromkeys(("false", "no", "off"), off)


def path(value: Any) -> Path:
    if not isinstance(value, str | Path):
        raise ValueError("expected one path; remove the brackets")
    return where_of(value, Where("")).resolve(str(value))


def is_path(value: str) -> bool:
    """Whether a model is named by a path. A hub id never starts as one does."""
    return value.startswith(("/", "./", "../", "~"))


def _source(value: Any) -> Any:
    return str(path(value)) if isinstance(value, str) and is_path(value) else value


def interpreter(value: Any) -> str:
    """Links are not followed: behind a virtual environment's is an interpreter without it."""
    if not isinstance(value, str):
        raise ValueError("expected one program; write it like /opt/vllm/bin/python")
    if "/" not in _name(value) or value.startswith("/"):
        return value
    folder, _, name = value.rpartition("/")
    return str(where_of(value, Where("")).resolve(folder) / name)


def _name(value: str) -> str:
    if not value.strip() or re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", value):
        raise ValueError("a name is one line of text; write it like that")
    return value.strip()


def _variable(value: str) -> str:
    if not (value.isascii() and value.isidentifier()):
        raise ValueError("not the name of a variable; use letters, digits and underscores")
    return value


def _fraction(value: Any) -> Any:
    return float(value[:-1]) / 100 if re.fullmatch(r"\d+(\.\d+)? ?%", str(value)) else value


T = TypeVar("T")
SCALAR_SCHEMA = {"type": ["string", "number", "boolean"]}
_COUNT_SCHEMA = {"type": ["integer", "string"]}

Duration = Annotated[
    float, BeforeValidator(seconds), WithJsonSchema({"type": ["string", "number"]})
]
Concurrencies = Annotated[
    tuple[int, ...],
    PlainValidator(concurrencies),
    WithJsonSchema({"anyOf": [_COUNT_SCHEMA, {"type": "array", "items": _COUNT_SCHEMA}]}),
]
_RATE_SCHEMA = {"type": ["number", "string"]}
Rates = Annotated[
    tuple[float, ...],
    PlainValidator(rates),
    WithJsonSchema({"anyOf": [_RATE_SCHEMA, {"type": "array", "items": _RATE_SCHEMA}]}),
]
Latency = Annotated[float, BeforeValidator(latency), WithJsonSchema(_RATE_SCHEMA)]
Shares = Annotated[
    dict[str, float],
    PlainValidator(shares),
    WithJsonSchema({"type": "object", "additionalProperties": _RATE_SCHEMA}),
]
Price = Annotated[float, BeforeValidator(price), WithJsonSchema(_RATE_SCHEMA)]
ShapeName = Annotated[Shape, PlainValidator(shape), WithJsonSchema({"type": "string"})]
LocalPath = Annotated[Path, PlainValidator(path), WithJsonSchema({"type": "string"})]
Name = Annotated[str, AfterValidator(_name)]
Source = Annotated[Name, BeforeValidator(_source)]
Variable = Annotated[str, AfterValidator(_variable)]
Fraction = Annotated[float, BeforeValidator(_fraction)]
# A list, whose brackets may be left out around a single entry.
Several = Annotated[tuple[T, ...], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]
Discovery = Annotated[str, *one_of(("etcd", "file"))]
