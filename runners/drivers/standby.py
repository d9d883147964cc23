"""Keeps a client's imports and tokenizer loaded, and forks a fresh client for each point.

Each line of stdin is a JSON object `{argv, cwd, log, status}`. The client's exit status is written
to the file `status`. Every point starts from the same untouched state.
"""

import gc
import json
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

USAGE = os.EX_USAGE
REFUSED = "refused: "
# The one release that our patches are for.
AIPERF = "0.13.0"
# Among a point's artifacts: how aiperf itself fared, and how each of lm_eval's answers ended.
STRAIN, ANSWERS = "strain.jsonl", "answers.jsonl"
MAX_SAID = 1200  # A longer line would be cut by those who read the log.


def main(prepare: Callable[[str], None], run: Callable[[list[str]], None]) -> None:
    """`--standby JSON` prepares and serves. Any other arguments run the client once."""
    if sys.argv[1:2] != ["--standby"]:
        run(sys.argv[1:])
        return
    try:
        prepare(sys.argv[2])
    except Exception:  # noqa: BLE001 (each client will meet the same error, and report it itself)
        traceback.print_exc()
    gc.freeze()  # or each child's collector would touch, and so copy, every page
    print("standing by", flush=True)
    for request in map(json.loads, sys.stdin):
        if not (child := os.fork()):
            _become_client(request["cwd"], request["log"])
            sys.argv[1:] = request["argv"]
            run(request["argv"])
            sys.stdout.flush()
            os._exit(0)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        Path(request["status"]).write_text(f"{code}\n")


def refuse(said: str, **place: object) -> NoReturn:
    """End a client whose input can never work, with the reason as its last line."""
    print(f"\n{REFUSED}{json.dumps({'said': said[:MAX_SAID], **place})}", flush=True)
    sys.exit(USAGE)


def _become_client(cwd: str, log: str) -> None:
    os.chdir(cwd)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    output = os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
    os.dup2(output, 1)
    os.dup2(output, 2)
