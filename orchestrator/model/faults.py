"""The names of what goes wrong."""

from dataclasses import dataclass
from enum import StrEnum

from infersweep.backends.base import Cause


class Fault(StrEnum):
    MODEL_MISSING = "model_missing"
    PROGRAM_MISSING = "program_missing"
    CHANGED = "changed"
    OTHER_GPU = "other_gpu"
    SMALL_SHM = "small_shm"
    GPU_OOM = "gpu_oom"
    BAD_ARGUMENT = "bad_argument"
    IMAGE_MISSING = "image_missing"
    KERNEL_FAULT = "kernel_fault"
    CONTEXT_EXCEEDED = "context_exceeded"
    SHARED_CACHE_RACE = "shared_cache_race"
    HUNG = "hung"
    BAD_NODE = "bad_node"
    PREEMPTED = "preempted"
    PORT_IN_USE = "port_in_use"
    KV_TRANSFER = "kv_transfer"
    HOST_OOM = "host_oom"
    TIME_LIMIT = "time_limit"
    QUEUE_TIMEOUT = "queue_timeout"
    UNREACHABLE = "unreachable"
    DISK_FULL = "disk_full"
    CRASHED = "crashed"
    REQUEST_ERRORS = "request_errors"
    LENGTH_MISMATCH = "length_mismatch"
    WARM_CACHE = "warm_cache"
    THINKING_MISMATCH = "thinking_mismatch"
    ACCEPTANCE = "acceptance_mismatch"
    EMPTY_ANSWERS = "empty_answers"
    UNREADABLE_ANSWERS = "unreadable_answers"
    ACCURACY = "accuracy"
    # Its row is skipped. It is stored as a fault, so that nothing takes it for a measurement.
    HOPELESS = "hopeless"


# A server's flags can bring these on.
OF_THE_FLAGS = (
    *(Fault.GPU_OOM, Fault.HOST_OOM, Fault.BAD_ARGUMENT, Fault.KERNEL_FAULT, Fault.CRASHED),
    *(Fault.HUNG, Fault.KV_TRANSFER, Fault.CONTEXT_EXCEEDED, Fault.REQUEST_ERRORS),
    *(Fault.LENGTH_MISMATCH, Fault.WARM_CACHE, Fault.THINKING_MISMATCH, Fault.SMALL_SHM),
    Fault.ACCEPTANCE,
)
_FAULT_OF_CAUSE = {
    Cause.TIME_LIMIT: Fault.TIME_LIMIT,
    Cause.NODE_FAILURE: Fault.BAD_NODE,
    Cause.PREEMPTED: Fault.PREEMPTED,
    Cause.OUT_OF_MEMORY: Fault.HOST_OOM,
    Cause.IMAGE_MISSING: Fault.IMAGE_MISSING,
    Cause.MOUNT_MISSING: Fault.MODEL_MISSING,
    Cause.PROGRAM_MISSING: Fault.PROGRAM_MISSING,
    Cause.NEVER_FITS: Fault.QUEUE_TIMEOUT,
    Cause.REFUSED: Fault.BAD_ARGUMENT,
}


def fault_of(cause: Cause | None) -> Fault:
    return _FAULT_OF_CAUSE.get(cause, Fault.CRASHED) if cause else Fault.CRASHED


@dataclass(frozen=True)
class Failure:
    """`evidence` is the log lines that show it, and `nodes` are those to keep away from."""

    fault: Fault
    message: str
    evidence: tuple[str, ...] = ()
    process: str | None = None
    nodes: tuple[str, ...] = ()
