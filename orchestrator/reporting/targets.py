"""The best throughput that meets a latency target."""

from collections.abc import Sequence

from infersweep.orchestrator.history.samples import Sample, lined_up, medians
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.targets import Target


def best(samples: Sequence[Sample], targets: Sequence[Target]) -> dict[str, Sample | None]:
    """For each model and workload. Repeats count as their median."""
    found: dict[str, Sample | None] = {}
    for sample in (
        s for s in medians(lined_up(samples)) if s.status == "ok" and THROUGHPUT in s.metrics
    ):
        leader = found.setdefault(sample.view, None)
        ahead = not leader or sample.metrics[THROUGHPUT] > leader.metrics[THROUGHPUT]
        if ahead and all(target.met_by(sample.metrics) for target in targets):
            found[sample.view] = sample
    return found
