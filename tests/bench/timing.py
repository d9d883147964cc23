import os
import subprocess
import time
from collections import namedtuple

from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.state import read_states

Cost = namedtuple("Cost", "seconds megabytes")


def cost(project, *argv, times=1, status=0):
    """Of a whole process: the quickest of several, with Python's bytecode cached as pip does."""
    env = project.env | {"PYTHONDONTWRITEBYTECODE": ""}
    costs = []
    for _ in range(times):
        start = time.perf_counter()
        with (project.folder / "output").open("w") as output:
            process = subprocess.Popen(
                argv, cwd=project.folder, env=env, stdout=output, stderr=output
            )
            _, code, usage = os.wait4(process.pid, 0)
        assert os.waitstatus_to_exitcode(code) == status, (project.folder / "output").read_text()
        costs.append(Cost(time.perf_counter() - start, usage.ru_maxrss / 1024))
    return min(costs)


def attempts(project):
    return [
        each for state in read_states(RunFolder.open(project.latest)) for each in state.attempts
    ]


def held(project):
    """Seconds from each allocation until it was seen to be free, summed."""
    return sum(each.ending.freed - each.progress.allocated for each in attempts(project))
