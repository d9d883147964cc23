"""`aiperf ARGS...`, with our patches, and with headers that are kept out of `ps`.

After `--check`, aiperf only judges the arguments, the tokenizer and the trace. After `--build`,
it only builds the trace's prompts. A command that aiperf refuses ends with `standby.USAGE`.
"""

import json
import os
import sys
import uuid
from functools import cache
from pathlib import Path
from typing import Any

import mixes
import open_loop
import standby
import window
from patched import aiperf_mix, aiperf_open_loop, aiperf_patches, aiperf_window

# Each reaches aiperf's processes in a variable.
OWN_OPTIONS = {
    open_loop.OPTION: aiperf_open_loop.VARIABLE,
    mixes.OPTION: aiperf_mix.VARIABLE,
    window.OPTION: aiperf_window.VARIABLE,
}

# transformers imports torch wherever it is installed. That takes seconds, and no tokenizer of
# its own needs it. This stands at the top so that it holds in spawned processes too.
if not os.environ.get("INFERSWEEP_REMOTE_CODE"):
    sys.modules["torch"] = None  # type: ignore[assignment]


@cache
def patch() -> None:
    try:
        why = aiperf_patches.apply()
    except ValueError as error:  # aiperf reads its variables as it is imported.
        standby.refuse(str(error))
    if why:
        standby.refuse(
            f"{why}, with which numbers could be wrong; install aiperf=={standby.AIPERF}"
        )


def prepare(options: str) -> None:
    patch()
    given = json.loads(options)
    aiperf_patches.preload(_load_tokenizer(given["name"]), **given)


def _load_tokenizer(name: str) -> Any:
    from aiperf.common.exceptions import TokenizerError
    from aiperf.common.tokenizer import Tokenizer

    trust = bool(os.environ["INFERSWEEP_REMOTE_CODE"])
    try:
        return Tokenizer.from_pretrained(name, trust_remote_code=trust)
    except (TokenizerError, OSError, ValueError) as error:
        cause = error.__cause__ or error
        standby.refuse(f"{type(cause).__name__}: {cause}", of_the_tokenizer=True)


def run(argv: list[str]) -> None:
    patch()
    for option, variable in OWN_OPTIONS.items():
        if option in argv:
            at = argv.index(option)
            os.environ[variable], argv = argv[at + 1], argv[:at] + argv[at + 2 :]
    if argv[0] == "--check":
        _check_trace(_accepted(argv[1:]))
        if os.environ.get("INFERSWEEP_CHECK_TOKENIZER"):
            _load_tokenizer(argv[argv.index("--tokenizer") + 1])
    elif argv[0] == "--build":
        aiperf_patches.build_dataset(_accepted(argv[1:]))
    else:
        try:
            _profile(argv)
        except (SystemExit, ValueError):  # A benchmark that has begun ends in neither.
            _accepted(argv)
            raise


def _profile(argv: list[str]) -> None:
    from aiperf.cli import app

    aiperf_mix.prepare()
    os.environ["INFERSWEEP_POINT_TAG"] = uuid.uuid4().hex[:8]
    app(argv)


def _accepted(argv: list[str]) -> Any:
    """aiperf's own plan for a command."""
    try:
        return _plan(argv)
    except ValueError as error:
        standby.refuse(str(error))


def _plan(argv: list[str]) -> Any:
    from aiperf.cli_commands.profile import app
    from aiperf.cli_runner import _make_benchmark_run
    from aiperf.config.flags.resolver import resolve_config
    from aiperf.config.loader import build_benchmark_plan
    from aiperf.config.loader.errors import ConfigurationError
    from aiperf.config.resolution import resolvers
    from cyclopts import CycloptsError

    try:
        _, bound, _ = app.parse_args(argv[1:], exit_on_error=False, print_error=False)
        flags = bound.kwargs["cli_config"]
        plan = build_benchmark_plan(resolve_config(flags, flags.config_file))
    except (CycloptsError, ConfigurationError, TypeError, OSError) as error:
        raise ValueError(str(error)) from error
    if not plan.is_single_run:
        raise ValueError("that makes several runs of one point; use `repeats`, or a workload each")
    planned = _make_benchmark_run(plan.configs[0], random_seed=flags.random_seed)
    for step in (resolvers.DatasetResolver, resolvers.ScenarioResolver, resolvers.TimingResolver):
        step().resolve(planned)
    return planned


def _check_trace(planned: Any) -> None:
    import orjson
    from aiperf.dataset.loader.models import BailianTrace, MooncakeTrace
    from aiperf.dataset.loader.weka_trace_models import WekaTrace

    dataset = planned.cfg.get_default_dataset()
    models = {
        "mooncake_trace": MooncakeTrace,
        "weka_trace": WekaTrace,
        "bailian_trace": BailianTrace,
    }
    if not (model := models.get(str(getattr(dataset, "format", None)))):
        return
    trace = Path(dataset.path)
    for file in sorted(trace.iterdir()) if trace.is_dir() else [trace]:
        with file.open() as lines:
            for index, line in enumerate(lines):
                try:
                    model.model_validate(orjson.loads(line))
                except ValueError as error:
                    standby.refuse(str(error), file=str(file), record=index)


if __name__ == "__mp_main__":  # a process that aiperf has spawned
    patch()
elif __name__ == "__main__":
    standby.main(prepare, run)
