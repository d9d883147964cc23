"""JSON files that are whole or absent."""

import errno
import os
import tempfile
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse

T = TypeVar("T")
ROOM_BYTES = 2**20


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


def write_bytes(path: Path, data: bytes) -> None:
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def is_disk_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def write(path: Path, record: object, kind: type | None = None, indent: int | None = 1) -> None:
    write_bytes(path, _adapter(kind or type(record)).dump_json(record, indent=indent) + b"\n")


def append(path: Path, record: object) -> None:
    with path.open("ab") as file:
        file.write(_adapter(type(record)).dump_json(record) + b"\n")


def read(path: Path, kind: type[T]) -> T | None:
    try:
        record: T = _adapter(kind).validate_json(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValidationError as error:
        detail = error.errors()[0]["msg"]
        message = f"is damaged, or from a later release ({detail}); restore it, or upgrade"
        raise refuse(Where(str(path)), message) from error
    return record


def read_if_whole(path: Path, kind: type[T]) -> T | None:
    """Reads a record that can be made again or done without. None if it is missing or damaged."""
    with swallowing(InputError, doing="reading a record"):
        return read(path, kind)
    return None


def has_room(folder: Path) -> bool:
    """Tries to write there, since a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(ROOM_BYTES))
            file.flush()
            os.fsync(file.fileno())
    except OSError as error:
        return not is_disk_full(error)
    return True
