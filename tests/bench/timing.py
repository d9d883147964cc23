import subprocess
import sys
from collections import namedtuple

from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.state import read_states

Cost = namedtuple("Cost", "seconds megabytes")


# A process of its own, because a child's peak memory starts from its parent's.
METER = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:], stdout=sys.stderr)
print(status, time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def cost(project, *argv, times=1, status=0):
    """Of a whole process: the quickest of several."""
    costs, output = [], project.folder / "output"
    for _ in range(times):
        with output.open("w") as file:
            meter = [sys.executable, "-c", METER, *argv]
            said = subprocess.check_output(meter, cwd=project.folder, env=project.env, stderr=file)
        code, seconds, kilobytes = map(float, said.split())
        assert code == status, output.read_text()
        costs.append(Cost(seconds, kilobytes / 1024))
    return min(costs)


def attempts(project):
    return [
        each for state in read_states(RunFolder.open(project.latest)) for each in state.attempts
    ]


def held(project):
    """Seconds from each allocation until it was seen to be free, summed."""
    return sum(each.ending.freed - each.progress.allocated for each in attempts(project))


def gpu_seconds(project):
    states = read_states(RunFolder.open(project.latest))
    every = ((state.job.gpus, each) for state in states for each in state.attempts if each.progress)
    return sum(gpus * (each.ending.freed - each.progress.allocated) for gpus, each in every)
