"""What a cluster must offer: `doctor` checks it, and `rbac` says what access it takes."""

import os
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.backends.doctor import Check, Need
from infersweep.orchestrator.checking import checker
from infersweep.orchestrator.control import arguments
from infersweep.orchestrator.control.arguments import Source, StrPath
from infersweep.orchestrator.control.observer import PROGRAM, Observer
from infersweep.orchestrator.inputs.errors import Problem, Where, collecting, refuse
from infersweep.orchestrator.lint.linter import Finding
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import plan_sweep
from infersweep.orchestrator.recipe.cluster import Cluster, KubernetesCluster, load_cluster
from infersweep.orchestrator.runs.basis import is_contained
from infersweep.runners.engines import ENGINES

_VERSIONS = (
    "import sys, importlib.metadata as m; print(*(f'{p} {m.version(p)}' for p in sys.argv[1:]))"
)


@dataclass(frozen=True)
class Checkup:
    """One of the checks of `doctor`. `outcome` is ok, warn or fail."""

    outcome: str
    name: str
    detail: str = ""


def doctor(
    recipes: Source | Sequence[Source] = (),
    *,
    cluster: Source | None = None,
    runs: StrPath = "runs",
    check: bool = True,
) -> list[Checkup]:
    """Check a cluster profile against the cluster, and with `recipes` also what those need.

    It blocks while short jobs run there. With `check`, the engines' parsers judge the commands.
    """
    profile = None if cluster is None else arguments.source(cluster)
    return list(checkups(SweepOptions(arguments.sources(recipes), profile), Path(runs), check))


def checkups(
    options: SweepOptions, runs: Path, check: bool, observer: Observer = PROGRAM
) -> Iterator[Checkup]:
    sweep = plan_sweep(options) if options.recipes else None
    cluster = sweep.cluster if sweep else load_cluster(options.cluster)
    try:
        runs.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise refuse(Where(str(runs)), f"{error.strerror}; choose another --runs") from error
    warnings: list[Finding] = []
    problems: list[Problem] = []
    if sweep and check:
        with collecting(problems):  # This also settles the container runtime of this machine.
            sweep = checker.with_digests(sweep, observer.say, warnings.extend)
            cluster = sweep.cluster
    for made in _checks(cluster, sweep.jobs if sweep else (), runs.resolve()):
        yield Checkup("ok" if made.ok else "fail", made.name, made.detail)
    yield from (Checkup("warn", finding.file, finding.message) for finding in warnings)
    yield from (Checkup("fail", str(each.where), each.message) for each in problems)
    if problems or not (sweep and check):
        return
    with observer.checking():
        _, verdicts = checker.check(sweep, runs, observer.say)
    yield from (Checkup("ok", "commands", f"accepted by {judge}") for judge in verdicts.accepted)
    yield from (Checkup("warn", str(note.where), note.message) for note in verdicts.notes)
    yield from (Checkup("fail", str(each.where), each.message) for each in verdicts.problems)


def rbac(cluster: Source, user: str | None = None) -> str:
    """The least access that infersweep needs on a Kubernetes cluster, as a manifest."""
    from infersweep.backends.kubernetes import manifests
    from infersweep.backends.kubernetes.rbac import objects

    named = arguments.source(cluster)
    if not isinstance(profile := load_cluster(named), KubernetesCluster):
        where = Where(named if isinstance(named, str) else "cluster")
        raise refuse(where, "is no Kubernetes profile; name one that is")
    return manifests.as_yaml(objects(profile, user))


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
    if cluster.cache and cluster.cache.startswith("/"):
        make = ("sh", "-c", 'mkdir -p "$0" && test -w "$0"', cluster.cache)
        yield Need(f"the cache {cluster.cache} is writable", make)
    on_the_node = [job.engine for job in jobs if not is_contained(job.image, cluster)]
    for engine in on_the_node if jobs or cluster.runs_images else ENGINES:
        if own := cluster.python_of(engine):
            yield Need(f"interpreter {own}", (own, "--version"))
    for path in (*cluster.models.values(), *(path for job in jobs for path in job.server.paths)):
        if path.startswith("/"):
            yield Need(f"model path {path}", ("ls", "-d", path))
    for engine, process in ((job.engine, each) for job in jobs for each in job.server.processes):
        if process.worker is None and process.role != "router" and not process.image:
            program = cluster.programs.get(process.argv[0], process.argv[0])
            places = [program]
            if process.role == "mooncake" and (own := cluster.python_of(engine)):
                places.insert(0, str(Path(own).parent / program))
            find = 'for each; do command -v "$each" && exit; done; ! echo not found'
            yield Need(f"program {program}", ("sh", "-c", find, "sh", *places))
