"""The aiperf command for one point."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from infersweep.runners.clients import client, traces
from infersweep.runners.drivers import open_loop, standby
from infersweep.runners.loads import FixedLoad, ReplayLoad, Target, files_of, planned_requests
from infersweep.runners.pace import Pace

SCENARIO = "inferencex-agentx-mvp"
SCENARIO_SECONDS = 900
SCENARIO_STARTS = (0.25, 0.75)  # InferenceX's; the scenario's own are 0 and 1.
REPLAY_SEED = 42  # InferenceX's
WEKA_DATASETS = "semianalysis_cc_traces_weka"
RECORDS = "profile_export.jsonl"
SETUP_SECONDS = "1800"  # A large trace takes longer to prepare than aiperf allows by default.
LAST_SCRAPE_SECONDS = "0.2"  # How long the server has to count its last request; by default 2.
STAGED_TOKENIZER = "infersweep/tokenizer"


def driver(
    load: FixedLoad | ReplayLoad,
    key_variable: str | None,
    tokenizer: str,
    trust_remote_code: bool,
    tmp: Path,
    datasets: Path | None = None,
) -> client.Driver:
    """`datasets` is a folder of this job's own, beside which a trace's prompts are kept."""
    env = {
        **client.environment(key_variable),
        "INFERSWEEP_REMOTE_CODE": "1" if trust_remote_code else "",
        "AIPERF_DATASET_CONFIGURATION_TIMEOUT": SETUP_SECONDS,
        "AIPERF_SERVICE_PROFILE_CONFIGURE_TIMEOUT": SETUP_SECONDS,
        "AIPERF_GPU_DEFAULT_DCGM_ENDPOINTS": "[]",  # It would probe two ports of localhost too.
        "AIPERF_DATASET_MMAP_BASE_PATH": str(datasets or tmp),
        "AIPERF_DATASET_MMAP_CACHE_DIR": str(datasets.parent if datasets else tmp / "datasets"),
        "AIPERF_SERVER_METRICS_COLLECTION_FLUSH_PERIOD": LAST_SCRAPE_SECONDS,
    }
    fixed = isinstance(load, FixedLoad)
    if isinstance(load, ReplayLoad) and load.cache_bust == "point":
        env["INFERSWEEP_MARKERS"] = "shared"
    if load.precision:
        env[standby.MAY_STOP] = "1"
    if Path(tokenizer).is_absolute():
        env["HF_HUB_CACHE"] = str(tmp / "hub")
        if fixed or files_of(load):
            env["HF_HUB_OFFLINE"] = "1"
    preparation = {
        "tokenizer": _name(tokenizer),
        "skip_prefetch": fixed and "HF_HUB_OFFLINE" not in env,
    }
    return client.Driver("aiperf", {**env, **load.env}, preparation)


def _name(tokenizer: str) -> str:
    return STAGED_TOKENIZER if Path(tokenizer).is_absolute() else tokenizer


def arguments(
    target: Target, load: FixedLoad | ReplayLoad, pace: Pace, seed: int, run: Path, out: Path
) -> tuple[str, ...]:
    options: list[Any] = [
        *("--model", target.model, "--tokenizer", _name(target.tokenizer), "--url", target.url),
        *("--endpoint-type", "chat", "--streaming", "--use-server-token-count"),
        *(*_pace(load, pace, seed), "--random-seed", seed),
        *("--request-timeout-seconds", target.request_timeout),
        *("--ui-type", "none", "--artifact-dir", out),
    ]
    options += (
        ["--gpu-telemetry", *target.power_urls] if target.power_urls else ["--no-gpu-telemetry"]
    )
    if target.trust_remote_code:
        options.append("--tokenizer-trust-remote-code")
    if target.session_header:
        options += ["--session-header", target.session_header]
    if target.counts_chunks and "--per-chunk-usage" not in load.args:
        options.append("--per-chunk-usage")
    if load.body:
        options += ["--extra-inputs", json.dumps(load.body, sort_keys=True)]
    if target.metrics_urls:
        options += ["--server-metrics", *target.metrics_urls]
    else:
        options.append("--no-server-metrics")
    if isinstance(load, FixedLoad):
        options += _fixed(load, pace)
    else:
        options += _replay(load, pace, run)
    return "profile", *map(str, options), *load.args


def _pace(load: FixedLoad | ReplayLoad, pace: Pace, seed: int) -> Iterator[Any]:
    if pace.concurrency:
        yield from ("--concurrency", pace.concurrency)
    if rate := pace.request_rate:
        yield from ("--request-rate", rate)
    if pace.is_open:
        count = planned_requests(load, pace)
        arrivals = {"count": count, "rate": rate, "burstiness": load.burstiness, "seed": seed}
        yield from (open_loop.OPTION, json.dumps(arrivals if rate else {"speed": pace.speed}))
    elif rate and load.burstiness is None:
        yield from ("--arrival-pattern", "constant")
    elif rate and load.burstiness != 1:
        yield from ("--arrival-smoothness", load.burstiness)


def _warmup(load: FixedLoad | ReplayLoad, pace: Pace) -> tuple[int, list[Any]]:
    """Its requests, and its flags. An open loop warms up with a user for each request a second."""
    users = math.ceil(pace.level)
    count = load.warmup_per_user * users
    flags: list[Any] = ["--warmup-request-count", count]
    if pace.is_open:
        flags += ["--warmup-concurrency", users, "--warmup-request-rate", max(20, 2 * users)]
    return count, flags if count else []


def _fixed(load: FixedLoad, pace: Pace) -> Iterator[Any]:
    requests, (warmup, warming) = planned_requests(load, pace), _warmup(load, pace)
    yield from ("--isl", load.isl, "--osl", load.osl)
    if requests:
        yield from ("--request-count", requests)
    else:  # The prompts go round, and a marker keeps each use of one out of the cache.
        yield from ("--benchmark-duration", load.duration, "--cache-bust", "first_turn_prefix")
        requests = load.requests_per_user * math.ceil(pace.level)
    # One pass over as many prompts as there are requests, so that none is sent twice.
    yield from ("--num-dataset-entries", requests + warmup)
    yield from ("--dataset-sampling-strategy", "sequential", *warming)
    if load.prefix_length:
        yield from ("--shared-system-prompt-length", load.prefix_length)
    if load.range_ratio < 1:
        yield from ("--random-range-ratio", load.range_ratio, "--random-corpus-style", "sglang")
    else:
        yield from ("--isl-stddev", 0, "--osl-stddev", 0)


def _replay(load: ReplayLoad, pace: Pace, run: Path) -> Iterator[Any]:
    if load.files:
        yield from ("--input-file", load.files.given_in(run))
        yield from ("--custom-dataset-type", f"{load.source}_trace")
    else:
        yield from ("--public-dataset", load.source)
    if load.scenario:
        yield from ("--scenario", load.scenario)
        if load.files or (load.duration or 0) < SCENARIO_SECONDS:
            yield "--unsafe-override"  # The summary then says that it is no valid submission.
        for end, ratio in zip(("min", "max"), load.starts or (), strict=False):
            if (flag := f"--trajectory-start-{end}-ratio") not in load.args:
                yield from (flag, ratio)
    else:
        # With no system prompt, the marker opens the first turn.
        marker = "none" if load.cache_bust == "none" else "system_prefix"
        yield from (
            "--fixed-schedule" if pace.speed else "--no-fixed-schedule",
            "--cache-bust",
            marker,
        )
    if not pace.speed:  # or else it plays all of its excerpt
        yield from (*_end(load, pace), *_warmup(load, pace)[1])
    if not load.think_time:
        yield "--ignore-trace-delays"
    if load.max_osl:
        yield from ("--synthesis-max-osl", load.max_osl)
    if load.max_context and is_agentic(load.source):
        yield from ("--max-context-length", load.max_context)


def _end(load: ReplayLoad, pace: Pace) -> Iterator[Any]:
    if requests := planned_requests(load, pace):
        yield from ("--request-count", requests)
        return
    if load.duration:
        yield from ("--benchmark-duration", load.duration)
    if load.conversations:
        yield from ("--num-conversations", max(load.conversations, pace.concurrency or 0))


def is_agentic(source: str) -> bool:
    return source == "weka" or source.startswith(WEKA_DATASETS)


def block_size(args: Sequence[str], loader: str = "mooncake") -> int:
    """The tokens that one of a trace's hash_ids stands for."""
    typed = (b for a, b in itertools.pairwise(args) if a.endswith("-block-size") and b.isdecimal())
    return int(next(typed, traces.BAILIAN_BLOCK if loader == "bailian" else traces.MOONCAKE_BLOCK))


def stage_tokenizer(folder: Path, tmp: Path) -> None:
    """Make a local tokenizer look like a cached download.

    aiperf's trace converters run offline, where it hands even a path to the hub's client.
    """
    repository = tmp / "hub" / f"models--{STAGED_TOKENIZER.replace('/', '--')}"
    revision = "0" * 40
    snapshot = repository / "snapshots" / revision
    snapshot.mkdir(parents=True)
    for file in folder.iterdir():
        (snapshot / file.name).symlink_to(file)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(revision)
