"""What a tuning has come to: the changes that it keeps, what each gives, and the way there."""

import math
from collections.abc import Iterator, Mapping

from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.tuning import REASONS, Kept, Setup, Tuning, Tweak, Waypoint
from infersweep.orchestrator.search.standing import Contender
from infersweep.orchestrator.search.tuning.candidacy import Candidacy
from infersweep.orchestrator.search.tuning.contest import Contest, Diagnose
from infersweep.orchestrator.search.tuning.scores import ERRORS, Score


def outcome_of(
    contest: Contest, workload: str, labels: Mapping[str, str], diagnose: Diagnose
) -> Tuning:
    """`labels` are those of the jobs."""
    winner = contest.winner or (contest.untuned and Setup(contest.untuned.curve))
    server = contest.servers[winner] if winner else None
    before = _throughput(contest.untuned)
    after = _throughput(server.best if server and contest.winner else contest.untuned)
    kept = [_kept(contest, winner, tweak) for tweak in winner.tweaks] if winner else []
    started = {s: x for s, x in contest.servers.items() if x.trials or x.is_closed}
    scores = contest.tuner.scores
    return Tuning(
        workload=workload,
        job=server.curve.job if server else "",
        before=before,
        after=after,
        starts=contest.starts,
        kept=tuple(sorted(kept, key=lambda each: (not each.is_needed, -(each.gain or 0)))),
        path=tuple(_waypoint(x, labels[x.curve.job], scores.get(s)) for s, x in started.items()),
        remarks=tuple(dict.fromkeys(_held_back(contest, winner, diagnose) if winner else ())),
    )


def _throughput(point: Contender | None) -> float | None:
    return point.metrics[THROUGHPUT] if point else None


def _kept(contest: Contest, winner: Setup, tweak: Tweak) -> Kept:
    variants = (each.curve.variant for each in contest.variants)
    first = next(each for each in variants if each and tweak in each.setup.tweaks)
    # A server that mends has one change of its own, and its others have been tried before.
    change, evidence = (
        ": ".join(tweak),
        first.evidence or "No diagnosis called for it, so it was found by exploring.",
    )
    if not (pair := contest.tuner.contrast(winner, tweak[0])):
        return Kept(change, evidence)
    having, without = map(contest.tuner.scores.get, pair)
    if not (having and without):
        return Kept(change, evidence, is_needed=True)
    ratio = having.throughput / without.throughput
    if contest.untuned and pair == (winner, Setup(contest.untuned.curve)):  # It is all the gain.
        ratio = (_throughput(contest.servers[winner].best) or 0) / contest.untuned.metrics[
            THROUGHPUT
        ]
    return Kept(
        change, evidence, ratio - 1, ratio * ERRORS * math.hypot(having.error, without.error)
    )


def _waypoint(server: Candidacy, label: str, score: Score | None) -> Waypoint:
    variant = server.curve.variant
    why = variant.evidence or REASONS[variant.purpose] if variant else "It is the recipe's own."
    if not score:
        return Waypoint(server.curve.job, label, why, None, server.trouble or "it was not measured")
    return Waypoint(server.curve.job, label, why, score.throughput)


def _held_back(contest: Contest, winner: Setup, diagnose: Diagnose) -> Iterator[str]:
    """The flags that the winner's plainest lack calls for, but that the recipe sets."""
    wants = [clue.want for clue in contest.clues(winner, diagnose) if clue.want][:1]
    for knob in contest.tuner.knobs[winner.base]:
        if not knob.values and any(want.lack in knob.mends for want in wants):
            yield (
                f"another `{knob.key}` may gain, but the recipe's own settings decide that; "
                "remove them, or list values for it under `tune`"
            )
