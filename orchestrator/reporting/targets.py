"""The best throughput that meets the targets."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence

from infersweep.orchestrator.history.samples import Sample
from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.results.points import latest, lined_up, medians
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.ranking import server_label, winner
from infersweep.orchestrator.runs.records import Status

_WRONG = f"{Fault.ACCURACY}: "


def best(samples: Sequence[Sample], targets: Sequence[Target]) -> dict[str, Sample | None]:
    """For each model and workload, of the latest results.

    Repeats count as their median, and a failed twin rules out.
    """
    is_inaccurate = inaccuracy_in(samples)
    rivals: dict[str, list[Sample]] = {}
    for s in latest(medians(lined_up(samples))):
        if s.status == "ok" and THROUGHPUT in s.metrics:
            own = rivals.setdefault(s.view, [])
            sound = not (is_inaccurate(s) or s.overloaded)
            if sound and all(each.met_by(s.metrics) for each in targets):
                own.append(s)
    return {view: winner(own) if own else None for view, own in rivals.items()}


def inaccuracy_in(samples: Sequence[Sample]) -> Callable[[Sample], bool]:
    """Tells whether the twin of a point's server has missed its floor."""
    wrong = {(s.source, s.recipe, s.topology) for s in samples if s.message.startswith(_WRONG)}
    return lambda s: (s.source, s.recipe, server_label(s.topology, s.workload)) in wrong


def achievement(metrics: Mapping[str, float]) -> str:
    cost = metrics.get("cost_per_million_tokens")
    priced = "" if cost is None else f" at ${cost:,.{2 if cost >= 1 else 3}f} a million tokens"
    return f"{metrics[THROUGHPUT]:,.1f} tok/s/GPU{priced}"


def answers(rows: Sequence[Row], targets: Sequence[Target]) -> Iterator[str]:
    """A sentence for each load of one recipe, if it has a target or a matrix."""
    loads = defaultdict(list)
    for row in rows if targets or any(row.matrix or row.search for row in rows) else ():
        if row.kind == "benchmark":
            loads[row.model, row.measure].append(row)
    for own in loads.values():
        so_far = " so far" * any(row.status is Status.PENDING for row in own)
        if won := next((row for row in own if row.best), None):
            by = f"{won.topology} at {won.pace}"
            yield f"best for {won.workload}{so_far}: {by}, with {achievement(won.metrics)}"
        elif any(row.status is Status.OK or (row.is_spared and row.attempts) for row in own):
            lack = "meets the target" if targets else "keeps up and is accurate"
            steady = (row for row in own if row.status is Status.OK and not row.overloaded)
            if own[0].search and any(all(t.met_by(r.metrics) for t in targets) for r in steady):
                lack = "has been confirmed as the best"
            yield f"no point of {own[0].workload}{so_far} {lack}"
