"""Sets up the searches of a run."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.orchestrator.checking.checker import Say
from infersweep.orchestrator.history import entries
from infersweep.orchestrator.history.priors import hinted
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.search import Search
from infersweep.orchestrator.planning.recipe_text import without_pace
from infersweep.orchestrator.planning.searches import searches_of
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.search.points import point_on


@dataclass(frozen=True)
class Primed:
    """`candidates` has, for each search, the recipe of each curve."""

    searches: tuple[Search, ...]
    candidates: dict[str, list[str]]

    def freeze_in(self, run: RunFolder) -> None:
        if self.searches:
            storage.write(run.candidates, self.candidates, dict[str, list[str]])


def read_prior(sweep: Sweep, paths: Sequence[Path]) -> list[entries.Entry]:
    if not any(file.recipe.search for file in sweep.files):
        raise refuse(Where("--prior"), "is a hint for a search; add --search, or leave it out")
    return [entry for path in paths for entry in entries.read(path)]


def primed(sweep: Sweep, prior: Sequence[entries.Entry] | None, say: Say) -> Primed:
    """`prior` is None if none was given."""
    searches, candidates = [], {}
    for search, drafts in searches_of(sweep):
        candidates[search.recipe] = list(map(without_pace, drafts))
        searches.append(search if prior is None else _hinted(search, sweep, prior, say))
    return Primed(tuple(searches), candidates)


def _hinted(search: Search, sweep: Sweep, prior: Sequence[entries.Entry], say: Say) -> Search:
    jobs, sources = {job.id: job for job in sweep.jobs}, []
    for curve in search.curves:
        point = point_on(job := jobs[curve.job], curve, curve.rungs[0])
        sources.append(entries.source_of(job, point, point.coordinates[0], sweep.cluster))
    search, used = hinted(search, sources, prior)
    if covered := sum(bool(curve.hints) for curve in search.curves):
        settings = "; ".join(map(str, used))
        say(f"the prior has hints for {covered} of {len(sources)} curve(s), from {settings}")
    else:
        say(f"note: the prior has none of the sizes and loads of {search.recipe}, and is not used")
    return search
