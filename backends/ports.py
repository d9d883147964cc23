"""Free ports on this machine."""

import random
import socket
from contextlib import ExitStack

from infersweep.backends.base import BackendError

# Engines add a rank or a small offset to a port, so each one starts a free block.
BLOCK = 64
# Below the kernel's ephemeral range, where an outgoing connection could take one first.
# Mooncake draws its own ports from 15000 to 17000, so those are left to it.
BLOCKS = [first for first in range(12000, 30000, BLOCK) if not 15000 - BLOCK < first <= 17000]


def claim(host: str, held: ExitStack) -> int:
    """The first port of a free block. Its last port stays bound, which keeps other jobs off it."""
    for first in random.sample(BLOCKS, 100):
        with ExitStack() as block:
            try:
                for port in range(first, first + BLOCK):
                    last = block.enter_context(socket.socket())
                    last.bind((host, port))
            except OSError:
                continue
            held.enter_context(last.dup())
            return first
    raise BackendError(f"no free port on {host} between {BLOCKS[0]} and {BLOCKS[-1] + BLOCK}")
