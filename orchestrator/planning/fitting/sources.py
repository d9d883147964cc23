"""Where a model's config and a cluster's GPU are found."""

import os
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.caches import clients_env, own_cache
from infersweep.orchestrator.sizing.hardware import GpuType, gpu_type
from infersweep.orchestrator.sizing.weights import Checkpoint
from infersweep.runners import model_files
from infersweep.runners.model_files import ModelFiles
from infersweep.runners.weights import Download, hub_folder, is_offline

# How long planning waits for the hub, and how long a command does that cannot go on without it.
BRIEFLY, PATIENTLY = 1.0, 30.0
# For so many seconds the hub's answer is kept, and that it gave none.
KEPT_SECONDS, KEPT_FAILURE_SECONDS = 24 * 3600, 600
_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")


def gpu_of(hardware: str | None, cluster: Cluster) -> GpuType | None:
    sheets = cluster.gpu_types.items()
    added = {name: GpuType(**sheet.model_dump(exclude_none=True)) for name, sheet in sheets}
    return gpu_type(hardware or "", added)


def checkpoint_of(
    model: str, cluster: Cluster, revision: str | None = None, patience: float = 0
) -> Checkpoint | None:
    """From its folder or the hub's cache. Only with some `patience` is the hub itself asked."""
    source = cluster.models.get(model, model)
    if not source.startswith("/"):
        files = _of_the_hub(source, revision, cluster, patience)
    elif not (files := model_files.in_folder(Path(source))):
        # The nodes' copy may be of another precision than its name says.
        files = _of_the_hub(model, revision, cluster, patience)
        files = files and replace(files, is_the_one=False)
    return Checkpoint(files) if files else None


def _of_the_hub(
    model: str, revision: str | None, cluster: Cluster, patience: float
) -> ModelFiles | None:
    if not _HUB_ID.fullmatch(model):
        return None
    env, cached = {**os.environ, **cluster.env, **clients_env(cluster)}, None
    kept = Download(model, revision, str(hub_folder(env)))
    with swallowing(OSError, doing=f"looking for {model} in the hub's cache"):
        cached = (
            model_files.in_folder(kept.home / "snapshots" / kept.commit) if kept.commit else None
        )
    if (cached and cached.tensors) or not patience or is_offline(env) or is_offline(os.environ):
        return cached
    return _asked(model, revision, env, patience) or cached


def _asked(
    model: str, revision: str | None, env: Mapping[str, str], patience: float
) -> ModelFiles | None:
    memo = own_cache() / "models" / f"{digest(env.get('HF_ENDPOINT'), model, revision)}.json"
    with suppress(OSError):
        age, found = time.time() - memo.stat().st_mtime, storage.read_if_whole(memo, ModelFiles)
        if found and found.config and age < KEPT_SECONDS:
            return found
        if age < KEPT_FAILURE_SECONDS and patience <= BRIEFLY:
            return None
    found = model_files.on_the_hub(model, revision, env, patience)
    with swallowing(OSError, doing=f"keeping the config of {model}"):
        memo.parent.mkdir(parents=True, exist_ok=True)
        storage.write(memo, found if found and found.is_the_one else ModelFiles({}), indent=None)
    return found
