"""A tuning of made-up servers, beside Optuna's TPE and one flag at a time, at equal cost."""

import itertools
import math
import random
from concurrent.futures import ProcessPoolExecutor
from statistics import mean

import optuna
import pytest

from infersweep.orchestrator.model.search import TOLERANCE, Trial
from infersweep.orchestrator.search.points import level_near
from infersweep.orchestrator.search.tuning.scores import score_of
from support import flagged
from support.searching import Model, noisy, true_best
from support.tuning import KNOBS, TARGET, faster, models_of, search_with, share_of_the_best, tuned

USUAL, SEARCH = Model(base=0.015, each=0.0003), search_with(KNOBS, TARGET)
NOISE, STARTS, POINTS, WITHIN = 0.02, 25, 4, 0.97
# The seeds from 0 to 99 were in view when the tuning's numbers were chosen.
SEEDS = range(1000, 1100)
TUNED_ON = [flagged.few, flagged.graded, flagged.chained]
UNSEEN = [flagged.lone, flagged.even, flagged.ridged, flagged.staged, flagged.paired]


class Scorer:
    """For the other methods: it scores a server as a tuning does, from four points."""

    def __init__(self, speed, seed):
        self._server, self._draw = models_of(speed, USUAL), random.Random(seed)
        self._level, self._best = 60, -math.inf

    def __call__(self, values):
        if not (model := self._server(0, values)):
            return None
        trials, level, (curve,) = [], self._level, SEARCH.curves
        for _ in range(POINTS):
            trials.append(Trial(0, level, noisy(model.at(level), NOISE, self._draw)))
            score = score_of(curve, SEARCH.targets, trials, NOISE)
            level = level_near(curve, score.aim)
        if score.value > self._best:
            self._level, self._best = level, score.value
        return score.value


def with_tpe(speed, seed):
    """It starts from the recipe, and takes a crash for a very low score."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    score = Scorer(speed, seed)
    study = optuna.create_study(direction="maximize", sampler=optuna.samplers.TPESampler(seed=seed))
    study.enqueue_trial({knob.key: "0" for knob in KNOBS})

    def objective(trial):
        return (
            score({k.key: trial.suggest_categorical(k.key, ["0", *k.values]) for k in KNOBS}) or 0
        )

    study.optimize(objective, n_trials=STARTS)
    return {key: value for key, value in study.best_params.items() if value != "0"}


def one_at_a_time(speed, seed):
    """It keeps a change that gains more than the tolerance, and goes round again."""
    score, values = Scorer(speed, seed), {}
    best, seen = score(values), [values]
    changes = [(knob.key, value) for value in ("1", "2", "0") for knob in KNOBS]
    for key, value in itertools.chain(changes, changes):
        other = {k: x for k, x in (values | {key: value}).items() if x != "0"}
        if other not in seen and len(seen) < STARTS:
            seen.append(other)
            if (found := score(other) or 0) > best + TOLERANCE:
                values, best = other, found
    return values


def trial(family, seed):
    speed = flagged.server_of(family, seed)
    ours = tuned(SEARCH, models_of(speed, USUAL), NOISE, seed=seed)
    answers = {
        "ours": ours.tweaks,
        "TPE": with_tpe(speed, seed),
        "one at a time": one_at_a_time(speed, seed),
    }
    shares = {name: share_of_the_best(speed, USUAL, SEARCH, x) for name, x in answers.items()}
    (leader,) = ours.policy.standing.leaders()
    reached = models_of(speed, USUAL)(0, ours.tweaks).at(leader.level)["tput_per_gpu"]
    most = true_best([faster(USUAL, math.exp(flagged.top_speed(speed)))], SEARCH)
    costs = {"starts": len(ours.starts), "points": len(ours.known.trials), "pace": reached / most}
    return answers, shares, costs


def trials(family):
    with ProcessPoolExecutor() as pool:
        return zip(*pool.map(trial, itertools.repeat(family), SEEDS), strict=True)


@pytest.mark.parametrize("family", [*TUNED_ON, *UNSEEN], ids=lambda family: family.__name__)
def bench_tuning(figure, family):
    (_, shares, costs), name = trials(family), family.__name__
    for method in shares[0]:
        own = [each[method] for each in shares]
        figure(f"{name}, {method}: within 3%", 100 * mean(x >= WITHIN for x in own), "%")
        figure(f"{name}, {method}: mean share of the best", 100 * mean(own), "%")
    figure(
        f"{name}, ours: the same at the pace that it confirms",
        100 * mean(x["pace"] for x in costs),
        "%",
    )
    figure(f"{name}, ours: mean points", mean(each["points"] for each in costs), "")
    figure(f"{name}, ours: mean starts", mean(each["starts"] for each in costs), "")
    figure(f"{name}, ours: most starts", max(each["starts"] for each in costs), "")
    in_time = (
        x["ours"] >= WITHIN and y["starts"] <= STARTS for x, y in zip(shares, costs, strict=True)
    )
    figure(f"{name}, ours: within 3% and {STARTS} starts", 100 * mean(in_time), "%")


def bench_where_no_flag_matters(figure):
    answers, _, costs = trials(flagged.idle)
    for method in answers[0]:
        figure(f"idle, {method}: keeps none", 100 * mean(not x[method] for x in answers), "%")
    figure("idle, ours: mean starts", mean(each["starts"] for each in costs), "")


def keeps_none(seed, keys, start_noise):
    search = search_with(KNOBS[:keys], TARGET)
    return not tuned(search, lambda *_: USUAL, NOISE, start_noise, seed).tweaks


@pytest.mark.parametrize(("keys", "start_noise"), [(1, 0), (3, 0), (8, NOISE), (1, NOISE)])
def bench_with_fewer_flags_or_starts_that_differ(figure, keys, start_noise):
    with ProcessPoolExecutor() as pool:
        found = pool.map(keeps_none, SEEDS, *map(itertools.repeat, (keys, start_noise)))
        name = f"{keys} idle flag(s), with {start_noise:.0%} noise in each start: keeps none"
        figure(name, 100 * mean(found), "%")
