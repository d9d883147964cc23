"""The supervisor and the retry table, on a backend in memory."""

import time

import pytest

import infersweep
from infersweep.backends.base import BackendError, Cause, NotNow
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.control.supervision.supervisor import Supervisor
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.recipe.cluster import LocalCluster
from infersweep.orchestrator.runs.live_state import current_states
from support.supervising import BUDGET, outcomes, until_finished

RETRIED = {
    **dict.fromkeys(("hung", "kv_transfer", "crashed", "time_limit"), 1),
    **dict.fromkeys(("bad_node", "preempted", "port_in_use", "shared_cache_race"), BUDGET),
    "other_gpu": BUDGET,
}
FAULT_OF_CAUSE = {
    Cause.TIME_LIMIT: "time_limit",
    Cause.NODE_FAILURE: "bad_node",
    Cause.PREEMPTED: "preempted",
    Cause.OUT_OF_MEMORY: "host_oom",
    Cause.IMAGE_MISSING: "image_missing",
    Cause.MOUNT_MISSING: "model_missing",
    Cause.PROGRAM_MISSING: "program_missing",
    Cause.NEVER_FITS: "queue_timeout",
    Cause.REFUSED: "bad_argument",
    Cause.CANCELLED: None,
    None: "crashed",
}


@pytest.mark.parametrize("fault", Fault)
def test_each_fault_is_retried_as_often_as_the_table_says(start, fault):
    supervisor, backend = start()
    until_finished(supervisor, lambda request: backend.finish(request, Failure(fault, "")))
    assert (len(backend.requests), outcomes(supervisor)) == (1 + RETRIED.get(fault, 0), [fault])


@pytest.mark.parametrize("cause", [*Cause, None])
def test_what_the_scheduler_says_names_the_fault(start, cause):
    supervisor, backend = start()
    until_finished(supervisor, lambda request: backend.end(request, cause))
    assert outcomes(supervisor) == [FAULT_OF_CAUSE[cause] or "cancelled"]


def test_a_time_limit_costs_no_retry_while_points_get_done(start):
    supervisor, backend = start(concurrency=range(1, 8))

    def measure_one(request):
        backend.measure(request, 1 if len(backend.points(request)) > 1 else None)
        backend.end(request, Cause.TIME_LIMIT)

    until_finished(supervisor, measure_one)
    assert [len(backend.points(request)) for request in backend.requests] == [7, 6, 5, 4, 3, 2, 1]
    assert outcomes(supervisor) == ["ok"] * 7


def test_out_of_memory_under_load_ends_that_concurrency_and_those_above(start):
    supervisor, backend = start(concurrency=[1, 2, 4])
    backend.measure(backend.requests[0], 1)
    until_finished(supervisor, lambda request: backend.finish(request, Failure(Fault.GPU_OOM, "")))
    assert (outcomes(supervisor), len(backend.requests)) == (["ok", "gpu_oom", "gpu_oom"], 1)


def test_a_dead_node_is_kept_from_the_retry_and_from_queued_jobs(start):
    supervisor, backend = start(tp=(1, 2))
    backend.end(backend.requests[0], Cause.NODE_FAILURE, ("gpu-3",))
    supervisor.step()
    assert (backend.requests[-1].exclude, backend.avoided) == (("gpu-3",), ("gpu-3",))


def test_a_missing_image_ends_every_job_that_has_no_server_yet(start):
    supervisor, backend = start(tp=(1, 2, 4, 8), max_jobs=3)
    missing, queued, serving = backend.requests
    backend.measure(serving, 0)
    supervisor.step()
    backend.end(missing, Cause.IMAGE_MISSING)
    supervisor.step()
    assert backend.cancelled == [queued]
    until_finished(supervisor, backend.finish)
    assert outcomes(supervisor) == ["image_missing", "image_missing", "ok", "image_missing"]


def test_jobs_wait_their_turn_in_order(start):
    supervisor, backend = start(tp=(4, 1, 2), max_jobs=1, refusal=NotNow("the queue is full"))
    assert (backend.requests, supervisor.states[0].waiting) == ([], "the queue is full")
    backend.refusal, at_once = None, set()
    until_finished(supervisor, lambda r: (at_once.add(len(backend.live)), backend.finish(r)))
    assert ([request.gpus for request in backend.requests], at_once) == ([4, 1, 2], {1})


def test_a_refusal_is_final(start):
    supervisor, _ = start(refusal=BackendError("no such account", Cause.REFUSED))
    assert (supervisor.finished, outcomes(supervisor)) == (True, ["bad_argument"])


def test_a_job_that_left_no_receipt_is_adopted_and_not_sent_again(start):
    first, backend = start()
    first.states[0].last.folder.receipt.unlink()
    second = Supervisor(first.run, backend)
    until_finished(second, backend.finish)
    assert (len(backend.requests), outcomes(second)) == (1, ["ok"])


def test_fail_fast_holds_all_behind_the_cheapest_point_and_stops_at_a_final_failure(start):
    supervisor, backend = start(tp=(4, 1, 2), concurrency=[1, 2], fail_fast=True)
    (canary,) = backend.requests
    backend.measure(canary, 1)
    supervisor.step()
    assert [request.gpus for request in backend.requests] == [1, 4, 2]
    backend.finish(backend.requests[1], Failure(Fault.BAD_ARGUMENT, ""))
    until_finished(supervisor, lambda _: None)
    assert outcomes(supervisor) == [*["bad_argument"] * 2, "ok", *["cancelled"] * 3]


def test_an_interrupt_cancels_and_resume_submits_only_what_is_missing(start):
    supervisor, backend = start(concurrency=[1, 2])
    backend.measure(backend.requests[0], 1)
    session.follow(supervisor, interrupts=["Ctrl-C"])
    assert outcomes(supervisor) == ["ok", "cancelled"]
    supervisor.reopen(failed=False)
    until_finished(supervisor, backend.finish)
    assert [point.concurrency for point in backend.points(backend.requests[1])] == [2]
    assert outcomes(supervisor) == ["ok", "ok"]


def test_reading_changes_nothing_where_a_supervisor_would(start, monkeypatch):
    """One job is past its time in the queue, and another has crashed."""
    supervisor, backend = start(tp=(1, 2))
    queued, crashed = backend.requests
    backend.end(crashed)
    monkeypatch.setattr(LocalCluster, "connect", lambda *_: backend)
    tomorrow = time.time() + 86400
    monkeypatch.setattr(time, "time", lambda: tomorrow)

    def files():
        return {p: p.read_bytes() for p in supervisor.run.path.rglob("*") if p.is_file()}

    before, run = files(), infersweep.open_run(supervisor.run.path)
    assert ([row["status"] for row in run.rows()], run.ok) == (["pending"] * 2, False)
    assert current_states(supervisor.run)[1].ending.failure.fault == "crashed"
    with pytest.raises(infersweep.InputError, match="no ok point in common"):
        infersweep.compare(run, run)
    assert (files(), backend.cancelled, len(backend.requests)) == (before, [], 2)
    supervisor.step()
    assert (backend.cancelled, len(backend.requests)) == ([queued], 3)
    supervisor.step()
    assert outcomes(supervisor) == ["queue_timeout", "pending"]
