"""Models of the Hugging Face hub: where they are kept, and their download.

`python -m infersweep.runners.weights DOWNLOAD` takes a `Download` as JSON, and prints a line of
JSON for each `DownloadState`. It runs on the user's machine, or else on a node.
"""

import json
import os
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import asdict, dataclass
from enum import StrEnum, auto
from fnmatch import fnmatch
from functools import partial
from pathlib import Path

FOLDER_VARIABLES = ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME")
HUB_SECONDS, REPORT_SECONDS, AT_ONCE = 20, 1, 8
_MISTRAL = "consolidated*.safetensors"
# A repository may hold its weights in several forms, and an engine reads the first that it finds.
_FORMS = ("*.safetensors", "*.bin", "*.pt")
_NEVER_READ = ("*.pth", "*.gguf", "*.onnx*", "*.h5", "*.msgpack", "*.ot", "*.tflite", "*.mp4")


@dataclass(frozen=True)
class Download:
    """`folder` is the hub's cache. With no `weights`, only the config and the tokenizer come.

    An engine that `reads_mistral` takes Mistral's own form of the weights, where there are both.
    """

    model: str
    revision: str | None
    folder: str
    weights: bool = True
    reads_mistral: bool = False

    @property
    def home(self) -> Path:
        return Path(self.folder, f"models--{self.model.replace('/', '--')}")

    @property
    def commit(self) -> str | None:
        """The one that the cache has for the revision, which may itself be a commit."""
        revision = self.revision or "main"
        with suppress(OSError):
            revision = (self.home / "refs" / revision).read_text().strip()
        return revision if (self.home / "snapshots" / revision).is_dir() else None


class DownloadOutcome(StrEnum):
    DONE = auto()
    REFUSED = auto()  # No other machine would fare better.
    UNREACHED = auto()


@dataclass(frozen=True)
class DownloadState:
    """Bytes so far, and in all if the hub tells. The last one has an `outcome`."""

    done: int = 0
    total: int = 0
    outcome: str | None = None
    why: str = ""


def states_in(lines: Iterable[str]) -> Iterator[DownloadState]:
    return (DownloadState(**json.loads(line)) for line in lines if _is_a_state(line))


def _is_a_state(line: str) -> bool:
    return line.startswith('{"done": ') and line.rstrip().endswith('"}')


def hub_folder(env: Mapping[str, str]) -> Path:
    """Where the hub's client keeps models, given these variables."""
    cache = env.get("XDG_CACHE_HOME") or "~/.cache"
    home = env.get("HF_HOME") or f"{cache}/huggingface"
    return Path(
        env.get(FOLDER_VARIABLES[0]) or env.get(FOLDER_VARIABLES[1]) or f"{home}/hub"
    ).expanduser()


def is_offline(env: Mapping[str, str]) -> bool:
    return env.get("HF_HUB_OFFLINE", "").lower() in ("1", "true", "yes", "on")


def saved_token() -> str | None:
    """The one that `hf auth login` has left on this machine."""
    from huggingface_hub import get_token  # It is slow to import.

    return get_token()


def wanted(download: Download, files: Sequence[str]) -> list[str]:
    """The files of a repository that an engine reads. It reads none in a folder."""
    top = [name for name in files if "/" not in name]
    small = [name for name in top if not any(fnmatch(name, x) for x in (*_FORMS, *_NEVER_READ))]
    mistral = [name for name in top if fnmatch(name, _MISTRAL)]
    others = [[name for name in top if fnmatch(name, x) and name not in mistral] for x in _FORMS]
    forms = [mistral, *others] if download.reads_mistral else [*others, mistral]
    return small + (next(filter(None, forms), []) if download.weights else [])


def fetch(download: Download) -> Iterator[DownloadState]:
    import httpx
    from huggingface_hub import errors  # It is slow to import.

    try:
        yield from _fetch(download)
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
        why = "the hub has no such model or revision; check its name, and HF_TOKEN if it is private"
        if isinstance(error, errors.GatedRepoError):
            why = "it is gated; ask for access on the hub, and give the jobs your HF_TOKEN"
        outcome = DownloadOutcome.DONE if download.commit else DownloadOutcome.REFUSED
        yield DownloadState(outcome=outcome, why=why)
    except (OSError, ValueError, RuntimeError, httpx.HTTPError) as error:
        outcome = DownloadOutcome.DONE if _is_whole(download) else DownloadOutcome.UNREACHED
        yield DownloadState(outcome=outcome, why=str(error).partition("\n")[0])


def _is_whole(download: Download) -> bool:
    """Whether the cache seems to have it, as far as that shows without the hub."""
    if not download.commit or any(download.home.glob("blobs/*.incomplete")):
        return False
    snapshot = download.home / "snapshots" / download.commit
    return not download.weights or any(any(snapshot.glob(form)) for form in _FORMS)


def _fetch(download: Download) -> Iterator[DownloadState]:
    from huggingface_hub import hf_hub_download, model_info

    model, revision = download.model, download.revision
    info = model_info(model, revision=revision, files_metadata=True, timeout=HUB_SECONDS)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings or ()}
    snapshot = download.home / "snapshots" / str(info.sha)
    missing = [name for name in wanted(download, list(sizes)) if not (snapshot / name).exists()]
    if not missing and download.commit != info.sha:  # The branch has come back to a known commit.
        missing = wanted(download, list(sizes))[:1]
    if total := sum(sizes[name] for name in missing):
        Path(download.folder).mkdir(parents=True, exist_ok=True)
        if total > (free := shutil.disk_usage(download.folder).free) + _bytes_in(download, ()):
            room = f"it takes {total / 1e9:,.1f} GB, and {download.folder} has {free / 1e9:,.1f}"
            yield DownloadState(0, total, DownloadOutcome.REFUSED, f"{room}; set another `cache`")
            return
    pool = ThreadPoolExecutor(AT_ONCE)
    get = partial(hf_hub_download, model, revision=revision, cache_dir=download.folder)
    files = [pool.submit(get, name) for name in missing]
    while files:
        yield DownloadState(_bytes_in(download, (snapshot / name for name in missing)), total)
        ended, running = wait(files, REPORT_SECONDS)
        for file in ended:
            file.result()
        files = list(running)
    yield DownloadState(total, total, DownloadOutcome.DONE)


def _bytes_in(download: Download, whole: Iterable[Path]) -> int:
    """Of those files, and of all that are on their way."""
    size = 0
    for file in (*whole, *download.home.glob("blobs/*.incomplete")):
        with suppress(FileNotFoundError):
            size += file.stat().st_size
    return size


if __name__ == "__main__":
    os.environ |= {"HF_HUB_DISABLE_PROGRESS_BARS": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    try:
        for state in fetch(Download(**json.loads(sys.argv[1]))):
            print(json.dumps(asdict(state)), flush=True)
    except BrokenPipeError:
        os._exit(1)
    os._exit(0)  # After a failure, the other files' threads would keep it waiting.
