"""Holds a point's metrics to its criteria: when it is measured, and again when it is reused."""

from collections.abc import Mapping
from dataclasses import replace

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.metrics import HIT_RATE, POSSIBLE_HIT_RATE, of_class
from infersweep.orchestrator.model.plan import Point
from infersweep.runners.clients.aiperf.records import is_off_length
from infersweep.runners.loads import TURN_TOKENS, EvalLoad, FixedLoad

ISL_TOLERANCE = 0.1
TEMPLATE_TOKENS = 256
BLOCK_TOKENS = 16

Metrics = Mapping[str, float]


def breach(point: Point, metrics: Metrics) -> Failure | None:
    """The first criterion that the metrics miss."""
    for name, own in point.classes().items():
        if failure := breach(own, of_class(name, metrics)):
            return blamed_on(name, failure)
    failed, sent = metrics.get("failed_requests", 0), metrics.get("requests", 0)
    if failed > point.criteria.max_error_rate * sent:
        return Failure(Fault.REQUEST_ERRORS, f"{failed:.0f} of {sent:.0f} requests failed")
    if isinstance(point.load, EvalLoad):
        return _twin(point, point.load, metrics)
    if wrong := wrong_answers(point, metrics.get("mean_osl", 0), metrics.get("osl_error_pct", 0)):
        return wrong
    if isinstance(point.load, FixedLoad) and "mean_isl" in metrics:
        wrong = _wrong_prompts(point.load, metrics["mean_isl"])
    return wrong or _warm_cache(point, metrics)


def blamed_on(load_class: str, failure: Failure) -> Failure:
    return replace(failure, message=f"in the class {load_class}, {failure.message}")


def wrong_answers(point: Point, tokens: float, off_percent: float) -> Failure | None:
    if point.criteria.exact_length and is_off_length(off_percent, tokens):
        message = f"answers had {tokens:.0f} tokens, {off_percent:+.0f}% from what was asked"
        return Failure(Fault.LENGTH_MISMATCH, message)
    return None


def _wrong_prompts(load: FixedLoad, isl: float) -> Failure | None:
    low = load.prefix_length + load.inputs.least
    high = load.longest_prompt + (load.conversation_turns - 1) * (load.outputs.most + TURN_TOKENS)
    if low * (1 - ISL_TOLERANCE) <= isl <= high * (1 + ISL_TOLERANCE) + TEMPLATE_TOKENS:
        return None
    message = f"prompts had {isl:.0f} tokens, for {_nominal(load):.0f} sent"
    return Failure(Fault.LENGTH_MISMATCH, message)


def _nominal(load: FixedLoad) -> float:
    return load.prefix_length + load.mean_history + load.isl * (1 + load.range_ratio) / 2


def _warm_cache(point: Point, metrics: Metrics) -> Failure | None:
    """A server may give its hits only for a whole mix. Those are held to what its classes allow."""
    if not (rate := metrics.get(HIT_RATE)):
        return None
    parts = [(own, of_class(name, metrics)) for name, own in point.classes().items()]
    read = allowed = 0.0
    for own, figures in parts or [(point, dict(metrics))]:
        if isl := figures.get("mean_isl"):
            read += figures.get("requests", 1) * isl
            allowed += figures.get("requests", 1) * _may_hit(own, isl, figures)
    if rate * read <= allowed:
        return None
    return Failure(Fault.WARM_CACHE, f"{rate:.0%} of prompt tokens came from a cache")


def _may_hit(point: Point, isl: float, metrics: Metrics) -> float:
    """The tokens of a mean prompt that may come from a cache."""
    if not isinstance(load := point.load, FixedLoad):
        return isl
    # All requests share the chat template, and the block in which it ends.
    template = isl - _nominal(load) if load.is_plain else min(TEMPLATE_TOKENS, isl / 4)
    shared = max(template, min(max(0, template) + BLOCK_TOKENS, isl / 2))
    possible = max(load.prefix_length, metrics.get(POSSIBLE_HIT_RATE, 0) * isl)
    return possible + shared + point.criteria.max_cache_hit * isl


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
