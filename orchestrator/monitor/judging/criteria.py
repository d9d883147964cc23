"""Holds a point's metrics to its criteria: when it is measured, and again when it is reused."""

from collections.abc import Mapping

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.plan import Point
from infersweep.runners.clients.aiperf.records import is_off_length
from infersweep.runners.loads import EvalLoad, FixedLoad

ISL_TOLERANCE = 0.1
TEMPLATE_TOKENS = 256
BLOCK_TOKENS = 16

Metrics = Mapping[str, float]


def breach(point: Point, metrics: Metrics) -> Failure | None:
    """The first criterion that the metrics miss."""
    failed, sent = metrics.get("failed_requests", 0), metrics.get("requests", 0)
    if failed > point.criteria.max_error_rate * sent:
        return Failure(Fault.REQUEST_ERRORS, f"{failed:.0f} of {sent:.0f} requests failed")
    if isinstance(point.load, EvalLoad):
        return _twin(point, point.load, metrics)
    if wrong := wrong_answers(point, metrics.get("mean_osl", 0), metrics.get("osl_error_pct", 0)):
        return wrong
    if isinstance(point.load, FixedLoad) and "mean_isl" in metrics:
        return _prompts(point, point.load, metrics)
    return None


def wrong_answers(point: Point, tokens: float, off_percent: float) -> Failure | None:
    if point.criteria.exact_length and is_off_length(off_percent, tokens):
        message = f"answers had {tokens:.0f} tokens, {off_percent:+.0f}% from what was asked"
        return Failure(Fault.LENGTH_MISMATCH, message)
    return None


def _prompts(point: Point, load: FixedLoad, metrics: Metrics) -> Failure | None:
    low, high = load.prefix_length + load.isl * load.range_ratio, load.prompt_length
    isl, nominal = metrics["mean_isl"], (low + high) / 2
    if not low * (1 - ISL_TOLERANCE) <= isl <= high * (1 + ISL_TOLERANCE) + TEMPLATE_TOKENS:
        return Failure(
            Fault.LENGTH_MISMATCH, f"prompts had {isl:.0f} tokens, for {nominal:.0f} sent"
        )
    # All requests share the chat template, and the block in which it ends.
    shared = min(max(0, isl - nominal) + BLOCK_TOKENS, isl / 2)
    rate = metrics.get("cache_hit_rate", 0)
    if (
        rate * isl - load.prefix_length
        > max(shared, isl - nominal) + point.criteria.max_cache_hit * isl
    ):
        return Failure(Fault.WARM_CACHE, f"{rate:.0%} of prompt tokens came from a cache")
    return None


def _twin(point: Point, load: EvalLoad, metrics: Metrics) -> Failure | None:
    criteria, samples = point.criteria, metrics.get("samples", 0)
    if "score" not in metrics:
        return Failure(Fault.ACCURACY, f"{load.task} gave a score that is not a number")
    if (empty := metrics.get("empty_answers", 0)) > criteria.max_empty_rate * samples:
        message = f"{empty:.0f} of {samples:.0f} answers are empty, so the score is invalid"
        return Failure(Fault.EMPTY_ANSWERS, message)
    held = {"": metrics["score"]}
    if criteria.every_filter:
        held |= {f" by {k}": v for k, v in metrics.items() if "," in k and "_stderr," not in k}
    by, score = min(held.items(), key=lambda pair: pair[1])
    if criteria.min_score is None or score >= criteria.min_score:
        return None
    message = f"{load.task} scored {score:.4f}{by}, below the floor of {criteria.min_score:g}"
    # Answers that were lost are to blame, if with them the floor could have been reached.
    failed, cut_off = metrics.get("failed_requests", 0), metrics.get("cut_off_answers", 0)
    if score + (failed + empty + cut_off) / max(1, samples) < criteria.min_score:
        return Failure(Fault.ACCURACY, message)
    return Failure(
        Fault.REQUEST_ERRORS if failed > empty + cut_off else Fault.EMPTY_ANSWERS, message
    )
