"""The program that holds the commands, each of which takes `--verbose`."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer
from typer import Option

from infersweep.orchestrator.cli import terminal
from infersweep.orchestrator.cli.commands import answers, files, runs, sweeps

app = typer.Typer(
    help="Benchmark sweeps for LLM serving, from one short recipe.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_DRIVING = (
    *("run", "resume", "nightly", "bisect", "acceptance"),
    *("serve", "profile", "supervise", "cancel"),
)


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


def _version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print("infersweep", version("infersweep"))
        raise typer.Exit


@app.callback()
def _options(
    context: typer.Context,
    version: Annotated[
        bool, Option("--version", callback=_version, help="Print the version.")
    ] = False,
    verbose: Verbose = False,
) -> None:
    if context.invoked_subcommand in _DRIVING:
        terminal.outlive_the_terminal()


for command in (*sweeps.COMMANDS, *runs.COMMANDS, *answers.COMMANDS, *files.COMMANDS):
    name = command.__name__.removesuffix("_")
    app.command(name, hidden=command is sweeps.supervise)(with_verbose(command))
