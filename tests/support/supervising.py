"""A supervisor on a backend in memory."""

import pytest

import infersweep
from infersweep.orchestrator.control.supervision.supervisor import Supervisor
from infersweep.orchestrator.recipe.cluster import LocalCluster
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs.folder import RunFolder
from support.project import TINY
from support.runs import MemoryBackend

BUDGET = 3


@pytest.fixture
def start(tmp_path):
    """A supervisor that has taken one step, and its backend. There is a job for each `tp`."""

    def started(tp=(1,), concurrency=(1,), fail_fast=False, refusal=None, **limits):
        topologies = [{"shape": "agg", "tp": n, "concurrency": concurrency} for n in tp]
        recipe = {"version": 1, "name": "r", "model": "a/b", "command": "serve", "image": "i:1"}
        recipe |= {"workloads": {"w": TINY}, "topologies": topologies, "retries": BUDGET}
        jobs = infersweep.plan(recipe).jobs
        run = RunFolder.create(tmp_path, LocalCluster(**limits), jobs, fail_fast=fail_fast)
        supervisor = Supervisor(run, backend := MemoryBackend(run.path))
        backend.refusal = refusal
        supervisor.step()
        return supervisor, backend

    return started


def outcomes(supervisor):
    return [row.fault or row.status for row in read_rows(supervisor.run)]


def until_finished(supervisor, act):
    for _ in range(20):
        for request in supervisor.backend.live:
            act(request)
        supervisor.step()
        if supervisor.finished:
            return
    pytest.fail("it never finishes")
