"""What the workers' own counters show of a point. Nothing here touches a process or a file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.metrics import KV_TOKENS, PREFILL_KV_TOKENS
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.monitor.judging import drafts
from infersweep.runners.server.counters import Counters

# A worker with less than this part of an even share got almost none of the load.
STARVED = 0.1

# By role, and then by the name of the process.
Readings = Mapping[str, Mapping[str, Counters]]


@dataclass(frozen=True)
class Evidence:
    """What was seen other than by the client. The last three are by a probe.

    A server that `cuts_at` so many tokens drops the rest of a prompt, and says nothing.
    """

    metrics: Mapping[str, float] = field(default_factory=dict)
    notes: tuple[Note, ...] = ()
    failure: Failure | None = None
    buffered: bool | None = None
    counts_chunks: bool = False
    cuts_at: int | None = None


def weigh(before: Readings, after: Readings, pinned: float | None = None) -> Evidence:
    """A worker that could not be read both times counts as one that reports nothing.

    The server may be `pinned` to a synthetic acceptance length.
    """
    grown = {
        role: {
            name: now.since(before[role][name]) if before[role][name].reports else Counters()
            for name, now in workers.items()
        }
        for role, workers in after.items()
    }
    writers = (grown.get("decode") or grown.get("agg", {})).values()
    drafted = [got.drafts for got in writers if got.drafts]
    metrics = dict(_capacities(after)) | drafts.figures(drafted)
    failure = drafts.unmet(pinned, drafted)
    notes = [note for role, workers in grown.items() for note in _spread(role, workers)]
    if silent := [n for each in grown.values() for n, got in each.items() if not got.reports]:
        notes.insert(
            0,
            Note(
                NoteCode.NO_COUNTER,
                f"no metrics from {', '.join(silent)}, so no counter was checked there",
            ),
        )
    # To a decode worker, KV that it was sent may look like a hit.
    own = (grown.get("prefill") or grown.get("agg", {})).values()
    readers = [got.with_offloaded() for got in own]
    if (rate := _share(readers, "cached", "looked_up")) is not None:
        metrics["cache_hit_rate"] = rate
    elif any(got.work for got in readers) and all(got.looked_up == 0 for got in readers):
        metrics["cache_hit_rate"] = 0.0  # Its cache is off.
    if decoders := grown.get("decode"):
        if (rate := _share(list(decoders.values()), "received", "prompted")) is None:
            notes.append(
                Note(
                    NoteCode.NO_COUNTER,
                    "the decode workers report no KV transfers, so those were not checked",
                )
            )
        else:
            metrics["kv_transfer_rate"] = rate
        if lacking := [name for name, got in decoders.items() if got.prompted and not got.received]:
            message = f"{', '.join(lacking)} received no KV, and computed every prompt again"
            failure = Failure(Fault.KV_TRANSFER, message)
    return Evidence(metrics, tuple(notes), failure)


def _capacities(readings: Readings) -> Iterator[tuple[str, float]]:
    for role, workers in readings.items():
        if told := [got.capacity for got in workers.values() if got.capacity]:
            yield PREFILL_KV_TOKENS if role == "prefill" else KV_TOKENS, min(told)


def _share(workers: Sequence[Counters], part: str, whole: str) -> float | None:
    parts, wholes = ([getattr(each, name) for each in workers] for name in (part, whole))
    if None in parts or None in wholes or not sum(wholes):
        return None
    return min(1.0, float(sum(parts) / sum(wholes)))


def _spread(role: str, workers: Mapping[str, Counters]) -> Iterator[Note]:
    work = {name: got.work or 0 for name, got in workers.items() if got.reports}
    total = sum(work.values())
    if all(got.work is None for got in workers.values()):
        if len(work) > 1:
            yield Note(
                NoteCode.NO_COUNTER,
                f"the {role} workers count no work, so the spread of the load was not checked",
            )
        return
    for name, done in work.items():
        if not total or done < STARVED * total / len(work):
            yield Note(
                NoteCode.STARVED_WORKER,
                f"{name} got {done / (total or 1):.0%} of the {role} workers' load",
            )
