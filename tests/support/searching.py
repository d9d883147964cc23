"""Servers of known curves, and published tables, for a search that needs no process."""

import math
import random
from dataclasses import dataclass, replace

from infersweep.orchestrator.history.backtest import Grid
from infersweep.orchestrator.history.priors import settings_in
from infersweep.orchestrator.model.search import Crew, Curve, Search, Size, Trial, Work
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.results.sources import load_table
from infersweep.orchestrator.search.policy import replay
from support.project import CORPUS

WORK = Work(isl=1024, osl=256)
LIMITS = (20, 30, 50, 75, 100, 150, 200)


@dataclass(frozen=True)
class Model:
    """A token takes `base` seconds, and `each` more for each user. Beyond `slots` users queue."""

    gpus: int = 1
    base: float = 0.01
    each: float = 0.0004
    slots: float = math.inf
    dies_from: float = math.inf
    flag: str = ""

    def at(self, users):
        served = min(users, self.slots)
        tpot = self.base + self.each * served
        answer = 0.1 + WORK.osl * tpot
        ttft = 0.1 + answer * (users / served - 1)
        throughput = served / answer * (WORK.isl + WORK.osl) / self.gpus
        return {
            "tput_per_gpu": throughput,
            "median_intvty": 1 / tpot,
            "p99_ttft": ttft,
            "median_e2el": ttft + WORK.osl * tpot,
        }


def search_of(models, *targets, top=512, **settings):
    rungs = tuple(2**n for n in range(top.bit_length()))
    curves = (
        Curve(
            job=str(number),
            question="",
            size=Size(model.gpus, worker_gpus=model.gpus),
            work=WORK,
            rungs=rungs,
            spans=() if settings.get("goal") == "frontier" else ((1, top),),
            traits={"flag": model.flag},
        )
        for number, model in enumerate(models)
    )
    targets = tuple(map(parse_target, targets))
    return Search(curves=tuple(curves), targets=targets, **settings).with_telling_traits()


def noisy(metrics, noise, draw):
    return {name: value * math.exp(draw.gauss(0, noise)) for name, value in metrics.items()}


def searched(models, search, noise=0, seed=0):
    draw = random.Random(seed)

    def measure(step):
        model = models[step.curve]
        if step.level >= model.dies_from:
            return Trial(step.curve, step.level, trouble="it failed")
        return Trial(step.curve, step.level, noisy(model.at(step.level), noise, draw))

    return replay(search, measure)


def true_best(models, search):
    """The most throughput of any whole concurrency, or 0."""
    top = int(max(search.curves[0].rungs))
    every = (m.at(users) for m in models for users in range(1, top + 1) if users < m.dies_from)
    meeting = (m for m in every if all(target.met_by(m) for target in search.targets))
    return max((metrics["tput_per_gpu"] for metrics in meeting), default=0)


def cases(name):
    """The rows of a group, and a limit that some of them meet but not that of most throughput."""
    rows = load_table(CORPUS / f"results/{name}.json")
    for own in settings_in(rows):
        table = Grid(own)
        top = max(own, key=lambda row: row.metrics["tput_per_gpu"])
        fastest = max(row.metrics["median_intvty"] for row in own)
        if len(own) >= 8 and len(table.curves) >= 2:
            limits = (x for x in LIMITS if top.metrics["median_intvty"] < x <= fastest)
            yield from ((own, parse_target(f"median_intvty>{limit}")) for limit in limits)


def scaled(rows, factor):
    return [replace(r, metrics={k: x * factor(r) for k, x in r.metrics.items()}) for r in rows]


@dataclass(frozen=True)
class Split:
    """Prefill workers that take `prompt` seconds in turn, before decode workers of one `Model`."""

    prefills: int
    decodes: int
    prompt: float = 0.05
    decoder: Model = Model()
    overhead: float = 0.02
    dies_from: float = math.inf

    def at(self, users):
        def state(served):
            tpot = self.decoder.base + self.decoder.each * served / self.decodes
            rate = served / (WORK.osl * tpot)
            busy = rate * self.prompt / self.prefills
            wait = self.prompt * busy / (2 * (1 - busy)) if busy < 1 else math.inf
            return tpot, rate, self.overhead + self.prompt + wait

        low, high = 0, users
        for _ in range(40):
            _, rate, ttft = state(middle := (low + high) / 2)
            low, high = (middle, high) if middle + rate * ttft < users else (low, middle)
        tpot, rate, _ = state(low)
        throughput = rate * (WORK.isl + WORK.osl) / (self.prefills + self.decodes)
        return {"tput_per_gpu": throughput, "median_intvty": 1 / tpot}


def search_of_splits(splits, *targets, top=1024):
    curves = (
        replace(
            curve,
            size=Size(split.prefills + split.decodes, split.decodes, disaggregated=True),
            crews={"prefill": Crew(workers=split.prefills), "decode": Crew(workers=split.decodes)},
        )
        for split, curve in zip(
            splits, search_of([Model()] * len(splits), top=top).curves, strict=True
        )
    )
    return Search(curves=tuple(curves), targets=tuple(map(parse_target, targets)))
