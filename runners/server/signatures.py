"""Fragments of real logs, and the fault that each one shows."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

# How far a line is from naming a cause. It gives way to any line that is nearer.
GENERAL, HEADING, ECHO = 1, 2, 3


@dataclass(frozen=True)
class Signature:
    """A line with `text`, and `also` if that is given, but without `unless`.

    It explains a failure, but causes one only if it is `fatal`. One that healthy servers print
    too counts only among a dying process's `last_words`.
    """

    text: str
    fault: str
    also: str = ""
    fatal: bool = False
    last_words: bool = False
    unless: str = ""
    vagueness: int = 0

    def matches(self, line: str) -> bool:
        return self.text in line and self.also in line and not (self.unless and self.unless in line)


def _each(fault: str, *texts: str, vagueness: int = 0) -> Iterable[Signature]:
    return (Signature(text, fault, vagueness=vagueness) for text in texts)


CONTEXT_TEXTS = (
    "maximum context length",
    "longer than the specified maximum sequence length",
    "longer than the model's context length",
    "exceeds the available context size",
    "longer than the maximum model length",
    "context_length_exceeded",
)
# An engine that says one of these has too small a share of the GPU's memory.
SMALL_SHARE_TEXTS = (
    "To serve at least one request",
    "No available memory for the cache blocks",
    "Not enough memory. Please try to increase",
    "leave no GPU memory for the KV cache",
)

SIGNATURES = (
    Signature("Repo id must be in the form", "model_missing", last_words=True),
    Signature("Error adding model from discovery", "model_missing", also="Failed to download"),
    *_each(
        "model_missing",
        "is not a local folder and is not a valid model identifier",
        "Invalid repository ID or local directory",
        "trying to access a gated repo",
        "Cannot find any model weights",
        "Error no file named",
    ),
    # A healthy server may log these while it looks for a file that it can do without.
    *_each(
        "model_missing",
        "Cannot access gated repo",
        "Repository Not Found for url",
        "Revision Not Found for url",
        "Cannot find an appropriate cached snapshot",
        "couldn't find them in the cached files",
        vagueness=GENERAL,
    ),
    *_each(
        "gpu_oom",
        "CUDA out of memory",
        "CUDA error: out of memory",
        "HIP out of memory",
        "NPU out of memory",
        "HSA_STATUS_ERROR_OUT_OF_RESOURCES",
        *SMALL_SHARE_TEXTS,
        "ot enough GPU memory",
        "exceeds available Mamba cache",
        "of memory. Try to lower your batch size",
        "due to insufficient GPU memory",
        "Impossible to fit in any sequence",
    ),
    Signature("Cuda failure", "gpu_oom", also="out of memory"),
    Signature("_check_enough_kv_cache_memory", "gpu_oom", vagueness=HEADING),
    # `transformers serve` lives on, and answers 503.
    Signature("is more than available memory", "gpu_oom", also="Memory footprint", fatal=True),
    *_each(
        "bad_argument",
        "error: unrecognized arguments:",
        "error: argument -",
        "error: ambiguous option",
        "No such option",
        "Unknown arguments specified",
        "got invalid argument:",
        "was removed in SGLang",
        "To allow overriding this maximum",
        "is smaller than max_model_len",
        "invalid tool call parser",
        "invalid reasoning parser",
        "requires --tool-call-parser",
        "must be divisible by tensor parallel size",
        "tp_size must be divisible by",
        "is larger than the number of available GPUs",
        "GPUs are available, but",
        "are not supported for now. Supported architectures",
        "Cannot find model module",
        "Unknown architecture for AutoModel",
        "Unknown model architecture:",
        "Unknown quantization method",
        "does not match the quantization method",
        "Minimum capability:",
        "is not valid for this configuration",
        "No valid attention backend",
        "Unknown attention backend",
        "Invalid attention backend",
        "Unsupported connector type",
        "mismatch: prefill server has",
    ),
    Signature("is greater than the derived max_model_len", "bad_argument", unless="WARNING"),
    Signature("is not divisible by", "bad_argument", also="AssertionError"),
    Signature("assert self.total_num_", "bad_argument", also="tp_size == 0"),
    Signature("is out of bounds for", "bad_argument", also="local rank"),
    # Dynamo's frontend has nowhere to receive answers. It lives on, and answers 404.
    *(
        Signature(text, "bad_argument", fatal=True)
        for text in (
            "Interface not found",
            "Failed to start TcpStreamServer",
            "Failed to resolve local IP address",
            "Local IP Address Error",
        )
    ),
    *_each(
        "bad_argument",
        "contains custom code which must be executed",
        "does not recognize this architecture",
        "  Value error, ",
        vagueness=GENERAL,
    ),
    *(
        Signature(f"validation error{s} for", "bad_argument", also=kind, vagueness=HEADING)
        for s in ("", "s")
        for kind in ("Config", "LlmArgs")
    ),
    Signature("manifest unknown", "image_missing"),
    Signature("ErrImage", "image_missing", also="Pull"),
    *_each(
        "kernel_fault",
        "CUDA_ERROR_ILLEGAL_ADDRESS",
        "illegal memory access",
        "no kernel image is available",
    ),
    *_each(
        "shared_cache_race", "Stale file handle", "Lock acquisition failed", "File already exists"
    ),
    *_each(
        "bad_node",
        "pyxis: couldn't start container",
        "task_init() failed",
        "uncorrectable ECC error",
        "Error in memory profiling",
    ),
    Signature("No space left on device", "bad_node", unless="/dev/shm"),
    Signature("No space left on device", "small_shm", also="/dev/shm"),
    *_each(
        "small_shm",
        "Insufficient space in /dev/shm",
        "Error while creating shared memory segment",
        "insufficient shared memory",
        "unable to allocate shared memory",
    ),
    Signature("No module named ", "program_missing", last_words=True),
    # A container runtime lacks NVIDIA's toolkit, or its own init.
    *_each(
        "program_missing",
        "could not select device driver",
        "unresolvable CDI devices",
        "container-init binary not found",
    ),
    # Someone else holds the GPU.
    Signature("Free memory on device", "bad_node", also="is less than desired"),
    Signature("memory capacity is unbalanced", "bad_node", also="RuntimeError"),
    *_each(
        "bad_node",
        "NCCL error: unhandled cuda error",
        "Failed to infer device type",
        "RuntimeError: No accelerator (",
        "RuntimeError: No CUDA GPUs are available",
        "RuntimeError: Found no NVIDIA driver",
        "RuntimeError: The NVIDIA driver on your system is too old",
        "No GPU is visible to PyTorch",
        vagueness=GENERAL,
    ),
    *_each("port_in_use", "ddress already in use", "failed to listen on any local network"),
    Signature("port_base at", "port_in_use", also="is not available"),
    Signature("_port at ", "port_in_use", also="is not available in"),
    # SGLang logs a client that leaves as a transfer that was aborted.
    Signature("KVTransferError", "kv_transfer", fatal=True, unless="Aborted by"),
    Signature("in KVPoll", "kv_transfer", also="timed out after", fatal=True),
    Signature("Could not fetch prefill parallel info", "kv_transfer", fatal=True),
    *_each(
        "kv_transfer",
        "RuntimeError: NIXL is not available",
        "nixlBackendError",
        "NIXL transfer failure",
        "NIXL compatibility hash mismatch",
        "Failed to create NIXL backend",
        "due to KV load failure",
        "Mooncake Transfer Engine initialization failed",
        "memory registration failed",
        "Initialize MooncakeDistributedStore failed",
        "Failed to setup Mooncake",
    ),
    *_each(
        "host_oom",
        "OOMKilled",
        "oom-kill event",
        "oom_kill event",
        "is less than desired CPU memory",
        "DefaultCPUAllocator: can't allocate memory",
    ),
    Signature("Not enough host memory", "host_oom", also="Requesting"),
    Signature("watchdog timeout", "hung", also="soft=False", vagueness=GENERAL),
    Signature("TimeoutError: RPC call to", "hung", vagueness=GENERAL),
    *_each(
        "hung",
        "Timed out waiting for engine core",
        "Hang detected after",
        "Watchdog caught collective operation timeout",
        vagueness=GENERAL,
    ),
    Signature("Error adding model from discovery", "crashed", vagueness=HEADING),
    Signature("DUE TO TIME LIMIT", "time_limit"),
    # The engine is gone, whether or not the server around it follows.
    *(
        Signature(text, "crashed", fatal=True, vagueness=ECHO)
        for text in (
            "engine core exited unexpectedly",
            "died unexpectedly (exit code",
            "Received sigquit from a child process",
            "It usually means one child failed",
        )
    ),
)

# A Python exception's own line, after whatever a logger puts before it.
_EXCEPTION = re.compile(r"(?:^|[\s\]):])((?:\w+\.)*\w*(?:Error|Exception)(?:: \S.*|$))")
# Exceptions that only follow from another.
_ECHOES = (
    *("Engine core initialization failed", "WorkerProc initialization failed", "EngineDeadError"),
    *("scheduler died during initialization", "Executor worker returned error"),
    *("CancelledError", "EOFError", "BrokenPipeError", "Connection reset", "Connection closed"),
    *("WARNING", "Warning"),
)
# The log of our own polling, which goes on however dead a server is.
_POLL = re.compile(rb"/(?:health|workers|v1/chat/completions|v1/models)\b|http response sent")
_COUNT = re.compile(rb"(?<![\w./:-])(?:\d+(?:\.\d+)?%|\d+(?:/| of )\d+(?![\w./:-]))")


def exceptions(lines: Iterable[str]) -> list[str]:
    """The lines that may name the cause of a crash that no signature knows, each once."""
    found: dict[str, str] = {}
    for line in lines:
        if (match := _EXCEPTION.search(line)) and not any(echo in line for echo in _ECHOES):
            found.setdefault(match[1], line)
    return list(found.values())


def is_progress(output: bytes) -> bool:
    return any(line.strip() and not _POLL.search(line) for line in output.splitlines())


def advance_in(output: bytes) -> bytes | None:
    """The last count of a progress bar, such as `12/163` or `40%`."""
    lines = (line for line in output.splitlines() if not _POLL.search(line))
    counts = [count for line in lines for count in _COUNT.findall(line)[:1]]
    return counts[-1] if counts else None
