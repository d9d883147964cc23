"""What bound a point, as far as its timeline shows. docs/how-to/slow.md gives the rules."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

from infersweep.orchestrator.model.metrics import (
    HIT_RATE,
    KV_TOKENS,
    LOST,
    POSSIBLE_HIT_RATE,
    PREFILL_KV_TOKENS,
    lost_hits,
)
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.model.timeline import Series, Timeline, Track, Usage
from infersweep.orchestrator.model.tuning import Want
from infersweep.orchestrator.monitor.judging.evidence import STARVED
from infersweep.orchestrator.monitor.judging.notes import sent_too_late
from infersweep.runners.engines.tunables import Lack

# Requests have queued if they spent this share of their time in the server waiting.
QUEUED = 0.2
# A cache is full if one more request of the usual size would take it past this.
FULL = 0.9
# Preemptions matter from this share of the requests on.
PREEMPTED = 0.05
# A worker is at its limit of sequences if it runs this share of the most that it ever ran. Of a
# few, the one that has just ended is a large share, so this will do if no more than one is missing.
AT_ITS_LIMIT, AT_A_SMALL_LIMIT = 0.9, 0.7
# Beside an idle worker, the busiest holds at least so many requests.
BUSY = 2
# A slice has a queue if so many requests waited in it, on average.
SOME = 0.5
LEAST_SLICES = 3
# A cache may have dropped prefixes once its users' prompts come to this share of it.
CROWDED = 0.5
# A frontend has no CPU left from this share of its limit on, and little from this.
SPENT, STRAINED = 0.85, 0.7
# GPUs wait if they work for less of the time than this. Where they cannot be read, they wait if
# the workers hold less than this share of the requests that are in flight.
WORKING, HELD = 0.85, 0.7
# Decode stalls if its p99 gap between tokens is so many times the median.
STALLED = 4
# A worker that is at a limit should get so many times as much, since its load will rise too.
ROOM = 4


class BottleneckCause(StrEnum):
    CACHE_CLIFF = "cache_cliff"
    KV_CACHE = "kv_cache"
    PREFILL_QUEUE = "prefill_queue"
    IDLE_WORKER = "idle_worker"
    FRONTEND = "frontend"
    CLIENT = "client"
    DECODE = "decode"
    PREFILL = "prefill"


@dataclass(frozen=True)
class Bottleneck:
    """It has no `cause` where the evidence shows none, and its sentence then says why.

    It has a `want` if a flag may mend it.
    """

    cause: BottleneckCause | None
    sentence: str
    want: Want | None = None


def bottleneck_of(
    timeline: Timeline | None,
    metrics: Mapping[str, float],
    notes: Sequence[Note],
    users: int | None = None,
) -> Bottleneck:
    """The first cause that holds. A queue in the server shows that the client has kept up."""
    tracks = timeline.workers if timeline else {}
    workers = [_Worker(name, track) for name, track in tracks.items()]
    seen = [worker for worker in workers if worker.slices >= LEAST_SLICES]
    found = (
        _idle_worker(seen)
        or _cache_cliff(seen, metrics, users)
        or _kv_cache(seen, metrics)
        or _frontend(timeline.processes if timeline else {}, seen, metrics)
        or _queue(seen)
        or _client(notes, metrics)
    )
    if found:
        return found
    if not timeline:
        return _unknown("this point has no timeline")
    if silent := [worker for worker in workers if not worker.track.has_a_queue]:
        return _unknown(f"no queue depth was reported by {_names(silent)}")
    if seen != workers:
        return _unknown("the point was too short for its workers' gauges to show it")
    return _with_what_looms(_phase(seen, metrics), timeline.processes)


class _Worker:
    def __init__(self, name: str, track: Track) -> None:
        self.name, self.role, self.track = name, track.role, track
        self.slices = max(len(_known(track.waiting)), len(_known(track.running)))
        self.waiting, self.running = _mean(track.waiting), _mean(track.running)
        self.held = self.waiting + self.running
        self.preemptions = sum(_known(track.preemptions))
        self._queued = [n for n, waiting in enumerate(track.waiting) if (waiting or 0) >= SOME]

    def while_queued(self, series: Series) -> float:
        return _mean(series[n] for n in self._queued)

    @property
    def has_no_room(self) -> bool:
        """Whether its KV cache is what the waiting requests wait for."""
        used = self.while_queued(self.track.kv_usage)
        return used + used / max(1, self.while_queued(self.track.running)) >= FULL

    @property
    def is_at_its_limit(self) -> bool:
        most = self.track.most_running or 0
        nearly = min(AT_ITS_LIMIT * most, max(most - 1, AT_A_SMALL_LIMIT * most))
        return self.while_queued(self.track.running) >= nearly > 0


def _idle_worker(workers: Sequence[_Worker]) -> Bottleneck | None:
    for own in _by_role(workers):
        busiest, even = max(own, key=lambda w: w.held), _mean(w.held for w in own)
        idle = [worker for worker in own if worker.held < STARVED * even]
        if idle and busiest.held >= BUSY:
            return Bottleneck(
                BottleneckCause.IDLE_WORKER,
                f"Bound by an idle worker: {_names(idle)} held {_mean(w.held for w in idle):.1f} "
                f"requests on average, while {busiest.name} held {busiest.held:.1f}. "
                "Check how the router spreads the load.",
            )
    return None


def _cache_cliff(
    workers: Sequence[_Worker], metrics: Mapping[str, float], users: int | None
) -> Bottleneck | None:
    """Hits are also lost where the cache is off, or a router sends a conversation elsewhere."""
    readers = [worker for worker in workers if worker.role != "decode"]
    is_on = metrics.get(HIT_RATE) or any(_known(w.track.cache_hit_rate) for w in readers)
    if (lost_hits(metrics) or 0) < LOST or not is_on:
        return None
    tokens = metrics.get(PREFILL_KV_TOKENS) or metrics.get(KV_TOKENS, 0)
    tokens *= len(readers) or 1
    prompts = (users or metrics.get("mean_concurrency", 0)) * metrics.get("mean_isl", 0)
    if tokens and prompts >= CROWDED * tokens:
        sign = f"its users' prompts come to {prompts:,.0f} tokens, and it holds {tokens:,.0f}"
    elif (used := max((_mean(w.track.kv_usage) for w in readers), default=0)) >= CROWDED:
        sign = f"the running requests alone took {used:.0%} of it"
    else:
        return None
    return Bottleneck(
        BottleneckCause.CACHE_CLIFF,
        f"Bound by the cache cliff: the cache hit {metrics[HIT_RATE]:.0%} of the prompts, where "
        f"the load allows {metrics[POSSIBLE_HIT_RATE]:.0%}, since {sign}. Serve fewer users, give "
        "it a larger cache, or offload that to host memory.",
        _more_cache(readers[0].role if readers else "agg", metrics),
    )


def _more_cache(role: str, metrics: Mapping[str, float]) -> Want:
    tokens = metrics.get(PREFILL_KV_TOKENS if role == "prefill" else KV_TOKENS, 0)
    return Want(Lack.CACHE, role, tokens, ROOM * tokens)


def _kv_cache(workers: Sequence[_Worker], metrics: Mapping[str, float]) -> Bottleneck | None:
    full = [worker for worker in workers if worker.has_no_room]
    preempting, signs = [worker for worker in workers if worker.preemptions], []
    if (share := _queued_share(full, workers)) >= QUEUED:
        used = _mean(worker.while_queued(worker.track.kv_usage) for worker in full)
        signs.append(
            f"it was {used:.0%} full on {_names(full)}, with no room for the requests that "
            f"waited ({share:.0%} of their time in the server)"
        )
    count = sum(worker.preemptions for worker in preempting)
    if count and (signs or count >= PREEMPTED * metrics.get("requests", 0)):
        signs.append(f"{_names(preempting)} preempted a request {count:.0f} time(s)")
    remedy = "Give it more memory or more GPUs, or lower the load."
    sentence = f"Bound by the KV cache: {', and '.join(signs)}. {remedy}"
    if not signs:
        return None
    want = _more_cache((full or preempting)[0].role, metrics)
    return Bottleneck(BottleneckCause.KV_CACHE, sentence, want)


def _frontend(
    processes: Mapping[str, Usage], workers: Sequence[_Worker], metrics: Mapping[str, float]
) -> Bottleneck | None:
    name, share = _busiest_frontend(processes)
    if share < SPENT:
        return None
    held, sent = sum(worker.held for worker in workers), metrics.get("mean_concurrency", 0)
    if "gpu_busy" in metrics or _known(processes[name].gpu_busy):
        busy = _mean(processes[name].gpu_busy) or metrics.get("gpu_busy", 0)
        waits, sign = busy < WORKING, f"the GPUs were {busy:.0%} busy"
    else:
        waits = bool(workers) and held < HELD * sent and _queued_share(workers, workers) < QUEUED
        sign = f"the workers held only {held:.1f} of {sent:.1f} requests"
    what, remedy = "", "Give it more CPUs, or raise the router's `replicas`."
    if processes[name].role in _MORE_FOR:
        what = "the API server of "
        remedy = (
            "Give it more processes, with vLLM's `api-server-count` or SGLang's "
            "`tokenizer-worker-num`."
        )
    facts = f"{what}{name} used {min(1, share):.0%} of the CPU that it can, while {sign}"
    sentence, want = (
        f"Bound by the frontend: {facts}. {remedy}",
        Want(Lack.FRONTEND, processes[name].role),
    )
    return Bottleneck(BottleneckCause.FRONTEND, sentence, want) if waits else None


def _busiest_frontend(processes: Mapping[str, Usage]) -> tuple[str, float]:
    shares = ((name, _mean(usage.frontend)) for name, usage in processes.items())
    return max(shares, key=lambda each: each[1], default=("", 0))


def _with_what_looms(found: Bottleneck, processes: Mapping[str, Usage]) -> Bottleneck:
    """A frontend delays tokens before it leaves the GPUs waiting."""
    name, share = _busiest_frontend(processes)
    if share < STRAINED or not found.cause:
        return found
    said = (
        f"The frontend of {name} used {min(1, share):.0%} of the CPU that it can, and may be next."
    )
    return Bottleneck(
        found.cause, f"{found.sentence} {said}", Want(Lack.FRONTEND, processes[name].role)
    )


def _queue(workers: Sequence[_Worker]) -> Bottleneck | None:
    if _queued_share(workers, workers) < QUEUED:
        return None
    own = max(
        _by_role(w for w in workers if w.waiting), key=lambda own: _queued_share(own, workers)
    )
    role = own[0].role
    waiting, running = sum(w.waiting for w in own), sum(w.running for w in own)
    facts = (
        f"requests spent {_queued_share(own, workers):.0%} of their time queueing at "
        f"{_names(own)}, where {waiting:.1f} waited and {running:.1f} ran on average"
    )
    if used := _known(value for worker in own for value in worker.track.kv_usage):
        facts += f", in at most {max(used):.0%} of its cache"
    remedy, want = _MORE_FOR[role], None if role == "decode" else Want(Lack.PREFILL, role)
    if all(worker.is_at_its_limit for worker in own) and role != "prefill":
        most = max(worker.track.most_running or 0 for worker in own)
        remedy = f"No more than {most:.0f} ever ran at once, so raise the limit on sequences."
        want = Want(Lack.SEQUENCES, role, most, max(ROOM * most, (waiting + running) / len(own)))
    if role == "decode":
        return Bottleneck(BottleneckCause.DECODE, f"Bound by decode: {facts}. {remedy}", want)
    return Bottleneck(
        BottleneckCause.PREFILL_QUEUE, f"Bound by the prefill queue: {facts}. {remedy}", want
    )


_MORE_FOR = {
    "agg": "Raise the tokens that a step may take, or add GPUs.",
    "prefill": "Add prefill workers, or raise the tokens or sequences that a step may take.",
    "decode": "Add decode workers, or see whether they wait for KV transfers.",
}


def _client(notes: Sequence[Note], metrics: Mapping[str, float]) -> Bottleneck | None:
    note = next((note.text for note in notes if note.code is NoteCode.CLIENT_BOTTLENECK), None)
    if sent_too_late(metrics):
        note = f"it sent requests up to {metrics['send_lag']:.2f} s late; give it more CPUs"
    return Bottleneck(BottleneckCause.CLIENT, f"Bound by the client: {note}.") if note else None


def _phase(workers: Sequence[_Worker], metrics: Mapping[str, float]) -> Bottleneck:
    if not (metrics.get("mean_e2el") and "mean_tpot" in metrics and "mean_ttft" in metrics):
        return _unknown("hardly any request queued, and there are no latencies to say more")
    first = min(1, metrics["mean_ttft"] / metrics["mean_e2el"])
    if first > 0.5:
        return Bottleneck(
            BottleneckCause.PREFILL,
            f"Bound by prefill, or by what stands before the workers: {first:.0%} of a request's "
            "time went by before its first token, though hardly any queued at a worker.",
        )
    batch = _mean(worker.running for worker in workers if worker.role != "prefill")
    sentence = (
        f"Bound by decode: {1 - first:.0%} of a request's time came after its first token, at "
        f"{1000 * metrics['mean_tpot']:.1f} ms a token with {batch:.1f} running on a worker, and "
        "hardly any queued."
    )
    usual, longest = metrics.get("median_itl", 0), metrics.get("p99_itl", 0)
    if not (longest > STALLED * usual > 0 and batch >= BUSY and workers[0].role == "agg"):
        return Bottleneck(BottleneckCause.DECODE, sentence)
    sentence += (
        f" One gap between tokens in a hundred was {longest / usual:.0f} times the usual, so it "
        "may stall on prompts. Try fewer tokens in a step."
    )
    return Bottleneck(BottleneckCause.DECODE, sentence, Want(Lack.SMOOTH_DECODE))


def _unknown(why: str) -> Bottleneck:
    return Bottleneck(None, f"What bound it is not known: {why}.")


def _queued_share(some: Iterable[_Worker], workers: Iterable[_Worker]) -> float:
    """By Little's law, the share of a request's time in the server that it waits at these."""
    return sum(worker.waiting for worker in some) / (sum(worker.held for worker in workers) or 1)


def _by_role(workers: Iterable[_Worker]) -> Iterable[list[_Worker]]:
    roles = defaultdict(list)
    for worker in workers:
        roles[worker.role].append(worker)
    return roles.values()


def _names(workers: Iterable[_Worker]) -> str:
    return ", ".join(worker.name for worker in workers)


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _mean(values: Iterable[float | None]) -> float:
    return statistics.fmean(_known(values) or [0])
