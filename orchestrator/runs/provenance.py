"""Where a job's numbers came from, as rows, reports and exports all name it."""

import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from importlib import metadata

from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.recipe.cluster import Cluster, KubernetesCluster

_STUTTER = re.compile(r"(?<!\S)(\S+) (?=\1(?:[ :]|$))")
PACKAGES = (
    "infersweep",
    "aiperf",
    "lm_eval",
    "transformers",
    "torch",
    "ai-dynamo",
    "vllm",
    "sglang",
)


def hardware_of(job: Job, cluster: Cluster) -> str:
    return job.labels.get("hardware") or job.hardware or tidy(cluster.hardware or "")


def tidy(hardware: str) -> str:
    """The name without repeated words, as when a partition and a GRES are both `gpu`.

    The profile's own text cannot change, since it is part of each point's id.
    """
    return _STUTTER.sub("", hardware)


def framework_of(job: Job) -> str:
    """The job's engine and router, as InferenceX spells it."""
    engine = {"trtllm": "trt"}.get(job.engine or "", job.engine or "endpoint")
    return job.labels.get("framework") or (f"dynamo-{engine}" if job.router == "dynamo" else engine)


def model_of(job: Job) -> str:
    return job.labels.get("model-prefix") or job.model


def image_of(job: Job, cluster: Cluster) -> str | None:
    """The image that ran. An endpoint's is taken on trust."""
    return job.image if cluster.runs_images or not job.server.processes else None


def images_of(job: Job, cluster: Cluster) -> list[str]:
    """Each that one of its processes runs in."""
    usual = cluster.runner_image if isinstance(cluster, KubernetesCluster) else None
    own = (process.image or usual for process in job.server.processes if cluster.runs_images)
    return sorted(set(filter(None, own)))


def digest_of(job: Job, cluster: Cluster) -> str | None:
    """Known where the image that ran was named by it, or its registry was asked."""
    image = image_of(job, cluster)
    found = image and re.search(r"@(sha256:[0-9a-f]+)$", cluster.pinned_source(image))
    return found[1] if found else None


def sizes_of(job: Job) -> dict[str, int]:
    """`workers`, `tp`, `pp`, `dp` and `ep`; when disaggregated, `prefill_tp` and so on."""
    found: dict[str, int] = {}
    for role, pool in job.pools.items():
        sizes = {name: getattr(pool.parallelism, name) for name in ("tp", "pp", "dp", "ep")}
        prefix = "" if role == "agg" else f"{role}_"
        found |= {prefix + name: n for name, n in {"workers": pool.workers, **sizes}.items()}
    return found


def tool_versions() -> dict[str, str]:
    versions = {"python": platform.python_version(), "platform": platform.platform()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


def day_of(seconds: float) -> str:
    return timestamp(seconds).partition("T")[0]


def release_in(tools: Mapping[str, str]) -> str | None:
    """That of a job's engine: as its environment told it, or else as its server did."""
    return tools["engine"].partition(" ")[2] if "engine" in tools else tools.get("server")
