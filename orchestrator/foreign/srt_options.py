"""What an srt-slurm file asks of Slurm: options of sbatch and srun, and mounts."""

import os
import re
from collections.abc import Iterator
from typing import Any

from infersweep.orchestrator.foreign.reader import Reader, rewritten
from infersweep.orchestrator.inputs.document import Text, where_of
from infersweep.orchestrator.inputs.errors import Note

_QUOTED = re.compile(r"(['\"])(.*)\1")


def of_recipe(reader: Reader) -> dict[str, Any] | None:
    """As a native recipe's `slurm`."""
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
    """With `~` and variables expanded, as srt-slurm does."""
    for mount in listed:
        text = os.path.expandvars(os.path.expanduser(str(mount)))  # noqa: PTH111 (no one path)
        if text.startswith("/") and not re.search(r"[${]", text):
            yield rewritten(mount, text)
        else:
            message = f"`{mount}` in `{path}` is not honoured; write it as an absolute path"
            reader.notes.append(Note("not-honoured", where_of(mount, reader.where(path)), message))
