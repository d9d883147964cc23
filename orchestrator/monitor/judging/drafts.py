"""What the workers' counters show of speculative decoding."""

import math
from collections.abc import Iterator, Sequence

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.metrics import ACCEPTANCE
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.model.results import Metrics
from infersweep.runners.server.counters import Drafts

# A synthetic length is met within this share of it, and so many tokens over the root of its steps.
TOLERANCE, CHANCE = 0.1, 1.5
# It says nothing of a load unless this share of the tokens came from steps that had a draft.
LEAST_SPECULATED = 0.5


def figures(workers: Sequence[Drafts]) -> dict[str, float]:
    if not workers:
        return {}
    steps, tokens, accepted, written = (
        sum(getattr(each, name) for each in workers)
        for name in ("steps", "tokens", "accepted", "written")
    )
    accepted = max(0, accepted)
    found = {ACCEPTANCE: 1 + accepted / (steps or 1)}
    if tokens > 0 or not accepted:
        found["acceptance_rate"] = min(1, accepted / tokens) if accepted else 0.0
    if written:
        found["speculated_share"] = min(1, (steps + accepted) / written)
    return found


def unmet(pinned: float | None, workers: Sequence[Drafts]) -> Failure | None:
    """Whether the server has done other than its synthetic acceptance length says."""
    if not (pinned and (measured := figures(workers))):
        return None
    steps = sum(math.inf if each.lately else each.steps for each in workers)
    length, share = measured[ACCEPTANCE], measured.get("speculated_share", 1)
    if abs(length - pinned) > TOLERANCE * pinned + (CHANCE / math.sqrt(steps) if steps > 0 else 0):
        said = f"the server's own counters give {length:.2f}"
    elif share < LEAST_SPECULATED:
        said = f"only {share:.0%} of the tokens came from steps that had a draft"
    else:
        return None
    return Failure(Fault.ACCEPTANCE, f"the synthetic acceptance length is {pinned:g}, but {said}")


def notes(job: Job, point: Point, metrics: Metrics) -> Iterator[Note]:
    length = metrics.get(ACCEPTANCE)
    if job.server.pinned_acceptance:
        if length is None:
            said = "the workers count no drafts, so the synthetic acceptance was not checked"
            yield Note(NoteCode.NO_COUNTER, said)
    elif length == 1:
        said = "no draft was accepted, so any gain is not that of speculative decoding"
        yield Note(NoteCode.NOTHING_ACCEPTED, said)
    elif length and point.has_random_text:
        said = (
            f"the acceptance length of {length:.2f} is that of random prompts, and not of real text"
        )
        yield Note(NoteCode.RANDOM_DRAFTS, said)
