"""The script from which the driver sends what aiperf has no options for."""

import json
from dataclasses import MISSING, fields, replace
from pathlib import Path
from typing import Any

from infersweep.runners.drivers.mixes import ClassScript, LoadScript
from infersweep.runners.loads import (
    Benchmark,
    Destination,
    FixedLoad,
    MixLoad,
    ReplayLoad,
    planned_requests,
)
from infersweep.runners.pace import Pace


def has_one(load: Benchmark) -> bool:
    if isinstance(load, FixedLoad):
        return not load.is_plain or bool(load.adapters)
    return isinstance(load, MixLoad) or load.is_of_prompts


def warms_each_class(load: Benchmark, pace: Pace) -> bool:
    """Whether its window waits until each class has had a whole conversation."""
    has_a_warmup = load.is_staggered and (load.warmup_per_user or pace.concurrency != 1)
    talks = isinstance(load, FixedLoad) and load.conversation_turns > 1
    return bool(has_a_warmup) and (talks or isinstance(load, MixLoad))


def as_json(destination: Destination, load: Benchmark, pace: Pace, seed: int, run: Path) -> str:
    if isinstance(load, MixLoad):
        parts = [
            replace(_part(each.load, run), share=each.share, turns=each.turns, body=each.load.body)
            for each in load.classes
        ]
    else:
        parts = [_part(load, run)]
    script = LoadScript(
        parts=parts,
        seed=seed,
        staggered=(pace.concurrency or 0) * load.is_staggered,
        rest=load.is_staggered and not pace.request_rate,
        warms_up=warms_each_class(load, pace),
        requests=planned_requests(load, pace),
        tokenizer=destination.tokenizer,
        model=destination.model,
        adapter_prefix=destination.adapter_prefix,
    )
    return json.dumps(script, default=_unusual_fields)


def _part(load: FixedLoad | ReplayLoad, run: Path) -> ClassScript:
    if isinstance(load, FixedLoad):
        return ClassScript(
            turns=load.conversation_turns,
            pause=load.think_seconds,
            isl=load.inputs,
            osl=load.outputs,
            prefix=load.prefix_length,
            adapters=load.adapters,
        )
    if not (load.files and load.is_of_prompts):
        return ClassScript()
    return ClassScript(
        file=str(load.files.given_in(run)), lines=load.turns, cache_bust=load.cache_bust
    )


def _unusual_fields(value: Any) -> dict[str, Any]:
    """The command is shown to people, so it leaves the defaults out."""
    given = ((each, getattr(value, each.name)) for each in fields(value))
    return {f.name: own for f, own in given if f.default is MISSING or own != f.default}
