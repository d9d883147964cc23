"""JSON files that are whole or absent."""

import errno
import os
import uuid
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from infersweep.orchestrator.inputs.errors import Where, refuse

T = TypeVar("T")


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


def write(path: Path, record: object, kind: type | None = None) -> None:
    write_bytes(path, _adapter(kind or type(record)).dump_json(record, indent=1) + b"\n")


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
