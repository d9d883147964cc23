"""Runs once on each node of an allocation, and prints what the coordinator must know of it."""

import json
import os
import socket
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import psutil

from infersweep.backends import ports
from infersweep.backends.errors import swallowing
from infersweep.backends.mounts import make_folders

MARK = "infersweep-survey "


def address(node: str, interface: str) -> str:
    own = {
        name: entry.address
        for name, entries in psutil.net_if_addrs().items()
        for entry in reversed(entries)
        if entry.family == socket.AF_INET
    }
    if interface:
        if interface not in own:
            sys.exit(f"{node} has no IPv4 interface {interface}; it has {', '.join(own)}")
        return own[interface]
    outer = [found for found in own.values() if not found.startswith("127.")]
    with swallowing(OSError, doing=f"resolving {node}"):
        if (named := socket.gethostbyname(node)) in outer:
            return named
    return outer[0] if outer else "127.0.0.1"


def main(interface: str, variable: str, count: int, kept: list[str], paths: list[str]) -> None:
    node = os.environ["SLURMD_NODENAME"]
    host = address(node, interface)
    devices = [name for name in os.environ.get(variable, "").split(",") if name]
    with ExitStack() as held:
        free = [ports.claim(host, held) for _ in range(count)]
    lacks = [path for path in paths if not Path(path).exists()]
    found: dict[str, object] = {
        "node": node,
        "host": host,
        "devices": devices,
        "ports": free,
        "lacks": lacks,
        "can_keep": make_folders(kept),
    }
    found |= {"index": int(os.environ["SLURM_NODEID"]), "tmp": tempfile.mkdtemp(prefix="isw-")}
    print(MARK + json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), json.loads(sys.argv[4]), sys.argv[5:])
