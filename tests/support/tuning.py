"""A tuning with no process: its servers are formulas, and one runs at a time."""

import math
import random
from dataclasses import dataclass, replace

from infersweep.orchestrator.model.search import Knowledge, Search, Trial
from infersweep.orchestrator.model.tuning import Knob
from infersweep.orchestrator.search.tuning.policy import TunedPolicy
from support import flagged
from support.searching import Model, noisy, search_of, true_best

TARGET = "median_intvty>30"
KNOBS = tuple(Knob(key=str(flag), values=("1", "2")) for flag in range(flagged.FLAGS))


@dataclass(frozen=True)
class Tuned:
    """`starts` has the setup of each variant that was started, or None for a listed server."""

    search: Search
    known: Knowledge
    starts: list

    @property
    def policy(self):
        return TunedPolicy(self.search, self.known)

    @property
    def tweaks(self):
        (contest,) = self.policy.contests
        return dict(contest.winner.tweaks) if contest.winner else {}

    def points_of(self, **tweaks):
        setups = (c.variant and dict(c.variant.setup.tweaks) for c in self.search.curves)
        number = list(setups).index(tweaks)
        return [trial.level for trial in self.known.trials if trial.curve == number]


def search_with(knobs, *targets, bases=1, **settings):
    search = search_of([Model(flag=str(n)) for n in range(bases)], *targets, **settings)
    return replace(search, curves=tuple(replace(c, knobs=tuple(knobs)) for c in search.curves))


def tuned(
    search, server, noise=0, start_noise=0, seed=0, diagnose=lambda model, level: None, starts=None
):
    """`server` gives the model of a listed server with some values, or None if it cannot start."""
    draw, known, up, luck = random.Random(seed), Knowledge(), "", 1
    starts = [] if starts is None else starts

    def model_of(number):
        variant = search.curves[number].variant
        return (
            server(variant.setup.base, dict(variant.setup.tweaks))
            if variant
            else server(number, {})
        )

    while True:
        policy = TunedPolicy(search, known)
        if not (step := policy.on(up) or policy.to_start()):
            if variant := policy.to_make((), lambda t: diagnose(model_of(t.curve), t.level)):
                curve = replace(search.curves[variant.setup.base], knobs=(), variant=variant)
                curve = replace(curve, job=str(len(search.curves)))
                search, up = replace(search, curves=(*search.curves, curve)), ""
                continue
            step, up = policy.to_confirm(), ""
        if not step:
            return Tuned(search, known, starts)
        curve = search.curves[step.curve]
        if curve.job != up:
            starts.append(curve.variant and curve.variant.setup)
            up, luck = curve.job, math.exp(draw.gauss(0, start_noise))
        if not (model := model_of(step.curve)):
            known, up = replace(known, closed={**known.closed, up: "it did not start"}), ""
            continue
        metrics = noisy(faster(model, luck).at(step.level), noise, draw)
        trial = Trial(step.curve, step.level, metrics, repeat=step.repeat, start=len(starts))
        known = replace(known, trials=(*known.trials, trial))


def faster(model, factor):
    """It serves so many times the users at each time for a token."""
    return replace(model, each=model.each / factor, slots=model.slots * factor)


def models_of(speed, usual):
    """From a made-up server of `flagged` to what `tuned` takes."""

    def server(_, values):
        found = speed(tuple(int(values.get(knob.key, 0)) for knob in KNOBS))
        return None if found is None else faster(usual, math.exp(found))

    return server


def share_of_the_best(speed, usual, search, values):
    """The most throughput that these values allow, over the most that any do."""
    best = faster(usual, math.exp(flagged.top_speed(speed)))
    return true_best([models_of(speed, usual)(0, values)], search) / true_best([best], search)
