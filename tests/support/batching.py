"""An engine that batches as vLLM does, and loads on it in simulated time.

Each step writes a token for every running request, and reads as many prompt tokens as its limit
leaves room for. The usual times are those of an 8B model on an H100.
"""

import heapq
import random
import statistics
from collections import deque
from dataclasses import dataclass, field

from infersweep.runners.drivers import window
from infersweep.runners.drivers.precision import PrecisionJudge
from infersweep.runners.loads import USUAL_PRECISION


@dataclass(eq=False)
class Request:
    unread: int
    unwritten: int
    start: float = 0
    number: int = 0
    times: list = field(default_factory=list)

    def __post_init__(self):
        self.tokens = self.unread + self.unwritten

    @property
    def figures(self):
        first, last = self.times[0], self.times[-1]
        latencies = {"ttft": first - self.start, "e2el": last - self.start}
        pace = {"tpot": (last - first) / (len(self.times) - 1)} if self.times[1:] else {}
        return {"tokens": self.tokens, **latencies, **pace}


class Engine:
    def __init__(self, step_tokens, step=0.0087, per_token=21e-6):
        self.step_tokens, self.step_seconds, self.per_token = step_tokens, step, per_token
        self.waiting, self.running = deque(), []
        self.read = self.written = 0

    def step(self):
        """Its seconds, and the requests that get a token at its end."""
        room, read = self.step_tokens - len(self.running), 0
        while self.waiting and read < room:
            request = self.waiting[0]
            chunk = min(request.unread, room - read)
            request.unread, read = request.unread - chunk, read + chunk
            if not request.unread:
                self.running.append(self.waiting.popleft())
        batch = self.running
        for request in batch:
            request.unwritten -= 1
        self.running = [request for request in batch if request.unwritten]
        self.read, self.written = self.read + read, self.written + len(batch)
        return self.step_seconds + self.per_token * read, batch


class Simulation:
    """`slowdown` gives the factor by which a step is slower, from the time at which it begins."""

    def __init__(self, engine, seed=0, slowdown=lambda now: 1):
        self.engine, self.draw, self.slowdown = engine, random.Random(seed), slowdown
        self.now, self.sent, self._on_the_way = 0.0, [], []

    def send(self, isl, osl, at):
        """It takes some milliseconds to reach the engine."""
        self.sent.append(request := Request(isl, osl, at, len(self.sent)))
        arrival = at + self.draw.uniform(0.002, 0.012)
        heapq.heappush(self._on_the_way, (arrival, request.number, request))

    def step(self):
        """The requests that it ends."""
        if not (self.engine.waiting or self.engine.running):
            self.now = max(self.now, self._on_the_way[0][0])
        while self._on_the_way and self._on_the_way[0][0] <= self.now:
            self.engine.waiting.append(heapq.heappop(self._on_the_way)[2])
        seconds, batch = self.engine.step()
        self.now += seconds * self.slowdown(self.now)
        for request in batch:
            request.times.append(self.now)
        return [request for request in batch if not request.unwritten]


def figures_of(requests, users):
    columns = {n: [request.figures[n] for request in requests] for n in window.COLUMNS[1:-1]}
    return {
        "tput_per_gpu": users * sum(columns["tokens"]) / sum(columns["e2el"]),
        "median_intvty": 1 / statistics.median(columns["tpot"]),
        "median_ttft": statistics.median(columns["ttft"]),
        "worst_ttft": max(columns["ttft"]),
    }


def reported(load, measured, users):
    """The figures of a window as a row has them, with the throughput of the window's own time."""
    tokens = sum(
        request.tokens / len(request.times)
        for request in load.sent[: measured.last]
        for at in request.times
        if measured.opens < at <= measured.closes
    )
    figures = figures_of(load.sent[measured.first : measured.last], users)
    return figures | {"tput_per_gpu": tokens / (measured.closes - measured.opens)}


def independent(engine, users, isl, osl, rounds=40):
    """The figures of users who begin at random, and whose answers differ a little in length."""
    load = Simulation(engine, seed=1)
    for _ in range(users):
        load.send(isl, load.draw.randint(1, osl), 0)
    while len(load.sent) < (rounds + 4) * users:
        for _ in load.step():
            load.send(isl, round(osl * load.draw.uniform(0.9, 1.1)), load.now)
    return figures_of(load.sent[2 * users : (rounds + 2) * users], users)


def staggered(load, users, isl, osl, spaced=True, judge=None, **keys):
    """Runs the driver's rules, as for a recipe that gives no length. Gives the window."""
    usual = {"warmup": users, "requests": 9 * users, "least": max(4, 2 * users), "elastic": True}
    plan = window.WindowPlan(users=users, settles=True, **usual | keys)
    measured = window.Window(plan, judge or PrecisionJudge(users=users, precision=USUAL_PRECISION))
    spacer = window.Spacer(users)
    for user in range(users):
        measured.send(0)
        load.send(isl, window.first_answer(user, users, osl), 0)
    while True:
        for request in load.step():
            measured.end(request.number, load.now, request.figures)
            if measured.last:
                return measured
            spacer.end(load.now, request.figures["e2el"] * (request.number >= users))
            due = spacer.due() if spaced else load.now
            measured.send(due)
            load.send(isl, osl, due)
