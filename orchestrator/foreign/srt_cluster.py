"""`srtslurm.yaml` as a cluster profile, and what any srt-slurm file asks of Slurm."""

import os
import re
from collections.abc import Iterator
from typing import Any

from infersweep.orchestrator.foreign.reader import Reader, Translation, rewritten
from infersweep.orchestrator.inputs.document import Table, Text, where_of
from infersweep.orchestrator.inputs.errors import Remark

_SIGNS = ("default_account", "default_partition", "model_paths", "containers", "cluster")
_QUOTED = re.compile(r"(['\"])(.*)\1")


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
        "mounts": mounts(reader, "default_mounts"),
        "sbatch": options(reader, "default_sbatch_directives"),
    }
    return reader.finish(
        profile, {"use_segment": "put `segment` under `default_sbatch_directives`"}
    )


def of_recipe(reader: Reader) -> dict[str, Any] | None:
    """Its settings as a native recipe's `slurm`."""
    extra = reader.items("extra_mount")
    own = {
        "sbatch": options(reader, "sbatch_directives"),
        "srun": options(reader, "srun_options"),
        "mounts": [*mounts(reader, "container_mounts"), *_usable(reader, "extra_mount", extra)],
    }
    return {key: value for key, value in own.items() if value} or None


def options(reader: Reader, path: str) -> dict[Any, Any]:
    """srt-slurm pastes a value into its script, so quotes around it are not part of it."""

    def unquoted(value: Any) -> Any:
        found = isinstance(value, Text) and _QUOTED.fullmatch(value)
        return Text(found[2], value.where, quoted=True) if found else value or "true"

    return {name: unquoted(value) for name, value in reader.table(path).items()}


def mounts(reader: Reader, path: str) -> list[Any]:
    pairs, where = reader.table(path).items(), reader.where(path)
    listed = [Text(f"{host}:{inside}", where_of(host, where)) for host, inside in pairs]
    return list(_usable(reader, path, listed))


def _usable(reader: Reader, path: str, listed: list[Any]) -> Iterator[Any]:
    """The paths with `~` and variables expanded, as srt-slurm does."""
    for mount in listed:
        text = os.path.expandvars(os.path.expanduser(str(mount)))  # noqa: PTH111 (no one path)
        if text.startswith("/") and not re.search(r"[${]", text):
            yield rewritten(mount, text)
        else:
            message = f"`{mount}` in `{path}` is not honoured; write it as an absolute path"
            reader.notes.append(
                Remark("not-honoured", where_of(mount, reader.where(path)), message)
            )
