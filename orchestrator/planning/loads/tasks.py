"""From a recipe's `eval` to loads, with each task file's own files found and checked."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from infersweep.orchestrator.inputs import document, shipped
from infersweep.orchestrator.inputs.document import Table, Text, locate, where_of
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.identity import files_digest
from infersweep.orchestrator.model.plan import Criteria
from infersweep.orchestrator.planning.loads.demands import Demand
from infersweep.orchestrator.planning.loads.workloads import request_body
from infersweep.orchestrator.recipe.schema import RecipeFile
from infersweep.runners.json_files import BadJson
from infersweep.runners.loads import EvalLoad, Files

QUESTION_TOKENS = 4096
MAX_INCLUDES = 16


def demands(file: RecipeFile) -> Iterator[Demand]:
    recipe = file.recipe
    if not (settings := recipe.eval):
        return
    context = settings.context or settings.max_tokens + QUESTION_TOKENS
    # A task's stop words, such as "Question:", would cut the reasoning short.
    body = request_body(recipe, {"until": []} if recipe.thinking else {}, settings.body)
    for task in settings.tasks:
        name, files, every_filter = str(task), None, False
        where = where_of(task, file.where("eval", "tasks"))
        is_file = is_task_file(task)
        path = where.resolve(task) if is_file else shipped.TASKS / f"{task}.yaml"
        if is_file or path.is_file():
            chain = read_task(path, where)
            name, files = _task_file(chain, where)
            about = next((table["metadata"] for _, table in chain if "metadata" in table), None)
            every_filter = isinstance(about, dict) and about.get("floor_holds") == "every_filter"
        load = EvalLoad(
            task=name,
            files=files,
            limit=settings.limit,
            num_fewshot=settings.num_fewshot,
            metric=settings.metric,
            max_tokens=settings.max_tokens,
            context=context,
            body=body,
        )
        criteria = Criteria(
            max_error_rate=settings.max_empty_rate,
            max_empty_rate=settings.max_empty_rate,
            every_filter=every_filter and not settings.metric,
            min_score=settings.min_score,
            longest=(1, settings.max_tokens),
            thinking=recipe.thinking,
        )
        yield Demand(name, load, criteria, None, None, context, context)


def is_task_file(task: str) -> bool:
    return task.endswith((".yaml", ".yml")) or "/" in task


def read_task(path: Path, where: Where) -> list[tuple[Path, Table]]:
    """A task file, then those that it includes."""
    chain: list[tuple[Path, Table]] = []
    waiting = [(path, where)]
    for path, where in waiting:
        if not path.is_file():
            raise refuse(where, f"there is no {path}; give a path relative to this file")
        if len(chain) > MAX_INCLUDES:
            raise refuse(where, "`include` goes round in a cycle; remove this one")
        table = document.read(path, tags=("!function",))
        chain.append((path, table))
        waiting += [(text.where.resolve(text), text.where) for text in _texts(table.get("include"))]
    return chain


def check_generates(chain: list[tuple[Path, Table]], where: Where) -> None:
    kind = next((t["output_type"] for _, t in chain if "output_type" in t), "generate_until")
    if kind != "generate_until":
        message = f"a chat endpoint cannot score a {kind} task; use one of type generate_until"
        raise refuse(where, message)


def _task_file(chain: list[tuple[Path, Table]], where: Where) -> tuple[str, Files]:
    check_generates(chain, where)
    path, top = chain[0]
    if not isinstance(top.get("task"), str):
        raise refuse(locate(top, ["task"]), "a task file names one task; add `task: NAME`")
    needed = [member for member, _ in chain]
    for member, table in chain:
        for text in _texts(table):
            module = member.parent / f"{text.rpartition('.')[0].replace('.', '/')}.py"
            needed += [module] if text.tag == "!function" and module.is_file() else []
        options = table.get("dataset_kwargs")
        for text in _texts(options.get("data_files") if isinstance(options, dict) else None):
            if (
                table.get("dataset_path") in ("json", "csv", "parquet", "text")
                and "://" not in text
            ):
                needed += _data(path.parent, text)
    needed = list(dict.fromkeys(needed))
    root = Path(os.path.commonpath([member.parent for member in needed]))
    names = tuple(str(member.relative_to(root)) for member in needed)
    parsed = tuple(name for name in names if name.lower().endswith((".json", ".jsonl")))
    try:
        return str(top["task"]), Files(str(root), names, files_digest(root, names, parsed), parsed)
    except BadJson as error:
        raise refuse(Where(str(error.file), error.line), str(error)) from error


def _data(folder: Path, pattern: Text) -> list[Path]:
    path = Path(os.path.normpath(folder / pattern))
    escaped = Path(os.path.normpath(Path(glob.escape(str(folder)), pattern)))
    found = [p for p in sorted(Path("/").glob(str(escaped.relative_to("/")))) if p.is_file()]
    if not found:
        raise refuse(pattern.where, f"there is no {path}; give a path relative to the task file")
    if not any(file.read_bytes().strip() for file in found):
        raise refuse(Where(str(found[0]), 1), "the task's data file is empty; fill it")
    return found


def _texts(value: Any) -> Iterator[Text]:
    if isinstance(value, Text):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
