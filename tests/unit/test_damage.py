"""A run whose folder is torn, moved, read-only or full."""

import errno
from pathlib import Path

import pytest

import infersweep
from infersweep.backends.base import Cause
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.control.supervision.session import write_report
from infersweep.orchestrator.control.supervision.supervisor import Supervisor
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.recipe.cluster import LocalCluster
from infersweep.orchestrator.runs import storage
from support.supervising import outcomes, until_finished

TEARS = {"half": lambda data: data[: len(data) // 2], "zeros": lambda data: bytes(len(data))}


@pytest.mark.parametrize("tear", TEARS.values(), ids=TEARS)
def test_any_torn_file_of_a_job_costs_one_point_at_most(start, monkeypatch, tear):
    """One job is done after a retry, one is running, and one is queued."""
    torn = set()
    for index in range(100):
        first, backend = start(tp=(1, 2, 4), concurrency=[1, 2])
        monkeypatch.setattr(LocalCluster, "connect", lambda *_, own=backend: own)
        backend.measure(backend.requests[0], 1)
        backend.end(backend.requests[0], Cause.PREEMPTED)
        first.step()
        backend.finish(backend.requests[3])
        backend.measure(backend.requests[1], 1)
        first.step()
        files = sorted(first.run.path.glob("jobs/**/*.json"))
        if index == len(files):
            break
        files[index].write_bytes(tear(files[index].read_bytes()))
        torn.add("result" if files[index].parent.name == "points" else files[index].stem)

        rows = infersweep.open_run(first.run.path).rows()
        lost = files[index].parent.name == "points"
        assert sum(row["status"] == "ok" for row in rows) == 3 - lost, files[index]
        write_report(first.run)
        supervisor = Supervisor(first.run, backend)
        supervisor.reopen(failed=False)
        until_finished(supervisor, backend.finish)
        assert outcomes(supervisor) == ["ok"] * 6, files[index]
        assert sum(len(backend.points(request)) for request in backend.requests[4:]) <= lost
    assert torn == {"assignment", "receipt", "progress", "outcome", "ending", "result"}


def test_a_torn_result_says_so(start):
    supervisor, backend = start()
    until_finished(supervisor, backend.finish)
    next(supervisor.run.path.glob("jobs/*/1/points/*")).write_text("{")
    (row,) = infersweep.open_run(supervisor.run.path).rows()
    assert (row["status"], "is damaged, and `resume`" in row["message"]) == ("failed", True)


def test_a_folder_that_is_moved_under_its_jobs(start, tmp_path):
    supervisor, backend = start()
    supervisor.run.path.rename(tmp_path / "elsewhere")
    with pytest.raises(infersweep.InputError, match="was moved or deleted"):
        session.follow(supervisor)
    assert backend.cancelled == backend.requests


def test_a_read_only_folder(start, monkeypatch):
    def refused(path):
        raise OSError(errno.EROFS, "Read-only file system", str(path))

    supervisor, _ = start()
    monkeypatch.setattr(session, "try_lock", refused)
    with pytest.raises(infersweep.InputError, match=r"cannot be written \(Read-only file system"):
        infersweep.open_run(supervisor.run.path).resume()


def test_a_job_that_finds_the_disk_full_stops_all(start):
    supervisor, backend = start(tp=(1, 2, 4), max_jobs=2)
    backend.finish(backend.requests[0], Failure(Fault.DISK_FULL, ""))
    until_finished(supervisor, lambda _: None)
    assert (outcomes(supervisor), len(backend.requests)) == (["disk_full", *["cancelled"] * 2], 2)


def test_a_supervisor_that_finds_the_disk_full_stops_all(start, monkeypatch):
    supervisor, backend = start(tp=(1, 2))
    backend.finish(backend.requests[0])
    monkeypatch.setattr(storage, "write_bytes", lambda _, data: Path("/dev/full").write_bytes(data))
    with pytest.raises(OSError, match="No space left"):
        session.follow(supervisor)
    assert backend.cancelled == backend.requests[1:]


def test_resume_wants_the_secrets_that_the_run_had(start, monkeypatch):
    monkeypatch.setattr(LocalCluster, "connect", lambda *_: backend)
    supervisor, backend = start(secrets=["MY_TOKEN"])
    with pytest.raises(infersweep.InputError, match="the variable MY_TOKEN is not set"):
        infersweep.open_run(supervisor.run.path).resume()
    assert len(backend.requests) == 1
