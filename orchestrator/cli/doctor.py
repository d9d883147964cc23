"""`doctor`: a cluster profile against the cluster."""

import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from infersweep.backends.doctor import Check, Need
from infersweep.orchestrator.checking import checker
from infersweep.orchestrator.cli import EXIT_FAILED, progress, running
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.lint.linter import Finding
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs.logs import one_line

_VERSIONS = (
    "import sys, importlib.metadata as m; print(*(f'{p} {m.version(p)}' for p in sys.argv[1:]))"
)


def doctor(cluster: Cluster, jobs: Sequence[Job], runs: Path, sweep: Sweep | None = None) -> int:
    """The commands of `sweep` are given to their parsers."""
    try:
        runs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise refuse(Where(str(runs)), f"{error.strerror}; choose another --runs") from error
    status = 0
    for check in _checks(cluster, jobs, runs.resolve()):
        _show("ok" if check.ok else "FAIL", check.name, check.detail)
        status = status if check.ok else EXIT_FAILED
    if not sweep:
        return status
    sweep = checker.with_digests(sweep, _warn)
    with running.sigterm_interrupts():
        _, verdicts = checker.check(sweep, runs, progress.say)
    for judge in verdicts.accepted:
        _show("ok", "commands", f"accepted by {judge}")
    for note in verdicts.notes:
        _show("warn", str(note.where), note.message)
    for problem in verdicts.problems:
        _show("FAIL", str(problem.where), problem.message)
    return EXIT_FAILED if verdicts.problems else status


def _warn(findings: Sequence[Finding]) -> None:
    for finding in findings:
        _show("warn", finding.file, finding.message)


def _show(outcome: str, name: str, detail: str) -> None:
    print(one_line(f"{outcome:4} {name}" + (f": {detail}" if detail else "")), flush=True)


def _checks(cluster: Cluster, jobs: Sequence[Job], runs: Path) -> Iterator[Check]:
    backend = cluster.connect(runs)
    for name in cluster.secrets:
        yield Check(f"secret {name}", name in os.environ, "" if name in os.environ else "not set")
    yield from backend.examine(list(dict.fromkeys(_needs(cluster, jobs))))
    for topology, job in {job.topology: job for job in jobs}.items():
        objection = backend.objection(request_for(job, cluster, "", 1))
        yield Check(f"room for {topology}", not objection, objection or "")


def _needs(cluster: Cluster, jobs: Sequence[Job]) -> Iterator[Need]:
    python = cluster.python or sys.executable
    yield Need(f"interpreter {python}", (python, "-c", _VERSIONS, "infersweep"))
    yield Need("clients", (cluster.client_python or python, "-c", _VERSIONS, "aiperf", "lm_eval"))
    if cluster.engine_python and not cluster.runs_images:
        yield Need(f"interpreter {cluster.engine_python}", (cluster.engine_python, "--version"))
    for path in (*cluster.models.values(), *(path for job in jobs for path in job.server.paths)):
        if path.startswith("/"):
            yield Need(f"model path {path}", ("ls", "-d", path))
    for process in (process for job in jobs for process in job.server.processes):
        if process.worker is None and process.role != "router" and not process.image:
            program = cluster.programs.get(process.argv[0], process.argv[0])
            places = [program]
            if process.role == "mooncake" and cluster.engine_python:
                places.insert(0, str(Path(cluster.engine_python).parent / program))
            find = 'for each; do command -v "$each" && exit; done; ! echo not found'
            yield Need(f"program {program}", ("sh", "-c", find, "sh", *places))
