"""Servers as queues. Each gives, for requests that are due, when their answers begin and end."""

import heapq
import math

from infersweep.runners.drivers.open_loop import Backlog


def slots(due, count, seconds, variation, draw):
    """So many at once, for a time that is log-normal."""
    free, sigma, served = [0] * count, math.sqrt(math.log(1 + variation**2)), []
    for at in due:
        start = max(at, heapq.heappop(free))
        taken = seconds * draw.lognormvariate(-(sigma**2) / 2, sigma)
        heapq.heappush(free, start + taken)
        served.append((start + min(0.4, taken / 10), start + taken))
    return served


def batching(due, alone, each, most, draw):
    """An answer takes `alone` seconds, and `each` more for each one in the batch."""
    served, batch, now, done = [], [], 0, 0
    while len(served) < len(due) or batch:
        slowness = alone + each * len(batch)
        ends = now + (batch[0][0] - done) * slowness if batch else math.inf
        joins = (
            max(now, due[len(served)]) if len(served) < len(due) and len(batch) < most else math.inf
        )
        done, now = done + (min(ends, joins) - now) / slowness, min(ends, joins)
        if joins <= ends:
            heapq.heappush(batch, (done + draw.uniform(0.8, 1.2), len(served)))
            served.append([now + 0.1 + 0.002 * len(batch), None])
        else:
            served[heapq.heappop(batch)[1]][1] = now
    return served


def caught_at(due, served):
    """The share of the schedule after which it is called overloaded, if it is."""
    last = max(begun for begun, _ in served)
    for percent in range(1, int(100 * last / due[-1]) + 1):
        now = due[-1] * percent / 100
        times = ({n: pair[i] for n, pair in enumerate(served) if pair[i] <= now} for i in (0, 1))
        if Backlog(len(due), due[-1], [at for at in due if at <= now], *times).overload(now):
            return percent / 100
    return None
