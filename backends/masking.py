"""Masks secrets in a program's output before it reaches a file.

As a script, `masking.py NAME,NAME COMMAND...` runs a command and masks the values of those
variables. It then runs in a server's image, so it uses only what Python 3.8 has.
"""

import base64
import html
import json
import os
import re
import shlex
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from urllib.parse import quote, quote_plus, unquote

# A shorter value is a stand-in such as EMPTY, and masking it would garble numbers and words.
MIN_LENGTH = 6
_TOKENS = ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "SLURM_JWT")
_WAYS_OUT = re.compile(r"(?i).*_proxy|(PIP|UV)_.*|HF_ENDPOINT")
_URL = re.compile(r"\w+://(?:([^/@:]*)(?::([^/@]*))?@)?[^/?]*(.*)")
# A process that has escaped its group may keep the pipe open for ever.
DRAIN_SECONDS = 2


def of_every_job() -> "list[str]":
    """The variables with which a job signs in to a hub, a proxy, an index or its scheduler."""
    logins = (name for name in os.environ if _WAYS_OUT.fullmatch(name) and "@" in os.environ[name])
    return [*_TOKENS, *logins]


def values_of(variables: "Iterable[str]") -> "list[str]":
    """The secrets in every spelling. The longest come first, since one may hold another."""
    values = {os.environ.get(name, "") for name in (*variables, *of_every_job())}
    parts = {part for value in values for part in _parts(value) if len(part) >= MIN_LENGTH}
    spelled = {text for part in parts for text in _spellings(part) if len(text) >= MIN_LENGTH}
    return sorted(spelled, key=len, reverse=True)


def _parts(value: str) -> "Iterator[str]":
    """A log may hold just one line of it, the token after `Bearer`, or a URL's login or path."""
    yield from (value.strip(), *map(str.strip, value.splitlines()))
    yield re.sub(r"(?i)^(bearer|basic|token) +", "", value.strip())
    if url := _URL.fullmatch(value.strip()):
        user, password, path = url.groups()
        login = password or user
        yield from (login, unquote(login)) if login else (path, *re.findall(r"[\w-]{12,}", path))


def _spellings(text: str) -> "Iterator[str]":
    data, escaped = os.fsencode(text), json.dumps(text)[1:-1]
    yield from (text, escaped, escaped.replace("/", "\\/"), repr(text)[1:-1], html.escape(text))
    yield from (quote(data), quote(data, safe=""), quote_plus(data), shlex.quote(text).strip("'"))
    for encode in (base64.b64encode, base64.urlsafe_b64encode):
        # Within a longer text, its first and last characters depend on their neighbours.
        for before in range(3):
            first, last = (8 * before + 5) // 6, 8 * (before + len(data)) // 6
            yield encode(bytes(before) + data).decode()[first:last]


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
