"""Writes the recipe that `init` proposes."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from infersweep.orchestrator.planning.recipe_text import as_yaml
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.sizing.candidates import Layout
from infersweep.runners.launch import Parallelism

# For each engine: the router that comes from its own project, and how its prefix cache is put off.
ROUTERS = {"vllm": "vllm", "sglang": "sglang", "trtllm": "dynamo"}
NO_PREFIX_CACHE: Mapping[str, Mapping[str, Any]] = {
    "vllm": {"enable-prefix-caching": False},
    "sglang": {"disable-radix-cache": True},
    "trtllm": {"kv_cache_config": {"enable_block_reuse": False}},
}
_WHY = {
    ("tp", False): "Tensor parallel: more GPUs answer faster, and fewer usually give more each.",
    ("tp", True): "The same with whole experts on each GPU, which pays under a heavy load.",
    ("dp", True): "Data-parallel attention: no GPU copies another's cache, so the most users fit.",
}
_WHY_APART = "Prefill apart: no answer waits for others' prompts. The search picks the split."


def proposal(head: Mapping[str, Any], found: Sequence[Layout], remarks: Sequence[str]) -> str:
    """`head` has the keys of the recipe that do not follow from the candidates."""
    apart = [each for each in found if each.prefill]
    keys = {**head, **({"router": ROUTERS[head["engine"]]} if apart else {}), "search": "best"}
    lines = [*_aggregated([each for each in found if not each.prefill])]
    lines += [f"# {_WHY_APART}", *map(_disaggregated, apart)] if apart else []
    comments = "".join(f"# {one_line(remark)}\n" for remark in remarks)
    return f"{comments}{as_yaml(keys)}topologies:\n" + "".join(f"  {line}\n" for line in lines)


def _aggregated(found: Sequence[Layout]) -> Iterator[str]:
    for (key, has_ep), why in _WHY.items():
        if own := [each for each in found if _form(each.sizes) == (key, has_ep)]:
            sizes, users = [each.sizes.gpus for each in own], max(each.users for each in own)
            size = f"matrix: {{{key}: {sizes}}}" if sizes[1:] else f"{key}: {sizes[0]}"
            yield f"# {why}"
            yield f"- {{shape: agg, {size}{', ep: true' * has_ep}, concurrency: 1..{users}}}"


def _disaggregated(found: Layout) -> str:
    assert found.prefill
    shapes = list(itertools.starmap("{}p{}d".format, found.splits))
    shape = f"matrix: {{shape: [{', '.join(shapes)}]}}" if shapes[1:] else f"shape: {shapes[0]}"
    workers = f"prefill: {_sizes(found.prefill)}, decode: {_sizes(found.sizes)}"
    return f"- {{{workers}, concurrency: 1..{found.users}, {shape}}}"


def _form(sizes: Parallelism) -> tuple[str, bool]:
    return "dp" if sizes.dp > 1 else "tp", sizes.ep > 1


def _sizes(sizes: Parallelism) -> str:
    key, has_ep = _form(sizes)
    return f"{{{key}: {sizes.gpus}{', ep: true' * has_ep}}}"
