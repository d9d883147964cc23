"""Where weights and compiled kernels are kept from job to job.

None of this is in a plan or an id, since it changes no number.
"""

import os
from pathlib import Path

from infersweep.backends.base import NO_CACHE
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job, Process
from infersweep.orchestrator.recipe.cluster import Cluster, KubernetesCluster
from infersweep.orchestrator.runs.basis import is_contained, outside
from infersweep.runners import weights

HUB_VARIABLE = weights.FOLDER_VARIABLES[0]
# Each compiler's variable, and its folder. PyTorch's extensions are left out: a job that is killed
# leaves a lock there, for which the next would wait for ever.
_KERNELS = {
    "VLLM_CACHE_ROOT": "vllm",
    "SGLANG_CACHE_DIR": "sglang",
    "SGLANG_DG_CACHE_DIR": "deep_gemm",
    "TRTLLM_DG_CACHE_DIR": "trtllm",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
    "CUDA_CACHE_PATH": "cuda",
}


def own_cache() -> Path:
    """infersweep's folder in the user's home."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "infersweep")


def cache_env(process: Process, cluster: Cluster) -> dict[str, str]:
    """The variables that lead a process to the caches, but for those that the recipe has set."""
    env = {}
    if kernels := kernel_folder(process, cluster):
        env = {name: str(kernels / folder) for name, folder in _KERNELS.items()}
        if not _has_its_own_hub(process):
            env[HUB_VARIABLE] = str(_hub(cluster))
    return {name: value for name, value in env.items() if name not in process.env}


def clients_env(cluster: Cluster) -> dict[str, str]:
    """The clients find the tokenizer where the model was downloaded to."""
    is_set = any(name in cluster.env for name in weights.FOLDER_VARIABLES)
    return {HUB_VARIABLE: str(_hub(cluster))} if _root(cluster) and not is_set else {}


def kept_folders(job: Job, cluster: Cluster) -> tuple[str, ...]:
    """Those that the backend has to make, and to mount in the job's containers."""
    folders = set()
    for process in job.server.processes:
        if kernels := kernel_folder(process, cluster):
            folders |= {kernels} if _has_its_own_hub(process) else {kernels, _hub(cluster)}
    return tuple(sorted(map(str, folders)))


def kernel_folder(process: Process, cluster: Cluster) -> Path | None:
    """One for each image. None where a process is left to keep them in the user's home, or not."""
    root, contained = _root(cluster), is_contained(process.image, cluster)
    if cluster.cache == NO_CACHE or not process.is_with_the_engine or not (root or contained):
        return None
    image = cluster.pinned_source(process.image) if contained and process.image else None
    return (root or own_cache().resolve()) / "kernels" / (digest(image) if image else "no-image")


def hub_folder_of(process: Process, job: Job, cluster: Cluster) -> Path | None:
    """Where its models go, as the monitor sees it. None if they go with its container."""
    env = cache_env(process, cluster)
    inherited = {} if (contained := is_contained(process.image, cluster)) else os.environ
    folder = weights.hub_folder({**inherited, **env, **process.env})
    if own := process.flags().get("--download-dir"):
        folder = Path(own)
    elif HUB_VARIABLE in env:
        return folder
    if "${" in str(folder) or not folder.is_absolute():
        return None
    return outside(folder, job, cluster) if contained else folder


def _has_its_own_hub(process: Process) -> bool:
    return any(name in process.env for name in weights.FOLDER_VARIABLES)


def _root(cluster: Cluster) -> Path | None:
    """The profile's `cache`, as the jobs see it."""
    folder = cluster.cache_folder if isinstance(cluster, KubernetesCluster) else cluster.cache
    return Path(folder) if folder and folder != NO_CACHE else None


def _hub(cluster: Cluster) -> Path:
    """With no `cache`, it is the user's own, which may have the model already."""
    root = _root(cluster)
    return root / "hub" if root else weights.hub_folder(os.environ).resolve()
