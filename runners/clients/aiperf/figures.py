"""A point's metrics, in InferenceX's names and units.

They are worked out from the requests, since aiperf's summary is of the whole load.
"""

import itertools
import math
from collections.abc import Sequence

from infersweep.runners.clients.aiperf.records import Requests
from infersweep.runners.loads import Benchmark, busy_users
from infersweep.runners.pace import Pace

QUANTILES = {"median": 0.5, "p90": 0.9, "p95": 0.95, "p99": 0.99, "p99.9": 0.999}
# Each of these has a metric NAME_margin, which says how well it is known.
HEADLINES = ("tput_per_gpu", "median_intvty", "median_ttft")
_MEANS = {"mean_isl": "read", "mean_osl": "written", "osl_error_pct": "off_length"}


def figures_of(requests: Requests, load: Benchmark, pace: Pace) -> dict[str, float]:
    rate = pace.request_rate if pace.is_open else None
    return _figures(requests, _span(requests), busy_users(load, pace), rate)


def figures_of_class(own: Requests, mix: Requests) -> dict[str, float]:
    """Its rates are over the time of the whole mix, so those of all classes add up."""
    return _figures(own, _span(mix), users=0, rate=None)


def _figures(
    requests: Requests, span: tuple[float, float], users: int, rate: float | None
) -> dict[str, float]:
    if not requests.timings:
        return {}
    sums, count = requests.sums, len(requests.timings)
    metrics = {name: sums[key] / count for name, key in _MEANS.items() if key in sums}
    if "cached" in sums and sums["read"]:
        metrics["cache_hit_rate"] = sums["cached"] / sums["read"]
    if possible := possible_hits(requests, [True]):
        metrics["theoretical_cache_hit_rate"] = possible
    if lags := sorted(requests.lags):
        metrics["send_lag"] = lags[math.ceil(0.99 * len(lags)) - 1]
    metrics |= _rates(requests, span) | latencies(requests)
    if requests.schedule.overloaded:
        return metrics | _got_through(requests)
    return metrics | _margins(requests, metrics, users, rate)


def possible_hits(requests: Requests, measured: Sequence[bool]) -> float | None:
    """The share of prompt tokens, among the measured requests, the others, or both.

    None unless all prompts are made up.
    """
    parts = [each.sharing for each in requests.classes.values() or [requests]]
    if not all(parts):
        return None
    counts = [(own.possible[x], own.read[x]) for own in filter(None, parts) for x in measured]
    possible, read = map(sum, zip(*counts, strict=True))
    return possible / read if read else None


def _span(requests: Requests) -> tuple[float, float]:
    """The window, or else from the first request's start to the last one's end."""
    window, timings = requests.schedule.window, requests.timings
    if window.opens and window.closes:
        return window.opens, window.closes
    return min((t.start for t in timings), default=0), max((t.end for t in timings), default=0)


def _rates(requests: Requests, span: tuple[float, float]) -> dict[str, float]:
    work, (opens, closes) = requests.work, span
    duration = (closes - opens) or math.nan
    changes = sorted(change for start, end in work.flights for change in ((start, 1), (end, -1)))
    return {
        "duration": duration,
        "request_throughput": work.requests / duration,
        "input_tput": work.read / duration,
        "output_tput": work.written / duration,
        "total_tput": (work.read + work.written) / duration,
        "mean_concurrency": sum(end - start for start, end in work.flights) / duration,
        "peak_concurrency": max(itertools.accumulate(step for _, step in changes), default=0),
    }


def _got_through(requests: Requests) -> dict[str, float]:
    """The rates of an overloaded server, from its first answer on. Until then it was filling."""
    ends = sorted(timing.end for timing in requests.timings)
    if ends[-1] - ends[0] <= (ends[0] - _span(requests)[0]) / 2:
        return {}  # They came in one bunch.
    rate, work = (len(ends) - 1) / (ends[-1] - ends[0]), requests.work
    read, written = rate * work.read / work.requests, rate * work.written / work.requests
    rates = {"input_tput": read, "output_tput": written, "total_tput": read + written}
    return {"request_throughput": rate, **rates}


def latencies(requests: Requests) -> dict[str, float]:
    """It reorders the samples, since a copy of them could take gigabytes."""
    import numpy as np  # It is slow to import.

    metrics: dict[str, float] = {}
    for name, milliseconds in requests.latencies.items():
        if not (samples := np.frombuffer(milliseconds, np.float32)).size:
            continue
        mean = float(samples.mean(dtype=np.float64))
        parts = np.array_split(samples, math.ceil(samples.size / 2**14))
        squares = sum(float(np.square(part - mean, dtype=np.float64).sum()) for part in parts)
        quantiles = np.quantile(samples, list(QUANTILES.values()), overwrite_input=True)
        figures = dict(zip(QUANTILES, quantiles.tolist(), strict=True), mean=mean)
        if name == "tpot":
            metrics |= {f"{level}_intvty": 1000 / x for level, x in figures.items() if x}
        figures["std"] = math.sqrt(squares / samples.size)
        metrics |= {f"{level}_{name}": x / 1000 for level, x in figures.items()}
    return metrics


def _margins(
    requests: Requests, metrics: dict[str, float], users: int, rate: float | None
) -> dict[str, float]:
    from infersweep.runners.drivers.precision import PrecisionJudge  # numpy is slow to import.

    timings = sorted(requests.timings, key=lambda timing: timing.start)
    columns = {"start": [t.start for t in timings], "tokens": [t.tokens for t in timings]}
    for name in ("ttft", "tpot", "e2el"):
        columns[name] = [timing.latencies.get(name, math.nan) for timing in timings]
    judge = PrecisionJudge(users=users, rate=rate)
    estimates = {name: judge.estimate(name, columns) for name in HEADLINES}
    margins = {name: estimate.margin for name, estimate in estimates.items() if estimate}
    if judge.users and (throughput := estimates["tput_per_gpu"]) and metrics["total_tput"]:
        # A window that ends within a round strays from what its requests say by Little's law.
        expected = throughput.value * metrics["mean_concurrency"] / judge.users
        margins["tput_per_gpu"] = max(throughput.margin, abs(expected / metrics["total_tput"] - 1))
    return {f"{name}_margin": margin for name, margin in margins.items()}
