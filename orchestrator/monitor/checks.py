"""Turns a client's report into a result. Nothing here touches a process or a file."""

from collections.abc import Mapping

from infersweep.orchestrator.faults import Failure, Fault
from infersweep.orchestrator.monitor.evidence import Evidence
from infersweep.orchestrator.planning.plan import Job, Point
from infersweep.orchestrator.runs.records import Result
from infersweep.runners import aiperf_output, lm_eval
from infersweep.runners.loads import EvalLoad, FixedLoad
from infersweep.runners.signatures import CONTEXT_TEXTS

# The last requests of a point leave one by one, so the mean is always a little under.
SUSTAINED = 0.8
OSL_TOLERANCE_PCT = 5
ISL_TOLERANCE = 0.1
TEMPLATE_TOKENS = 256
BLOCK_TOKENS = 16
_NOTHING = Evidence()


def judge_load(
    job: Job, point: Point, report: aiperf_output.Report, shown: Evidence = _NOTHING
) -> Result:
    failed = report.errors.total()
    # The client's cache figure leaves out the warm-up, but cannot tell prefill's from decode's.
    metrics = {
        **shown.metrics,
        **report.metrics,
        **(shown.metrics if "prefill" in job.pools else {}),
    }
    metrics |= {"requests": report.succeeded + failed, "failed_requests": failed}
    # As InferenceX does: each direction is divided by the GPUs that work on it.
    for name, role in (("input_tput", "prefill"), ("output_tput", "decode")):
        if name in metrics:
            pool = job.pools.get(role) or job.pools["agg"]
            metrics[f"{name}_per_gpu"] = metrics[name] / pool.gpus
    if "total_tput" in metrics:
        metrics["tput_per_gpu"] = metrics["total_tput"] / job.gpus
    notes = list(shown.notes)
    unchecked = "cache_hit_rate" not in metrics and job.server.caches is not False
    if unchecked and isinstance(point.load, FixedLoad) and report.succeeded:
        notes.append("the server gives no cache figure, so a warm cache was not ruled out")
    if report.invalid_reasons:
        reasons = ", ".join(report.invalid_reasons)
        notes.append(f"not a valid submission under the scenario ({reasons})")
    reached = metrics.get("mean_concurrency", point.concurrency)
    if isinstance(point.load, FixedLoad) and reached < SUSTAINED * point.concurrency:
        notes.append(f"the client sustained a concurrency of only {reached:.1f}")
    if metrics.get("median_tpot") == 0:
        notes.append("answers were read whole and not as they streamed, so TPOT says nothing")
    failure = _load_failure(point, report) or shown.failure or _wrong_load(point, metrics)
    return Result(point.id, failure, metrics, tuple(notes), f"aiperf {report.version}".strip())


def _load_failure(point: Point, report: aiperf_output.Report) -> Failure | None:
    failed = report.errors.total()
    sent = report.succeeded + failed
    load = point.load
    planned = load.requests_per_user * point.concurrency if isinstance(load, FixedLoad) else sent
    if failed > point.gates.max_error_rate * sent:
        message = f"{failed} of {sent} requests failed"
    elif not report.succeeded:
        message = "no request completed"
    elif not report.complete:
        message = "aiperf was cut short"
    elif sent != planned:
        message = f"{sent} requests were measured, of {planned} planned"
    elif "total_tput" not in report.metrics:
        message = "the server reports no token counts; make it send `usage` in streams"
    else:
        return None
    evidence = (f"{count} x {error[:500]}" for error, count in report.errors.most_common(3))
    too_long = any(text in error for error in report.errors for text in CONTEXT_TEXTS)
    fault = Fault.CONTEXT_EXCEEDED if too_long else Fault.REQUEST_ERRORS
    return Failure(fault, message, tuple(evidence))


def _wrong_load(point: Point, metrics: Mapping[str, float]) -> Failure | None:
    """Every request came back, but the server did other work than was asked for."""
    off = metrics.get("osl_error_pct", 0)
    if (
        point.gates.exact_length
        and abs(off) > OSL_TOLERANCE_PCT
        and abs(off) * metrics["mean_osl"] > 100
    ):
        message = f"answers had {metrics['mean_osl']:.0f} tokens, {off:+.0f}% from what was asked"
        return Failure(Fault.LENGTH_MISMATCH, message)
    if not isinstance(load := point.load, FixedLoad):
        return None
    isl, nominal = metrics["mean_isl"], load.isl * (1 + load.range_ratio) / 2
    low, high = load.isl * load.range_ratio, load.isl + TEMPLATE_TOKENS
    if not low * (1 - ISL_TOLERANCE) <= isl <= high + load.isl * ISL_TOLERANCE:
        return Failure(
            Fault.LENGTH_MISMATCH, f"prompts had {isl:.0f} tokens, for {nominal:.0f} sent"
        )
    # All requests share the chat template, and the block in which it ends.
    shared = min(max(0, isl - nominal) + BLOCK_TOKENS, isl / 2)
    rate = metrics.get("cache_hit_rate", 0)
    if rate * isl > max(shared, isl - nominal) + point.gates.max_cache_hit * isl:
        return Failure(Fault.WARM_CACHE, f"{rate:.0%} of prompt tokens came from a cache")
    return None


def judge_eval(
    point: Point, load: EvalLoad, report: lm_eval.Report, shown: Evidence = _NOTHING
) -> Result:
    client, gates = f"lm_eval {report.version}", point.gates
    wanted = (key for key in report.scores if load.metric in (None, key, *key.split(",")))
    if (key := next(wanted, None)) is None:
        has = ", ".join(report.scores) or "none of its own"
        message = f"{load.task} gave no score called {load.metric or 'anything'}; it has {has}"
        return Result(point.id, Failure(Fault.CRASHED, message), client=client)
    score = report.scores[key]
    metrics = {"score": score, "samples": report.samples, "empty_answers": report.empty}
    if key in report.stderrs:
        metrics["stderr"] = report.stderrs[key]
    if "kv_transfer_rate" in shown.metrics:
        metrics["kv_transfer_rate"] = shown.metrics["kv_transfer_rate"]
    failure = None
    if shown.failure:
        failure = shown.failure
    elif report.empty > gates.max_empty_rate * report.samples:
        message = f"{report.empty} of {report.samples} answers are empty, so the score is invalid"
        failure = Failure(Fault.EMPTY_ANSWERS, message)
    elif gates.min_score is not None and score < gates.min_score:
        message = f"{load.task} scored {score:.4f}, below the floor of {gates.min_score:g}"
        failure = Failure(Fault.ACCURACY, message)
    return Result(point.id, failure, {**metrics, **report.scores}, shown.notes, client)
