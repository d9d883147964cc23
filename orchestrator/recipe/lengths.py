"""A length of a fixed workload: a number of tokens, or a distribution of them."""

import math
import re
from collections.abc import Mapping
from statistics import NormalDist
from typing import Annotated, Any

from pydantic import PlainValidator, WithJsonSchema

from infersweep.orchestrator.inputs.values import shares
from infersweep.runners.drivers.mixes import Lengths

MOST_TOKENS = 10**8
# With no `max`, a distribution is cut off where this share of it lies below.
USUAL_END = 0.999
_FORMS = (
    "write a whole number, or a distribution like 512..2048, {mean: 1024, stddev: 256}, "
    "{median: 512, p99: 8192} or {256: 70%, 4096: 30%}"
)


def _length(typed: Any) -> int | Lengths:
    if not isinstance(typed, Mapping):
        low, *high = re.split(r"\.\.\.?|(?<=\d) *[-\u2013\u2026]", str(typed), maxsplit=1)
        return _between(_tokens(low), _tokens(high[0])) if high else _tokens(low)
    given = {str(key): value for key, value in typed.items() if value is not None}
    if given and all(key[:1].isdecimal() for key in given):
        listed = sorted((_tokens(key), share) for key, share in shares(given).items())
        return Lengths(listed[0][0], listed[-1][0], "listed", weights=tuple(listed))
    least, most = (_tokens(given.pop(key)) if key in given else None for key in ("min", "max"))
    if least and most and not given:
        return _between(least, most)
    return _bell({key: _number(value) for key, value in given.items()}, least or 1, most)


def _between(least: int, most: int) -> int | Lengths:
    if least > most:
        raise ValueError(f"it runs backwards; write {most}..{least}")
    return Lengths(least, most) if least < most else least


def _bell(given: Mapping[str, float], least: int, most: int | None) -> int | Lengths:
    """A normal distribution, or with a `median` a lognormal one."""
    end = NormalDist().inv_cdf(USUAL_END)
    if given.keys() == {"mean", "stddev"}:
        middle, spread = given["mean"], given["stddev"]
        most = most or round(middle + end * spread)
        found = Lengths(least, most, "normal", middle, spread)
    else:
        spread, middle = _log_spread(given), given["median"]
        most = most or round(middle * math.exp(end * spread))
        found = Lengths(least, most, "lognormal", math.log(middle), spread)
    if not least <= middle <= most <= MOST_TOKENS:
        raise ValueError(
            f"its middle must lie within `min` and `max`, and those under {MOST_TOKENS:,}"
        )
    return found if spread else round(middle)


def _log_spread(given: Mapping[str, float]) -> float:
    others = [key for key in given if key != "median"]
    if not (given.get("median") and len(others) == 1 and re.fullmatch(r"mean|p[6-9]\d", others[0])):
        raise ValueError(f"this is no distribution; {_FORMS}")
    if (ratio := given[others[0]] / given["median"]) < 1:
        raise ValueError(f"`{others[0]}` is below `median`; swap them")
    if others[0] == "mean":
        return math.sqrt(2 * math.log(ratio))
    return math.log(ratio) / NormalDist().inv_cdf(int(others[0][1:]) / 100)


def _number(typed: Any) -> float:
    if not re.fullmatch(r"\+?\d[\d_]{0,11}(\.\d+)?", text := str(typed).strip()):
        raise ValueError(f"`{text[:60]}` is no length; {_FORMS}")
    return float(text.replace("_", ""))


def _tokens(typed: Any) -> int:
    if not ((number := _number(typed)).is_integer() and 0 < number <= MOST_TOKENS):
        raise ValueError(f"`{typed}` is no number of tokens; write a whole number above 0")
    return int(number)


def mean_of(length: int | Lengths) -> int:
    return length.mean if isinstance(length, Lengths) else length


Length = Annotated[
    int | Lengths,
    PlainValidator(_length),
    WithJsonSchema({"type": ["integer", "string", "object"]}),
]
