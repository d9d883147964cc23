"""What curves are called on a chart."""

from collections.abc import Sequence

from infersweep.orchestrator.history.samples import Sample


def curve_names(samples: Sequence[Sample], with_run: bool = True) -> list[str]:
    """With the run and the recipe only where there are several."""
    sources = with_run and len({sample.source for sample in samples}) > 1
    recipes = len({sample.recipe for sample in samples} - {""}) > 1
    parts = (
        (sources * s.source, s.system, s.variant, recipes * s.recipe, s.topology, s.paced_by)
        for s in samples
    )
    return [" ".join(filter(None, each)) for each in parts]
