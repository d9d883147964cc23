"""Time for which GPUs are held."""

import json
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
from bench.timing import attempts, cost, held

from support.project import SERVER, wait_for

TEN = list(range(1, 11))
PER_USER = 24  # Tokens a second: between two points, so that noise does not decide a side.
TOOLS = Path(sys.executable).parent
# Long enough for the clients to get ready meanwhile, as they do while any real model loads.
LOADS = {"start-after": 20}


@pytest.fixture
def url():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def listens():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([sys.executable, SERVER, "--port", str(port)]) as server:
        wait_for(listens)
        yield f"http://127.0.0.1:{port}"
        server.kill()


def bench_points(project, figure, url):
    project.recipe(LOADS, concurrency=TEN)
    load = sum(row["metrics"]["duration"] for row in project.run())
    (attempt,) = attempts(project)
    overhead = attempt.ending.freed - attempt.progress.ready - load
    figure("overhead of a point", overhead / len(TEN), "s")

    options = f"profile -m m --url {url} --endpoint-type chat --streaming --isl 16 --osl 4"
    quiet = "--no-gpu-telemetry --no-server-metrics --ui none"
    aiperf = TOOLS / "aiperf", *options.split(), *quiet.split(), "--tokenizer", project.tokenizer
    loop = sum(
        cost(project, *aiperf, "--concurrency", str(n), "--request-count", str(2 * n)).seconds
        for n in TEN
    )
    figure("  baseline: a loop of aiperf calls", (loop - load) / len(TEN), "s")


def bench_one_server(project, figure):
    project.recipe({"start-after": 60}, concurrency=TEN)
    project.run()
    figure("ten points, with a start of 60 s", held(project), "s")
    project.finish(project.start_run("--isolate"), seconds=1200)
    figure("  baseline: --isolate", held(project), "s")


def bench_twin(project, figure, url):
    project.recipe(LOADS, eval={"tasks": [project.sums_task()]})
    project.run("--twins-only")
    (attempt,) = attempts(project)
    figure("a twin of 20 questions", attempt.ending.freed - attempt.progress.ready, "s")

    task = project.folder / "tasks/sums.yaml"
    task.write_text(task.read_text().replace("data/sums", "tasks/data/sums"))
    model = f"model=m,base_url={url}/v1/chat/completions"
    options = (
        "--model local-chat-completions --apply_chat_template --include_path tasks --tasks sums"
    )
    spent = cost(project, TOOLS / "lm_eval", *options.split(), "--model_args", model)
    figure("  baseline: the lm_eval CLI", spent.seconds, "s")


@pytest.mark.on("local", "slurm", "kubernetes")
def bench_reactions(project, site, figure):
    backend, times = site.keys["backend"], project.folder / "times"

    def when():
        return dict(map(json.loads, reversed(times.read_text().splitlines())))

    project.recipe({**LOADS, "times": str(times)})
    cli = project.start_run()
    if backend == "kubernetes":  # Its Job, which holds no GPU, is cleared away after that pod.
        project.await_log("waiting for agg-0")
        site.kubectl("wait", "--for=delete", "--timeout=10m", "pod", "-l", "infersweep/process")
        gone = time.time()
    project.finish(cli)
    (attempt,) = attempts(project)
    (result,) = attempt.results.values()
    figure(f"{backend}: server ready to first probe", when()["asked"] - when()["ready"], "s")
    figure(f"{backend}: last result to freed", attempt.ending.freed - result.finished, "s")
    if backend == "kubernetes":
        figure("  to the pod with the GPUs gone", gone - result.finished, "s")

    project.recipe({"times": str(times), "crash-from": 2, "ttft": 0.5}, concurrency=2)
    project.run(status=1)
    figure(f"{backend}: crash to freed", attempts(project)[0].ending.freed - when()["died"], "s")


def bench_stopping(project, figure, smol):
    """The mocker is slowed and given little cache, so that it saturates before the client does."""
    project.write("cluster.yaml", {"backend": "local", "models": smol})
    project.options = ["--cluster", "cluster.yaml", "--shape", "1p1d", "--workload", "short"]
    slowed = {"speedup-ratio": 0.2, "num-gpu-blocks-override": 1024}
    frontiers = []
    for name, target in (("with a target", f"median_intvty>{PER_USER}"), ("without", None)):
        project.write("recipe.yaml", {"extends": "mocker-disagg", "args": slowed, "target": target})
        rows = project.run()
        print(project.output.stdout)
        figure(f"the mocker from 1 to 512, {name}", held(project), "s")
        within = [r for r in rows if r["pareto"] and r["metrics"]["median_intvty"] > PER_USER]
        frontiers.append([row["concurrency"] for row in within])
        skipped = sum(row["status"] == "skipped" for row in rows)
        figure(f"  points skipped; frontier within the target: {frontiers[-1]}", skipped, "")
    assert frontiers[0] == frontiers[1]
