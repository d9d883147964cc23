"""The sensor beside a server's process, with a library that answers as NVML does."""

import json
import os
import subprocess
import sys

import pytest

from infersweep.orchestrator.model.timeline import Sensed
from infersweep.orchestrator.monitor.server.sensors import gpu_metrics
from infersweep.runners.server import sensor as script
from support.project import wait_for

# A parent that waits, and a child of the given name that spins.
SERVER = """
import os, pathlib, sys
if not os.fork():
    pathlib.Path("/proc/self/comm").write_text(sys.argv[1])
    print(flush=True)
    while os.getppid() != 1:
        if sys.argv[1] == "loader": pathlib.Path(sys.executable).read_bytes()
sys.stdin.read()
"""


@pytest.fixture
def sense(tmp_path):
    """Its first readings. The sensor has to end by itself, with its process."""

    def readings(gpus=0, child="VLLM::EngineCor", **env):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        argv = [sys.executable, "-c", SERVER, child]
        with subprocess.Popen(argv, start_new_session=True, **pipes) as server:
            server.stdout.readline()
            argv = [sys.executable, "-IS", script.__file__, gpus, tmp_path / "s@", server.pid]
            sensor = subprocess.Popen(list(map(str, argv)), env={**os.environ, **env})
            try:
                path = wait_for(lambda: next(tmp_path.glob("s@*"), None))
                wait_for(lambda: path.read_text().count("\n") > 2)
            finally:
                os.killpg(server.pid, 9)
        assert sensor.wait(60) == 0
        return [Sensed(**json.loads(line)) for line in path.read_text().splitlines()[1:3]]

    return readings


@pytest.mark.parametrize(
    ("child", "is_a_frontend"), [("VLLM::EngineCor", False), ("VLLM::APIServer", True)]
)
def test_an_engine_that_spins_is_not_taken_for_its_frontend(sense, child, is_a_frontend):
    reading = max(sense(child=child), key=lambda each: each.cores)
    assert reading.cores > 0
    assert (reading.frontend > reading.cores / 2) == is_a_frontend


def test_reading_much_is_a_sign_of_progress(sense, tmp_path):
    sense(child="loader")
    assert (tmp_path / script.MOVING).exists()


@pytest.mark.parametrize(
    ("count", "visible", "read"),
    [
        (2, "1,3", [1, 3]),
        (1, "GPU-2", [2]),
        (4, "", [0, 1, 2, 3]),
        (2, "", []),
        (1, "7", []),
        (0, "1", []),
    ],
)
def test_only_the_gpus_of_the_process_are_read(sense, nvml, count, visible, read):
    reading = sense(count, CUDA_VISIBLE_DEVICES=visible, **nvml)[0]
    assert reading.gpus == {
        f"GPU-{n}": {"busy": (60 + n) / 100, "gib": 70 + n, "watts": 500 + n} for n in read
    }


def test_a_total_is_given_only_for_all_of_a_jobs_gpus():
    def reading(name, busy, watts):
        return Sensed(0, 1, 0, {name: {"busy": busy, "gib": 70, "watts": watts}})

    readings = {
        ("prefill", "prefill0"): [reading("a", 0.2, 200), reading("a", 0.4, 400)],
        ("decode", "decode0"): [reading("b", 0.9, 500)],
    }
    some = {"gpu_busy": 0.6, "gpu_memory_gib": 70, "avg_power_w": 400}
    assert gpu_metrics(readings, 2) == pytest.approx(some | {"total_power_w": 800})
    assert gpu_metrics(readings, 3) == pytest.approx(some)
    assert gpu_metrics({}, 2) == {}
