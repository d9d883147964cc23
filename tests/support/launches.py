"""Command lines as mappings, to compare with what srt-slurm makes of a recipe."""

import json
from functools import cache

from support.project import CORPUS

INFERENCEX = CORPUS / "inferencex"
# The choices of either tool, which need not match.
_CHOICES = ("host", "device-ids", "extra-engine-args")
_ALIASES = {f"{kind[0]}p-size": f"{kind}-parallel-size" for kind in ("tensor", "data", "expert")}


def flags_of(argv):
    found, name = {}, None
    for word in argv:
        if word.startswith("--"):
            found[name := word[2:]] = []
        elif name:
            found[name].append(_typed(word))
    return {name: words[0] if len(words) == 1 else words or True for name, words in found.items()}


def _typed(word):
    try:
        return json.loads(word)
    except ValueError:
        return word


@cache
def expected_launches():
    lines = (INFERENCEX / "expected-launches.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def effective(argv, nodes=None):
    """`nodes` gives each process's node, for an argv of ours."""
    flags = {}
    for name, value in flags_of(argv).items():
        head, dot, key = name.partition(".")
        name = head.replace("_", "-") + dot + key
        name = _ALIASES.get(name, name)
        if (
            name in _CHOICES
            or name == "port"
            or name.endswith("-port")
            or name in ("model", "model-path")
        ):
            continue
        if name.endswith(("-addr", "-address")):
            value = value.partition(":")[0]
            value = f"<n{nodes[value[2:-6]]}>" if nodes else value
        if name == "kv-events-config":
            value = {key: item for key, item in value.items() if key != "endpoint"}
        if not (name.endswith("-parallel-size") and value == 1):  # which is the default
            flags[name] = value
    return flags


def differences(job, row):
    """How a job's workers differ from a row of expected-launches.jsonl."""
    workers = [process for process in job.server.processes if process.worker is not None]
    nodes = {process.name: process.node for process in workers}
    ours = [(p.role, p.worker, f"n{p.node}", list(p.gpus)) for p in workers]
    theirs = [(p["role"], p["worker"], p["node"], p["gpus"]) for p in row["processes"]]
    if (job.nodes, job.gpus, ours) != (row["worker_nodes"], row["gpus"], theirs):
        return {"placement": (job.nodes, job.gpus, ours, row["worker_nodes"], row["gpus"], theirs)}
    found = {}
    reports = dict.fromkeys(("enable-metrics", "enable-cache-report"), True)  # which we turn on
    for process, other in zip(workers, row["processes"], strict=True):
        if "argv" in other:
            a, b = effective(process.argv, nodes), effective(other["argv"])
            if job.engine == "sglang":
                b = {name: on for name, on in reports.items() if name in a} | b
            found |= {
                name: (a.get(name), b.get(name)) for name in a | b if a.get(name) != b.get(name)
            }
    return found
