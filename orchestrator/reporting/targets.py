"""The best throughput that meets a latency target."""

from collections.abc import Sequence

from infersweep.orchestrator.inputs.targets import Target
from infersweep.orchestrator.reporting.samples import Sample


def best(samples: Sequence[Sample], targets: Sequence[Target]) -> dict[str, Sample | None]:
    """For each model and workload."""
    found: dict[str, Sample | None] = {}
    for sample in (s for s in samples if s.status == "ok" and "tput_per_gpu" in s.metrics):
        leader = found.setdefault(name := f"{sample.model}, {sample.workload}", None)
        ahead = not leader or sample.metrics["tput_per_gpu"] > leader.metrics["tput_per_gpu"]
        if ahead and all(target.met_by(sample.metrics) for target in targets):
            found[name] = sample
    return found
