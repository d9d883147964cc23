"""What is asked of a backend, so that a monitor can run a job."""

import os
import re
from collections.abc import Iterator

from infersweep.backends.base import JobRequest, Slot
from infersweep.backends.secrecy import looks_secret
from infersweep.orchestrator import monitor
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs.caches import kept_folders
from infersweep.orchestrator.runs.records import request_name
from infersweep.runners.loads import files_of

_SHELL_VARIABLE = re.compile(r"\$\{?([A-Z_][A-Z\d_]*)")


def request_for(job: Job, cluster: Cluster, run_id: str, attempt: int) -> JobRequest:
    ports = job.server.ports()
    slots = tuple(
        Slot(
            p.name,
            p.node,
            p.gpus,
            ports[p.name],
            p.image,
            tuple(q.node for q in job.server.mpi_group(p)),
        )
        for p in job.server.processes
    )
    files = (files for point in job.points for files in files_of(point.load))
    phases = job.deadlines.startup + job.hold + sum(map(job.point_deadline, job.points))
    own = [name for name in (*job.server.secrets, *_in_scripts(job)) if name in os.environ]
    return JobRequest(
        name=request_name(run_id, job.id, attempt),
        folder=f"jobs/{job.id}/{attempt}",
        module=monitor.__name__,
        slots=slots,
        time_limit=cluster.time_limit or phases,
        gpus_optional=job.server.simulated,
        paths=job.server.paths,
        run=run_id,
        queue_limit=job.deadlines.queue,
        secrets=tuple(dict.fromkeys((*cluster.secrets, *own))),
        inputs=tuple(dict.fromkeys(each.folder for each in files)),
        slurm=job.slurm,
        kept=kept_folders(job, cluster),
    )


def _in_scripts(job: Job) -> Iterator[str]:
    """The secrets that its lines of shell read."""
    lines = {line for process in job.server.processes for line in (*process.setup, *process.argv)}
    names = {name for line in lines if "$" in line for name in _SHELL_VARIABLE.findall(line)}
    return (name for name in sorted(names) if looks_secret(name, os.environ.get(name)))
