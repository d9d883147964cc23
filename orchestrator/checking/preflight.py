"""What a plan may show, but this machine cannot run now."""

import itertools
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from infersweep.backends.mounts import Bind
from infersweep.orchestrator.inputs.document import where_of
from infersweep.orchestrator.inputs.errors import InputError, Problem, Where, suggest
from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.planning.loads import tasks
from infersweep.orchestrator.recipe.cluster import Cluster, LocalCluster
from infersweep.orchestrator.recipe.schema import RecipeFile
from infersweep.orchestrator.results.run_rows import job_rows
from infersweep.orchestrator.runs.basis import is_contained, program_of
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.retries import RESPONSES
from infersweep.orchestrator.runs.state import JobState
from infersweep.runners.clients import lm_eval
from infersweep.runners.drivers.headers import variables_in
from infersweep.runners.engines import ENGINES
from infersweep.runners.loads import EvalLoad

SHARED_MEMORY = Path("/dev/shm")
DOCKERS_SHARED_BYTES = 64 << 20  # by default


def preflight(
    files: Sequence[RecipeFile], cluster: Cluster, jobs: Sequence[Job], runs: Path
) -> None:
    """Refuses it, with every problem at once."""
    by_source = {(file.source, file.recipe.name): file for file in files}
    backend = cluster.connect(runs.resolve())
    problems = [*_missing_secrets(cluster, files), *_images_not_run(files, cluster, jobs)]
    for job in jobs:
        file = by_source[job.source, job.recipe]
        problems += job.blockers
        if objection := backend.objection(request_for(job, cluster, "", 1)) or _over_cap(
            job, cluster
        ):
            message = f"{job.topology} cannot run: {objection}; change the topology or the cluster"
            problems.append(Problem(file.where("topologies"), message))
        if isinstance(cluster, LocalCluster):
            problems += _lacking_here(job, file, cluster)
    bundled = {
        point.load.task: by_source[job.source, job.recipe].where("eval", "tasks")
        for job in jobs
        for point in job.points
        if isinstance(point.load, EvalLoad) and not point.load.files and not cluster.client_python
    }
    for task, where in bundled.items():
        known = lm_eval.bundled_tasks(task)
        if known is not None and task not in known and not lm_eval.is_mentioned(task):
            problems.append(Problem(where, f"lm_eval has no task `{task}`; {suggest(task, known)}"))
        elif known and task in known:
            tasks.check_generates(tasks.read_task(known[task], where), where)
    if problems:
        raise InputError(*dict.fromkeys(problems))


def preflight_again(run: RunFolder, states: Sequence[JobState], failed: bool) -> None:
    """The checks before `resume`, which may come from another shell or machine."""
    cluster, where = run.manifest.cluster, Where(str(run.path))
    left = [
        state
        for state in states
        if any(not r.status.is_well and (failed or not r.measured) for r in job_rows(state))
    ]
    sent = (state.last.request.secrets for state in states if state.last)
    # Earlier releases gave an endpoint a key variable, whether or not it was set.
    own = (s.job.server for s in left if s.job.server.processes or s.job.server.headers)
    keys = (server.secrets for server in own)
    needed = {*cluster.secrets, *itertools.chain(*sent, *keys)} if left else set()
    referred = set(cluster.secret_names()) - set(cluster.secrets)
    problems = list(_unset(dict.fromkeys(sorted(needed - referred), where)))
    backend = cluster.connect(run.path)
    for job in (state.job for state in left if not state.live and not state.is_lost):
        if objection := backend.objection(request_for(job, cluster, "", 1)):
            problems.append(Problem(where, f"{job.topology} cannot run from here: {objection}"))
    if problems:
        raise InputError(*problems)


def _images_not_run(
    files: Sequence[RecipeFile], cluster: Cluster, jobs: Sequence[Job]
) -> Iterator[Problem]:
    """Where images tell the servers apart and none runs, one program would race against itself."""
    if cluster.runs_images:
        return
    images = defaultdict(set)
    for job in (job for job in jobs if job.server.processes):
        processes = [replace(process, image=None) for process in job.server.processes]
        images[digest(processes, job.labels)].add(job.image)
    rivals = {image for own in images.values() if len(own) > 1 for image in own}
    for file in (file for file in files if file.recipe.image and not file.recipe.endpoint):
        is_varied = file.cell and any(choice.place == ("image",) for choice in file.cell.choices)
        if is_varied or file.recipe.image in rivals:
            message = "with `container: none` no image runs, so images cannot be compared"
            yield Problem(file.where("image"), f"{message}; set `container` in the profile")


def _lacking_here(job: Job, file: RecipeFile, cluster: LocalCluster) -> Iterator[Problem]:
    for path in (path for path in job.server.paths if not Path(path).exists()):
        message = f"there is no folder {path} ({Fault.MODEL_MISSING}); mend the path"
        yield Problem(file.where("model"), message)
    bare = [p for p in job.server.processes if not is_contained(p.image, cluster)]
    if len(bare) < len(job.server.processes):
        for bind in (b for b in map(Bind.parse, cluster.mounts) if not Path(b.source).exists()):
            yield Problem(
                Where("the profile's mounts"), f"there is no {bind.source}; mend the path"
            )
    python = any(process.is_with_the_engine for process in bare) and cluster.python_of(job.engine)
    if python and not shutil.which(python):
        message = f"there is no program {python}; name the interpreter of the engine"
        yield Problem(where_of(python, Where("the profile's engine_python")), message)
        return
    for process in bare:
        is_known = not process.setup and "$" not in process.argv[0] + process.env.get("PATH", "")
        if is_known and not program_of(job, process, cluster):
            message = f"there is no program {process.argv[0]} ({Fault.PROGRAM_MISSING})"
            key = "router" if process.worker is None else "engine"
            yield Problem(file.where(key), f"{message}; {RESPONSES[Fault.PROGRAM_MISSING].advice}")
    spans = any(pool.parallelism.gpus > 1 for pool in job.pools.values())
    needs_it = spans and ENGINES[job.engine or "command"].gpus and SHARED_MEMORY.is_dir()
    if needs_it and (size := shutil.disk_usage(SHARED_MEMORY).total) <= DOCKERS_SHARED_BYTES:
        message = f"{SHARED_MEMORY} holds {size >> 20} MB, too little for a worker of several GPUs"
        yield Problem(file.where("topologies"), f"{message}; {RESPONSES[Fault.SMALL_SHM].advice}")


def _over_cap(job: Job, cluster: Cluster) -> str | None:
    if job.nodes > (cluster.max_nodes or job.nodes):
        return f"it needs {job.nodes} nodes, and max_nodes is {cluster.max_nodes}"
    return None


def _missing_secrets(cluster: Cluster, files: Sequence[RecipeFile]) -> Iterator[Problem]:
    needed = dict.fromkeys(cluster.secrets, Where("the cluster profile's secrets"))
    for file in files:
        headers, key = file.recipe.headers.items(), file.recipe.api_key_env
        own = {name: file.where("headers", h) for h, text in headers for name in variables_in(text)}
        own |= {key: file.where("api_key_env")} if key else {}
        needed |= {name: at for name, at in own.items() if name not in cluster.secret_names()}
    return _unset(needed)


def _unset(needed: Mapping[str, Where]) -> Iterator[Problem]:
    for name, where in needed.items():
        if name not in os.environ:
            yield Problem(where, f"the variable {name} is not set; export it")
