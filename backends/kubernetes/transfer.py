"""Copies a job's folder to and from the storage, through a courier pod."""

import io
import json
import os
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from infersweep.backends.base import BackendError, NotNow
from infersweep.backends.errors import swallowing
from infersweep.backends.kubernetes import courier, manifests, pods
from infersweep.backends.kubernetes.api import KubernetesApi, Refusal
from infersweep.backends.kubernetes.profile import KubernetesProfile

CHUNK_BYTES = 8 * 2**20
START_SECONDS = 15
GROWING = (".log", ".jsonl")

Piece = tuple[str, int, int]  # name, offset, size


class Transfer:
    def __init__(self, profile: KubernetesProfile, api: KubernetesApi, root: Path) -> None:
        self._profile, self._api, self._root = profile, api, root
        # One name for each run folder, so that the courier of a killed CLI is taken over.
        self._job = f"isw-courier-{uuid.uuid5(uuid.NAMESPACE_URL, str(root)).hex[:10]}"
        self._used = False
        self._pod: str | None = None
        self._sent: set[str] = set()

    def push(self, run: str, folder: str, inputs: Sequence[str]) -> None:
        folders = [folder, *(each for each in inputs if each not in self._sent)]
        there, here = self._list(run, folders, False), courier.listing(self._root, folders, False)
        missing = (
            (name, 0, size) for name, (size, *_) in here.items() if there.get(name, [-1])[0] != size
        )
        for batch in _batches(missing):
            data = b"".join(self._read(*piece) for piece in batch)
            self._ask(run, {"write": batch}, data)
        made = [
            f"{folder}/{child.name}" for child in (self._root / folder).iterdir() if child.is_dir()
        ]
        self._ask(run, {"make": made})
        self._sent.update(inputs)

    def pull(self, run: str, folders: Sequence[str], *, final: bool = False) -> None:
        """Oldest first, so that a result never arrives before what it rests on.

        Of a growing file only the new end is fetched. A final pull checks every file's content.
        """
        there = self._list(run, folders, final)
        wanted: list[Piece] = []
        for name, (size, modified, digest) in sorted(there.items(), key=lambda item: item[1][1]):
            path = self._root / name
            if ".." in PurePosixPath(name).parts or not name.startswith(tuple(folders)):
                continue
            have = path.stat() if path.exists() else None
            if have and final:
                wanted += [] if courier.digest(path) == digest else [(name, 0, size)]
            elif have and name.endswith(GROWING):
                wanted += [(name, have.st_size, size - have.st_size)] if size > have.st_size else []
            elif not have or (have.st_size, have.st_mtime_ns) != (size, modified):
                wanted.append((name, 0, size))
        for batch in _batches(wanted):
            answer = io.BytesIO(self._ask(run, {"read": batch}))
            for name, offset, _ in batch:
                length, whole = int.from_bytes(answer.read(8)), int.from_bytes(answer.read(8))
                self._store(name, offset, answer.read(length), whole, there[name][1])

    def execute(self, argv: Sequence[str], data: bytes = b"") -> bytes:
        pod = self._courier()
        try:
            return self._api.execute(pod, argv, data)
        except (NotNow, BackendError):
            self._pod = None  # It may have left.
            raise

    def close(self) -> None:
        if self._used:
            # The courier also leaves by itself.
            with swallowing(NotNow, Refusal, doing="deleting the courier"):
                self._api.delete("job", self._job)
        self._used, self._pod = False, None

    def _list(self, run: str, folders: Sequence[str], digests: bool) -> dict[str, list[Any]]:
        return dict(json.loads(self._ask(run, {"list": folders, "digests": digests})))

    def _read(self, name: str, offset: int, size: int) -> bytes:
        with (self._root / name).open("rb") as file:
            file.seek(offset)
            return file.read(size)

    def _store(self, name: str, offset: int, data: bytes, size: int, modified: int) -> None:
        path = self._root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        draft = path if name.endswith(GROWING) else path.with_name(f".{path.name}.{os.getpid()}")
        with draft.open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(data)
        # A file that was replaced since the listing may be cut short, and is fetched next time.
        if offset + len(data) == size and draft != path:
            os.utime(draft, ns=(modified, modified))
            draft.replace(path)

    def _ask(self, run: str, request: dict[str, Any], data: bytes = b"") -> bytes:
        line = json.dumps({**request, "root": str(manifests.run_folder(run))}).encode() + b"\n"
        return self.execute(self._argv("serve"), line + data)

    def _argv(self, verb: str) -> list[str]:
        return [self._profile.python, "-m", courier.__name__, verb]

    def _courier(self) -> str:
        deadline = time.monotonic() + START_SECONDS
        while not self._pod:
            body = manifests.courier_job(self._profile, self._job, self._argv("stay"))
            self._used = True
            if not (job := self._api.read("job", self._job) or self._api.create("job", body)):
                continue
            selector = f"{manifests.UID_LABEL}={job['metadata']['uid']}"
            found = self._api.items("pod", label_selector=selector)
            if found and (exit := pods.ending(found[0])):
                self.close()
                if exit.code > 0 and not exit.cause:
                    said = exit.detail or f"exited with status {exit.code}"
                    raise BackendError(f"{self._profile.python} in the runner image {said}")
            elif found and pods.is_running(found[0]):
                self._pod = found[0]["metadata"]["name"]
            else:
                reason = pods.why_not_started(self._profile, job, found, self._api.items("event"))
                if time.monotonic() > deadline:
                    raise NotNow(f"no pod to reach the storage through: {reason}")
                time.sleep(0.25)
        return self._pod


def _batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Split large files and group small ones."""
    batch: list[Piece] = []
    room = CHUNK_BYTES
    for name, start, size in pieces:
        for offset in range(start, start + max(size, 1), CHUNK_BYTES):
            length = min(CHUNK_BYTES, start + size - offset)
            if length > room:
                yield batch
                batch, room = [], CHUNK_BYTES
            batch.append((name, offset, length))
            room -= length
    if batch:
        yield batch
