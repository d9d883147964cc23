"""Our side of `runners/server/sensor.py`, which reads each server process's CPU and GPUs."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import orjson

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.model.plan import Job, Process
from infersweep.orchestrator.model.timeline import Sensed
from infersweep.orchestrator.runs import storage
from infersweep.runners.server import sensor

SCRIPT = "sensor.py"
# Of one sensor in one point. A long point's are thinned out evenly.
MOST_READINGS = 1000

# By the role and the name of the process.
Readings = Mapping[tuple[str, str], Sequence[Sensed]]


class Sensors:
    """They write into `scratch`, which all of the job's nodes share."""

    def __init__(self, job: Job, scratch: Path) -> None:
        self._job, self._scratch = job, scratch
        self._read_up_to: dict[Path, int] = {}
        if job.server.processes:
            storage.write_bytes(scratch / SCRIPT, Path(sensor.__file__).read_bytes())

    def command(self, process: Process, python: str) -> tuple[str, ...]:
        """What is to run beside a process. Its GPUs are read only where a load is measured."""
        job = self._job
        is_measured = job.kind == "benchmark" and not (job.hold or job.profiling)
        gpus = len(process.gpus) if is_measured and not job.server.simulated else 0
        argv = (python, "-IS", self._scratch / SCRIPT, gpus, self._scratch / _prefix(process))
        return tuple(map(str, argv))

    def gpu_kinds(self) -> list[str]:
        told = (file.read_text().splitlines() for file in self._scratch.glob(f"{sensor.KINDS}*"))
        return sorted({kind for kinds in told for kind in kinds})

    def skip(self) -> None:
        """Past what they have written so far."""
        with swallowing(OSError, doing="looking at the sensors' files"):
            self._read_up_to = {path: path.stat().st_size for _, path in self._files()}

    def between(self, start: float, end: float) -> Readings:
        """A process whose image has no Python has none."""
        readings: dict[tuple[str, str], list[Sensed]] = defaultdict(list)
        for process, path in self._files():
            with path.open("rb") as file:
                file.seek(self._read_up_to.get(path, 0))
                lines = [line for line in file if line.endswith(b"\n")]
            sensed = (Sensed(**orjson.loads(x)) for x in lines[:: 1 + len(lines) // MOST_READINGS])
            readings[process.role, process.name] += (x for x in sensed if start <= x.time <= end)
        return {process: own for process, own in readings.items() if own}

    def close(self) -> None:
        for _, path in self._files():
            path.unlink(missing_ok=True)

    def _files(self) -> Iterator[tuple[Process, Path]]:
        """Each sensor's file. Under MPI, each task of a process has a sensor."""
        for process in self._job.server.processes:
            yield from ((process, path) for path in self._scratch.glob(f"{_prefix(process)}*"))


def _prefix(process: Process) -> str:
    return f"sensor@{process.name}@"


def gpu_metrics(readings: Readings, gpus: int) -> dict[str, float]:
    """The metrics of the GPUs that were read. There is a total only if all `gpus` were."""
    series: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for reading in (reading for own in readings.values() for reading in own):
        for gpu, figures in reading.gpus.items():
            for name, value in figures.items():
                series[name][gpu].append(value)
    metrics = {}
    if busy := series["busy"].values():
        metrics["gpu_busy"] = statistics.fmean(map(statistics.fmean, busy))
    if memory := series["gib"].values():
        metrics["gpu_memory_gib"] = max(map(max, memory))
    if watts := list(map(statistics.fmean, series["watts"].values())):
        metrics["avg_power_w"] = statistics.fmean(watts)
    if len(watts) == gpus:
        metrics["total_power_w"] = sum(watts)
    return metrics
