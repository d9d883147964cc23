"""Stands in for trtllm-llmapi-launch, which needs a GPU: every task joins MPI, and rank 0 serves.

It runs under Debian's python3, which has mpi4py. Its arguments are a Python, then the command.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from mpi4py import MPI

python, *command = sys.argv[1:]
flags = dict(zip(command[2::2], command[3::2], strict=True))
own = [os.environ[name] for name in ("SLURMD_NODENAME", "CUDA_VISIBLE_DEVICES", "FROM_SETUP")]
tasks = MPI.COMM_WORLD.gather(own)
if tasks:
    settings = json.loads(Path(flags["--extra_llm_api_options"]).read_text())
    print("world:", json.dumps({"tasks": tasks, "settings": settings}), flush=True)
    server = Path(__file__).with_name("scripted_server.py")
    subprocess.run([python, server, "--host", flags["--host"], "--port", flags["--port"]])
else:
    os.read(os.pipe()[0], 1)  # MPI's own waits spin, and the machine is small.
