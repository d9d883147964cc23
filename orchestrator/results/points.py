"""Samples of one point, taken together: its repeats, its names, and its results of many days."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

from infersweep.orchestrator.history.samples import TOGETHER, Sample
from infersweep.orchestrator.model.ranking import by_point, is_overloaded, median_of, spread_of

# A point is skipped because a lower one has missed a target, so its earlier result is outdated too.
_DECIDED = ("ok", "failed", "skipped")


def medians(samples: Sequence[Sample]) -> list[Sample]:
    """With one sample, their median, in place of the ok repeats of each point."""
    found = []
    for point in by_point(samples, lambda sample: (sample.source, sample.key)):
        ok = [sample for sample in point if sample.status == "ok"]
        found += ok if len(ok) < 2 else [_median(ok)]
        found += (sample for sample in point if sample.status != "ok")
    return found


def _median(ok: Sequence[Sample]) -> Sample:
    metrics = [sample.metrics for sample in ok]
    spread = spread_of(metrics)
    return replace(
        ok[0],
        metrics=median_of(metrics),
        spread=spread,
        overloaded=is_overloaded(ok),
        best=any(sample.best for sample in ok),
        message="; ".join(dict.fromkeys(filter(None, (*(s.message for s in ok), spread)))),
        notes=tuple(dict.fromkeys(note for sample in ok for note in sample.notes)),
        commands=tuple(dict.fromkeys(command for sample in ok for command in sample.commands)),
    )


def lined_up(samples: Sequence[Sample]) -> list[Sample]:
    """With published rows under the name of the one workload that has their model and lengths.

    A workload that was started in both ways becomes two.
    """
    names = defaultdict(set)
    for sample in samples:
        if sample.lengths:
            names[sample.model, sample.lengths].add(sample.workload)
    found = []
    for sample in samples:
        if not sample.recipe and len(own := names[sample.model, sample.workload]) == 1:
            sample = replace(sample, workload=min(own), lengths=sample.workload)
        found.append(sample)
    staggered = {sample.view for sample in found if sample.staggered}
    return [
        replace(s, workload=s.workload + TOGETHER) if s.view in staggered and not s.staggered else s
        for s in found
    ]


def question_of(sample: Sample) -> Hashable:
    """The same for results that replace each other. Published twins differ by their concurrency."""
    return sample.key, None if sample.recipe else sample.concurrency


def replaced_by(sample: Sample) -> Hashable | None:
    """The question, or the whole curve, whose earlier results it replaces.

    A search chooses its own paces, so it speaks for all of them.
    """
    if sample.status not in _DECIDED:
        return None
    return sample.curve if sample.searched else question_of(sample)


def latest(samples: Sequence[Sample]) -> list[Sample]:
    """Without those that a later day's result has replaced. Runs of one day stand side by side."""
    days: dict[Hashable, str] = defaultdict(str)
    for sample in samples:
        if scope := replaced_by(sample):
            days[scope] = max(days[scope], sample.date)
    return [s for s in samples if s.date >= max(days[question_of(s)], days[s.curve])]
