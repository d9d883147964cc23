"""The one point of a run that a person means."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.results.run_rows import placed_rows
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.state import JobState

LISTED = 12


@dataclass(frozen=True)
class Found:
    job: Job
    point: Point
    row: Row


def find_point(run: RunFolder, states: Sequence[JobState], typed: str) -> Found:
    """By words of its name, or by the start of its id. Of repeats, that nearest their median."""
    every = [Found(job, point, row) for job, point, _, row in placed_rows(run, states)]
    words = _words(typed) - {"at"}
    fits = [each for each in every if words <= _words_of(each.row)]
    fits = fits or [each for each in every if each.row.id.startswith(typed.strip().lower())]
    points: dict[object, Found] = {}
    for each in sorted(fits, key=lambda f: (not f.row.best, not f.row.pareto, not f.row.measured)):
        points.setdefault((each.job.id, each.point.measure, each.point.pace), each)
    # A twin has the topology of its load points, and often the concurrency of one.
    loads = [each for each in points.values() if each.row.kind == "benchmark"]
    if len(chosen := loads or list(points.values())) == 1:
        return chosen[0]
    wrong = f"{len(chosen)} points fit `{typed}`" if chosen else f"has no point `{typed}`"
    listed = [f"{each.row.id[:8]} ({name_of(each.row)})" for each in chosen or every]
    more = f", or {len(listed) - LISTED} more" * (len(listed) > LISTED)
    hint = f"name one by its id or by words of its name: {'; '.join(listed[:LISTED])}{more}"
    raise refuse(Where(str(run.path)), f"{wrong}; {hint}")


def name_of(row: Row) -> str:
    return f"{row.topology}, {row.workload} at {row.pace}"


def _words_of(row: Row) -> set[str]:
    status = f"{row.status} {row.fault or ''} {'best' * row.best}"
    return _words(f"{name_of(row)} {row.recipe} {row.job} {row.shape} {row.pace.level:g} {status}")


def _words(text: str) -> set[str]:
    return set(re.split(r"[\s,@]+", text.lower())) - {""}
