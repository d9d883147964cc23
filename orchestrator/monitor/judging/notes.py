"""What to know before quoting a load's figures. docs/results.md lists each with its remedy."""

import math
from collections.abc import Iterator, Mapping

from infersweep.orchestrator.model.metrics import ATTAINMENT, of_class
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.monitor.judging.evidence import Evidence
from infersweep.runners.clients.aiperf.output import LoadOutput, Signs
from infersweep.runners.drivers.streams import BUNDLED
from infersweep.runners.loads import (
    EvalLoad,
    FixedLoad,
    MixLoad,
    ReplayLoad,
    Traffic,
    busy_users,
    has_conversations,
    parts_of,
)

BUFFERED = Note(
    NoteCode.BUFFERED,
    "answers came in bursts and not as they were written, so there is no TPOT; "
    "turn off buffering in any proxy, or give the client more CPUs",
)
_THINNED_OUT = (
    "the last requests ran alone, or the client was slow between requests; "
    "raise requests_per_user, or give the client more CPUs"
)
_NEVER_FULL = (
    "answers ended faster than it sent requests; "
    "give the client more CPUs, or remove any rate from `client_args`"
)
# The last requests of a point leave one by one, so the mean is always a little under.
SUSTAINED = 0.8
# The share of a point for which aiperf's event loop may be late, or these seconds in a short one.
STALLED, STALLED_SECONDS = 0.01, 0.1
# A change of speed is noted from this factor, if it is this many seconds of a request.
UNSTEADY, UNSTEADY_SECONDS = 2, 0.1
# A cache is far below what a trace allows at this part of it, if that is this share of the tokens.
FAR_BELOW, FAR_BELOW_SHARE = 0.5, 0.05
POWER_SAMPLES = 10
# A client has fallen behind when it sends this late, or under this share of a capped rate.
LATE_SECONDS, KEPT_RATE = 0.05, 0.95
# Its lateness could explain a latency from this share of it on.
EXPLAINS = 0.25

Metrics = Mapping[str, float]


def of_load(
    job: Job, point: Point, report: LoadOutput, metrics: Metrics, shown: Evidence
) -> Iterator[Note]:
    signs = report.signs
    yield from _schedule(point, signs, metrics)
    yield from _classes(job, point, report, metrics)
    if not any("cache_hit_rate" in own.metrics for own in report.classes.values()):
        yield from _cache(job, point, metrics)
    yield from _requests(point, report, metrics)
    yield from _client(point, signs, metrics)
    yield from _speed(point, signs, metrics, shown)
    yield from _power(job, signs, metrics)
    if report.invalid_reasons:
        yield Note(
            NoteCode.INVALID_SUBMISSION,
            f"not a valid submission under the scenario ({', '.join(report.invalid_reasons)})",
        )
    if isinstance(point.load, ReplayLoad) and point.load.scenario:
        yield (
            Note(
                NoteCode.SCENARIO_DIFFERS,
                "InferenceX also warms each lane with 10 requests and caps idle gaps at 300 s, "
                "which needs its fork of aiperf",
            )
        )


def _classes(job: Job, point: Point, report: LoadOutput, metrics: Metrics) -> Iterator[Note]:
    for name, own in point.classes().items():
        figures = of_class(name, metrics)
        said = list(_off_length(own, report.classes[name]))
        if "cache_hit_rate" in figures:
            said += _cache(job, own, figures)
        if not figures["requests"]:
            said.append(Note(NoteCode.TOO_FEW_REQUESTS, "no request was measured; send more"))
        yield from (Note(note.code, f"in the class {name}, {note.text}") for note in said)


def sent_too_late(metrics: Metrics) -> bool:
    """Whether the client's lag in an open loop could explain the time to the first token."""
    lag = metrics.get("send_lag", 0)
    return lag > LATE_SECONDS and lag >= EXPLAINS * metrics.get("p99_ttft", 0)


def lacks_tpot(load: Traffic, metrics: Metrics) -> bool:
    """Whether its goodput limits a TPOT that was not measured. One token has none to limit."""
    return (
        "tpot" in load.goodput and "median_tpot" not in metrics and metrics.get("mean_osl", 0) > 1
    )


def _schedule(point: Point, signs: Signs, metrics: Metrics) -> Iterator[Note]:
    if signs.overloaded:
        served = f"it got through {metrics.get('request_throughput', 0):.3g} a second"
        yield Note(
            NoteCode.OVERLOADED, f"the server was overloaded: {signs.overloaded}, and {served}"
        )
    behind = f"the client fell behind its schedule, by up to {metrics.get('send_lag', 0):.2f} s"
    if sent_too_late(metrics):
        blame = ", and may be what was overloaded" if signs.overloaded else ""
        yield Note(
            NoteCode.CLIENT_BEHIND, f"{behind}, which is in the latencies{blame}; give it more CPUs"
        )
    elif metrics.get("send_lag", 0) > LATE_SECONDS:
        yield Note(
            NoteCode.CLIENT_BEHIND, f"{behind}, which is too little to explain the latencies"
        )
    sent, asked = metrics.get("sent_rate", 0), point.request_rate or 0
    if point.concurrency and sent < KEPT_RATE * asked:
        yield Note(
            NoteCode.HELD_BACK,
            f"{sent:.3g} requests a second were sent, of {asked:g}; "
            "what `max_concurrency` held back waited in no metric",
        )
    if not isinstance(point.load, EvalLoad) and "--fixed-schedule" in point.load.args:
        yield Note(
            NoteCode.HELD_BACK,
            "what the concurrency held back waited in no metric; use `pace: timestamps`",
        )


def _requests(point: Point, report: LoadOutput, metrics: Metrics) -> Iterator[Note]:
    signs, failed = report.signs, report.errors.total()
    sent, but = report.succeeded + failed, " but attainment" * (ATTAINMENT in metrics)
    if 0 < failed <= point.criteria.max_error_rate * sent:
        error = report.errors.most_common(1)[0][0][:200]
        yield Note(
            NoteCode.FAILED_REQUESTS,
            f"{failed} of {sent} requests failed, and are in no figure{but} ({error})",
        )
    if any(lacks_tpot(part, metrics) for part in parts_of(point.load)):
        yield Note(NoteCode.GOODPUT_UNJUDGED, "with no TPOT, `goodput` could not be judged")
    if signs.window.size and signs.unmeasured_errors:
        error = signs.unmeasured_errors.most_common(1)[0][0][:200]
        count = signs.unmeasured_errors.total()
        yield Note(
            NoteCode.UNMEASURED_ERRORS,
            f"{count} request(s) failed before or after those that were measured ({error})",
        )
    if signs.window.early and not isinstance(point.load, EvalLoad) and point.load.precision:
        within = f"{100 * point.load.precision:g}%"
        yield Note(
            NoteCode.ENDED_EARLY,
            f"it ended early, with its throughput, interactivity and targets steady to {within}",
        )
    if signs.abandoned:
        yield Note(
            NoteCode.STILL_OPEN,
            f"{signs.abandoned} request(s) were still open at the end, and are in no figure{but}",
        )
    yield from _off_length(point, report)


def _off_length(point: Point, report: LoadOutput) -> Iterator[Note]:
    if point.criteria.exact_length and 0 < (off := report.signs.off_length) < report.succeeded:
        yield Note(
            NoteCode.OFF_LENGTH,
            f"{off} of {report.succeeded} answers were not of the length asked for",
        )


def _client(point: Point, signs: Signs, metrics: Metrics) -> Iterator[Note]:
    strain = _strain(signs, metrics)
    users = busy_users(point.load, point.pace) if isinstance(point.load, FixedLoad | MixLoad) else 0
    reached = metrics.get("mean_concurrency", users)
    if reached < SUSTAINED * users:
        peaked = metrics.get("peak_concurrency", 0) >= users
        why = strain or (_THINNED_OUT if peaked else _NEVER_FULL)
        # A load that only thinned out at its end may have had too few requests.
        code = NoteCode.THINNED_OUT if peaked and not strain else NoteCode.CLIENT_BOTTLENECK
        yield Note(code, f"the client sustained a concurrency of only {reached:.1f}: {why}")
    elif strain and _could_explain(signs, metrics):
        yield Note(
            NoteCode.CLIENT_BOTTLENECK,
            f"the client was a bottleneck, so latencies may read high: {strain}",
        )
    elif strain:
        yield Note(NoteCode.CLIENT_STRAINED, f"latencies may read high: {strain}")


def _could_explain(signs: Signs, metrics: Metrics) -> bool:
    """Whether the client's strain could be much of a request's time, or of a late first token."""
    is_long = signs.longest_stall >= EXPLAINS * metrics.get("p99_ttft", math.inf)
    return bool(signs.cpu) or is_long or signs.stalled >= EXPLAINS * metrics.get("duration", 0)


def _strain(signs: Signs, metrics: Metrics) -> str | None:
    """What aiperf said of itself, with the remedy."""
    causes = []
    if signs.stalled > max(STALLED * metrics.get("duration", 0), STALLED_SECONDS):
        causes.append(f"aiperf's event loop was {signs.stalled:.2f} s late in all")
    if signs.cpu:
        causes.append(f"one of aiperf's workers used {signs.cpu}% of a CPU")
    remedy = "give the client more CPUs, or raise `workers-max`"
    return f"{' and '.join(causes)}; {remedy}" if causes else None


def _speed(point: Point, signs: Signs, metrics: Metrics, shown: Evidence) -> Iterator[Note]:
    tokens, bundle = metrics.get("mean_osl", 1), signs.tokens_per_chunk
    estimated = not shown.counts_chunks and "median_tpot" in metrics
    if estimated and bundle >= BUNDLED and bundle - 1 > 0.01 * tokens:
        yield Note(
            NoteCode.BUNDLED_CHUNKS,
            f"chunks held {bundle:.1f} tokens with no count, so TPOT rests on an estimate",
        )
    # Where requests differ in length, only their time for a token can be compared.
    are_alike = isinstance(point.load, FixedLoad) and point.load.is_plain
    name, scale = ("e2el", 1.0) if are_alike else ("tpot", tokens)
    medians = signs.medians.get(name) or [0]
    least, most = min(medians), max(medians)
    unsteady = most > UNSTEADY * least and (most - least) * scale > UNSTEADY_SECONDS
    if unsteady and not signs.overloaded:
        how = "slowed down" if medians.index(most) > medians.index(least) else "sped up"
        course = ", ".join(f"{median:.3g}" for median in medians)
        yield Note(
            NoteCode.UNSTEADY,
            f"the server {how} during the point: its median {name} went {course} s",
        )


def _cache(job: Job, point: Point, metrics: Metrics) -> Iterator[Note]:
    if job.server.caches is False:
        return
    rate, allowed = metrics.get("cache_hit_rate"), metrics.get("theoretical_cache_hit_rate")
    is_made_up = all(isinstance(part, FixedLoad) for part in parts_of(point.load))
    if is_made_up and (rate is None or allowed is None):
        if rate is None:
            yield Note(
                NoteCode.NO_CACHE_FIGURE,
                "the server gives no cache figure, so a warm cache was not ruled out",
            )
    elif rate is None or allowed is None:
        if allowed != 0:
            lacking = "server" if rate is None else "trace"
            yield Note(
                NoteCode.NO_CACHE_FIGURE,
                f"the {lacking} gives no cache figure, so the hit rate was not checked",
            )
    elif rate < FAR_BELOW * allowed and allowed - rate > FAR_BELOW_SHARE:
        load = (
            "trace" if not is_made_up else "history" if has_conversations(point.load) else "prefix"
        )
        yield Note(
            NoteCode.LOW_CACHE_HITS,
            f"the prefix cache hit {rate:.0%} of prompt tokens, where the {load} allows "
            f"{allowed:.0%}; check the routing, and that the cache is on and large enough",
        )


def _power(job: Job, signs: Signs, metrics: Metrics) -> Iterator[Note]:
    power = signs.power
    if "avg_power_w" in metrics and "total_power_w" not in metrics:
        yield Note(
            NoteCode.GPUS_UNREAD,
            "some of the GPUs could not be read, so the figures of GPUs are of the others",
        )
    if power.gpus and power.gpus != job.gpus:
        yield Note(
            NoteCode.POWER_OF_OTHER_GPUS,
            f"power and energy are of the {power.gpus} GPU(s) that DCGM shows, not of {job.gpus}",
        )
    if power.interval * POWER_SAMPLES > metrics.get("duration", 0) > 0:
        yield Note(
            NoteCode.POWER_UNDERSAMPLED,
            f"the power exporter samples too slowly for this point (every {power.interval:.2g} s "
            "or more); lower dcgm-exporter's `--collect-interval`, or lengthen the point",
        )
