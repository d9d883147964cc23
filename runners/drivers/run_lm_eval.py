"""`run_lm_eval.py ARGUMENTS FOLDER`: call `lm_eval.simple_evaluate` with a JSON object.

The CLI would index every bundled task even to run a file, and only warns when it cannot save.
"""

import importlib
import json
import os
from functools import cache
from pathlib import Path
from typing import Any

import standby


@cache
def task_manager(bundled: bool) -> Any:
    from lm_eval.tasks import TaskManager

    return TaskManager(include_defaults=bundled)


def prepare(options: str) -> None:
    for module in ("datasets", "lm_eval.evaluator", "lm_eval.models.openai_completions"):
        importlib.import_module(module)
    task_manager(json.loads(options)["bundled"])


def run(argv: list[str]) -> None:
    options, folder = json.loads(argv[0]), Path(argv[1])
    # lm_eval sends this variable to any server, so it holds the server's own key or none.
    key_variable = os.environ.get("INFERSWEEP_KEY_VARIABLE", "")
    os.environ["OPENAI_API_KEY"] = os.environ.get(key_variable, "none")

    import lm_eval
    from lm_eval.utils import handle_non_serializable, setup_logging

    setup_logging()
    manager = task_manager(not Path(options["tasks"][0]).is_absolute())
    results = lm_eval.simple_evaluate(**options, task_manager=manager)
    with (folder / "samples.jsonl").open("w") as file:
        for task, samples in results.pop("samples").items():
            for sample in samples:
                line = json.dumps({"task": task, **sample}, default=handle_non_serializable)
                print(line, file=file)
    results["lm_eval_version"] = lm_eval.__version__
    text = json.dumps(results, indent=2, default=handle_non_serializable)
    (folder / "results.json").write_text(text)


if __name__ == "__main__":
    standby.main(prepare, run)
