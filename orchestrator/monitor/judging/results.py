"""Turns a client's report into a result. Nothing here touches a process or a file."""

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.metrics import ACCEPTANCE, ATTAINMENT, for_class
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.monitor.judging import criteria, drafts, notes, scores
from infersweep.orchestrator.monitor.judging.evidence import Evidence
from infersweep.runners.clients import lm_eval
from infersweep.runners.clients.aiperf import output as aiperf_output
from infersweep.runners.loads import (
    Benchmark,
    EvalLoad,
    FixedLoad,
    MixLoad,
    ReplayLoad,
    Traffic,
    has_a_window,
    planned_requests,
    trace_in,
)
from infersweep.runners.server.signatures import CONTEXT_TEXTS

_OF_TPOT = re.compile(r"_(tpot|itl|intvty)(_margin)?$")
_OF_A_TWIN = ("kv_transfer_rate", ACCEPTANCE, "acceptance_rate", "speculated_share")
_NOTHING = Evidence()
# A prompt is taken to have been cut from this share of the length to which the server cuts them.
CUT_SHARE = 0.98


def judge_load(
    job: Job, point: Point, report: aiperf_output.LoadOutput, shown: Evidence = _NOTHING
) -> Result:
    metrics = {**shown.metrics, **_figures(job, report), **_cache_hits(job, point, report, shown)}
    for name, own in report.classes.items():
        metrics |= for_class(name, _figures(job, own))
    for name, rate in (("total", "total_tput"), ("output", "output_tput")):
        if "total_power_w" in metrics and metrics.get(rate):
            metrics[f"joules_per_{name}_token"] = metrics["total_power_w"] / metrics[rate]
    said = list(shown.notes)
    in_bursts = shown.buffered is None and 2 * report.signs.buffered >= report.succeeded > 0
    if shown.buffered or in_bursts or metrics.get("median_tpot") == 0:
        # With no TPOT, it is on no frontier and meets no target for one.
        metrics = {name: value for name, value in metrics.items() if not _OF_TPOT.search(name)}
        said.append(notes.BUFFERED)
    if not isinstance(point.load, EvalLoad) and report.succeeded:
        metrics |= _of_the_load(point.load, point, report, metrics)
    if report.succeeded:
        said += (
            *notes.of_load(job, point, report, metrics, shown),
            *drafts.notes(job, point, metrics),
        )
    client, overloaded = f"aiperf {report.version}".strip(), bool(report.signs.overloaded)
    result = Result(point.id, None, metrics, tuple(said), client, overloaded=overloaded)
    breach = criteria.breach(point, result.metrics)
    if breach and breach.fault is Fault.REQUEST_ERRORS:
        return replace(result, failure=_with_errors(breach.message, report.errors))
    if shown.cuts_at and report.signs.longest_input >= CUT_SHARE * shown.cuts_at:
        message = f"the server cut prompts to {shown.cuts_at} tokens, and answered all the same"
        return replace(result, failure=Failure(Fault.CONTEXT_EXCEEDED, message))
    if lack := _lack(point, report, result.metrics):
        return replace(result, failure=_with_errors(lack, report.errors))
    return replace(result, failure=shown.failure or breach)


def _figures(job: Job, report: aiperf_output.LoadOutput) -> dict[str, float]:
    failed = report.errors.total()
    metrics = {**report.metrics, "requests": report.succeeded + failed, "failed_requests": failed}
    # As InferenceX does: each direction is divided by the GPUs that work on it.
    for name, role in (("input_tput", "prefill"), ("output_tput", "decode")):
        if name in metrics:
            pool = job.pools.get(role) or job.pools["agg"]
            metrics[f"{name}_per_gpu"] = metrics[name] / pool.gpus
    if "total_tput" in metrics:
        metrics["tput_per_gpu"] = metrics["total_tput"] / job.gpus
    return metrics


def _cache_hits(
    job: Job, point: Point, report: aiperf_output.LoadOutput, shown: Evidence
) -> dict[str, float]:
    """The cache's hit rate from the workers' counters, if the requests do not report it.

    Those cannot tell prefill's hits from decode's, and nor can aiperf's reading of the counters.
    """
    counted = shown.metrics.get("cache_hit_rate")
    if counted is None or "prefill" not in job.pools:
        if "cache_hit_rate" in report.metrics:
            return {}
        counted = counted if report.counted_hit_rate is None else report.counted_hit_rate
    if counted is None:
        return {}
    # The counters hold the warm-up too. A replay's can hit nothing, and first turns hit little.
    cold = report.signs.warmup_share * (point.load is trace_in(point.load))
    return {"cache_hit_rate": min(1, counted * report.signs.warmer / ((1 - cold) or 1))}


def _of_the_load(
    load: Benchmark,
    point: Point,
    report: aiperf_output.LoadOutput,
    metrics: Mapping[str, float],
) -> dict[str, float]:
    """The metrics that only some loads have."""
    signs, found = report.signs, {}
    if signs.sent_rate and (point.request_rate or point.speed):
        found["sent_rate"] = signs.sent_rate
    limited: list[tuple[Traffic, aiperf_output.LoadOutput]] = []
    for each in load.classes if isinstance(load, MixLoad) else ():
        if each.load.goodput:
            limited.append((each.load, report.classes[each.name]))
            found |= for_class(each.name, _attainment(limited[-1:], metrics))
    return found | _attainment([(load, report)] if load.goodput else limited, metrics)


def _attainment(
    parts: Sequence[tuple[Traffic, aiperf_output.LoadOutput]], metrics: Mapping[str, float]
) -> dict[str, float]:
    """Of these loads together. Each request is held to the limits of its own."""
    sent = sum(own.succeeded + own.errors.total() + own.signs.abandoned for _, own in parts)
    if not sent or any(notes.lacks_tpot(load, metrics) for load, _ in parts):
        return {}
    good = sum(own.signs.good for _, own in parts)
    return {
        ATTAINMENT: good / sent,
        "request_goodput": good / (metrics.get("duration") or math.nan),
    }


def _lack(
    point: Point, report: aiperf_output.LoadOutput, metrics: Mapping[str, float]
) -> str | None:
    """What keeps the report from being of a whole measurement."""
    sent, load = report.succeeded + report.errors.total(), point.load
    planned = None
    if isinstance(load, FixedLoad | MixLoad) or (isinstance(load, ReplayLoad) and load.turns):
        planned = planned_requests(load, point.pace)
    if not report.succeeded:
        return "no request completed"
    if not report.complete:
        return "aiperf was cut short"
    if waited := report.signs.blocked:
        fix = "raise AIPERF_HTTP_CONNECTION_LIMIT, or remove it"
        return f"{waited} request(s) waited for one of the client's own connections; {fix}"
    window = report.signs.window
    if not isinstance(load, EvalLoad) and has_a_window(load, point.pace):
        if not (window.size or report.signs.overloaded):
            return "the load ended before its measurement did"
        planned = window.size and window.size - report.signs.abandoned * bool(load.duration)
    elif window.early:
        planned = None
    if planned and sent != planned and not report.signs.overloaded:
        return f"{sent} requests were measured, of {planned} planned"
    if point.pace.is_open and "send_lag" not in metrics:
        return "aiperf did not say when its requests were due"
    if not all(metrics.get(name) for name in ("total_tput", "mean_isl", "mean_osl")):
        return "aiperf gave no throughput or no lengths"
    return None


def _with_errors(message: str, errors: Counter[str]) -> Failure:
    evidence = (f"{count} x {error[:500]}" for error, count in errors.most_common(3))
    too_long = any(text in error for error in errors for text in CONTEXT_TEXTS)
    fault = Fault.CONTEXT_EXCEEDED if too_long else Fault.REQUEST_ERRORS
    return Failure(fault, message, tuple(evidence))


def judge_eval(
    point: Point, load: EvalLoad, report: lm_eval.EvalOutput, shown: Evidence = _NOTHING
) -> Result:
    client = f"lm_eval {report.version}"
    if (key := scores.choose(load, report, point.criteria.every_filter)) is None:
        return Result(
            point.id, Failure(Fault.BAD_ARGUMENT, scores.lacking(load, report)), client=client
        )
    failed = report.errors.total()
    metrics = {
        "score": report.scores[key],
        **({"stderr": report.stderrs[key]} if key in report.stderrs else {}),
        "samples": report.samples,
        "requests": max(report.samples, failed),
        "failed_requests": failed,
        "empty_answers": report.empty,
        "cut_off_answers": sum(count for end, count in report.endings.items() if not end.empty),
        **{name: x for name, x in shown.metrics.items() if name in _OF_A_TWIN},
        **report.scores,
        **{name.replace(",", "_stderr,", 1): x for name, x in report.stderrs.items()},
    }
    lost = tuple(scores.lost_answers(load, report))
    said = (*shown.notes, *lost, *scores.disagreement(key, report))
    misread = tuple(scores.misread(key, load, report))
    if scores.is_unreadable(key, report):
        return Result(
            point.id, Failure(Fault.UNREADABLE_ANSWERS, misread[0].text), metrics, said, client
        )
    result = Result(
        point.id, None, metrics, (*said, *misread), client, marks=report.marks.get(key, {})
    )
    failure = shown.failure or criteria.breach(point, result.metrics)
    if failure and failure.fault is Fault.REQUEST_ERRORS:
        failure = _with_errors(failure.message, report.errors)
    elif failure and failure.fault is Fault.EMPTY_ANSWERS:
        failure = replace(failure, message="; ".join((failure.message, *map(str, lost))))
        result = replace(result, notes=tuple(note for note in result.notes if note not in lost))
    return replace(result, failure=failure)
