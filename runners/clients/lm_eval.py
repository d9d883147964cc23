"""The lm_eval command for one twin, and its results."""

import glob
import hashlib
import json
import math
import re
import shutil
from collections import Counter, defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from infersweep.runners import json_files
from infersweep.runners.clients import client
from infersweep.runners.drivers import standby, task_folders
from infersweep.runners.loads import Destination, EvalLoad

_NOTHING_FOUND = "[invalid]"
_WORD = re.compile(r"-?\w+(?:[.,/]\d+)*")
_OFFLINE = re.compile(r"Connect|Offline|Timeout|Proxy|SSL|HTTPError|LocalEntryNotFound")
_PROGRESS = re.compile(r"Requesting API.*\| *(\d+)/(\d+) ")
_DECLARED = re.compile(r"""^["']?(?:task|group)["']?:[ \t]*["']?([\w.+-]+)""", re.MULTILINE)


def driver(load: EvalLoad, destination: Destination) -> client.Driver:
    preparation = {"task": None if load.files else load.task}
    return client.Driver("lm_eval", client.environment(destination), preparation)


def task_file(load: EvalLoad, run: Path) -> Path | None:
    """lm_eval looks for its data files in the working directory, so that must be the file's."""
    return load.files.given_in(run) if load.files else None


def working_folder(load: EvalLoad, run: Path, tmp: Path) -> Path | None:
    """That of the task's file, or a copy in `tmp` where its path would be read as a pattern."""
    if load.files and glob.escape(str(run)) != str(run):
        shutil.copytree(run / load.files.folder, tmp / load.files.folder, dirs_exist_ok=True)
        run = tmp
    return file.parent if (file := task_file(load, run)) else None


def arguments(
    destination: Destination, load: EvalLoad, concurrency: int, run: Path, out: Path
) -> tuple[str, ...]:
    options = {
        "model": "local-chat-completions",
        "model_args": {
            "model": destination.model,
            "base_url": f"{destination.url}/v1/chat/completions",
            "num_concurrent": concurrency,
            "max_length": load.context,
            "max_retries": 3,
            "timeout": destination.request_timeout,
        },
        "tasks": [str(task_file(load, run) or load.task)],
        "apply_chat_template": True,
        "gen_kwargs": {"max_gen_toks": load.max_tokens, **load.body},
        "limit": load.limit,
        "num_fewshot": load.num_fewshot,
    }
    return json.dumps(options), str(out)


@dataclass(frozen=True)
class EvalOutput:
    """`scores` is keyed `metric,filter` in the task's own order, as `stderrs` is.

    `endings` counts how the answers ended that were empty or cut off, and `errors` the questions
    that failed. `unmatched` is the share of answers in which each filter found nothing, and
    `misread` counts those that end in the right answer and yet scored nothing, by `metric,filter`.
    So are the `marks`, which have the score of each question.
    """

    scores: Mapping[str, float]
    stderrs: Mapping[str, float]
    samples: int
    empty: int
    version: str
    endings: Counter["AnswerEnd"] = field(default_factory=Counter)
    errors: Counter[str] = field(default_factory=Counter)
    unmatched: Mapping[str, float] = field(default_factory=dict)
    zero_shot: bool = False
    misread: Counter[str] = field(default_factory=Counter)
    marks: Mapping[str, Mapping[str, float]] = field(default_factory=dict)


@dataclass(frozen=True)
class Exchange:
    """A question with no examples before it, the answer that was expected, and that which came."""

    question: str
    expected: str
    answer: str


@dataclass(frozen=True)
class AnswerEnd:
    finish_reason: str | None
    empty: bool
    reasoned: bool


def read(folder: Path, task: str) -> EvalOutput:
    try:
        results = json.loads((folder / "results.json").read_bytes())
    except (FileNotFoundError, json.JSONDecodeError) as error:
        raise client.NoArtifact("lm_eval wrote no results") from error
    scores, stderrs = {}, {}
    for key, value in results["results"].get(task, {}).items():
        if "," in key and isinstance(value, int | float):
            if "_stderr," in key:
                stderrs[key.replace("_stderr,", ",")] = value
            else:
                scores[key] = value
    answered = {}  # A question has a line for each filter.
    unmatched, misread = Counter[str](), Counter[str]()
    marks: dict[str, dict[str, float]] = defaultdict(dict)
    for question, sample in _samples(folder):
        for name in sample.get("metrics", ()):
            if isinstance(mark := sample.get(name), int | float) and math.isfinite(mark):
                marks[f"{name},{sample['filter']}"][question] = float(mark)
        texts = (text for request in sample["resps"] for text in request)
        answered[sample["task"], sample["doc_id"]] = said = any(t and t.strip() for t in texts)
        unmatched[sample["filter"]] += said and sample["filtered_resps"] == [_NOTHING_FOUND]
        if _ends_rightly(sample):
            zeros = (name for name in sample.get("metrics", ()) if sample.get(name) == 0)
            misread.update(f"{name},{sample['filter']}" for name in zeros)
    answers = list(json_files.appended(folder / standby.ANSWERS))
    errors = Counter(answer["error"] for answer in answers if "error" in answer)
    endings = (AnswerEnd(**answer) for answer in answers if "error" not in answer)
    whole = sum(answered.values())
    return EvalOutput(
        scores,
        stderrs,
        samples=len(answered),
        empty=max(0, len(answered) - whole - errors.total()),
        version=results["lm_eval_version"],
        endings=Counter(end for end in endings if end.empty or end.finish_reason == "length"),
        errors=errors,
        unmatched={name: count / max(1, whole) for name, count in unmatched.items()},
        zero_shot=not any(results.get("n-shot", {}).values()),
        misread=misread,
        marks=marks,
    )


def _samples(folder: Path) -> Iterator[tuple[str, Any]]:
    """Each with a name for its question, which it keeps wherever it stands in the data set."""
    seen = Counter[tuple[str, str]]()
    for sample in json_files.appended(folder / "samples.jsonl"):
        text = json.dumps([sample["task"], sample.get("doc", sample["doc_id"])], sort_keys=True)
        name = hashlib.sha256(text.encode()).hexdigest()[:12]
        seen[name, sample["filter"]] += 1
        yield name + "+" * (seen[name, sample["filter"]] - 1), sample


def exchanges(folder: Path, questions: Container[str]) -> dict[str, Exchange]:
    """Those of these questions. It is empty if the twin's files are gone."""
    return {
        name: Exchange(_asked(sample), str(sample.get("target")), str(sample["resps"][0][0]))
        for name, sample in _samples(folder)
        if name in questions
    }


def _asked(sample: Mapping[str, Any]) -> str:
    """The last message of the prompt, which lm_eval keeps as JSON."""
    with suppress(LookupError, TypeError, ValueError):
        return str(json.loads(sample["arguments"][0][0][0])[-1]["content"])
    return json.dumps(sample.get("doc"), ensure_ascii=False)


def _ends_rightly(sample: Mapping[str, Any]) -> bool:
    """Whether its last word is the expected one, where that is one word. Data sets such as GSM8K
    have their reasoning before it."""
    expected = _WORD.findall(str(sample.get("target")).rpartition("####")[2].lower())
    return len(expected) == 1 and _WORD.findall(str(sample["resps"][0][0]).lower())[-1:] == expected


def progress_in(log: Sequence[str]) -> tuple[int, int | None]:
    """The questions that have been answered, and their number, by its progress bar."""
    bars = _PROGRESS.findall("\n".join(log))
    return (int(bars[-1][0]), int(bars[-1][1])) if bars else (0, None)


def cannot_load(folder: Path, exception: str) -> bool:
    """Whether a task failed before its first question, and not for want of a connection."""
    asked = (folder / standby.ANSWERS).exists()
    return not (asked or _OFFLINE.search(exception.partition(":")[0]))


def is_mentioned(name: str) -> bool:
    """Whether any bundled task has it as a name or a tag. True if that cannot be told."""
    return not (folder := _bundled()) or bool(task_folders.mentioning([name], folder))


def _bundled() -> Path | None:
    spec = find_spec("lm_eval")
    return Path(spec.origin).parent / "tasks" if spec and spec.origin else None


def bundled_tasks(wanted: str) -> Mapping[str, Path] | None:
    """Bundled tasks and groups with their files: all of them, unless `wanted` turns up first.

    None if lm_eval is not installed here. Its own index takes many seconds to build.
    """
    if not (folder := _bundled()):
        return None
    found: dict[str, Path] = {}
    for pattern in (f"{wanted.partition('_')[0]}*/**/*.yaml", "**/*.yaml"):
        for file in folder.glob(pattern):
            found.update(dict.fromkeys(_DECLARED.findall(file.read_text(errors="replace")), file))
            if wanted in found:
                return found
    return found
