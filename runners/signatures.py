"""Fragments of real logs, and the fault that each one shows."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Signature:
    """A line with `text`, and `also` if that is given.

    It explains a failure, but causes one only if it is `fatal`. One that healthy servers print
    too counts only among a dying process's `last_words`.
    """

    text: str
    fault: str
    also: str = ""
    fatal: bool = False
    last_words: bool = False


CONTEXT_TEXTS = (
    "maximum context length",
    "longer than the specified maximum sequence length",
    "longer than the model's context length",
)

SIGNATURES = (
    Signature("Repo id must be in the form", "model_missing", last_words=True),
    Signature("is not a local folder and is not a valid model identifier", "model_missing"),
    Signature("Error adding model from discovery", "model_missing", also="Failed to download"),
    Signature("CUDA out of memory", "gpu_oom"),
    Signature("CUDA error: out of memory", "gpu_oom"),
    Signature("HIP out of memory", "gpu_oom"),
    Signature("HSA_STATUS_ERROR_OUT_OF_RESOURCES", "gpu_oom"),
    Signature("_check_enough_kv_cache_memory", "gpu_oom"),
    Signature("error: unrecognized arguments:", "bad_argument"),
    Signature("error: argument -", "bad_argument"),
    Signature("No such option", "bad_argument"),
    Signature("manifest unknown", "image_missing"),
    Signature("ErrImage", "image_missing", also="Pull"),
    Signature("CUDA_ERROR_ILLEGAL_ADDRESS", "kernel_fault"),
    Signature("illegal memory access", "kernel_fault"),
    Signature("Stale file handle", "shared_cache_race"),
    Signature("Lock acquisition failed", "shared_cache_race"),
    Signature("File already exists", "shared_cache_race"),
    Signature("pyxis: couldn't start container", "bad_node"),
    Signature("task_init() failed", "bad_node"),
    Signature("NCCL error: unhandled cuda error", "bad_node"),
    Signature("No space left on device", "bad_node"),
    Signature("ddress already in use", "port_in_use"),
    Signature("port_base at", "port_in_use", also="is not available"),
    Signature("KVTransferError", "kv_transfer", fatal=True),
    Signature("in KVPoll", "kv_transfer", also="timed out after", fatal=True),
    Signature("OOMKilled", "host_oom"),
    Signature("oom-kill event", "host_oom"),
    Signature("oom_kill event", "host_oom"),
    Signature("DUE TO TIME LIMIT", "time_limit"),
)
