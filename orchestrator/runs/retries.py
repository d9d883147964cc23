"""What each fault calls for. Deciding is pure, and never changes a flag."""

from collections.abc import Sequence
from dataclasses import dataclass

from infersweep.orchestrator.model.faults import OF_THE_FLAGS, Fault
from infersweep.orchestrator.model.plan import Point
from infersweep.orchestrator.runs.records import Ending
from infersweep.orchestrator.runs.state import Attempt, JobState

UP_TO_THE_BUDGET = 1_000_000


@dataclass(frozen=True)
class Response:
    retries: int
    advice: str


RESPONSES = {
    Fault.MODEL_MISSING: Response(0, "check the path, and that the nodes mount it"),
    Fault.PROGRAM_MISSING: Response(0, "install it, or name its place in `programs`"),
    Fault.CHANGED: Response(0, "put it back and `resume`, or start a new run"),
    Fault.OTHER_GPU: Response(UP_TO_THE_BUDGET, "have the profile ask for one kind of GPU"),
    Fault.SMALL_SHM: Response(0, "give /dev/shm more room, as --shm-size or `shared_memory` does"),
    Fault.GPU_OOM: Response(0, "lower the concurrency, the context or the share of GPU memory"),
    Fault.BAD_ARGUMENT: Response(0, "mend the flag, or use a release that has it"),
    Fault.IMAGE_MISSING: Response(0, "check the image's name and the credentials"),
    Fault.KERNEL_FAULT: Response(0, "report it to the engine, with the log"),
    Fault.CONTEXT_EXCEEDED: Response(0, "raise the limit of the engine, or of a gateway before it"),
    Fault.SHARED_CACHE_RACE: Response(UP_TO_THE_BUDGET, "put the `cache` on another disk, or none"),
    Fault.HUNG: Response(1, "read the logs; if it was only slow, raise the timeout"),
    Fault.BAD_NODE: Response(UP_TO_THE_BUDGET, "report the node, then `resume`"),
    Fault.PREEMPTED: Response(UP_TO_THE_BUDGET, "`resume`, perhaps at a higher priority"),
    Fault.PORT_IN_USE: Response(UP_TO_THE_BUDGET, "let infersweep choose every port"),
    Fault.KV_TRANSFER: Response(1, "check the fabric, and the connector's settings"),
    Fault.HOST_OOM: Response(0, "ask for more memory, unless someone killed the process"),
    Fault.TIME_LIMIT: Response(1, "raise the cluster's time_limit, so that one point fits"),
    Fault.QUEUE_TIMEOUT: Response(0, "see the scheduler's reason, then `resume`"),
    Fault.UNREACHABLE: Response(0, "once the cluster answers, `resume` or `cancel`"),
    Fault.DISK_FULL: Response(0, "free some, then `resume`"),
    Fault.CRASHED: Response(1, "read the logs"),
    Fault.REQUEST_ERRORS: Response(0, "read the errors, and the server's log"),
    Fault.LENGTH_MISMATCH: Response(0, "check the tokenizer, and that ignore_eos is honoured"),
    Fault.WARM_CACHE: Response(0, "turn prefix caching off"),
    Fault.THINKING_MISMATCH: Response(0, "check the chat template and the reasoning parser"),
    Fault.ACCEPTANCE: Response(0, "check that this release and method can fake acceptance"),
    Fault.EMPTY_ANSWERS: Response(0, "read the samples"),
    Fault.UNREADABLE_ANSWERS: Response(0, "have the task's prompt ask for the form that it reads"),
    Fault.ACCURACY: Response(0, "read the samples, and suspect the KV transfer or the precision"),
    Fault.HOPELESS: Response(0, "measure it without a search, to have its figures"),
}
# No other job of the run would fare better.
ENDS_THE_RUN = (Fault.DISK_FULL, Fault.UNREACHABLE)


def points_to_retry(state: JobState, ending: Ending) -> tuple[str, ...]:
    """The points of the last attempt to try again, now that it has had this ending."""
    *earlier, last = state.attempts
    # `resume` is a fresh start, and so is a second measurement.
    resumed = (n + 1 for n, each in enumerate(earlier) if each.ending and each.ending.reopened)
    earlier = earlier[max((0, *resumed, *state.doubts.values())) :]
    points = [point for point in state.points_of(last) if point.id not in state.skipped]
    unfinished = [point for point in points if point.id not in last.results]
    fault = ending.failure.fault if ending.failure else None
    if fault is Fault.TIME_LIMIT and last.results:
        return _ids(unfinished)  # It is getting somewhere, so this costs nothing of the budget.
    if ending.cancelled and last.folder.dismissed.exists():
        return _ids(unfinished)  # Its search may yet want them.
    if (
        state.job.is_variant
        and fault in OF_THE_FLAGS
        and not any(a.results for a in state.attempts)
    ):
        return ()  # Its tuning learns from that.
    if fault is Fault.GPU_OOM:
        return _ids(_below_the_oom(unfinished, last))
    spent = [each for each in earlier if not _only_carried_on(each)]
    if ending.cancelled or len(spent) >= state.job.retries:
        return ()
    again = []
    for point in points:
        failure = last.results[point.id].failure if point.id in last.results else ending.failure
        if (
            failure
            and sum(failure.fault in _faults(each) for each in spent)
            < RESPONSES[failure.fault].retries
        ):
            again.append(point)
    return _ids(again)


def _ids(points: Sequence[Point]) -> tuple[str, ...]:
    return tuple(point.id for point in points)


def _below_the_oom(unfinished: Sequence[Point], attempt: Attempt) -> list[Point]:
    """The points that running out of memory spares: other loads and lower paces, if it started."""
    at = next((p for p in unfinished if attempt.progress and p.id == attempt.progress.point), None)
    return [
        p
        for p in unfinished
        if at
        and ((p.measure, p.pace.kind) != (at.measure, at.pace.kind) or p.pace.level < at.pace.level)
    ]


def _faults(attempt: Attempt) -> set[Fault]:
    failures = [
        attempt.ending and attempt.ending.failure,
        *(r.failure for r in attempt.results.values()),
    ]
    return {failure.fault for failure in failures if failure}


def _only_carried_on(attempt: Attempt) -> bool:
    faults = _faults(attempt) - {Fault.HOPELESS}
    if attempt.is_searched and not faults:
        return True
    return Fault.GPU_OOM in faults or (Fault.TIME_LIMIT in faults and bool(attempt.results))
