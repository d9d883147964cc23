"""An srt-slurm `benchmark` as a workload or a twin, and its `profiling`."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from infersweep.orchestrator.foreign.reader import Reader, located, rewritten
from infersweep.orchestrator.foreign.srt_workers import environment
from infersweep.orchestrator.inputs.document import Text
from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.model.plan import StepRange
from infersweep.runners.profilers import NSYS, TOOLS

AGENTIC_DATASET = "semianalysis_cc_traces_weka_062126"
GSM8K = {"tasks": ["inferencex-gsm8k"], "min_score": "0.90"}
TASKS = {
    "gsm8k": "inferencex-gsm8k",
    "lm-eval": "inferencex-gsm8k",
    "mmlu": "mmlu_generative",
    "gpqa": "gpqa_diamond_cot_zeroshot",
    "aime": "aime25",
}
# What InferenceX's wrapper script reads to find its way about, and nothing here needs.
_PLUMBING = (
    *("INFMAX_CONTAINER_WORKSPACE", "RESULT_DIR", "PORT", "IS_MULTINODE", "FRAMEWORK", "PRECISION"),
    *("MODEL", "MODEL_PREFIX", "SERVED_MODEL_NAME", "TP"),
)
_CLIENT_VARIABLES = ("AIPERF_HTTP_", "AIPERF_SERVER_METRICS_COLLECTION_", "AIPERF_DATASET_WEKA_")
_STAND_IN = {"type": "fixed", "isl": 1024, "osl": 1024}
_BY_TIME = "nsys-time"


@dataclass
class Benchmark:
    name: str
    workload: dict[str, Any]
    concurrency: Any = None
    eval: dict[str, Any] | None = None
    missing: dict[str, str] = field(default_factory=dict)
    request_rate: Any = None


def benchmark(reader: Reader) -> Benchmark:
    kind = reader.text("benchmark.type", "manual")
    if kind == "sa-bench":
        found = _fixed(reader)
    elif kind in TASKS:
        found = _accuracy(reader, kind)
    elif kind == "custom" and "agentic_srt.sh" in str(reader.peek("benchmark.command")):
        found = _agentic(reader)
    elif kind == "trace-replay":
        trace = reader.required("benchmark.trace_file")
        found = Benchmark(
            "replay", {"type": "replay", "trace": trace, "format": "mooncake", "start": "together"}
        )
    else:
        found = Benchmark("unknown", _STAND_IN)
        found.missing["workload"] = f"the `{kind}` benchmark has no counterpart; write a workload"
    if typed := reader.take("benchmark.concurrencies"):
        found.concurrency = (
            rewritten(typed, typed.replace("x", ",")) if isinstance(typed, Text) else typed
        )
    if not (found.concurrency or found.request_rate):
        found.concurrency = 1
        found.missing["concurrency"] = "the recipe names no concurrency; give --concurrency"
    return found


def fixed_name(isl: str, osl: str) -> str:
    """Such as 8k1k."""
    if all(length.isdecimal() and int(length) % 1024 == 0 for length in (isl, osl)):
        return f"{int(isl) // 1024}k{int(osl) // 1024}k"
    return f"{isl}-{osl}"


def _fixed(reader: Reader) -> Benchmark:
    isl, osl = reader.required("benchmark.isl"), reader.required("benchmark.osl")
    reader.accept("benchmark.use_chat_template", "true")
    rate = reader.text("benchmark.req_rate", "inf")
    workload = {
        "type": "fixed",
        "isl": isl,
        "osl": osl,
        "start": "together",
        "range_ratio": reader.take("benchmark.random_range_ratio", "0.8"),
        "requests_per_user": reader.take("benchmark.num_prompts_mult"),
        "warmup_per_user": reader.take("benchmark.num_warmup_mult"),
    }
    message = (
        "sa-bench runs as aiperf, which sends text as chat and not random tokens as completions"
    )
    reader.note("not-comparable", "benchmark.type", message)
    endless = rate.lower() in ("inf", ".inf")
    return Benchmark(fixed_name(isl, osl), workload, request_rate=None if endless else rate)


def _accuracy(reader: Reader, kind: str) -> Benchmark:
    settings = {
        "tasks": [TASKS[kind]],
        "limit": reader.take("benchmark.num_examples"),
        "max_tokens": reader.take("benchmark.max_tokens"),
        "num_fewshot": reader.take("benchmark.num_shots"),
    }
    message = f"it runs in lm_eval as {TASKS[kind]}, whose prompts and scoring may differ"
    reader.note("not-comparable", "benchmark.type", message)
    return Benchmark("twin", _STAND_IN, reader.take("benchmark.num_threads", 32), settings)


def _agentic(reader: Reader) -> Benchmark:
    def variable(name: str, default: Any = None) -> Any:
        return reader.text(f"benchmark.env.{name}", default)

    reader.take("benchmark.command")
    for name in _PLUMBING:
        variable(name)
    reader.accept("benchmark.env.KV_OFFLOADING", "none")
    reader.accept("benchmark.aiperf_server_metrics", "true")
    typed = reader.peek("benchmark.env") or {}
    client = {name: variable(name) for name in typed if name.startswith(_CLIENT_VARIABLES)}
    pairs = (pair.partition(":") for pair in variable("AIPERF_EXTRA_INPUTS", "").split())
    body = {key: value for key, _, value in pairs}
    workload = {
        "type": "replay",
        "dataset": variable("WEKA_LOADER_OVERRIDE", AGENTIC_DATASET),
        "duration": variable("DURATION", "1h"),
        "start": "together",
        "max_context": variable("MAX_MODEL_LEN"),
        "body": located(body, reader.where("benchmark.env.AIPERF_EXTRA_INPUTS")) or None,
        "client_env": environment(located(client, reader.where("benchmark.env"))) or None,
    }
    # InferenceX keeps the concurrency in its master config, and repeats it in the file's name.
    stem = Path(reader.root.where.file).stem
    named = [int(n) for n in re.findall(r"(?<![a-z0-9])c(\d+)(?![a-z0-9])", stem)]
    if not (given := variable("CONC")) and named:
        message = f"the concurrency, {', '.join(map(str, named))}, is taken from the file's name"
        reader.note("assumed", "benchmark", message)
    is_copy = "eval" in re.split(r"[-_]", stem)
    return Benchmark("agentic", workload, given or named, GSM8K if is_copy else None)


def of_recipe(reader: Reader) -> Any:
    """Its settings as a native recipe's `profiling`."""
    where, tool = reader.where("profiling.type"), reader.text("profiling.type", "none").lower()
    if tool == "none":
        reader.take("profiling")
        return None
    if tool not in (*TOOLS, _BY_TIME):
        raise refuse(where, f"`{tool}` is no profiler; write none, {' or '.join(TOOLS)}")
    native = {
        "tool": NSYS if tool == _BY_TIME else tool,
        **(_steps(reader, "aggregated") or {}),
        "prefill": _steps(reader, "prefill"),
        "decode": _steps(reader, "decode"),
        "nsys_args": reader.items("profiling.extra_nsys_args") or None,
    }
    return located(native, where)


def _steps(reader: Reader, role: str) -> dict[str, int] | None:
    if not reader.peek(path := f"profiling.{role}"):
        return None
    start = reader.number(f"{path}.start_step")
    stop = reader.number(f"{path}.stop_step", start + StepRange().steps)
    if stop <= start:
        message = f"`stop_step` is not after `start_step`; raise it above {start}"
        raise refuse(reader.where(f"{path}.stop_step"), message)
    return {"start_step": start, "steps": stop - start}
