"""Runs in a pod that mounts the storage, and carries files for a CLI that cannot.

A request on stdin is one line of JSON, then any file contents. Only the standard library is used,
so that it starts quickly.
"""

import hashlib
import json
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

IDLE_SECONDS = 180
PROMPTS = "inputs.json"  # all that aiperf might send, which can be gigabytes
HEARTBEAT = Path(tempfile.gettempdir(), "infersweep-courier")


def stay() -> None:
    """Leave once no CLI has called for a while, as when it was killed."""
    HEARTBEAT.touch()
    while time.time() - HEARTBEAT.stat().st_mtime < IDLE_SECONDS:
        time.sleep(1)


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def listing(root: Path, folders: list[str], digests: bool) -> dict[str, list[Any]]:
    """Size, time and perhaps digest of each file, by its path below the root."""
    found = {}
    for folder in folders:
        for parent, children, names in os.walk(root / folder):
            children[:] = [child for child in children if child != "scratch"]
            for path in (Path(parent, name) for name in names if not name.startswith(".")):
                if path.match(f"artifacts/*/{PROMPTS}"):
                    continue
                try:
                    stat = path.stat()
                    entry = [stat.st_size, stat.st_mtime_ns, digest(path) if digests else ""]
                except FileNotFoundError:
                    continue
                found[str(path.relative_to(root))] = entry
    return found


def serve() -> None:
    HEARTBEAT.touch()
    source, sink = sys.stdin.buffer, sys.stdout.buffer
    request = json.loads(source.readline())
    root = Path(request["root"])
    if "list" in request:
        sink.write(json.dumps(listing(root, request["list"], request["digests"])).encode())
    for folder in request.get("make", ()):
        (root / folder).mkdir(parents=True, exist_ok=True)
    for name, offset, size in request.get("write", ()):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        with (root / name).open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(source.read(size))
    for name, offset, size in request.get("read", ()):
        try:
            with (root / name).open("rb") as file:
                file.seek(offset)
                data, whole = file.read(size), os.fstat(file.fileno()).st_size
        except FileNotFoundError:
            data, whole = b"", 1
        sink.write(len(data).to_bytes(8) + whole.to_bytes(8) + data)


if __name__ == "__main__":
    {"stay": stay, "serve": serve}[sys.argv[1]]()
