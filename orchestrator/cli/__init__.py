"""The `infersweep` command. Data goes to stdout, and progress to stderr."""

import atexit
import gc
import io
import sys

from infersweep.orchestrator.inputs.errors import InputError

EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130


def main() -> None:
    gc.set_threshold(200_000)  # Plans and rows are many small objects, and none is garbage.
    atexit.register(gc.freeze)  # Nor need the interpreter look through them as it exits.
    from infersweep.orchestrator.cli.app import app

    if isinstance(sys.stdout, io.TextIOWrapper):  # cron's locale may be ASCII
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="infersweep")
    except InputError as error:
        from infersweep.orchestrator.runs.logs import printable

        for problem in error.problems:
            print("error:", printable(str(problem)).replace("\n", " "), file=sys.stderr)
        sys.exit(EXIT_BAD_INPUT)
    except OSError as error:
        from infersweep.orchestrator.runs import storage

        if not storage.is_disk_full(error):
            raise
        print(
            f"error: {error.strerror}. Finished points are kept: free some, then `resume`",
            file=sys.stderr,
        )
        sys.exit(EXIT_FAILED)
