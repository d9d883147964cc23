"""What it costs to watch."""

import json
import shutil
import time

import psutil
import pytest

from support.project import ROUTER, TINY, wait_for

MONITOR = "infersweep.orchestrator.monitor"
WINDOW_SECONDS = 15
LINE = b"INFO Avg generation throughput: 512.0 tokens/s, Running: 1 reqs, Waiting: 0 reqs\n"


def share_of_a_core(process):
    """With the commands that it has run and waited for."""
    before = sum(process.cpu_times()[:4])
    time.sleep(WINDOW_SECONDS)
    return 100 * (sum(process.cpu_times()[:4]) - before) / WINDOW_SECONDS


def bench_monitor(project, figure):
    project.recipe({"hold-from": 2, "ttft": 0.2}, concurrency=2)
    project.start_run()
    project.await_log("holding a request")
    monitor = next(p for p in project.leftovers() if p.cmdline()[2:3] == [MONITOR])
    figure("the monitor, with a quiet log", share_of_a_core(monitor), "%")
    figure("  memory", monitor.memory_info().rss / 2**20, "MB")
    (log,) = project.latest.glob("jobs/*/*/logs/agg*.log")
    before = monitor.io_counters().read_chars
    with log.open("ab") as file:
        for _ in range(1024):
            file.write(LINE * (2**20 // len(LINE) + 1))
    wait_for(lambda: monitor.io_counters().read_chars - before > 2**30)
    figure("  memory after 1 GB of log", monitor.memory_info().rss / 2**20, "MB")
    log.write_bytes(b"")


def bench_monitor_under_load(project, figure):
    """Eight workers, each with a page of metrics as long as vLLM's."""
    project.env["CUDA_VISIBLE_DEVICES"] = ",".join(map(str, range(8)))
    keys = {"topologies": [{"shape": "8agg", "concurrency": 32}], "router": ROUTER}
    workloads = {"w": {**TINY, "osl": 16, "requests_per_user": 1000}}
    project.recipe({"buckets": 700, "journal": False}, workloads=workloads, **keys)
    project.start_run("--no-check")

    def done():
        pulses = project.latest.glob("jobs/*/1/pulse.json")
        return sum(json.loads(each.read_text())["done"] for each in pulses)

    before = wait_for(done)
    monitor = next(p for p in project.leftovers() if p.cmdline()[2:3] == [MONITOR])
    figure("the monitor, with 8 workers under load", share_of_a_core(monitor), "%")
    figure("  requests", (done() - before) / WINDOW_SECONDS, "/s")


@pytest.mark.on("slurm")
@pytest.mark.parametrize("jobs", [5, 500])
def bench_supervisor(project, site, figure, jobs):
    """The jobs are held in the queue, which is polled every 3 s as it is by default."""
    calls = project.folder / "calls"
    for tool in ("squeue", "sacct", "sinfo", "scontrol"):
        script = f'#!/bin/sh\necho {tool} >> {calls}\nexec {shutil.which(tool)} "$@"\n'
        project.write(f"bin/{tool}", script).chmod(0o755)
    project.env["PATH"] = f"{project.folder}/bin:{project.env['PATH']}"
    site.configure(poll_interval=3, max_jobs=jobs, sbatch={"begin": "now+1hour"})
    project.recipe(concurrency=list(range(1, jobs + 1)))
    with (project.folder / "output").open("w") as output:
        cli = project.start(
            "run", "recipe.yaml", "--isolate", *project.options, stdout=output, stderr=output
        )
    wait_for(lambda: (project.folder / "output").read_text().count("BeginTime") >= jobs)
    calls.write_text("")
    figure(f"the supervisor with {jobs} jobs", share_of_a_core(psutil.Process(cli.pid)), "%")
    figure(f"  queries in {WINDOW_SECONDS} s", len(calls.read_text().split()), "")
