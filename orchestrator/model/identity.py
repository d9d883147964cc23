"""Content ids."""

import hashlib
import json
from collections.abc import Callable, Container, Iterable
from dataclasses import MISSING, fields
from functools import cache
from pathlib import Path
from typing import Any

from infersweep.runners import json_files
from infersweep.runners.loads import Files
from infersweep.runners.pace import Pace

SCRIPT_SUFFIXES = (".py", ".sh", ".js")
# Where a file lies and how readiness is polled change no number.
_LEFT_OUT = (
    "cwd",
    "health",
    "key_variable",
    *("metrics", "metrics_urls"),
    "rosters",
    "registers",
    "paths",
    "reset_path",
    *("caches", "adapter_prefix", "pinned_acceptance"),
    "tail_requests",  # It follows from the targets, and --reuse looks at it by itself.
    *("turns", "span"),  # These follow from a trace, which is in the id itself.
)


def digest(*parts: Any) -> str:
    text = json.dumps(parts, sort_keys=True, check_circular=False, default=_content)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def point_id(launch: str, measure: str, pace: Pace, repeat: int = 0) -> str:
    first = digest(launch, measure, *pace.parts)
    return digest(first, repeat) if repeat else first


def _content(value: Any) -> Any:
    if isinstance(value, Files):
        return value.digest
    # Leaving out defaults keeps ids the same when a release adds a field.
    defaults = _defaults(value.__class__).items()
    return {name: item for name, default in defaults if (item := getattr(value, name)) != default}


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {
        field.name: field.default if field.default_factory is MISSING else field.default_factory()
        for field in fields(kind)
        if field.name not in _LEFT_OUT
    }


def file_digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def files_digest(
    root: Path,
    names: Iterable[str],
    parsed: Container[str] = (),
    plain: Callable[[Path], Iterable[bytes]] = json_files.plain,
) -> str:
    """Those in `parsed` count by their plain form, however they were saved."""
    files = (name for name in names if not (root / name).is_dir())
    return digest(
        [_of_lines(plain(root / n)) if n in parsed else file_digest(root / n) for n in files]
    )


def _of_lines(lines: Iterable[bytes]) -> str:
    found = hashlib.sha256()
    for line in lines:
        found.update(line)
    return found.hexdigest()


def script_digests(argv: Iterable[str], cwd: str | None) -> list[str]:
    """The scripts that a user's command names."""
    scripts = (Path(cwd, word) for word in argv if cwd and word.endswith(SCRIPT_SUFFIXES))
    return [file_digest(script) for script in scripts if script.is_file()]
