"""Synthetic acceptance in speculative decoding, as each engine spells it.

Random prompts give a draft model nothing to predict, so throughput runs pin the acceptance length
that was measured on real text. The output is then garbage, so a twin must never have one.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from infersweep.runners.launch import Args, Unsupported, Worker

CONFIG = "speculative-config"
SGLANG_LENGTH = "SGLANG_SIMULATE_ACC_LEN"
# It counts accepted draft tokens, which is one less than the acceptance length.
TRTLLM_ACCEPTED = "TLLM_SPEC_DECODE_FORCE_NUM_ACCEPTED_TOKENS"
_DRAFT_KEYS = ("num_speculative_tokens", "max_draft_len", "num_nextn_predict_layers")


def _config(args: Args) -> dict[str, Any]:
    """vLLM also takes each key as a flag of its own, after a dot."""
    whole = args.get(CONFIG)
    dotted = {f.partition(".")[2]: v for f, v in args.items() if f.startswith(f"{CONFIG}.")}
    return {**(whole if isinstance(whole, Mapping) else {}), **dotted}


def draft_length(args: Args) -> int | None:
    found = (*map(_config(args).get, _DRAFT_KEYS), args.get("speculative-num-steps"))
    return next((int(str(value)) for value in found if str(value).isdecimal()), None)


def is_on(args: Args) -> bool:
    return bool(_config(args) or args.get("speculative-algorithm") or draft_length(args))


def with_draft_length(args: Args, drafts: int) -> dict[str, Any]:
    """The flags that give a worker which speculates so many draft tokens."""
    if not (config := _config(args)):
        return {"speculative-num-steps": drafts, "speculative-num-draft-tokens": drafts + 1}
    key = next((key for key in _DRAFT_KEYS if key in config), _DRAFT_KEYS[0])
    return {f"{CONFIG}.{key}": drafts} if f"{CONFIG}.{key}" in args else {CONFIG: {key: drafts}}


def pinned_length(worker: Worker) -> float | None:
    config = _config(worker.args)
    with suppress(ValueError, TypeError):
        if length := config.get("synthetic_acceptance_length") or worker.env.get(SGLANG_LENGTH):
            return float(length) if float(length) > 0 else None
        if accepted := worker.env.get(TRTLLM_ACCEPTED):
            return round(float(accepted) + 1, 6)
    return None


def is_synthetic(key: str, value: Any) -> bool:
    """Whether a key of vLLM's config asks for synthetic acceptance."""
    return key.startswith("synthetic_") or (key, value) == ("rejection_sample_method", "synthetic")


def verified(worker: Worker) -> Worker:
    """The worker with real verification, however the synthetic kind was asked for."""

    args = {
        f: v for f, v in worker.args.items() if not is_synthetic(f.removeprefix(f"{CONFIG}."), v)
    }
    if isinstance(config := args.get(CONFIG), Mapping):
        args[CONFIG] = {key: value for key, value in config.items() if not is_synthetic(key, value)}
    hidden = ("SGLANG_SIMULATE_ACC_", TRTLLM_ACCEPTED)
    env = {name: value for name, value in worker.env.items() if not name.startswith(hidden)}
    return replace(worker, args=args, env=env)


def pinned(engine: str | None, worker: Worker, lengths: Mapping[int, float]) -> Worker:
    """The worker with the table's acceptance length, unless it drafts nothing or has its own."""
    drafts = draft_length(worker.args)
    if drafts is None or pinned_length(worker):
        return worker
    if drafts not in lengths:
        raise Unsupported(f"`acceptance` has no length for {drafts} draft tokens; add one")
    length = lengths[drafts]
    if engine == "sglang":
        env = {
            SGLANG_LENGTH: f"{length:g}",
            "SGLANG_SIMULATE_ACC_METHOD": "match-expected",
            "SGLANG_SIMULATE_ACC_TOKEN_MODE": "real-draft-token",
        }
        return replace(worker, env={**env, **worker.env})
    if engine == "trtllm":
        return replace(worker, env={**worker.env, TRTLLM_ACCEPTED: f"{length - 1:g}"})
    synthetic = {"rejection_sample_method": "synthetic", "synthetic_acceptance_length": length}
    args = {flag: value for flag, value in worker.args.items() if not flag.startswith(f"{CONFIG}.")}
    return replace(worker, args={**args, CONFIG: _config(worker.args) | synthetic})
