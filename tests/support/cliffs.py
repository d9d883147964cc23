"""Servers whose throughput collapses once their users' prompts outgrow the cache.

The search was tuned on seeds below 300, and on `queueing` only for how it meets a target.
"""

import heapq
import json
import math
import random
from collections import OrderedDict
from dataclasses import dataclass
from functools import cache

from infersweep.orchestrator.model.search import Crew, Curve, Search, Size, Trial, Work
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.search.points import between
from infersweep.orchestrator.search.policy import replay
from support.project import CORPUS
from support.searching import noisy

PROMPT, ANSWER, POSSIBLE, TOP = 25_000, 450, 0.8, 256
WEKA = CORPUS / "traces/weka"


@dataclass(frozen=True)
class Cliff:
    """`at` gives the figures of so many users."""

    gpus: int
    tokens: int
    at: object


def figures(gpus, throughput, hit, tpot):
    return {"tput_per_gpu": throughput / gpus, "median_intvty": 1 / tpot, "cache_hit_rate": hit}


def pair(draw, one):
    """A server, and one with twice the GPUs or with a larger cache."""
    tokens, gpus = round(PROMPT * 8 * 8 ** draw.random()), draw.choice([(2, 4), (4, 8), (4, 4)])
    more = draw.uniform(2, 3.2) if gpus[0] < gpus[1] else draw.uniform(1.3, 2.5)
    powers = 1, (gpus[1] / gpus[0]) ** draw.uniform(0.5, 1) * draw.uniform(0.85, 1.1)
    sizes = zip(gpus, (tokens, round(more * tokens)), powers, strict=True)
    return [Cliff(n, held, cache(one(n, held, power))) for n, held, power in sizes]


def sigmoid(draw, is_sharp):
    """A saturating curve, times a step down."""
    width = draw.uniform(0.01, 0.05) if is_sharp else draw.uniform(0.12, 0.35)
    floor, place, knee = draw.uniform(0.15, 0.4), draw.uniform(0.65, 1.2), 20 * 8 ** draw.random()

    def one(gpus, tokens, power):
        def at(users):
            lost = (1 + math.tanh(math.log(users * PROMPT / tokens / place) / width / 2)) / 2
            slower = (1 + users / (knee * power)) / (1 - (1 - floor) * lost)
            rising = 1500 * power**0.3 * users
            return figures(
                gpus, rising / slower, POSSIBLE * (1 - lost), 0.008 * slower / power**0.3
            )

        return at

    return pair(draw, one)


def queueing(draw, is_sharp):
    """Users think, and then queue for a server that has to read whatever it has not kept."""
    steep = draw.uniform(8, 30) if is_sharp else draw.uniform(1, 3)
    place, think, reading = draw.uniform(0.55, 1), draw.uniform(3, 20), draw.uniform(1.5e4, 6e4)

    def one(gpus, tokens, power):
        def at(users):
            hit = 0.95 * min(1, place * tokens / PROMPT / users) ** steep
            work, held = (1 - hit) * PROMPT / reading / power + 0.02 / power, 0
            for n in range(1, users + 1):  # Mean value analysis.
                wait = work * (1 + held)
                rate = n / (think + ANSWER * 0.01 + wait)
                held = rate * wait
            return figures(
                gpus, rate * (PROMPT + ANSWER), hit * POSSIBLE / 0.95, 0.01 + wait / ANSWER
            )

        return at

    return pair(draw, one)


@cache
def _sessions():
    traces = (json.loads(file.read_text())["requests"] for file in sorted(WEKA.glob("*.json")))
    return [[(r["in"], r["out"], min(60, r.get("think_time") or 0)) for r in own] for own in traces]


def weka(draw, is_sharp):
    """The corpus's sessions, on a server that keeps or drops each one whole.

    Pauses are cut to a minute. For a sharp cliff they are a tenth as long, so that all users queue.
    """
    patience, reading = 0.1 if is_sharp else 1, draw.uniform(1.5e4, 6e4)

    def one(gpus, tokens, power):
        def at(users):
            order, kept, used = random.Random(0), OrderedDict(), 0
            due = [
                (order.uniform(0, 10), user, order.choice(_sessions()), 0) for user in range(users)
            ]
            heapq.heapify(due)
            free, log = 0, []
            for _ in range(5 * users + 6000):
                when, user, session, turn = heapq.heappop(due)
                read, written, _ = session[turn]
                had = kept.pop(user, 0)
                hit, kept[user], used = min(had, read) * (turn > 0), read, used + read - had
                while used > tokens:
                    used -= kept.popitem(last=False)[1]
                free = max(free, when) + (read - hit + 2 * written) / reading / power
                log.append((free, read + written, hit, (free - when) / written + 0.01))
                is_last = turn + 1 == len(session)
                after = (order.choice(_sessions()), 0) if is_last else (session, turn + 1)
                pause = written * 0.01 + patience * after[0][after[1]][2]
                heapq.heappush(due, (free + pause, user, *after))
            ends, sizes, hits, tpots = zip(*log[5 * users :], strict=True)
            throughput = sum(sizes) / (ends[-1] - ends[0])
            return figures(gpus, throughput, sum(hits) / sum(sizes), sorted(tpots)[len(tpots) // 2])

        return at

    return pair(draw, one)


def search_on(servers, told, *targets, spans=((1, TOP),)):
    """Only if it is `told` does it know the caches' sizes."""
    curves = (
        Curve(
            job=str(number),
            question="",
            size=Size(server.gpus, worker_gpus=server.gpus),
            work=Work(PROMPT, ANSWER, seconds=1800, reuse=POSSIBLE),
            rungs=tuple(2**n for n in range(TOP.bit_length())),
            spans=spans,
            crews={"agg": Crew(kind=str(number), kv_tokens=server.tokens if told else None)},
            traits={"cache": str(number * (servers[0].gpus == servers[1].gpus))},
        )
        for number, server in enumerate(servers)
    )
    return Search(
        curves=tuple(curves), targets=tuple(map(parse_target, targets))
    ).with_telling_traits()


@cache
def _drawn(family, is_sharp, seed):
    return family(random.Random(f"{family.__name__} {is_sharp} {seed}"), is_sharp)


def tried(family, is_sharp, seed, told=True, noise=0.01, with_a_target=False):
    """The share of the best that the search finds, and how many points it measures."""
    servers, draw = _drawn(family, is_sharp, seed), random.Random(seed)
    every = [s.at(users) for s in servers for users in set(between(1, TOP, True, 1.04))]
    least = 0
    if with_a_target:
        peak = max(every, key=lambda each: each["tput_per_gpu"])["median_intvty"]
        least = min(peak * draw.uniform(0.7, 1.3), 0.9 * max(x["median_intvty"] for x in every))

    def measure(step):
        metrics = noisy(servers[step.curve].at(step.level), noise, draw)
        if told:
            return Trial(step.curve, step.level, metrics | {"theoretical_cache_hit_rate": POSSIBLE})
        return Trial(step.curve, step.level, {k: x for k, x in metrics.items() if "hit" not in k})

    course = replay(
        search_on(servers, told, *[f"median_intvty>{least:.3f}"] * bool(least)), measure
    )
    found = max((servers[w.curve].at(w.level)["tput_per_gpu"] for w in course.winners), default=0)
    best = max(each["tput_per_gpu"] for each in every if each["median_intvty"] >= least)
    return found / best, len(course.steps)
