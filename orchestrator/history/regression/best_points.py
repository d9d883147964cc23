"""Whether a search's answer is worse than the baseline's best point.

A search chooses its own points, so the two may have none in common that shows the loss.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from infersweep.orchestrator.history.regression.comparison import Change, Loss, LossCode
from infersweep.orchestrator.history.regression.expected import default_deviation
from infersweep.orchestrator.model.metrics import THROUGHPUT, figure_text
from infersweep.orchestrator.results.points import best_of, contests, medians
from infersweep.orchestrator.results.rows import Row, Skip

# Two searches of one server may differ by this much: each may stop short, and has noise.
SAME_ANSWER = 0.1


def fallen(
    base: Sequence[Row], new: Sequence[Row], partners: Mapping[str, str]
) -> Iterator[Change | Loss]:
    """For each search that has ended. `partners` maps keys of `base` to keys of `new`."""
    curves = {row.key: row.curve for row in new}
    becomes = {row.curve: curves[partners[row.key]] for row in base if row.key in partners}
    before = medians(base)
    for points in contests(medians([row for row in new if row.is_searched])):
        if any(
            p.status in ("pending", "cancelled") or p.skipped_for is Skip.BUDGET for p in points
        ):
            continue
        targets, levels = points[0].targets, defaultdict(list)
        for point in points:
            levels[point.curve].append(point.pace.level)
        # Only a point that the search was free to choose is held against it.
        spans = ((old, levels[becomes.get(old.curve, "")]) for old in before)
        open_to_it = (old for old, own in spans if own and min(own) <= old.pace.level <= max(own))
        if was := best_of(open_to_it, targets):
            yield from _against(was, best_of(points, targets), points[0].view)


def _against(was: Row, now: Row | None, view: str) -> Iterator[Change | Loss]:
    base, what = was.metrics[THROUGHPUT], f"the best point of {view}"
    if not now:
        had = f"was {was.topology} at {was.pace} with {figure_text(base)} tok/s/GPU"
        yield Loss(what, f"{had}, and now there is none", code=LossCode.NO_ANSWER)
    elif (new := now.metrics[THROUGHPUT]) < base * (1 - SAME_ANSWER):
        what += f", was {was.topology} at {was.pace} and is {now.topology} at {now.pace}"
        z = math.log(new / base) / (math.sqrt(2) * default_deviation(THROUGHPUT))
        yield Change(what, THROUGHPUT, 1, new / base - 1, z, base=base, new=new)
