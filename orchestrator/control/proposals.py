"""`init`: from a model, some GPUs and a load to a recipe that searches among what fits."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from infersweep.backends.base import BackendError
from infersweep.backends.errors import swallowing
from infersweep.orchestrator.control import arguments
from infersweep.orchestrator.control.arguments import Source, StrPath
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest
from infersweep.orchestrator.model.metrics import ATTAINMENT
from infersweep.orchestrator.planning.drafts import Draft
from infersweep.orchestrator.planning.fitting.proposal import NO_PREFIX_CACHE, ROUTERS, proposal
from infersweep.orchestrator.planning.fitting.sources import PATIENTLY, checkpoint_of, gpu_of
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import outline_sweep
from infersweep.orchestrator.recipe.cluster import Cluster, LocalCluster, load_cluster
from infersweep.orchestrator.runs.logs import count
from infersweep.orchestrator.sizing.candidates import (
    Requirements,
    can_serve,
    candidates,
    sizes_within,
)
from infersweep.orchestrator.sizing.fit import Fit
from infersweep.orchestrator.sizing.hardware import GPU_TYPES
from infersweep.orchestrator.sizing.weights import Checkpoint
from infersweep.runners.engines import ENGINES
from infersweep.runners.launch import Parallelism

# So long a point of a trace lasts: the least that InferenceX's scenario takes as valid.
TRACE_DURATION = "15m"
MOST_GPUS = 4096


def init(
    model: StrPath,
    *,
    cluster: Source | None = None,
    gpus: int | None = None,
    isl: int | None = None,
    osl: int | None = None,
    target: str | Iterable[str] = (),
    trace: StrPath | None = None,
    engine: str = "vllm",
    image: str | None = None,
) -> str:
    """The text of a recipe that searches the servers worth trying on at most so many GPUs.

    `model` is a hub id or a folder, of which only the config and the weights' headers are read. The
    load has `isl` tokens in and `osl` out, or is a `trace`. `gpus` defaults to this machine's.

    Raises `InputError` if the config or the GPU is unknown, or the model does not fit.
    """
    source = None if cluster is None else arguments.source(cluster)
    profile, limits = load_cluster(source), arguments.several(target)
    if any(each.load_class for each in arguments.targets(limits)):
        raise refuse(
            Where("--target"), "the recipe has one load; name a plain latency, like p99_ttft"
        )
    if any(each.metric == ATTAINMENT for each in arguments.targets(limits)):
        raise refuse(Where("--target"), f"{ATTAINMENT} needs a `goodput`; name a latency instead")
    if (engine := engine.lower()) not in ROUTERS:
        raise refuse(Where("--engine"), f"`{engine}` is not known; {suggest(engine, ROUTERS)}")
    name, budget = _model_name(os.fspath(model), profile), _budget(gpus, profile)
    if not (gpu := gpu_of(profile.hardware, profile)):
        fix = f"set the profile's `hardware` to one of {', '.join(GPU_TYPES)}, or add `gpu_types`"
        raise refuse(Where("--cluster"), f"`{profile.hardware}` is no known GPU; {fix}")
    found = _checkpoint(name, profile)
    head: dict[str, Any] = {
        **{"version": 1, "name": re.sub(r"[^\w.-]+", "-", Path(name).name.lower()), "model": name},
        **{"engine": engine, **({"image": image} if image else {})},
        **({} if trace else {"args": dict(NO_PREFIX_CACHE[engine])}),
        "workloads": {"load": _workload(isl, osl, trace)},
        **({"target": limits if limits[1:] else limits[0]} if limits else {}),
    }
    draft = _within_its_context(head, source, found)
    demand, reuse = draft.demand, draft.sized.reuse
    lengths = (reuse.isl, reuse.osl) if reuse else (demand.isl or 1, demand.osl or 1)
    need = Requirements(
        *(budget, profile.gpus_per_node or budget, *lengths),
        reuse=reuse.possible if reuse else 0,
        targets=arguments.targets(limits),
        keeps_experts_whole=engine == "trtllm",
    )

    def fit(sizes: Parallelism) -> Fit:
        use = ENGINES[engine].memory({"enable-dp-attention": sizes.dp > 1})
        return Fit(found, gpu, sizes, use, demand.context or 0)

    def fitting(need: Requirements) -> list[Fit]:
        return list(
            filter(can_serve, map(fit, sizes_within(need, bool(found.architecture.experts))))
        )

    if not (fits := fitting(need)):
        larger = fitting(replace(need, gpus=MOST_GPUS, gpus_per_node=profile.gpus_per_node or 8))
        fix = f"it takes {larger[0].sizes.gpus}" if larger else "use a smaller or quantized model"
        message = f"{name} and its cache do not fit on {count(budget, 'GPU')} of {profile.hardware}"
        raise refuse(Where("--gpus"), f"{message}; {fix}")
    return proposal(
        head,
        candidates(fits, need),
        list(_remarks(fits, budget, profile, image or profile.python_of(engine))),
    )


def _model_name(typed: str, cluster: Cluster) -> str:
    """A path is made absolute, since the recipe may be saved anywhere."""
    path = Path(typed.removesuffix("/config.json")).expanduser()
    is_a_path = typed.startswith(("/", ".", "~")) or (path / "config.json").is_file()
    return str(path.resolve()) if is_a_path and typed not in cluster.models else typed.strip()


def _budget(gpus: int | None, cluster: Cluster) -> int:
    """No more than a job can have."""
    most = 0
    if isinstance(cluster, LocalCluster):
        with swallowing(BackendError, doing="counting this machine's GPUs"):
            most = len(cluster.devices())
        gpus = most if gpus is None else gpus
    elif cluster.gpus_per_node:
        most = (cluster.most_nodes or 0) * cluster.gpus_per_node
    if not gpus or gpus < 0:
        raise refuse(Where("--gpus"), "give the most GPUs that one server may have, such as 8")
    return min(gpus, most or MOST_GPUS)


def _checkpoint(name: str, cluster: Cluster) -> Checkpoint:
    if not (found := checkpoint_of(name, cluster, patience=PATIENTLY)):
        fix = "check the name and HF_TOKEN, or give a folder that has the file"
        raise refuse(Where(name), f"its config.json is out of reach, or is no JSON; {fix}")
    if not found.architecture.is_readable:
        raise refuse(Where(name), "its config is of an unknown form; write the recipe by hand")
    return found


def _workload(isl: int | None, osl: int | None, trace: StrPath | None) -> dict[str, Any]:
    if trace is None:
        if not (isl and osl and min(isl, osl) > 0):
            message = "give a request's tokens in and out, as in --isl 1024 --osl 256, or a --trace"
            raise refuse(Where("--isl"), message)
        return {"type": "fixed", "isl": isl, "osl": osl}
    if isl or osl:
        raise refuse(Where("--trace"), "has its own lengths; leave out --isl and --osl")
    if not (path := Path(trace).expanduser().resolve()).exists():
        raise refuse(Where("--trace"), f"there is no {path}; check the path")
    return {"type": "replay", "trace": str(path), "duration": TRACE_DURATION}


def _within_its_context(head: dict[str, Any], cluster: Any, model: Checkpoint) -> Draft:
    """A draft of the load. A trace that is longer than the model's context is cut to that."""
    recipe = {**head, "topologies": [{"shape": "agg", "concurrency": 1}]}
    (draft,) = outline_sweep(SweepOptions([recipe], cluster)).drafts
    workload, longest = head["workloads"]["load"], model.architecture.longest_context
    is_cut = "max_context" in workload
    needed = (draft.demand.least_context if is_cut else draft.demand.context) or 0
    if not longest or needed <= longest:
        return draft
    if "trace" in workload and not is_cut:
        workload["max_context"] = longest
        return _within_its_context(head, cluster, model)
    message = f"a request takes up to {needed:,} tokens, and the model has {longest:,}; shorten it"
    raise refuse(Where("--trace" if is_cut else "--isl"), message)


def _remarks(fits: Sequence[Fit], gpus: int, cluster: Cluster, home: str | None) -> Iterator[str]:
    """`home` is the engine's image or its interpreter."""
    least = fits[0]
    yield (
        f"For at most {count(gpus, 'GPU')} of {cluster.hardware}. The least that fits is "
        f"{least.sizes}, with {least.weights_gib:,.1f} GiB of weights on each GPU."
    )
    yield "The sizes and ranges are predicted. Only what the search measures is an answer."
    if least.unknown:
        yield f"Some may not start, since {least.unknown}."
    if not home and cluster.runs_images:
        yield "Add an `image`, unless the engine is installed where the jobs run."
