"""A sweep on real vLLM, beside vLLM's own sweep of the same load."""

import json
import shlex
from pathlib import Path

from bench.timing import cost

from infersweep.runners import flags
from support import engines, sites
from support.engines import VLLM
from support.project import CLI

CONCURRENCIES = [1, 2, 4, 8, 16]
LOAD = {"type": "fixed", "isl": 128, "osl": 32, "requests_per_user": 10, "warmup_per_user": 2}
LOAD["start"] = "together"  # as vLLM's own client does


def bench_vllm_sweep(project, figure):
    site = sites.Local(project)
    engines.recipe(site, VLLM, {"concurrency": CONCURRENCIES}, workloads={"load": LOAD})
    run = (*CLI, "run", "recipe.yaml", *project.options)
    asking, ours = (cost(project, *run).seconds for _ in range(2))
    sent = [row["metrics"]["requests"] for row in project.results()]

    vllm, model = str(Path(engines.python_of("vllm")).with_name("vllm")), str(engines.HOME / "tiny")
    address = ("--host", "127.0.0.1", "--port", "8000")
    serve = (vllm, "serve", model, *address, *flags.render({**VLLM["args"], "max-model-len": 416}))
    load = {
        "backend": "openai-chat",
        "endpoint": "/v1/chat/completions",
        "dataset-name": "random",
        "random-input-len": LOAD["isl"],
        "random-output-len": LOAD["osl"],
        "ignore-eos": True,
    }
    bench = (vllm, "bench", "serve", "--model", model, *address, *flags.render(load))
    points = [
        {
            "max_concurrency": users,
            "num_prompts": users * LOAD["requests_per_user"],
            "num_warmups": users * LOAD["warmup_per_user"],
        }
        for users in CONCURRENCIES
    ]
    project.write("points.json", json.dumps(points))
    project.env |= {**VLLM["env"], **site.keys["env"], "VLLM_NO_USAGE_STATS": "1"}
    commands = ("--serve-cmd", shlex.join(serve), "--bench-cmd", shlex.join(bench))
    options = ("--bench-params", "points.json", "--num-runs", "1", "--output-dir", "theirs")
    theirs = cost(project, vllm, "bench", "sweep", "serve", *commands, *options).seconds
    results = (json.loads(x.read_text()) for x in project.folder.glob("theirs/**/run=0.json"))
    assert sorted(result["completed"] for result in results) == sent

    figure("five points on vLLM, with its parser asked first", asking, "s")
    figure("five points on vLLM, with the parser's verdict kept", ours, "s")
    figure("the same with `vllm bench sweep serve`", theirs, "s")
    figure("our share of its time, with the verdict kept", ours / theirs, "")
