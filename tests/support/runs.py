"""Run folders with no process behind them: results written by hand, and a backend in memory."""

from infersweep.backends.base import Backend, JobStatus, State
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.basis import basis_now
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.records import Assignment, Ending, Progress


def write_run(runs, cluster, jobs, measure, method=METHOD, **options):
    """A finished run. `measure` gives the metrics of a job's point."""
    run = RunFolder.create(runs, cluster, jobs, **options)
    for job in jobs:
        folder = run.attempt(job.id, 1)
        folder.make()
        storage.write(folder.assignment, Assignment(cluster, request_for(job, cluster, "", 1), job))
        storage.write(folder.basis, basis_now(job, cluster))
        for point in job.points:
            result = Result(point.id, None, measure(job, point), finished=86400, method=method)
            storage.write(folder.result(point.id), result)
        storage.write(folder.ending, Ending(0))
    return run


class MemoryBackend(Backend):
    """A job is pending until the test acts as its monitor."""

    poll_interval = 0

    def __init__(self, root):
        super().__init__(None, root)
        self.requests, self.statuses, self.cancelled, self.avoided = [], {}, [], ()
        self.refusal = None  # what `submit` raises
        self._points = {}

    def submit(self, request):
        if self.refusal:
            raise self.refusal
        self.requests.append(request)
        self._points[request.name] = storage.read(
            self._folder(request).assignment, Assignment
        ).job.points
        self.statuses[request.name] = JobStatus(State.PENDING, "Priority")
        return request.name

    def find(self, request):
        return request.name if request.name in self.statuses else None

    def poll(self, jobs):
        return {job.request.name: self.statuses[job.request.name] for job in jobs}

    def cancel(self, jobs):
        for job in jobs:
            if job.request in self.live:
                self.cancelled.append(job.request)
                self.end(job.request)

    def avoid(self, jobs, nodes):
        self.avoided = nodes

    objection = render = examine = allocation = None

    @property
    def live(self):
        return [r for r in self.requests if self.statuses[r.name].state is not State.ENDED]

    def points(self, request):
        return self._points[request.name]

    def measure(self, request, count=None, throughput=100):
        """Its first points, and it is then at the next."""
        folder, points = self._folder(request), self.points(request)
        metrics = {"tput_per_gpu": throughput, "median_intvty": 10}
        for point in points[:count]:
            storage.write(folder.result(point.id), Result(point.id, None, metrics))
        at = None if count is None else points[count].id
        storage.write(folder.progress, Progress(0, "measuring", at, 1, 2))
        self.start(request)

    def start(self, request):
        self.statuses[request.name] = JobStatus(State.RUNNING)

    def finish(self, request, failure=None):
        """As a monitor that says how it ended."""
        if not failure:
            self.measure(request)
        storage.write(self._folder(request).outcome, Ending(3, failure))
        self.end(request)

    def end(self, request, cause=None, dead_nodes=()):
        self.statuses[request.name] = JobStatus(State.ENDED, "", cause, dead_nodes)

    def _folder(self, request):
        return AttemptFolder(self.root / request.folder)
