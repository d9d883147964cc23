"""Every wait of a supervisor ends, and none ends early. The clock is the test's."""

import time

import pytest

import infersweep
from infersweep.backends.base import Cause, JobStatus, NotNow, State
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.control.supervision.supervisor import Supervisor
from infersweep.orchestrator.recipe.cluster import LocalCluster
from support.supervising import outcomes, until_finished

HOUR = 3600  # The queue's limit is four.


@pytest.fixture
def after(monkeypatch):
    """Lets time pass, and then the supervisor act and see what came of it."""
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])

    def passed(seconds, supervisor):
        now[0] += seconds
        supervisor.step()
        supervisor.step()
        return outcomes(supervisor)

    return passed


def test_time_behind_the_runs_own_jobs_does_not_count(start, after):
    supervisor, backend = start(tp=(1, 2))
    backend.measure(backend.requests[1], 0)
    assert after(9 * HOUR, supervisor) == ["pending", "pending"]
    backend.finish(backend.requests[1])
    assert after(HOUR, supervisor) == ["pending", "ok"]
    assert after(3 * HOUR, supervisor) == ["pending", "ok"]
    assert after(2 * HOUR, supervisor) == ["queue_timeout", "ok"]


def test_a_new_supervisor_knows_that_a_job_is_running(start, after):
    first, backend = start(tp=(1, 2))
    backend.measure(backend.requests[1], 0)
    assert after(9 * HOUR, Supervisor(first.run, backend)) == ["pending", "pending"]


def test_submissions_that_are_never_accepted_share_one_deadline(start, after):
    supervisor, _ = start(tp=(1, 2, 4), refusal=NotNow("QOSGrpSubmitJobsLimit"))
    assert after(3 * HOUR, supervisor) == ["pending"] * 3
    assert (after(2 * HOUR, supervisor), supervisor.finished) == (["queue_timeout"] * 3, True)
    assert "QOSGrpSubmitJobsLimit" in supervisor.states[2].ending.failure.message


@pytest.mark.parametrize(("cause", "limit"), [(None, 1800), (Cause.REFUSED, 120)])
def test_a_state_that_stays_unknown_ends_the_run_and_resume_loses_nothing(
    start, after, cause, limit
):
    supervisor, backend = start(tp=(1, 2), max_jobs=1)
    (request,) = backend.requests
    backend.statuses[request.name] = JobStatus(State.UNKNOWN, "no answer", cause)
    after(0, supervisor)
    assert after(limit - 1, supervisor) == ["pending", "pending"]
    assert (after(2, supervisor), supervisor.finished) == (["unreachable", "cancelled"], True)
    backend.finish(request)  # It had gone on all the while.
    supervisor.reopen(failed=False)
    until_finished(supervisor, backend.finish)
    assert (outcomes(supervisor), len(backend.requests)) == (["ok", "ok"], 2)


def test_cancel_gives_up_on_a_silent_cluster_and_can_be_repeated(start, after, monkeypatch):
    supervisor, backend = start()
    monkeypatch.setattr(LocalCluster, "connect", lambda *_: backend)
    backend.statuses[backend.requests[0].name] = JobStatus(State.UNKNOWN, "no answer")

    def drive(own):
        after(0, own)
        after(31, own)
        assert own.finished

    with monkeypatch.context() as outage:
        outage.setattr(backend, "cancel", lambda _: None)
        with pytest.raises(infersweep.InputError, match="could not be reached; `cancel` again"):
            session.cancel(supervisor.run, drive)
    session.cancel(supervisor.run, drive)
    assert (outcomes(supervisor), backend.cancelled) == (["cancelled"], backend.requests)


def test_a_job_that_is_over_and_never_leaves_its_node(start, after):
    supervisor, backend = start()
    backend.finish(backend.requests[0])
    backend.statuses[backend.requests[0].name] = JobStatus(State.RUNNING)
    assert (after(0, supervisor), supervisor.finished) == (["ok"], False)
    assert (after(HOUR, supervisor), supervisor.finished) == (["ok"], True)
