"""`--verbose`, which every command takes."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option


def _turn_on(wanted: bool) -> None:
    if wanted:
        from infersweep.orchestrator.runs.logs import log_to_stderr

        log_to_stderr("DEBUG")


Verbose = Annotated[
    bool,
    Option("--verbose", "-v", callback=_turn_on, help="Log each step, and each error passed over."),
]


def with_verbose(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the option, which acts as it is parsed."""

    @functools.wraps(command)
    def without(verbose: bool, **given: Any) -> None:
        command(**given)

    own = inspect.signature(command).parameters.values()
    kind = inspect.Parameter.KEYWORD_ONLY
    parameters = [*own, inspect.Parameter("verbose", kind, default=False, annotation=Verbose)]
    without.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    without.__annotations__ = {each.name: each.annotation for each in parameters}
    return without
