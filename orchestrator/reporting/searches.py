"""What the searches of a run have cost, and what they leave behind."""

from collections.abc import Iterator, Sequence

from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import amount_of
from infersweep.orchestrator.runs.knowledge import spent_by
from infersweep.orchestrator.runs.state import JobState


def lines(run: RunFolder, states: Sequence[JobState]) -> Iterator[str]:
    """Of those that have ended."""
    for search in run.manifest.searches:
        own = [state for state in states if state.job.id in search.jobs]
        if not (answer := own[0].answer):
            continue
        servers = [state for state in own if state.job.kind == "benchmark"]
        points = len({id for state in servers for a in state.attempts for id in a.results})
        tried = sum(bool(state.attempts) for state in servers)
        spent, name = spent_by(own), f" of {search.recipe}" * (len(run.manifest.searches) > 1)
        said = f"the search{name} tried {points} point(s) on {tried} of {len(servers)} server(s)"
        said += f", for {amount_of(spent)}"
        if answer.grid:
            rungs = sum(len(curve.rungs) for curve in search.curves)
            said += f": {spent / answer.grid:.0%} of the {amount_of(answer.grid)} estimated"
            said += f" for its grid of {rungs}"
        yield said
        yield from answer.doubts
        yield from (f"a recipe for just the best point: {run.path / x}" for x in answer.recipes)
