"""Checks that are made from a node, by a shell script that needs nothing of ours there."""

import shlex
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

MARK = "infersweep-check"
TIMEOUT_SECONDS = 480


@dataclass(frozen=True)
class Need:
    """Met if `argv` succeeds."""

    name: str
    argv: tuple[str, ...]


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str = ""


def script(needs: Sequence[Need]) -> str:
    report = f'printf "{MARK} %s %s\\n" "$?" "$(printf %s "$said" | tail -n 1)"'
    return "\n".join(f"said=$({shlex.join(need.argv)} 2>&1 </dev/null); {report}" for need in needs)


def read(needs: Sequence[Need], output: str) -> Iterator[Check]:
    answers = [line.split(" ", 2) for line in output.splitlines() if line.startswith(MARK)]
    for need, (_, status, detail) in zip(needs, answers, strict=False):
        yield Check(need.name, status == "0", detail)
    if len(answers) < len(needs):
        yield Check("running a command on a node", False, " ".join(output.splitlines()[-3:]))


def run_needs(
    needs: Sequence[Need], launcher: Sequence[str], env: Mapping[str, str] | None = None
) -> Iterator[Check]:
    argv = [*launcher, "sh", "-c", script(needs)]
    try:
        output = subprocess.run(
            argv,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            timeout=TIMEOUT_SECONDS,
        ).stdout.decode(errors="replace")
    except subprocess.TimeoutExpired:
        output = f"no answer in {TIMEOUT_SECONDS} s"
    return read(needs, output)


@contextmanager
def shared_folder(folder: Path) -> Iterator[Need]:
    """Met only by a node that sees what we write in the folder, and can write there too."""
    with tempfile.TemporaryDirectory(prefix=".doctor-", dir=folder) as own:
        yield Need(f"the run folder {folder} is shared", ("touch", f"{own}/seen"))


def mount_needs(mounts: Sequence[str]) -> list[Need]:
    return [Need(f"mount {mount}", ("ls", "-d", mount.partition(":")[0])) for mount in mounts]
