"""Holds a job to the programs, files and GPUs with which its run has been measured so far."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from infersweep.orchestrator.model.basis import Basis, differing
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.server.server import Serving
from infersweep.orchestrator.monitor.watch import JobFailed, in_the_background
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.basis import basis_of, revisions_of, with_revisions
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.orchestrator.runs.provenance import hardware_of


class Sameness:
    """It is made before the server starts, and asks the hub while the server loads."""

    def __init__(self, context: Context) -> None:
        self._context, self._job = context, context.job
        self._cluster = context.assignment.cluster
        self._basis = self._survey()
        self._revisions = in_the_background(partial(revisions_of, self._job))
        self._require()

    def confirm(self, serving: Serving) -> None:
        """Once the server is ready."""
        context, job = self._context, self._job
        steady = self._basis.less_what_moved(self._survey())
        self._basis = with_revisions(steady, context.watch.call(self._revisions.result))
        if kinds := serving.sensors.gpu_kinds():
            asked_for = digest(hardware_of(job, self._cluster), job.slurm)
            self._basis = replace(self._basis, gpus={asked_for: ", ".join(kinds)})
        if len(kinds) > 1:
            raise JobFailed(
                Failure(Fault.OTHER_GPU, f"it got several kinds of GPU: {', '.join(kinds)}")
            )
        self._require()
        context.save(context.folder.basis, self._basis)

    def close(self) -> None:
        context = self._context
        if context.folder.basis.exists():
            context.save(context.folder.basis, self._basis.with_outputs(self._survey()))

    def _survey(self) -> Basis:
        return basis_of(self._job, self._cluster, in_the_job=True)

    def _require(self) -> None:
        own = self._basis
        for other in (*self._context.assignment.reused_bases, *self._of_the_others()):
            if name := differing(own.firm, other.firm):
                message = f"{name} has changed since other points of this run were measured"
                raise JobFailed(Failure(Fault.CHANGED, message))
            if name := differing(own.gpus, other.gpus):
                message = f"it got {own.gpus[name]}, and other points had {other.gpus[name]}"
                raise JobFailed(
                    Failure(Fault.OTHER_GPU, message, nodes=self._context.progress.nodes)
                )

    def _of_the_others(self) -> Iterator[Basis]:
        """What has only failed may have been mended since."""
        own = self._context.folder
        for file in own.path.parents[1].glob(f"*/*/{own.basis.name}"):
            other = AttemptFolder(file.parent)
            results = (storage.read_if_whole(x, Result) for x in other.points.glob("*.json"))
            is_live = not (other.outcome.exists() or other.ending.exists())
            if is_live or any(result and not result.failure for result in results):
                yield from filter(None, [storage.read_if_whole(file, Basis)])
