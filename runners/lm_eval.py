"""The lm_eval command for one twin, and its results."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from infersweep.runners import client
from infersweep.runners.loads import EvalLoad, Target

_DECLARED = re.compile(r"""^["']?(?:task|group)["']?:[ \t]*["']?([\w.+-]+)""", re.MULTILINE)


def driver(load: EvalLoad, key_variable: str | None) -> client.Driver:
    return client.Driver("lm_eval", client.environment(key_variable), {"bundled": not load.files})


def task_file(load: EvalLoad, run: Path) -> Path | None:
    """lm_eval looks for its data files in the working directory, so that must be the file's."""
    return run / load.files.folder / load.files.names[0] if load.files else None


def arguments(
    target: Target, load: EvalLoad, concurrency: int, run: Path, out: Path
) -> tuple[str, ...]:
    options = {
        "model": "local-chat-completions",
        "model_args": {
            "model": target.model,
            "base_url": f"{target.url}/v1/chat/completions",
            "num_concurrent": concurrency,
            "max_length": load.context,
            "max_retries": 3,
            "timeout": target.request_timeout,
        },
        "tasks": [str(task_file(load, run) or load.task)],
        "apply_chat_template": True,
        "gen_kwargs": {"max_gen_toks": load.max_tokens, **load.body},
        "limit": load.limit,
        "num_fewshot": load.num_fewshot,
    }
    return json.dumps(options), str(out)


@dataclass(frozen=True)
class Report:
    """`scores` is keyed `metric,filter` in the task's own order, as `stderrs` is."""

    scores: Mapping[str, float]
    stderrs: Mapping[str, float]
    samples: int
    empty: int
    version: str


def read(folder: Path, task: str) -> Report:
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
    with (folder / "samples.jsonl").open("rb") as lines:
        for sample in map(json.loads, lines):
            texts = (text for request in sample["resps"] for text in request)
            answered[sample["task"], sample["doc_id"]] = any(t and t.strip() for t in texts)
    empty = len(answered) - sum(answered.values())
    return Report(scores, stderrs, len(answered), empty, results["lm_eval_version"])


def bundled_tasks(wanted: str) -> Mapping[str, Path] | None:
    """Bundled tasks and groups with their files: all of them, unless `wanted` turns up first.

    None if lm_eval is not installed here. Its own index takes many seconds to build.
    """
    spec = find_spec("lm_eval")
    if spec is None or spec.origin is None:
        return None
    folder = Path(spec.origin).parent / "tasks"
    found: dict[str, Path] = {}
    for pattern in (f"{wanted.partition('_')[0]}*/**/*.yaml", "**/*.yaml"):
        for file in folder.glob(pattern):
            found.update(dict.fromkeys(_DECLARED.findall(file.read_text(errors="replace")), file))
            if wanted in found:
                return found
    return found
