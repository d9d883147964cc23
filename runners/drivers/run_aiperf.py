"""`aiperf ARGS...`, with the API key taken from the environment and so kept out of `ps`."""

import os
import sys

if __name__ == "__main__":
    from aiperf.cli import app

    if key := os.environ.get(os.environ.get("INFERSWEEP_KEY_VARIABLE", "")):
        sys.argv += ["--api-key", key]
    app()
