"""Whatever the gate flags is measured again before it counts. The backend is in memory."""

import pytest

import infersweep
from infersweep.backends.base import Cause
from infersweep.orchestrator.control.creation import baseline_for
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.control.supervision.gatekeeper import Gatekeeper
from infersweep.orchestrator.control.supervision.supervisor import Supervisor
from infersweep.orchestrator.history.reuse import find_reusable
from infersweep.orchestrator.model.basis import Basis
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import plan_sweep
from infersweep.orchestrator.recipe.cluster import KubernetesCluster, LocalCluster
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.results.sources import baseline_of
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder, RunFolder
from infersweep.orchestrator.runs.records import Ending, Progress
from infersweep.orchestrator.search.skips import skipped
from support.project import TINY
from support.runs import MemoryBackend, write_run

GOOD = {"tput_per_gpu": 100, "median_intvty": 10, "p99_ttft": 0.5}
SLOW = {**GOOD, "tput_per_gpu": 50}
LATE = {**GOOD, "p99_ttft": 30}


class Night:
    """A gated run of two topologies, which go one at a time."""

    def __init__(self, runs, fail_fast=True, isolate=False, cluster=None, reuse=False, **keys):
        topologies = [{"shape": "agg", "tp": n, "concurrency": [1, 2]} for n in (1, 2)]
        recipe = {"version": 1, "name": "r", "model": "a/b", "command": "serve", "image": "i:1"}
        recipe |= {"workloads": {"w": TINY}, "topologies": topologies, "retries": 1, **keys}
        sweep = plan_sweep(SweepOptions([recipe], isolate=isolate))
        cluster = cluster or LocalCluster(max_jobs=1)
        good = write_run(runs, cluster, sweep.jobs, lambda *_: GOOD)
        if reuse:
            write_run(runs, cluster, sweep.jobs[:1], lambda *_: SLOW)
        reused = find_reusable(runs, cluster, sweep.jobs[:1]) if reuse else {}
        self.run = RunFolder.create(runs, cluster, sweep.jobs, fail_fast=fail_fast, reused=reused)
        baseline_for(sweep, good.path, nightly=False).freeze_in(self.run)
        self.backend, self.events = MemoryBackend(self.run.path), []
        self.take_over()

    def take_over(self):
        self.supervisor = Supervisor(self.run, self.backend)
        self.supervisor.listener = self.events.append
        self.supervisor.before_submitting = Gatekeeper(self.supervisor, baseline_of(self.run)).check
        self.supervisor.step()

    def serve(self, metrics, node=None):
        """As a monitor does the job that is out. Returns the paces that it measured."""
        (request,) = self.backend.live
        folder, results = AttemptFolder(self.run.path / request.folder), {}
        job = next(each for each in self.run.manifest.jobs if each.id in request.folder)
        for point in self.backend.points(request):
            if point.id not in skipped([job], results):
                results[point.id] = Result(point.id, None, metrics, method=METHOD)
                storage.write(folder.result(point.id), results[point.id])
        storage.write(folder.progress, Progress(0, "", nodes=(node,) if node else ()))
        storage.write(folder.basis, Basis())
        storage.write(folder.outcome, Ending(3))
        self.backend.end(request)
        self.supervisor.step()
        return [point.concurrency for point in job.points if point.id in results]

    def end(self):
        assert self.supervisor.finished
        session.follow(self.supervisor)
        return [str(row.status) for row in read_rows(self.run)], infersweep.open_run(
            self.run.path
        ).ok

    def told(self, type):
        return [event.message for event in self.events if event.type == type]


def test_one_slow_start_passes_and_both_measurements_are_kept(tmp_path):
    night = Night(tmp_path)
    night.serve(SLOW, "node-a")
    assert (night.backend.live[0].shun, night.told("regression")) == (("node-a",), [])
    assert "yet to be measured again" in read_rows(night.run)[0].notes[0].text
    assert night.serve(GOOD, "node-b") == [1, 2]
    assert night.backend.live[0].shun == ()
    night.serve(GOOD)
    assert night.end() == (["ok"] * 4, True)
    row, *_, other = read_rows(night.run)
    assert (row.metrics, row.first_metrics, row.attempts) == (GOOD, SLOW, 2)
    assert "again on a fresh server; " in row.notes[0].text
    assert (other.first_metrics, other.attempts, night.backend.cancelled) == ({}, 1, [])


@pytest.mark.parametrize("fail_fast", [True, False])
def test_a_regression_that_is_confirmed_is_an_event_and_stops_a_fail_fast_run(tmp_path, fail_fast):
    night = Night(tmp_path, fail_fast)
    night.serve(SLOW, "node-a")
    night.take_over()  # All that the gate knows is in the folder.
    night.serve(SLOW, "node-a")
    assert "agg tp1 at 1: tput_per_gpu -50.0%" in "".join(night.told("regression"))
    if not fail_fast:
        night.serve(GOOD)
    assert night.end() == (["ok"] * 2 + ["cancelled" if fail_fast else "ok"] * 2, False)
    assert "on a node that it had before" in read_rows(night.run)[0].notes[0].text


def test_a_loss_counts_only_in_the_metric_that_showed_it_twice(tmp_path):
    night = Night(tmp_path)
    for metrics in (SLOW, LATE, GOOD):
        night.serve(metrics)
    assert night.end() == (["ok"] * 4, True)


@pytest.mark.parametrize("isolate", [False, True])
@pytest.mark.parametrize("second", [GOOD, LATE])
def test_points_that_a_missed_target_has_skipped(tmp_path, isolate, second):
    night = Night(tmp_path, isolate=isolate, target="p99_ttft<2s")
    assert night.serve(LATE) == [1]
    measured = night.serve(second)
    while night.backend.live:
        measured += night.serve(GOOD)
    if second is GOOD:
        assert (measured, night.end()) == ([1, 2, 1, 2], (["ok"] * 4, True))
    else:
        assert night.end() == (["ok", "skipped", "cancelled", "cancelled"], False)
        assert "at 2: was ok, and is now skipped" in "".join(night.told("regression"))


def test_a_second_measurement_has_retries_of_its_own_and_the_first_stands_without_it(tmp_path):
    night = Night(tmp_path)
    night.serve(SLOW)
    for _ in range(2):
        night.backend.end(night.backend.live[0], Cause.PREEMPTED)
        night.supervisor.step()
    assert night.end() == (["ok", "ok", "cancelled", "cancelled"], False)
    row = read_rows(night.run)[0]
    assert (row.metrics, row.attempts) == (SLOW, 3)
    assert "it was not measured again" in row.notes[0].text

    night.supervisor.reopen(failed=False)
    assert not (night.run.summary.exists() or night.run.comparison.exists())
    night.take_over()
    night.serve(GOOD)
    night.serve(GOOD)
    assert night.end() == (["ok"] * 4, True)


def test_a_reused_point_that_is_flagged_is_measured_and_the_second_is_reused_next(tmp_path):
    cluster = KubernetesCluster(
        gpus_per_node=8, runner_image="r:1", storage={"claim": "c"}, max_jobs=1
    )
    night = Night(tmp_path, cluster=cluster, reuse=True)
    for metrics in (GOOD, GOOD):
        night.serve(metrics)
    assert night.end() == (["ok"] * 4, True)
    row = read_rows(night.run)[0]
    assert (row.reused, row.metrics, row.first_metrics) == (False, GOOD, SLOW)

    night = Night(tmp_path / "next", cluster=cluster)
    for metrics in (SLOW, GOOD, GOOD):
        night.serve(metrics)
    night.end()
    found = find_reusable(tmp_path / "next", cluster, night.run.manifest.jobs)
    assert [(each.run, each.result.metrics) for each in found.values()] == [
        (str(night.run.path), GOOD)
    ] * 4
