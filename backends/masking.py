"""Masks secrets in a program's output before it reaches a file.

As a script, `masking.py NAME,NAME COMMAND...` runs a command and masks the values of those
variables. It then runs in a server's image, so it uses only what Python 3.8 has.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Sequence
from contextlib import suppress

# A shorter value is a stand-in such as EMPTY, and masking it would garble numbers and words.
MIN_LENGTH = 6
ALWAYS = ("HF_TOKEN",)
# A process that has escaped its group may keep the pipe open for ever.
DRAIN_SECONDS = 2


def values_of(variables: "Iterable[str | None]") -> "list[str]":
    """The longest first, since one may hold another."""
    values = {os.environ.get(name, "") for name in (*variables, *ALWAYS) if name}
    return sorted((value for value in values if len(value) >= MIN_LENGTH), key=len, reverse=True)


def split(data: bytes, secrets: "Sequence[bytes]") -> "tuple[bytes, bytes]":
    """What is safe to write, masked, and the end that has to wait because a secret may start so."""
    longest = max(map(len, secrets))
    ends = range(max(0, len(data) - longest + 1), len(data))
    cut = next((at for at in ends if any(s.startswith(data[at:]) for s in secrets)), len(data))
    # Nor is one that is whole already cut in two.
    while starts := [
        at for s in secrets if (at := data.find(s, max(0, cut - len(s) + 1), cut + len(s) - 1)) >= 0
    ]:
        cut = min(starts)
    safe = data[:cut]
    for secret in secrets:
        safe = safe.replace(secret, b"*" * len(secret))
    return safe, data[cut:]


class Pump(threading.Thread):
    """Copies from one descriptor to another until the first ends, and then closes both."""

    def __init__(self, source: int, sink: int, secrets: "Sequence[str]") -> None:
        super().__init__(daemon=True)
        self._source, self._sink = source, sink
        self._secrets = list(map(os.fsencode, secrets))
        self.start()

    def run(self) -> None:
        held = b""
        for chunk in iter(lambda: os.read(self._source, 2**16), b""):
            safe, held = split(held + chunk, self._secrets)
            self._write(safe)
        self._write(split(held + b"\0", self._secrets)[0][:-1])  # No secret holds that byte.
        os.close(self._source)
        os.close(self._sink)

    def drain(self) -> None:
        self.join(DRAIN_SECONDS)

    def _write(self, data: bytes) -> None:
        with suppress(OSError):  # On a full disk the program must not block.
            os.write(self._sink, data)


def main(variables: str, argv: "Sequence[str]") -> int:
    secrets = values_of(variables.split(","))
    if not secrets:
        os.execvp(argv[0], list(argv))
    source, sink = os.pipe()
    child = subprocess.Popen(argv, stdout=sink, stderr=sink)
    os.close(sink)
    pump = Pump(source, os.dup(1), secrets)
    code = child.wait()
    pump.drain()
    return code if code >= 0 else 128 - code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1], sys.argv[2:]))
