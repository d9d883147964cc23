"""What is asked of a backend, so that a monitor can run a job."""

import os

from infersweep.backends.base import JobRequest, Slot
from infersweep.orchestrator import monitor
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs.records import request_name
from infersweep.runners.loads import files_of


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
    files = filter(None, (files_of(point.load) for point in job.points))
    phases = job.deadlines.startup + job.hold + sum(map(job.point_deadline, job.points))
    key = [name for name in (job.server.key_variable,) if name and name in os.environ]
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
        secrets=tuple(dict.fromkeys((*cluster.secrets, *key))),
        inputs=tuple(dict.fromkeys(each.folder for each in files)),
        slurm=job.slurm,
    )
