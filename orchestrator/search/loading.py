"""Which servers can be expected to load, given those that ran out of memory while they did."""

import math
from collections.abc import Iterator, Sequence

from infersweep.orchestrator.model.search import Crew, Curve, Knowledge, Shortage


def ruled_out(curves: Sequence[Curve], shortages: Sequence[Shortage]) -> Iterator[tuple[str, str]]:
    """Each job that has no more memory than one that had too little, with the reason."""
    crews = {curve.job: curve.crews for curve in curves}
    for shortage in shortages:
        own = crews[shortage.job]
        suspects = [own[shortage.role]] if shortage.role in own else list(own.values())
        for job, others in crews.items() if suspects else ():
            if all(
                any(_has_no_more(x, each, shortage) for x in others.values()) for each in suspects
            ):
                gpus = max(crew.gpus for crew in suspects)
                yield (
                    job,
                    f"a worker with no less memory, on {gpus} GPU(s), ran out of it",
                )


def _has_no_more(crew: Crew, failed: Crew, shortage: Shortage) -> bool:
    """A smaller share leaves more for what is not counted in it, and so may mend a shortage."""
    share = crew.share <= failed.share if shortage.of_the_share else crew.share == failed.share
    is_smaller = crew.gpus <= failed.gpus and crew.shards <= failed.shards
    return crew.kind == failed.kind and is_smaller and share


def precedence(curves: Sequence[Curve], known: Knowledge) -> list[tuple[bool, float]]:
    """For each curve. A server is started only if none with a higher one is worth it.

    Those come last that are guessed to have no room. After a shortage, those come first that are as
    large as one that has loaded, and then the largest, whose failure would rule out the most.
    """
    loaded = min((_memory(curves[trial.curve]) for trial in known.trials), default=math.inf)
    return [
        (
            all(crew.kv_tokens != 0 for crew in curve.crews.values()),
            _memory(curve) if known.shortages and _memory(curve) < loaded else math.inf,
        )
        for curve in curves
    ]


def _memory(curve: Curve) -> float:
    return min(crew.gpus * crew.share for crew in (curve.reading, curve.writing))
