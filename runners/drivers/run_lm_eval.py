"""`run_lm_eval.py ARGUMENTS FOLDER`: call `lm_eval.simple_evaluate` with a JSON object.

The CLI would index every bundled task even to run a file, and only warns when it cannot save.
After `--check`, no server is asked, and every answer is empty.
"""

import importlib
import json
from functools import cache
from pathlib import Path
from typing import Any

import standby
import task_folders

MAX_LISTED = 20


@cache
def task_manager(task: str) -> Any:
    """lm_eval's index of only the folders that the task needs, since all take many seconds."""
    from lm_eval import tasks

    folders: set[Path] = set()
    manager = tasks.TaskManager(include_defaults=False)
    wanted = set() if Path(task).is_absolute() else {task}
    while new := task_folders.mentioning(wanted, Path(tasks.__file__).parent) - folders:
        folders |= new
        manager = tasks.TaskManager(include_path=sorted(folders), include_defaults=False)
        wanted = {
            name for name in _parts(task, manager.task_index) if name not in manager.task_index
        }
    return manager


def _parts(name: str, index: dict[str, Any]) -> list[str]:
    """The tasks that a name stands for, through groups and tags."""
    if not (entry := index.get(name)) or entry.kind.name not in ("GROUP", "TAG"):
        return [name]
    listed = sorted(entry.tags) if entry.kind.name == "TAG" else entry.cfg.get("task", ())
    return [part for member in _names(listed) for part in _parts(member, index)]


def _names(listed: Any) -> list[str]:
    if isinstance(listed, str):
        return [listed]
    members = [listed.get("task", ())] if isinstance(listed, dict) else listed
    return [name for member in members for name in _names(member)]


def prepare(options: str) -> None:
    for module in ("datasets", "lm_eval.evaluator", "lm_eval_chat"):
        importlib.import_module(module)
    if task := json.loads(options).get("task"):
        task_manager(task)


def run(argv: list[str]) -> None:
    options, folder = json.loads(argv[-2]), Path(argv[-1])

    import lm_eval
    import lm_eval_chat
    from lm_eval.utils import handle_non_serializable, setup_logging

    setup_logging()
    manager = task_manager(options["tasks"][0])
    _check_kind(options["tasks"][0], manager.task_index)
    kind = lm_eval_chat.DryChat if argv[0] == "--check" else lm_eval_chat.EvalChat
    options["model"] = kind(folder, **options["model_args"])
    results = lm_eval.simple_evaluate(**options, task_manager=manager)
    with (folder / "samples.jsonl").open("w") as file:
        for task, samples in results.pop("samples").items():
            for sample in samples:
                line = json.dumps({"task": task, **sample}, default=handle_non_serializable)
                print(line, file=file)
    results["lm_eval_version"] = lm_eval.__version__
    text = json.dumps(results, indent=2, default=handle_non_serializable)
    (folder / "results.json").write_text(text)


def _check_kind(task: str, index: dict[str, Any]) -> None:
    """Refuses a kind of task that cannot run, before any data set is fetched."""
    if not (entry := index.get(task)):
        if not Path(task).is_absolute():
            standby.refuse("lm_eval has no such task; `lm_eval ls tasks` lists them")
        return
    kinds = {
        name: index[name].cfg.get("output_type", "generate_until")
        for name in _parts(task, index)
        if name in index
    }
    usable = [name for name, kind in kinds.items() if kind == "generate_until"]
    if entry.kind.name == "TAG" and usable:
        listed = ", ".join(usable[:MAX_LISTED]) + (", ..." if usable[MAX_LISTED:] else "")
        standby.refuse(f"it is a tag, which has no score of its own; name its tasks: {listed}")
    for kind in sorted(set(kinds.values()) - {"generate_until"}):
        other = f"`{task}_generative`" if f"{task}_generative" in index else "one that generates"
        standby.refuse(f"a chat endpoint cannot score a {kind} task; use {other}")


if __name__ == "__main__":
    standby.main(prepare, run)
