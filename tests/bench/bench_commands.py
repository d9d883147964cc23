"""Commands that hold no GPU."""

import sys

import pytest
from bench.timing import cost

from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.records import Ending
from infersweep.orchestrator.runs.state import read_states
from support.launches import INFERENCEX
from support.project import CLI, ROOT, needs_corpus, plan

READ_ALL = """
import pathlib, sys, yaml
for path in pathlib.Path(sys.argv[1]).rglob("*.yaml"):
    yaml.safe_load(path.read_text())
"""


def bench_starting(project, figure):
    figure("--help", cost(project, *CLI, "--help", times=5).seconds, "s")
    spent = cost(project, *CLI, "plan", "minimax-m3-gb300", times=5)
    figure("plan of a reference sweep", spent.seconds, "s")


@needs_corpus
def bench_lint(project, figure):
    recipes = INFERENCEX / "recipes"
    figure(
        "lint of the corpus", cost(project, *CLI, "lint", recipes, times=3, status=1).seconds, "s"
    )
    reading = cost(project, sys.executable, "-c", READ_ALL, recipes, times=3)
    figure("  baseline: yaml.safe_load", reading.seconds, "s")


@pytest.mark.parametrize("points", [2_000, 20_000])
def bench_size(project, figure, points):
    """Jobs of 100 points, each with the metrics of a real result."""
    topologies = [
        {"shape": "agg", "args": {"seed": n}, "concurrency": list(range(1, 101))}
        for n in range(points // 100)
    ]
    jobs = plan(project.recipe(topologies=topologies))
    real = read_states(RunFolder.open(ROOT / "tests/formats/v1"))[0].last.results
    metrics = next(iter(real.values())).metrics
    run = RunFolder.create(project.folder / "runs", load_cluster(None), jobs)
    for job in jobs:
        folder = run.attempt(job.id, 1)
        folder.make()
        storage.write(folder.ending, Ending(0))
        for point in job.points:
            storage.write(folder.result(point.id), Result(point.id, metrics=metrics))
    commands = {
        "plan": ("recipe.yaml", "--runs", "none"),
        "status": (run.path,),
        "results": (run.path, "--format", "json"),
    }
    for command, arguments in commands.items():
        spent = cost(project, *CLI, command, *arguments)
        figure(f"{command} at {points:,} points", spent.seconds, "s")
        figure("  memory", spent.megabytes, "MB")
