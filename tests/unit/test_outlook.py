"""What a run has taken and what is left, at a moment that the test chooses."""

from dataclasses import replace

import pytest

from infersweep.orchestrator.cli.views import progress
from infersweep.orchestrator.history.outlook import outlook_of
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.gpu_time import point_key, start_key
from infersweep.orchestrator.runs.records import Ending, PointProgress, Progress, Receipt


@pytest.fixture
def states(start):
    """Two jobs of three points, one at a time. The first has two GPUs, and is at its second point.

    It was submitted at 1000, got its nodes at 1100, was ready at 1300, and took 60 s for a point.
    """
    supervisor, _ = start(tp=(2, 1), concurrency=(1, 2, 4), max_jobs=1)
    state = supervisor.states[0]
    first, second, _ = state.job.points
    state.last.receipt = Receipt("4711", 1000)
    state.last.progress = Progress(1100, "measuring", second.id, 1100, 1300, nodes=("n1", "n2"))
    state.last.results[first.id] = Result(first.id, started=1300, finished=1360)
    pulse = PointProgress(second.id, 1360, 1370, done=9, failed=1, planned=40, throughput=500)
    storage.write(state.last.folder.pulse, pulse)
    return supervisor.states


def test_the_running_point_goes_by_its_own_pace_and_the_rest_by_what_has_been_timed(states):
    found = outlook_of(states, 1400, {})
    running, waiting = found.jobs
    assert (found.elapsed, found.gpu_hours) == (400, pytest.approx(2 * 300 / 3600))
    assert (running.left, waiting.left, found.left) == (100 + 60, 200 + 3 * 60, 540)
    assert list(progress.outlook_lines(found)) == [
        "1 ok, 5 pending; 6m 40s so far, about 9m 00s left, 10.0 GPU-minutes",
        f"{running.id} (4711 on n1,n2) measuring: "
        "9 of 40 requests done, 250.0 tok/s/GPU, 1 error, 40s",
    ]
    serving = replace(found, points={})
    assert next(progress.outlook_lines(serving)).startswith("6m 40s so far")
    job = states[1].job
    earlier = {start_key(job): 30, **{point_key(job, point): 10 for point in job.points}}
    assert outlook_of(states, 1400, earlier).left == 160 + 60


def test_a_load_with_a_duration_is_due_to_end_with_it(states):
    job = states[0].job
    timed = tuple(replace(p, load=replace(p.load, duration=3600)) for p in job.points)
    states[0].job = replace(job, points=timed)
    assert outlook_of(states, 1400, {}).jobs[0].left == (3600 - 30) + 3600


def test_the_pulse_of_a_point_that_has_ended_is_not_the_next_ones(states):
    states[0].last.progress = replace(states[0].last.progress, point=states[0].job.points[2].id)
    assert outlook_of(states, 1400, {}).jobs[0].point is None


def test_the_time_between_an_end_and_a_resume_does_not_count(states):
    first = states[0].last
    first.ending = Ending(1500)
    states[1].begin(first.folder).receipt = Receipt("4712", 90_000)
    assert outlook_of(states, 90_100, {}).elapsed == 500 + 100


def test_a_plain_log_gets_its_lines_each_minute(states, monkeypatch, capsys):
    clock = [0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])
    lines = progress.LogDisplay(states)
    for clock[0] in range(0, 190, 10):
        lines.tick()
    assert capsys.readouterr().err.count("9 of 40 requests done") == 3
