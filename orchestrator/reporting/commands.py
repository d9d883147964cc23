"""A plan's commands as they will be run, with `${…}` for what only the allocation knows.

No secret that was typed into a recipe is shown.
"""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from infersweep.backends.base import Command
from infersweep.orchestrator.model.plan import Job, Point, Process
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.planning import profilers
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs.caches import cache_env
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.secrets import hidden

# Stands for the folder that the run has yet to get.
RUN = Path("runs/RUN")


def without_secrets(process: Process) -> Process:
    command = _hiding(process.argv, process.env)
    setup = tuple(hidden("", line) for line in process.setup)
    return replace(process, argv=command.argv, env=command.env, setup=setup)


def _started(job: Job) -> Iterator[tuple[Process, tuple[str, ...]]]:
    """Each process as the monitor starts it, with the command that it runs under."""
    for process in job.server.processes:
        yield without_secrets(profilers.profiled(job, process)), profilers.wrapper(job, process)


def client_of(job: Job, point: Point, cluster: Cluster) -> Command:
    from infersweep.orchestrator.monitor.clients import commands as client_commands

    destination = replace(
        job.destination(job.server.entry or "URL"), metrics_urls=job.server.metrics_urls
    )
    out = RunFolder(RUN).attempt(job.id, 1).artifacts(point.id)
    arguments = client_commands.arguments(job, point, destination, "", RUN, out)
    driver = client_commands.driver(job, point, Path("${tmp}"))
    return _hiding(driver.argv(cluster.client_python or "${python}", *arguments), driver.env)


def lines_of_job(job: Job, cluster: Cluster) -> Iterator[str]:
    for process, under in _started(job):
        gpus = f", GPU {','.join(map(str, process.gpus))}" if process.gpus else ""
        yield f"  {process.name} on node {process.node}{gpus}:"
        yield from (f"    {command}" for command in process.setup)
        yield f"    {_line(Command((*under, *process.argv), process.env))}"
        for name, text in process.files.items():
            yield f"    with ${{scratch}}/{name}:"
            yield from (f"      {line}" for line in text.splitlines())
    for point in job.points:
        yield f"  client of {point.workload} at {point.pace}:"
        yield f"    {_line(client_of(job, point, cluster))}"


def submissions(jobs: Sequence[Job], cluster: Cluster) -> str:
    """What the backend would be sent and, as comments, how it would start each process."""
    from infersweep.orchestrator.monitor.server.processes import in_its_shell

    backend, lines = cluster.connect(RUN.resolve()), []
    for job in jobs:
        request = request_for(job, cluster, "run", 1)
        lines.append(backend.render(request))
        for slot, (process, under) in zip(request.slots, _started(job), strict=True):
            if slot.mpi_nodes and slot.node != slot.mpi_nodes[0]:
                continue
            words = in_its_shell(job, process, process.argv, cluster, under=under)
            command = Command(words, {**process.env, **cache_env(process, cluster)}, process.cwd)
            if argv := backend.render_start(request, slot, command):
                text = f"The monitor starts {slot.name} with:\n{_line(Command(tuple(argv)))}"
                lines += [*(f"# {line}" for line in text.splitlines()), ""]
    return "\n".join(lines)


def _hiding(argv: Sequence[str], env: Mapping[str, str]) -> Command:
    words = tuple(map(hidden, ("", *argv), argv))
    return Command(words, {name: hidden(name, value) for name, value in env.items()})


def _line(command: Command) -> str:
    variables = [f"{key}={_quote(value)}" for key, value in command.env.items()]
    return " ".join([*variables, *map(_quote, command.argv)])


@cache
def _quote(word: str) -> str:
    """Names that the allocation fills in are no reason for quotes."""
    plain = re.sub(r"(?<!\$)\$\{[\w.-]+\}", "x", word)
    return word if shlex.quote(plain) == plain else shlex.quote(word)
