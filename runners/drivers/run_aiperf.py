"""`aiperf ARGS...`, with the API key taken from the environment and so kept out of `ps`."""

import os
import sys

# transformers imports torch wherever it is installed. That takes seconds, and no tokenizer of
# its own needs it. This stands at the top so that it holds in spawned processes too.
if "--tokenizer-trust-remote-code" not in sys.argv:
    sys.modules["torch"] = None  # type: ignore[assignment]

if __name__ == "__main__":
    from aiperf.cli import app

    if key := os.environ.get(os.environ.get("INFERSWEEP_KEY_VARIABLE", "")):
        sys.argv += ["--api-key", key]
    app()
