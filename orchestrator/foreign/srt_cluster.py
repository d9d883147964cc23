"""`srtslurm.yaml` as a cluster profile."""

from typing import Any

from infersweep.orchestrator.foreign import srt_options
from infersweep.orchestrator.foreign.reader import Reader, Translation
from infersweep.orchestrator.inputs.document import Table

_SIGNS = ("default_account", "default_partition", "model_paths", "containers", "cluster")


def is_profile(root: Table) -> bool:
    return "backend" not in root and any(key in root for key in _SIGNS)


def translate(root: Table, gpus_per_node: int | None) -> Translation:
    """`gpus_per_node` is the recipes' own, for a file that leaves it to them."""
    reader = Reader(root)

    def either(key: str) -> Any:
        """Early releases nested these, without the prefix."""
        names = (key, f"cluster.{key}", f"cluster.{key.removeprefix('default_')}")
        return next(filter(None, map(reader.text, names)), None)

    reader.accept("use_segment_sbatch_directive", "false")
    # Its jobs always take whole nodes, whether or not they say so.
    reader.take("use_exclusive_sbatch_directive")
    profile = {
        "backend": "slurm",
        "container": "pyxis",
        "account": either("default_account"),
        "partition": either("default_partition"),
        "time_limit": either("default_time_limit"),
        "interface": either("network_interface"),
        "gpus_per_node": either("gpus_per_node") or gpus_per_node or 4,
        "device_variable": reader.text("visible_devices_env"),
        "gres": None if reader.switch("use_gpus_per_node_directive", True) else "none",
        "models": reader.table("model_paths"),
        "images": {
            name.replace("#", "/"): path for name, path in reader.table("containers").items()
        },
        "mounts": srt_options.mounts(reader, "default_mounts"),
        "sbatch": srt_options.options(reader, "default_sbatch_directives"),
    }
    return reader.finish(
        profile, {"use_segment": "put `segment` under `default_sbatch_directives`"}
    )
