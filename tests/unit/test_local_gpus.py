"""The GPUs and the ports that a job gets on this machine."""

from contextlib import ExitStack

import pytest

from infersweep.backends import ports
from infersweep.backends.base import NotNow
from infersweep.backends.local import backend, profile
from infersweep.orchestrator.monitor.request import request_for
from infersweep.orchestrator.recipe.cluster import load_cluster
from support.project import plan


@pytest.fixture
def machine(project, monkeypatch):
    """Gives its profile, its backend and a request, as a shell with these GPUs has them."""
    gpus = profile.Gpu("0", "T4", "GPU-aaaa"), profile.Gpu("1", "H100", "GPU-bbbb")
    monkeypatch.setattr(profile, "_ask_nvidia_smi", lambda: gpus)
    monkeypatch.setattr(backend, "LOCKS", project.folder)

    def seen_with(devices):
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", devices)
        cluster = load_cluster(None)
        request = request_for(plan(project.recipe())[0], cluster, "", 1)
        return cluster, cluster.connect(project.folder), request

    return seen_with


def test_two_kinds_are_not_taken_for_one(machine):
    _, local, request = machine("0,1")
    assert "CUDA_VISIBLE_DEVICES=0 for T4 or CUDA_VISIBLE_DEVICES=1 for H100" in local.objection(
        request
    )
    cluster, local, request = machine("1")
    assert (cluster.hardware, local.objection(request)) == ("H100", None)


def test_a_gpu_has_one_lock_by_any_name_and_under_any_tmpdir(machine, monkeypatch, tmp_path):
    with ExitStack() as held:
        _, local, request = machine("1")
        local._take_room(request, held)
        monkeypatch.setenv("TMPDIR", str(tmp_path / "cron"))
        _, local, request = machine("GPU-bbbb")
        with pytest.raises(NotNow):
            local._take_room(request, held)


def test_no_port_is_one_that_mooncake_or_the_kernel_may_take_while_a_server_loads():
    given = [port for first in ports.BLOCKS for port in range(first, first + ports.BLOCK)]
    assert len(given) == len(set(given))
    assert not [port for port in given if 15000 <= port <= 17000 or port >= 32768]
