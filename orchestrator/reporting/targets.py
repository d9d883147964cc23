"""The best throughput that meets a latency target."""

from collections.abc import Sequence

from infersweep.orchestrator.inputs.targets import Target
from infersweep.orchestrator.reporting.samples import Sample, medians
from infersweep.orchestrator.runs.results import THROUGHPUT


def best(samples: Sequence[Sample], targets: Sequence[Target]) -> dict[str, Sample | None]:
    """For each model and workload. Repeats count as their median."""
    found: dict[str, Sample | None] = {}
    for sample in (s for s in medians(samples) if s.status == "ok" and THROUGHPUT in s.metrics):
        leader = found.setdefault(sample.view, None)
        ahead = not leader or sample.metrics[THROUGHPUT] > leader.metrics[THROUGHPUT]
        if ahead and all(target.met_by(sample.metrics) for target in targets):
            found[sample.view] = sample
    return found
