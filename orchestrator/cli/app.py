"""The program that holds the commands."""

from typing import Annotated

import typer
from typer import Option

from infersweep.orchestrator.cli import streams
from infersweep.orchestrator.cli.commands import answers, files, runs, sweeps
from infersweep.orchestrator.cli.verbosity import Verbose, with_verbose

app = typer.Typer(
    help="Benchmark sweeps for LLM serving, from one short recipe.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_DRIVING = ("run", "resume", "nightly", "bisect", "serve", "profile", "supervise", "cancel")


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
        streams.outlive_the_terminal()


for command in (*sweeps.COMMANDS, *runs.COMMANDS, *answers.COMMANDS, *files.COMMANDS):
    name = command.__name__.removesuffix("_")
    app.command(name, hidden=command is sweeps.supervise)(with_verbose(command))
