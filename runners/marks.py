"""Short texts that differ once a file, a package or a hub's model has changed."""

import hashlib
import json
import logging
import os
import re
import shutil
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote, urlsplit

from infersweep.runners.weights import Download, hub_folder, is_offline

_log = logging.getLogger(__name__)

# Of a larger file, only so many samples of this size are read.
WHOLE_BYTES, SAMPLES, SAMPLE_BYTES = 2**24, 8, 2**15
HUB_SECONDS = 5


def of_file(path: Path) -> str:
    """It is the same for a copy."""
    size, found = path.stat().st_size, hashlib.sha256()
    with path.open("rb") as file:
        if size <= WHOLE_BYTES:
            found.update(file.read(size))
        for sample in range(SAMPLES if size > WHOLE_BYTES else 0):
            file.seek(sample * (size - SAMPLE_BYTES) // (SAMPLES - 1))
            found.update(file.read(SAMPLE_BYTES))
    return f"{size} {found.hexdigest()[:16]}"


def size_in(mark: str | None) -> int:
    return int(mark.split()[0]) if mark else -1


def age_of(path: Path) -> int:
    """When a file was changed, if it is so large that a change may lie between its samples."""
    return status.st_mtime_ns if (status := path.stat()).st_size > WHOLE_BYTES else 0


def files_in(model: Path) -> list[Path]:
    """An engine reads none of the folders within it."""
    return sorted(file for file in model.iterdir() if file.is_file() and file.name[0] != ".")


def of_code(folder: Path) -> str:
    found = hashlib.sha256()
    for parent, inner, names in os.walk(folder):
        inner[:] = sorted(name for name in inner if name.isidentifier())
        for file in (Path(parent, name) for name in sorted(names) if name.endswith((".py", ".so"))):
            status = file.lstat()
            found.update(os.fsencode(f"{file} {status.st_size} {status.st_mtime_ns}"))
    return found.hexdigest()[:16]


def packages_of(program: Path, search_path: str | None) -> dict[str, Path]:
    """The record of each that is installed with an interpreter, or with the one of a script."""
    with program.open("rb") as file:
        first = os.fsdecode(file.readline(4096))
    if named := re.match(r"#!(?:\S*/env +)?(\S*python\S*)", first):
        program = Path(shutil.which(named[1], path=search_path) or program)
    elif not (program.name.startswith("python") or first.startswith("#!")):
        return {}
    records = program.parent.parent.glob("lib/python*/*-packages/*.dist-info")
    return {each.name.partition("-")[0].lower().replace("_", "-"): each for each in records}


def of_package(record: Path) -> str:
    """The mark of a package, and of its source if it was installed to be edited."""
    parts = [record.name, *(of_file(file) for file in record.glob("RECORD"))]
    for origin in (json.loads(file.read_bytes()) for file in record.glob("direct_url.json")):
        if origin.get("dir_info", {}).get("editable"):
            parts.append(of_code(Path(unquote(urlsplit(origin["url"]).path))))
    return " ".join(parts)


def of_hub_model(name: str, revision: str | None, env: Mapping[str, str]) -> str | None:
    """The commit that an engine with these variables would load. None if that is not known."""
    if revision and re.fullmatch("[0-9a-f]{40}", revision):
        return revision
    import httpx
    import huggingface_hub as hub  # It is slow to import.

    if not is_offline(env):
        try:
            url = hub.hf_hub_url(
                name, "config.json", revision=revision, endpoint=env.get("HF_ENDPOINT")
            )
            return hub.get_hf_file_metadata(url, timeout=HUB_SECONDS).commit_hash
        except (OSError, ValueError, httpx.HTTPError, hub.errors.EntryNotFoundError) as error:
            _log.info("the hub does not tell the revision of %s: %s", name, error)
    cached = Download(name, revision, str(hub_folder(env))).home / "refs" / (revision or "main")
    return cached.read_text().strip() if cached.is_file() else None
