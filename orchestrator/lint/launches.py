"""Rules against a launch that cannot work on its cluster, or cannot be repeated."""

import itertools
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

from infersweep.backends.images import is_mutable
from infersweep.backends.slurm.profile import given
from infersweep.orchestrator.lint.subject import Found, Subject
from infersweep.orchestrator.recipe.cluster import KubernetesCluster, SlurmCluster
from infersweep.runners.engines.base import number
from infersweep.runners.launch import Role
from infersweep.runners.releases import before
from infersweep.runners.routers import dynamo

_CONTEXT_FLAGS = ("max-model-len", "context-length", "max-seq-len")
_SIZE_FLAGS = tuple(f"{kind}-parallel-size" for kind in ("tensor", "data", "pipeline"))
_FABRIC = re.compile(
    r"rdma|roce(?!ss)|infiniband|/ib\b|/efa|sriov|hostdev|mlnx|resourceClaims", re.I
)
_INDEX_VARIABLES = {"PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL", "PIP_FIND_LINKS"}


def blocked(subject: Subject) -> Found:
    return ((blocker.where, blocker.message) for blocker in subject.drafts[0].blockers)


def dynamo_lacks_flag(subject: Subject) -> Found:
    deployment = subject.launch.deployment
    if not deployment or deployment.routing.type != "dynamo":
        return
    version = deployment.routing.version
    used: list[tuple[Role | None, str]] = [(None, flag) for flag in deployment.routing.args]
    used += [(w.role, flag) for w in subject.workers for flag, value in w.args.items() if value]
    where = subject.file.where("router", "version")
    for role, flag in used:
        first, gone = dynamo.FLAG_RELEASES.get(flag, (None, None))
        if first and before(version, first):
            yield (
                subject.where(role, flag, default=where),
                f"Dynamo {version} lacks `{flag}`, which came in {first}",
            )
        # A nightly build may be from before the removal.
        elif gone and version and "dev" not in version and not before(version, gone):
            yield (
                subject.where(role, flag, default=where),
                f"Dynamo {version} lacks `{flag}`, which went in {gone}",
            )


def context_too_short(subject: Subject) -> Found:
    for worker, demand in itertools.product(subject.workers, subject.demands):
        needed = demand.least_for(worker.role)
        but = f"but {demand.name} needs {needed}"
        for flag in _CONTEXT_FLAGS:
            if 0 < (limit := number(worker.args, flag, 0)) < needed:
                yield subject.where(worker.role, flag), f"`{flag}` is {limit}, {but}"
        if 0 < (limit := subject.recipe.model.max_context or 0) < needed:
            where = subject.file.where("model", "max_context")
            yield where, f"the model's context is {limit}, {but}"


def context_unset(subject: Subject) -> Found:
    flag = subject.engine.context_flag
    if flag and any(not worker.args.get(flag) for worker in subject.workers):
        name, replays = subject.situation.demand.name, subject.has_load("replay")
        derived = replays and not any(flag in worker.args for worker in subject.workers)
        fix = "give the replay a `max_context`" if derived else "set it among the engine's flags"
        yield subject.file.where("workloads", name), f"nothing sets `{flag}` for {name}; {fix}"


def parallelism(subject: Subject) -> Found:
    count = subject.engine.gpus
    for worker in subject.workers:
        sizes = worker.parallelism
        if count and count(worker.args) != sizes.gpus:
            said = f"the flags of {worker.role} workers use {count(worker.args)} GPUs"
            yield (
                subject.where(worker.role, *_SIZE_FLAGS),
                f"{said}, but each is given {sizes.gpus}",
            )
        elif sizes.gpus % sizes.ep or (
            subject.recipe.engine == "vllm" and sizes.ep not in (1, sizes.tp * sizes.dp)
        ):
            yield subject.topology, f"ep {sizes.ep} cannot be had on {sizes.gpus} GPUs"


def does_not_fit(subject: Subject) -> Found:
    cluster, nodes, label = subject.cluster, subject.launch.nodes, subject.situation.topology.label
    most = cluster.most_nodes
    if most and nodes > most and cluster.backend != "local":
        yield (subject.topology, f"{label} needs {nodes} nodes, and the cluster allows {most}")


def unfit(subjects: Sequence[Subject]) -> Iterator[tuple[Subject, str]]:
    """A search leaves such servers out, with their twins, as long as it has another."""
    recipes = defaultdict(list)
    for subject in subjects:
        recipes[subject.file.family].append((subject, _obstacle(subject)))
    for own in recipes.values():
        loads = [(each, why) for each, why in own if each.situation.kind == "benchmark"]
        goes_on = own[0][0].recipe.search and not all(why for _, why in loads)
        left_out = {each.drafts[0].label for each, why in loads if why and goes_on}
        yield from (
            (each, why) for each, why in own if why and each.drafts[0].label not in left_out
        )


def _obstacle(subject: Subject) -> str:
    loads = {draft.demand.name: draft for draft in subject.drafts}.values()
    return next(filter(None, (draft.sized.obstacle for draft in loads)), "")


def mutable_image(subject: Subject) -> Found:
    image = subject.recipe.image
    if image and is_mutable(subject.cluster.pinned_source(image)):
        yield subject.file.where("image"), f"{image} may be another image tomorrow"


def image_unused(subject: Subject) -> Found:
    image = subject.recipe.image
    if image and subject.workers and not subject.cluster.runs_images:
        yield subject.file.where("image"), f"with `container: none`, {image} does not run"


def path_as_hub_id(subject: Subject) -> Found:
    name, where = subject.recipe.model.id, subject.file.where("model", "id")
    if name.startswith("/") or name in subject.cluster.models or subject.recipe.endpoint:
        return
    on_disk = where.folder / name / "config.json"
    if not re.fullmatch(r"[\w.-]+(/[\w.-]+)?", name) or on_disk.exists():
        yield where, f"`{name}` is a path, but would be handed to the hub"


def unknown_alias(subject: Subject) -> Found:
    name = subject.recipe.model.id
    if subject.file.foreign and "/" not in name and name not in subject.cluster.models:
        yield subject.file.where("model", "id"), f"nothing says where `{name}` is"


def no_rdma(subject: Subject) -> Found:
    cluster = subject.cluster
    transfers = len(subject.workers) > 1 and not subject.engine.simulated
    if transfers and isinstance(cluster, KubernetesCluster):
        asked = [list(cluster.resources), cluster.annotations, cluster.overlay, cluster.mounts]
        if not _FABRIC.search(json.dumps(asked)):
            yield subject.topology, "it is disaggregated, and its pods ask for no RDMA device"


def shared_devices(subject: Subject) -> Found:
    cluster = subject.cluster
    if isinstance(cluster, SlurmCluster) and subject.workers and not subject.engine.simulated:
        own = subject.recipe.slurm
        options = given({**cluster.sbatch, **(own.sbatch if own else {})})
        asks = any(re.search("gpu|gres|tres|exclusive", name) for name in options)
        if cluster.gres == "none" and not cluster.exclusive and not asks:
            yield subject.topology, "Slurm is asked neither for GPUs nor for whole nodes"


def slurm_options_unused(subject: Subject) -> Found:
    """This machine is also where a recipe is linted by default."""
    if subject.recipe.slurm and isinstance(subject.cluster, KubernetesCluster):
        message = "Slurm's options and mounts have no effect on Kubernetes"
        yield subject.file.where("slurm"), f"{message}; use the profile's `resources` and `mounts`"


def no_index(subject: Subject) -> Found:
    router, cluster = subject.recipe.router, subject.cluster
    if router and router.install and subject.recipe.image and cluster.runs_images:
        inherited = () if isinstance(cluster, KubernetesCluster) else os.environ
        known = {*inherited, *cluster.env, *cluster.secret_names(), *subject.recipe.env}
        known.update(name for worker in subject.workers for name in worker.env)
        if not router.index and not _INDEX_VARIABLES & known:
            yield (
                subject.file.where("router"),
                "pip is to install Dynamo from its usual index alone",
            )
