"""`bisect`, with runs that are written and not measured."""

import pytest

from infersweep.orchestrator.control.bisection import Bisector
from infersweep.orchestrator.control.creation import baseline_for
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import plan_sweep
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.records import Ending
from support.project import TINY
from support.runs import write_run

VALUES = [f"i:{n}" for n in range(8)]
RECIPE = {"version": 1, "name": "r", "model": "a/b", "command": "serve", "workloads": {"w": TINY}}
RECIPE["topologies"] = [{"shape": "agg", "concurrency": [1, 4, 16]}]


def sweep_of(image):
    return plan_sweep(SweepOptions([RECIPE], settings=[f"image={image}"]))


SWEEPS = [sweep_of(image) for image in VALUES]


class Cluster:
    """From the image `first_bad` on, it is slow above one user."""

    def __init__(self, runs, first_bad, faults=None, slow_start=None):
        self.runs, self.first_bad, self.faults = runs, first_bad, faults or {}
        self.starts, self.slow_start = [], slow_start

    def run(self, sweep, runs):
        (job,) = sweep.jobs
        number = int(job.image[2:])
        self.starts.append([point.concurrency for point in job.points])
        slow = number >= self.first_bad or len(self.starts) == self.slow_start

        def metrics(_, point):
            return {"tput_per_gpu": 70 if slow and point.concurrency > 1 else 100}

        run = write_run(runs, sweep.cluster, sweep.jobs, metrics)
        if fault := self.faults.get(number):
            folder = run.attempt(job.id, 1)
            for point in job.points:
                folder.result(point.id).unlink()
            storage.write(folder.ending, Ending(0, Failure(fault, "no")))
        return run

    def fail_a_night(self):
        good, bad = (self.run(sweep_of(image), self.runs) for image in ("i:-1", "i:99"))
        baseline_for(SWEEPS[0], good.path, nightly=True).freeze_in(bad)
        session.record(bad)
        self.starts.clear()
        return self

    def bisect(self, confirm=False):
        def measure(sweep):
            assert sweep.replan({}).jobs[0].points[0].pace == sweep.jobs[0].points[0].pace
            return self.run(sweep, self.runs / "bisect").path

        found = Bisector("image", VALUES, SWEEPS, measure, print, confirm).run(self.runs)
        good = VALUES.index(found.last_good) if found.last_good else -1
        return good, VALUES.index(found.suspects[-1]) if found.suspects else len(VALUES)


@pytest.mark.parametrize("first_bad", range(9))
def test_after_a_failed_night_only_the_cheapest_point_that_showed_it_is_measured(
    tmp_path, first_bad
):
    cluster = Cluster(tmp_path, first_bad).fail_a_night()
    assert cluster.bisect() == (first_bad - 1, first_bad)
    assert cluster.starts in ([[4]] * 3, [[4]] * 4)


@pytest.mark.parametrize("first_bad", range(1, 9))
def test_with_no_night_to_go_by_the_first_value_is_the_baseline(tmp_path, first_bad):
    cluster = Cluster(tmp_path, first_bad)
    assert (cluster.bisect(), len(cluster.starts)) == ((first_bad - 1, first_bad), 4)
    assert first_bad > 4 or cluster.starts == [[1, 4, 16]] * 2 + [[4]] * 2


def test_a_value_that_cannot_be_measured_is_passed_over(tmp_path):
    assert Cluster(tmp_path / "a", 6, {3: Fault.CRASHED}).fail_a_night().bisect() == (5, 6)
    assert Cluster(tmp_path / "b", 6, {5: Fault.CRASHED}).fail_a_night().bisect() == (4, 6)


def test_a_night_that_crashed_is_bisected_by_its_crash(tmp_path):
    faults = {3: Fault.IMAGE_MISSING, **dict.fromkeys((6, 7, 99), Fault.CRASHED)}
    cluster = Cluster(tmp_path, 100, faults).fail_a_night()
    assert (cluster.bisect(), cluster.starts[0]) == ((5, 6), [1])


def test_a_slow_start_misleads_it_unless_it_confirms(tmp_path):
    assert Cluster(tmp_path / "a", 6, slow_start=2).bisect() == (3, 4)
    assert Cluster(tmp_path / "b", 6, slow_start=2).bisect(confirm=True) == (5, 6)


@pytest.mark.parametrize(
    ("key", "values", "said"),
    [
        ("image", "a:1", "give two or more"),
        ("description", "a,b", "changes no point"),
        ("retries", "1,many", "retries"),
    ],
)
def test_bad_input_is_refused_before_any_start(project, key, values, said):
    project.recipe()
    done = project.cli("bisect", "recipe.yaml", "--key", key, "--values", values, status=2)
    assert (said in done.stderr, (project.folder / "runs").exists()) == (True, False)
