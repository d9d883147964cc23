"""What a dead server's log is taken to mean. The lines are worded as the engines word them."""

import pytest

from infersweep.backends.base import Exit
from infersweep.orchestrator.monitor.server.diagnosis import Diagnosis
from infersweep.runners.server.signatures import SIGNATURES

TRACEBACK = [f'  File "engine.py", line {n}, in step' for n in range(40)]
VLLM_ENDS = "RuntimeError: Engine core initialization failed. See root cause above."
SIGQUIT = "Received sigquit from a child process. It usually means the child failed."


@pytest.fixture
def diagnose(tmp_path):
    def of(lines, code=1, harmless=()):
        log, diagnosis = tmp_path / "log", Diagnosis(SIGNATURES)
        log.write_text("".join(f"{line}\n" for line in harmless))
        diagnosis.follow("agg-0", log)
        diagnosis.forgive()
        log.write_text("".join(f"{line}\n" for line in (*harmless, *lines)))
        return diagnosis.of_exits({"agg-0": Exit(code)})

    return of


CAUSES = {
    "bad_argument": [
        "  Value error, max_model_len (9999) is greater than the derived max_model_len",
        "pydantic_core._pydantic_core.ValidationError: 1 validation error for ModelConfig",
        "ValidationError: 2 validation errors for TorchLlmArgs",
        "KeyError: 'invalid tool call parser: x (chose from { a,b })'",
        "ValueError: Environment variable SGL_X was removed in SGLang 1.0; use SGLANG_X.",
        "launch_server.py: error: ambiguous option: --cuda could match --cuda-a, --cuda-b",
        "Total number of attention heads (9) must be divisible by tensor parallel size (2).",
        "ValueError: LLM got invalid argument: foo",
        "RuntimeError: Only 4 GPUs are available, but 8 are required.",
        "Exception: Interface not found: 127.0.0.1",
        "serve: error: unrecognized arguments: --fast",
    ],
    "gpu_oom": [
        "ValueError: To serve at least one request with the model's max seq len (131072)",
        "ValueError: No available memory for the cache blocks. Try increasing",
        "RuntimeError: Not enough memory. Please try to increase --mem-fraction-static.",
        "ValueError: Loaded weights leave no GPU memory for the KV cache under",
        "n1:7:7 [0] include/alloc.h:115 NCCL WARN Cuda failure 'out of memory'",
        "n1:7:7 [0] include/alloc.h:115 NCCL WARN Cuda failure 2 'out of memory'",
        "MemoryError: Memory footprint 9000000000 is more than available memory 8000000000",
        "RuntimeError: Executor creation failed due to insufficient GPU memory.",
    ],
    "bad_node": [
        "ValueError: Free memory on device cuda:0 (10.2/79.1 GiB) on startup is less than desired",
        "RuntimeError: The memory capacity is unbalanced. Some GPUs may be occupied",
        "NCCL error: unhandled cuda error",
    ],
    "model_missing": ["OSError: You are trying to access a gated repo."],
    "image_missing": ["pull failed: manifest unknown"],
    "kernel_fault": ["CUDA error: an illegal memory access was encountered"],
    "shared_cache_race": ["OSError: [Errno 116] Stale file handle"],
    "port_in_use": [
        "ValueError: nccl_port at 30001 is not available in 30 seconds.",
        "OSError: [Errno 98] Address already in use",
    ],
    "kv_transfer": ["RuntimeError: Mooncake Transfer Engine initialization failed."],
    "host_oom": ["slurmstepd: error: Detected 1 oom_kill event in StepId=7.0."],
    "crashed": ["(Worker_TP1 pid=7) ERROR [core.py:9] AttributeError: 'X' has no attribute 'y'"],
}


@pytest.mark.parametrize(("fault", "line"), [(f, x) for f, xs in CAUSES.items() for x in xs])
@pytest.mark.parametrize(("end", "code"), [(VLLM_ENDS, 1), (SIGQUIT, -9)])
def test_the_cause_is_shown_however_far_above_the_end(diagnose, fault, line, end, code):
    failure = diagnose([*TRACEBACK, line, *TRACEBACK, end], code)
    assert failure.fault == fault
    assert failure.evidence[0].endswith(line)


@pytest.mark.parametrize(
    ("vague", "fault", "line"),
    [
        ("RuntimeError: NCCL error: unhandled cuda error", "gpu_oom", CAUSES["gpu_oom"][4]),
        ("    _check_enough_kv_cache_memory(", "gpu_oom", CAUSES["gpu_oom"][0]),
        ("1 validation error for ModelConfig", "bad_argument", "  Value error, dtype is unknown"),
        (
            "1 validation error for ModelConfig",
            "model_missing",
            "  Value error, Invalid repository ID or local directory specified: '/m/x'.",
        ),
    ],
)
def test_a_vague_line_gives_way_even_to_a_later_one(diagnose, vague, fault, line):
    failure = diagnose([vague, line, *TRACEBACK])
    assert (failure.fault, failure.evidence[0]) == (fault, f"agg-0: {line}")


@pytest.mark.parametrize(
    "healthy",
    [
        "INFO Free memory on device (78.6/79.1 GiB) on startup. Desired GPU memory utilization is",
        "WARNING User-specified max_model_len (9) is greater than the derived max_model_len",
        "WARNING NIXL is not available",
        "ERROR Decode handshake failed: KVTransferError(bootstrap_room=1): Aborted by AbortReq.",
        "KVTransferError(bootstrap_room=1): Aborted by decode-side abort notification.",
    ],
)
def test_what_healthy_servers_log_names_no_fault(diagnose, healthy):
    assert diagnose([healthy, "bye"]).fault == "crashed"


def test_some_lines_count_only_among_the_last_words(diagnose):
    line = "HFValidationError: Repo id must be in the form 'repo_name'"
    assert diagnose([*TRACEBACK, line]).fault == "model_missing"
    assert diagnose([line, *TRACEBACK]).fault == "crashed"


def test_a_real_failed_transfer_is_found_behind_an_aborted_one(diagnose):
    reasons = ("Aborted by AbortReq.", "Lost connection with prefill instance")
    failure = diagnose([f"KVTransferError(bootstrap_room=1): {reason}" for reason in reasons])
    assert (failure.fault, reasons[1] in failure.evidence[0]) == ("kv_transfer", True)


@pytest.mark.parametrize("code", [-9, 137])
def test_sigkill_alone_is_no_proof_of_anything(diagnose, code):
    failure = diagnose(["loading"], code)
    assert (failure.fault, "dmesg" in failure.message) == ("crashed", True)


def test_an_engine_that_is_gone_has_crashed_whatever_the_status(diagnose):
    line = "WARNING [shutdown] MPClient: engine core exited unexpectedly; starting cleanup"
    failure = diagnose([line, *TRACEBACK], 0, harmless=["ImportError: no optional kernel"])
    assert (failure.fault, failure.evidence[0]) == ("crashed", f"agg-0: {line}")
