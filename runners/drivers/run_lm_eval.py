"""`run_lm_eval.py ARGUMENTS FOLDER`: call `lm_eval.simple_evaluate` with a JSON object.

The CLI would index every bundled task even to run a file, and only warns when it cannot save.
"""

import json
import os
import sys
from pathlib import Path


def main(arguments: str, folder: Path) -> None:
    # lm_eval sends this variable to any server, so it holds the server's own key or none.
    key_variable = os.environ.get("INFERSWEEP_KEY_VARIABLE", "")
    os.environ["OPENAI_API_KEY"] = os.environ.get(key_variable, "none")

    import lm_eval
    from lm_eval.tasks import TaskManager
    from lm_eval.utils import handle_non_serializable, setup_logging

    setup_logging()
    options = json.loads(arguments)
    manager = TaskManager(include_defaults=not Path(options["tasks"][0]).is_absolute())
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
    main(sys.argv[1], Path(sys.argv[2]))
