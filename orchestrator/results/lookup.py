"""The one point of a run that a person means."""

import re
from collections.abc import Sequence

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.results.points import medians
from infersweep.orchestrator.results.rows import Row
from infersweep.orchestrator.runs.folder import RunFolder

LISTED = 12


def find_point(run: RunFolder, rows: Sequence[Row], typed: str) -> Row:
    """Finds a point by words of its name, or by its id. Of repeats, the best or the typical one."""
    words = _words(typed) - {"at"}
    fits = [row for row in rows if words <= _words_of(row)]
    fits = fits or [row for row in rows if row.id.startswith(typed.strip().lower())]
    typical = {point.number for point in medians(rows) if point.measured}
    points: dict[str, Row] = {}
    for row in sorted(fits, key=lambda row: (not row.best, row.number not in typical)):
        points.setdefault(row.experiment, row)
    # A twin has the topology of its load points, and often the concurrency of one.
    loads = [row for row in points.values() if not row.is_twin]
    if len(chosen := loads or list(points.values())) == 1:
        return chosen[0]
    wrong = f"{len(chosen)} points fit `{typed}`" if chosen else f"has no point `{typed}`"
    listed = [f"{row.id[:8]} ({name_of(row)})" for row in chosen or rows]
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
