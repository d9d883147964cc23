"""The aiperf command for one point."""

import itertools
import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.runners.clients import client, traces
from infersweep.runners.clients.aiperf import scripts
from infersweep.runners.drivers import mixes, open_loop, window
from infersweep.runners.loads import (
    USUAL_PRECISION,
    Benchmark,
    Destination,
    FixedLoad,
    MixLoad,
    ReplayLoad,
    answer_length,
    busy_users,
    has_a_window,
    parts_of,
    planned_requests,
    trace_in,
)
from infersweep.runners.pace import Pace

SCENARIO = "inferencex-agentx-mvp"
SCENARIO_SECONDS = 900
SCENARIO_STARTS = (0.25, 0.75)  # InferenceX's; the scenario's own are 0 and 1.
REPLAY_SEED = 42  # InferenceX's
WEKA_DATASETS = "semianalysis_cc_traces_weka"
RECORDS = "profile_export.jsonl"
SETUP_SECONDS = "1800"  # A large trace takes longer to prepare than aiperf allows by default.
# How long the server has to count its last request; by default 2. A staggered load cancels that.
LAST_SCRAPE_SECONDS = {"staggered": "0", "together": "0.2"}
# Engines close a connection that has been idle for 5 s, and a request that meets that is lost.
KEEPALIVE_SECONDS = "2"
STAGED_TOKENIZER = "infersweep/tokenizer"
# The fewest rounds after which a point may end. Users who start together take longer to even out.
LEAST_ROUNDS = {"staggered": 2, "together": 10}
# The fewest requests: of any point, and of one that has a `precision` or a rate.
LEAST_REQUESTS, LEAST_PRECISE = 4, 50


def driver(
    load: Benchmark, destination: Destination, tmp: Path, datasets: Path | None = None
) -> client.Driver:
    """`datasets` is a folder of this job's own, beside which a trace's prompts are kept."""
    env = {
        **client.environment(destination),
        "INFERSWEEP_REMOTE_CODE": "1" if destination.trust_remote_code else "",
        "AIPERF_DATASET_CONFIGURATION_TIMEOUT": SETUP_SECONDS,
        "AIPERF_SERVICE_PROFILE_CONFIGURE_TIMEOUT": SETUP_SECONDS,
        "AIPERF_HTTP_CONNECTION_LIMIT": "65000",  # Users past its own 2,500 would wait unseen.
        "AIPERF_HTTP_KEEPALIVE_TIMEOUT": KEEPALIVE_SECONDS,
        "AIPERF_GPU_DEFAULT_DCGM_ENDPOINTS": "[]",  # It would probe two ports of localhost too.
        "AIPERF_DATASET_MMAP_BASE_PATH": str(datasets or tmp),
        "AIPERF_DATASET_MMAP_CACHE_DIR": str(datasets.parent if datasets else tmp / "datasets"),
        "AIPERF_SERVER_METRICS_COLLECTION_FLUSH_PERIOD": LAST_SCRAPE_SECONDS[load.start],
    }
    trace, tokenizer = trace_in(load), destination.tokenizer
    made_up = [part for part in parts_of(load) if isinstance(part, FixedLoad)]
    if trace and trace.cache_bust == "point":
        env["INFERSWEEP_MARKERS"] = "shared"
    if Path(tokenizer).is_absolute():
        env["HF_HUB_CACHE"] = str(tmp / "hub")
        if not trace or trace.files:
            env["HF_HUB_OFFLINE"] = "1"
    has_its_prefix = not scripts.has_one(load) and any(part.prefix_length for part in made_up)
    preparation = {
        "name": _name(tokenizer),
        "skip_prefetch": not trace and "HF_HUB_OFFLINE" not in env,
        "fixed": bool(made_up),
        "builds": bool(load.args or trace or has_its_prefix),
    }
    return client.Driver("aiperf", {**env, **load.env}, preparation)


def _name(tokenizer: str) -> str:
    return STAGED_TOKENIZER if Path(tokenizer).is_absolute() else tokenizer


def arguments(
    destination: Destination,
    load: Benchmark,
    pace: Pace,
    seed: int,
    run: Path,
    out: Path,
) -> tuple[str, ...]:
    options: list[Any] = [
        *(
            "--model",
            destination.model,
            "--tokenizer",
            _name(destination.tokenizer),
            "--url",
            destination.url,
        ),
        *("--endpoint-type", "chat", "--streaming", "--use-server-token-count"),
        *(*_pace(load, pace, seed), "--random-seed", REPLAY_SEED if trace_in(load) else seed),
        *("--request-timeout-seconds", destination.request_timeout),
        *("--ui-type", "none", "--artifact-dir", out),
    ]
    options += (
        ["--gpu-telemetry", *destination.power_urls]
        if destination.power_urls
        else ["--no-gpu-telemetry"]
    )
    if destination.trust_remote_code:
        options.append("--tokenizer-trust-remote-code")
    if destination.session_header:
        options += ["--session-header", destination.session_header]
    if destination.counts_chunks and "--per-chunk-usage" not in load.args:
        options.append("--per-chunk-usage")
    if load.body:
        options += ["--extra-inputs", json.dumps(load.body, sort_keys=True)]
    if destination.metrics_urls:
        options += ["--server-metrics", *destination.metrics_urls]
    else:
        options.append("--no-server-metrics")
    if scripts.has_one(load):
        named = replace(destination, tokenizer=_name(destination.tokenizer))
        options += [mixes.OPTION, scripts.as_json(named, load, pace, seed, run)]
        options += _scripted(load, pace, run)
    elif isinstance(load, FixedLoad):
        options += _fixed(load, pace)
    elif isinstance(load, ReplayLoad):
        options += _replay(load, run)
        if not pace.speed:  # or else it plays all of its excerpt
            options += (*_end(load, pace), *_warmup(load, pace)[1])
    if has_a_window(load, pace) or load.precision:
        options += [window.OPTION, json.dumps(_window(destination, load, pace))]
    return "profile", *map(str, options), *load.args


def _pace(load: Benchmark, pace: Pace, seed: int) -> Iterator[Any]:
    if pace.concurrency:
        yield from ("--concurrency", pace.concurrency)
    if rate := pace.request_rate:
        yield from ("--request-rate", rate)
    if pace.is_open:
        count = planned_requests(load, pace)
        arrivals = {"count": count, "rate": rate, "burstiness": load.burstiness, "seed": seed}
        arrivals["endless"] = load.is_staggered
        stamps = {"speed": pace.speed, "trimmed": load.is_staggered}
        yield from (open_loop.OPTION, json.dumps(arrivals if rate else stamps))
    elif rate and load.burstiness is None:
        yield from ("--arrival-pattern", "constant")
    elif rate and load.burstiness != 1:
        yield from ("--arrival-smoothness", load.burstiness)


def _window(destination: Destination, load: Benchmark, pace: Pace) -> dict[str, Any]:
    """The settings of `drivers/aiperf_window.py`, which takes the length from aiperf's options."""
    users, osl = pace.concurrency or 0, answer_length(load)
    plan: dict[str, Any] = {"users": users, "patience": destination.point_timeout / 2}
    if load.is_staggered and users:
        # A first answer that was cut is no sample. Only a lone user's is whole.
        plan["warmup"] = users * max(load.warmup_per_user, users > 1)
        plan["settles"] = bool(osl)  # Among unlike requests, slow ones show no slow start.
    elif load.is_staggered:
        plan["filling"] = (planned_requests(load, pace) or 0) / pace.level
    if scripts.warms_each_class(load, pace):
        plan["classes"] = len(parts_of(load))
    if isinstance(load, FixedLoad) and load.conversation_turns > 1:
        plan["turns"] = load.conversation_turns
    if load.elastic or load.precision:
        plan |= {"least": _least(load, pace), "elastic": load.elastic}
    judge: dict[str, Any] = {
        "users": busy_users(load, pace),
        "rate": pace.request_rate if pace.is_open else None,
        "precision": load.precision or USUAL_PRECISION,
        "targets": destination.targets.get("", {}),
        "goodput": load.goodput,
        "strict": bool(load.precision),
    }
    if isinstance(load, MixLoad):
        judge["classes"] = [
            {"targets": destination.targets.get(each.name, {}), "goodput": each.load.goodput}
            for each in load.classes
        ]
    # Conversations are not spaced: their short prompts would then never share a step, and flatter.
    is_even = bool(osl) and (not isinstance(load, FixedLoad) or load.range_ratio == 1)
    return {
        "staggered": load.is_staggered,
        "trace": load is trace_in(load) and load.is_staggered,
        "even": is_even and load.is_staggered and busy_users(load, pace) > 1,
        "osl": None if scripts.has_one(load) else osl,
        "has_grace": "--benchmark-grace-period" in load.args,
        # A request that is dropped between prefill and decode may keep its KV cache for minutes.
        "drains_for": destination.request_timeout if destination.disaggregated else 0,
        "plan": plan,
        "judge": judge,
    }


def _least(load: Benchmark, pace: Pace) -> int:
    """The fewest requests with which a point may end early."""
    counts = [LEAST_PRECISE if load.precision or pace.request_rate else LEAST_REQUESTS]
    counts += [LEAST_ROUNDS[load.start] * (pace.concurrency or 0), load.tail_requests]
    if pace.is_open and load.elastic:  # An overload takes this long to show.
        counts.append(round(open_loop.LEAST_PART * (planned_requests(load, pace) or 0)))
    return max(counts)


def _warmup(load: Benchmark, pace: Pace) -> tuple[int, list[Any]]:
    """Its requests, and its flags. An open loop warms up with a user for each request a second.

    Staggered users have no flags for it, since their warm-up flows into their measurement.
    """
    users = math.ceil(pace.level)
    if load.is_staggered and not pace.is_open:
        return (load.warmup_per_user + 3) * users, []  # with those around its window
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


def _scripted(load: Benchmark, pace: Pace, run: Path) -> Iterator[Any]:
    """aiperf's own data set is the mix's trace, or else one prompt that is never sent."""
    if trace := trace_in(load):
        yield from _replay(trace, run)
    else:
        yield from ("--num-dataset-entries", 1, "--isl", 1, "--isl-stddev", 0)
    yield from (*_end(load, pace), *_warmup(load, pace)[1])


def _marker(load: ReplayLoad) -> str:
    """Where the marker that defeats the cache goes.

    With no system prompt, it opens the first turn.
    """
    return "none" if load.cache_bust == "none" else "system_prefix"


def _replay(load: ReplayLoad, run: Path) -> Iterator[Any]:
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
        yield "--fixed-schedule" if load.stamped else "--no-fixed-schedule"
        yield from ("--cache-bust", _marker(load))
    if not load.think_time:
        yield "--ignore-trace-delays"
    if load.max_osl:
        yield from ("--synthesis-max-osl", load.max_osl)
    if load.max_context and is_agentic(load.source):
        yield from ("--max-context-length", load.max_context)


def _end(load: Benchmark, pace: Pace) -> Iterator[Any]:
    if requests := planned_requests(load, pace):
        yield from ("--request-count", requests)
        return
    if load.duration:
        yield from ("--benchmark-duration", load.duration)
    if isinstance(load, ReplayLoad) and load.conversations:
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
