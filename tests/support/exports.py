"""Runs with made-up results, to export, and what a shell makes of an exported script."""

import json
import os
import subprocess
import sys

import infersweep
from infersweep.orchestrator.recipe.cluster import load_cluster
from support.project import plan
from support.runs import write_run

IMAGE, DIGEST = "example.com/engine:v0.5.9", "sha256:" + "ab" * 32
PINNED = f"{IMAGE}@{DIGEST}"
CHAT = {"type": "fixed", "isl": 1024, "osl": 256}
ONE_BOX = {"backend": "local", "hardware": "h100", "digests": {IMAGE: DIGEST}}
NODES = {**ONE_BOX, "backend": "slurm", "gpus_per_node": 4, "container": "pyxis"}


def figures(job, point):
    """More users get more through, and wait longer."""
    level = point.pace.level
    rates = {"tput_per_gpu": 100.0 * level, "request_throughput": 1.05 * level}
    return rates | {"median_intvty": 400 / level, "p99_ttft": level / 10, "requests": 1000}


def measured(project, topology=(), cluster=ONE_BOX, **keys):
    """vLLM in an image at 2, 8 and 32 users, unless the keys say otherwise."""
    recipe = {"version": 1, "name": "Chat 8B", "model": "a/b", "engine": "vllm", "image": IMAGE}
    topology = {"shape": "agg", "concurrency": [2, 8, 32], **dict(topology)}
    recipe |= {"workloads": {"chat": CHAT}, "topologies": [topology], **keys}
    profile = project.write("cluster.yaml", cluster)
    jobs = plan(project.write("recipe.yaml", recipe), cluster=profile)
    run = write_run(project.folder / "runs", load_cluster(str(profile)), jobs, figures)
    return infersweep.open_run(run.path)


def header_of(text):
    return " ".join(line[2:].strip() for line in text.splitlines() if line.startswith("# "))


def started_by(project, script, *arguments, **env):
    """The words and variables of the one program that bash starts for the script."""
    tell = "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)]))"
    for name in ("docker", "vllm", "trtllm-serve"):
        stand_in = f'#!/bin/sh\nexec {sys.executable} -ISc "{tell}" {name} "$@"\n'
        project.write(f"bin/{name}", stand_in).chmod(0o755)
    env = {"PATH": f"{project.folder}/bin:{os.defpath}", "TMPDIR": str(project.folder), **env}
    argv = ["bash", project.write("serve.sh", script), *arguments]
    done = subprocess.run(argv, env=env, cwd=project.folder, capture_output=True, check=True)
    return json.loads(done.stdout)
