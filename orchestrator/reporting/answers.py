"""The best point in words, or why there is none, and what a search has cost."""

from collections import Counter
from collections.abc import Iterator, Sequence

from infersweep.orchestrator.model import ranking
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.results import Metrics
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.reporting import tunings
from infersweep.orchestrator.results.points import (
    best_of,
    contests,
    is_untried,
    latest,
    medians,
    targets_for,
    unverified_leader,
    views_of,
    without_spared_repeats,
)
from infersweep.orchestrator.results.rows import Accuracy, Row, Skip
from infersweep.orchestrator.results.run_rows import job_rows
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import amount_of
from infersweep.orchestrator.runs.knowledge import spent_by
from infersweep.orchestrator.runs.logs import count
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.state import JobState

OUTCOMES = ("measured", "failed", "stopped early", "never started", "not decided")


def search_lines(
    run: RunFolder, states: Sequence[JobState], with_tunings: bool = True
) -> Iterator[str]:
    """What each search that has ended tried, spent and left in doubt."""
    for search in run.plan_now().searches:
        own = [state for state in states if state.job.id in search.jobs]
        if not (answer := own[0].answer):
            continue
        servers = [state for state in own if state.job.kind == "benchmark"]
        rows = without_spared_repeats([row for state in servers for row in job_rows(state)])
        # A point that has failed in one repeat, and was measured in another, has failed.
        outcomes = {row.key: row for row in sorted(rows, key=lambda row: row.status != Status.OK)}
        counts = Counter(row.outcome_in_search for row in outcomes.values())
        listed = sum(len(curve.rungs) for curve in search.listed)
        added = f" and {len(outcomes) - listed} that it added" * (len(outcomes) > listed)
        tally = ", ".join(f"{counts[name]} {name}" for name in OUTCOMES if counts[name])
        name = f" of {search.recipe}" * (len(run.manifest.searches) > 1)
        yield f"the search{name} had {count(listed, 'listed point')}{added}: {tally}"
        spent, started = spent_by(own), sum(bool(state.attempts) for state in servers)
        said = f"it started {started} of {count(len(servers), 'server')}, for {amount_of(spent)}"
        if answer.grid:
            said += f": {spent / answer.grid:.0%} of an estimated {amount_of(answer.grid)}"
            said += " for all the listed points"
        yield said
        for tuning in answer.tunings if with_tunings else ():
            yield from tunings.lines_of(tuning)
        yield from answer.doubts
        yield from (f"a recipe for just the best point: {run.path / x}" for x in answer.recipes)


def achievement(metrics: Metrics) -> str:
    cost = metrics.get("cost_per_million_tokens")
    priced = "" if cost is None else f" at ${cost:,.{2 if cost >= 1 else 3}f} a million tokens"
    return f"{metrics[THROUGHPUT]:,.1f} tok/s/GPU{priced}"


def run_answers(rows: Sequence[Row]) -> Iterator[str]:
    """Sentences for each load of one recipe, if it has a target, a matrix or a search."""
    if not any(row.targets or row.matrix or row.search for row in rows):
        return
    for points in contests(medians(rows)):
        targets = points[0].targets
        name = points[0].workload + " so far" * any(p.status is Status.PENDING for p in points)
        if winner := best_of(points, targets):
            by = f"{winner.topology} at {winner.pace}"
            yield f"best for {name}: {by}, with {achievement(winner.metrics)}"
        elif is_untried(points):
            yield f"the budget ran out before any point of {name} was measured"
        elif any(p.status is Status.OK or p.skipped_for is Skip.HOPELESS for p in points):
            yield f"no point of {name} {_lack(points, targets)}"
        yield from _unverified(points, targets)


def view_answers(rows: Sequence[Row], asked: Sequence[Target]) -> Iterator[str]:
    """Sentences for each model and load of any results, from the latest ones."""
    is_history = len(latest(rows)) < len(rows)
    for view, points in views_of(rows).items():
        targets = targets_for(points, asked)
        if winner := best_of(points, targets):
            names = ", ".join(filter(None, (winner.system, winner.recipe, winner.topology)))
            said = f"{achievement(winner.metrics)}, by {names} at {winner.pace}"
            said += f", on {winner.date}" * is_history
            yield f"{view}: {said}" + (f"; {winner.spread}" if winner.spread else "")
        elif any(point.status is Status.OK for point in points):
            yield f"{view}: no point {_lack(points, targets)}"
        yield from _unverified(points, targets)


def _lack(points: Sequence[Row], targets: Sequence[Target]) -> str:
    """Why none of the points is best, as the end of a sentence that begins with "no point"."""
    steady = (point for point in points if point.kept_up)
    meeting = [point for point in steady if ranking.meets(point, targets)]
    wanted = "meets the target" if targets else "keeps up"
    if any(point.unconfirmed for point in meeting):
        return "has been confirmed as the best"
    if meeting:
        return f"{wanted} and has passed its accuracy twin"
    if any(point.skipped_for is Skip.BUDGET for point in points):
        return f"that the budget paid for {wanted}"
    return wanted


def _unverified(points: Sequence[Row], targets: Sequence[Target]) -> Iterator[str]:
    if leader := unverified_leader(points, targets):
        lack = "its accuracy has not been checked"
        if leader.accuracy is Accuracy.NO_SCORE:
            lack = "its accuracy twin gave no score; `resume --failed` tries again"
        lead = f"{leader.topology} at {leader.pace} leads with {achievement(leader.metrics)}"
        yield f"{lead}, but {lack}"
