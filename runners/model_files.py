"""A model's config and the headers of its weights, from a folder or the hub. No weight is read."""

import json
import logging
import math
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from infersweep.runners.weights import saved_token

if TYPE_CHECKING:
    import httpx

_log = logging.getLogger(__name__)

CONFIG, QUANTIZATION = "config.json", "hf_quant_config.json"
INDEX, SINGLE = "model.safetensors.index.json", "model.safetensors"
MOST_BYTES = 10**8  # of a header, as the format has it
HEADER_SECONDS, AT_ONCE = 10, 16
_FLOATS = ("F16", "BF16", "F32")

# Gives at most so many bytes from the start of a file. Raises `OSError`.
Read = Callable[[str, int], bytes]


@dataclass(frozen=True)
class ModelFiles:
    """Each of the `tensors` has its floats, if it is made of those, and its bytes.

    It `is_the_one` unless the files that a job will load may be others.
    """

    config: Mapping[str, Any]
    quantization: Mapping[str, Any] = field(default_factory=dict)
    tensors: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    is_the_one: bool = True


def in_folder(folder: Path) -> ModelFiles | None:
    def read(name: str, size: int) -> bytes:
        with (folder / name).open("rb") as file:
            return file.read(size)

    config = _object(read, CONFIG)
    return _beside(config, read) if config else None


def on_the_hub(
    model: str, revision: str | None, env: Mapping[str, str], patience: float
) -> ModelFiles | None:
    """None unless the config comes within `patience` seconds, which a lookup of DNS ignores."""
    import httpx

    hub = (env.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    base = f"{hub}/{model}/resolve/{quote(revision or 'main', safe='')}"
    token, config = env.get("HF_TOKEN") or saved_token(), Future[Mapping[str, Any] | None]()
    headers = {"Authorization": f"Bearer {token.strip()}"} if token else {}
    with httpx.Client(headers=headers, timeout=HEADER_SECONDS, follow_redirects=True) as client:
        read = partial(_from_the_hub, client, base, time.monotonic() + patience + HEADER_SECONDS)
        threading.Thread(
            target=lambda: config.set_result(_object(read, CONFIG)), daemon=True
        ).start()
        try:
            found = config.result(patience)
        except TimeoutError:
            _log.info("the hub did not send the config of %s in %g s", model, patience)
            return None
        return _beside(found, read) if found else None


def _from_the_hub(client: "httpx.Client", base: str, until: float, name: str, size: int) -> bytes:
    """It hangs up on a mirror that would send more than it was asked for."""
    import httpx

    if time.monotonic() > until:
        raise TimeoutError("the hub is too slow")
    data, part = bytearray(), {"Range": f"bytes=0-{size - 1}"} if size < MOST_BYTES else {}
    try:
        with client.stream("GET", f"{base}/{quote(name)}", headers=part) as answer:
            for chunk in answer.raise_for_status().iter_bytes():
                data += chunk
                if len(data) >= size:
                    break
    except httpx.HTTPStatusError as error:
        status = error.response.status_code
        raise (FileNotFoundError if status == 404 else OSError)(f"status {status}") from error
    except (httpx.HTTPError, httpx.InvalidURL, RuntimeError) as error:  # The last, once closed.
        raise OSError(type(error).__name__) from error
    return bytes(data[:size])


def _object(read: Read, name: str) -> Mapping[str, Any] | None:
    """It is empty if there is no such file, and None if that cannot be read."""
    try:
        found = json.loads(read(name, MOST_BYTES))
    except FileNotFoundError:
        return {}
    except (OSError, ValueError) as error:
        _log.info("a model's %s cannot be read: %s", name, error)
        return None
    return found if isinstance(found, dict) else None


def _beside(config: Mapping[str, Any], read: Read) -> ModelFiles:
    """It has the tensors only if it has them all."""
    beside = _object(read, QUANTIZATION)
    try:
        names = set((_object(read, INDEX) or {}).get("weight_map", {}).values()) or {SINGLE}
        with ThreadPoolExecutor(AT_ONCE) as pool:
            headers = list(pool.map(partial(_tensors, read), names))
    except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
        _log.info("a model's weights are counted from its config: %r", error)
        headers = []
    tensors = {name: sizes for header in headers for name, sizes in header.items()}
    quantization = (beside or {}).get("quantization")
    is_whole = bool(tensors) or beside is not None
    return ModelFiles(
        config, quantization if isinstance(quantization, dict) else {}, tensors, is_whole
    )


def _tensors(read: Read, name: str) -> dict[str, tuple[int, int]]:
    if (size := int.from_bytes(read(name, 8), "little")) >= MOST_BYTES:
        raise ValueError(f"{name} is no safetensors file")
    header = json.loads(read(name, 8 + size)[8:])
    return {
        tensor: (
            math.prod(x["shape"]) * (x["dtype"] in _FLOATS),
            x["data_offsets"][1] - x["data_offsets"][0],
        )
        for tensor, x in header.items()
        if tensor != "__metadata__"
    }
