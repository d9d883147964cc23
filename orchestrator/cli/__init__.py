"""The `infersweep` command. Data goes to stdout, and progress to stderr."""

import atexit
import gc
import sys

from infersweep.orchestrator.inputs.errors import InputError

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130


def main() -> None:
    gc.set_threshold(200_000)  # Plans and rows are many small objects, and none is garbage.
    atexit.register(gc.freeze)  # Nor need the interpreter look through them as it exits.
    from infersweep.orchestrator.cli import terminal
    from infersweep.orchestrator.cli.app import app

    terminal.take_over()
    try:
        app(prog_name="infersweep")
    except InputError as error:
        from infersweep.orchestrator.lint.linter import LintError
        from infersweep.orchestrator.runs.logs import printable

        if isinstance(error, LintError):  # Its findings have been shown.
            sys.exit(EXIT_FAILED)
        for problem in error.problems:
            print("error:", printable(str(problem)).replace("\n", " "), file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
    except OSError as error:
        from infersweep.orchestrator.runs import storage

        if storage.is_disk_full(error):
            fix = ". Finished points are kept: free some, then `resume`"
        elif error.filename:
            fix = f": {error.filename}; check that it is still there, and that you may use it"
        else:
            raise
        print(f"error: {error.strerror}{fix}", file=sys.stderr)
        sys.exit(EXIT_FAILED)
