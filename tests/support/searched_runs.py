"""A search under a real supervisor and real monitors' choices, with servers that are formulas."""

import time
from types import SimpleNamespace

import infersweep
from infersweep.orchestrator.control.creation import create_run
from infersweep.orchestrator.control.supervision.supervisor import Supervisor
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.orchestrator.monitor.next_point import points_for
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.basis import basis_now
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.records import Assignment, Ending, Progress
from support.runs import MemoryBackend
from support.searching import WORK, Model

FAST, SLOW = Model(each=0.0003), Model(base=0.015, each=0.0006)
# FAST gives 40 tokens a second up to this many users.
BEST = 49
TARGET = "median_intvty>40.2"
START_SECONDS, POINT_SECONDS = 100, 40
OOM = Failure(Fault.GPU_OOM, "out of memory")


def recipe(kinds=("slow", "fast"), **keys):
    return {
        "version": 1,
        "name": "r",
        "model": "a/b",
        "command": ["true"],
        "workloads": {"w": {"type": "fixed", "isl": WORK.isl, "osl": WORK.osl}},
        "topologies": [{"shape": "agg", "concurrency": "1..256", "matrix": {"args.kind": kinds}}],
        "target": TARGET,
        "search": "best",
        **keys,
    }


def kind_of(job):
    return job.server.processes[0].flags()["--kind"]


def is_not_huge(job):
    return kind_of(job) != "huge"


def usually(job, point):
    """A result, or the failure that ends the job."""
    if job.kind == "eval":
        return Result(point.id, None, {"score": 1, "samples": 20}, method=METHOD)
    model = SLOW if kind_of(job) == "slow" else FAST
    return Result(point.id, None, model.at(point.concurrency), method=METHOD)


class Searched:
    """`measured` has each point that a monitor took up, with its job.

    A point takes a fixed time, or if it is `timed` that of five requests for each user. A job that
    never `loads` has the failure `unloaded`.
    """

    def __init__(
        self,
        runs,
        recipe,
        measure=usually,
        max_jobs=None,
        timed=False,
        loads=is_not_huge,
        timeline=lambda job, point: None,
        unloaded=OOM,
        **options,
    ):
        cluster = {"backend": "local", "container": "none", "max_jobs": max_jobs}
        cluster |= {"gpus_per_node": 8, **options.pop("profile", {})}
        sweep = infersweep.plan(recipe, cluster=cluster)._sweep
        self.run = create_run(sweep, runs, check=False, warn=list, **options)
        self.backend, self.measure, self.measured = MemoryBackend(self.run.path), measure, []
        self.timed, self.loads, self.timeline, self.unloaded = timed, loads, timeline, unloaded
        self.restart()

    def restart(self):
        self.supervisor = Supervisor(RunFolder(self.run.path), self.backend)

    def finish(self):
        for _ in range(200):
            self.supervisor.step()
            if self.supervisor.finished:
                return read_rows(self.run)
            for request in self.backend.live:
                self.monitor(request)
        raise AssertionError("it never finishes")

    def monitor(self, request, points=None):
        """It stays running after so many `points`."""
        folder = AttemptFolder(self.run.path / request.folder)
        assignment, results = storage.read(folder.assignment, Assignment), {}
        job, failure, held = assignment.job, None, START_SECONDS
        context = SimpleNamespace(folder=folder, assignment=assignment, job=job, save=storage.write)

        storage.write(folder.basis, basis_now(job, assignment.cluster))

        def report(point, ready=True):
            began = time.time() - held
            at = began + START_SECONDS if ready else None
            storage.write(folder.progress, Progress(began, "measuring", point, began, at))

        for point in points_for(context, results):
            report(point.id, ready=self.loads(job))
            if len(results) == points:
                return self.backend.start(request)
            self.measured.append((job, point))
            result = self.measure(job, point) if self.loads(job) else self.unloaded
            if isinstance(result, Failure):
                failure = result
                break
            if timeline := self.timeline(job, point):
                folder.artifacts(point.id).mkdir(parents=True)
                storage.write(folder.artifacts(point.id) / "timeline.json", timeline)
            seconds = POINT_SECONDS
            if self.timed and job.kind == "benchmark":
                seconds = 2 + 5 * result.metrics["median_e2el"]
            held += seconds
            results[point.id] = result = Result(**{**vars(result), "finished": seconds})
            storage.write(folder.result(point.id), result)
            report(point.id)
        storage.write(folder.outcome, Ending(time.time(), failure))
        return self.backend.end(request)


def best_of(rows):
    return [(row.matrix["args.kind"], row.concurrency) for row in rows if row.best]
