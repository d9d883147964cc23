"""The Python API, on real jobs."""

import signal
from concurrent.futures import ThreadPoolExecutor

import httpx
import psutil
import pytest

import infersweep
from support.project import wait_for


def test_a_run_is_cancelled_resumed_and_outlives_its_supervisor_in_a_thread(project, capfd):
    """The first server holds the second point's requests for ever."""
    file = project.recipe({"hold-from": 2, "ttft": 0.2, "flawed-starts": 1}, concurrency=[1, 2])
    handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    events, plan = [], infersweep.plan(file, cluster=project.use_stand_in())
    with ThreadPoolExecutor() as pool:
        run = pool.submit(plan.submit, project.folder / "runs").result()
        try:
            assert [finding.rule for finding in plan.findings] == ["not-checked"]
            project.await_log("holding a request")
            with pytest.raises(TimeoutError):
                run.wait(events.append, timeout=0)
            waiting = pool.submit(run.wait, events.append)
        finally:
            run.cancel()
        assert [row["status"] for row in waiting.result().rows()] == ["ok", "cancelled"]
        assert not run.ok

        run.resume()
        (supervisor,) = (p for p in psutil.Process().children() if str(run.path) in p.cmdline())
        supervisor.kill()
        assert pool.submit(run.wait, events.append).result().ok
    assert run.rows() == project.results()
    assert run.status()["points"] == {"ok": 2}
    assert "holding a request" in "".join(run.logs())
    assert [each["run"] for each in infersweep.list_runs(run.path.parent)] == [run.path.name]
    assert next(event.point for event in events if event.type == "point") == run.rows()[0]["id"]
    assert len(events) == len((run.path / "events.jsonl").read_text().splitlines())
    assert (run.path / "report.html").is_file()
    assert infersweep.compare(run, project.latest).matched == 2
    assert handlers == [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
    assert capfd.readouterr() == ("", "")
    wait_for(lambda: not project.leftovers(), "every process to end")


def test_a_server_is_held_until_it_is_cancelled(project):
    plan = infersweep.plan(project.recipe(), runs=project.folder / "runs")
    run = plan.serve(hold="10min", check=False)
    try:
        assert httpx.get(f"{wait_for(lambda: run.url)}/health").is_success
    finally:
        run.cancel()
    assert run.url is None
