"""The commands that an engine has accepted, kept for as long as it is the same engine.

A rejection is not kept: whoever runs the same recipe again has changed something else.
"""

import os
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from infersweep.backends.errors import swallowing
from infersweep.backends.images import is_mutable
from infersweep.backends.slurm.containers import image_file
from infersweep.orchestrator.checking.questions import Place
from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.recipe.cluster import Cluster, KubernetesCluster, SlurmCluster
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.caches import own_cache
from infersweep.runners.engines import inquiry
from infersweep.runners.engines.inquiry import ParserReply, Releases


@dataclass(frozen=True)
class CachedChecks:
    """`answers` are by the question's key."""

    releases: Releases = field(default_factory=Releases)
    answers: Mapping[str, ParserReply] = field(default_factory=dict)


def recall(place: Place, cluster: Cluster) -> CachedChecks:
    with swallowing(InputError, OSError, doing="recalling a verdict"):
        known = (file := _file(place, cluster)) and storage.read(file, CachedChecks)
        if known and known.releases.standing() == known.releases.witnesses:
            return known
    return CachedChecks()


def remember(place: Place, cluster: Cluster, known: CachedChecks) -> None:
    """Outside an image, only if this machine can see when the engine is replaced."""
    witnesses = known.releases.standing()
    if witnesses or _image(place, cluster):
        accepted = {key: answer for key, answer in known.answers.items() if answer.accepted}
        with swallowing(OSError, doing="keeping a verdict"):  # Then it is asked again.
            if file := _file(place, cluster):
                file.parent.mkdir(parents=True, exist_ok=True)
                storage.write(
                    file, CachedChecks(Releases(known.releases.versions, witnesses), accepted)
                )


def _image(place: Place, cluster: Cluster) -> str | None:
    return place.image or (cluster.runner_image if isinstance(cluster, KubernetesCluster) else None)


def _file(place: Place, cluster: Cluster) -> Path | None:
    """None where the same name may be another engine tomorrow."""
    around: list[object] = [cluster.python, cluster.programs]
    if not (image := _image(place, cluster)):
        around += [sys.executable, shutil.which(place.program), os.environ.get("PYTHONPATH")]
    elif isinstance(cluster, SlurmCluster):
        stat = (file := image_file(cluster, image)).stat()
        around += [str(file), stat.st_size, stat.st_mtime_ns]
    elif is_mutable(image := cluster.pinned_source(image)):
        return None
    name = digest(place, image, around, inquiry.script())
    return own_cache() / "checks" / f"{name}.json"
