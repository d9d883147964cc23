"""`python -m infersweep.orchestrator.checking ATTEMPT_FOLDER` runs an errand's processes."""

import shutil
import sys
from contextlib import closing, suppress
from pathlib import Path

from infersweep.backends.base import BackendError
from infersweep.orchestrator.monitor.server.diagnosis import Diagnosis
from infersweep.orchestrator.monitor.server.processes import Starter
from infersweep.orchestrator.monitor.watch import Stopped, Watch, stop_all
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.orchestrator.runs.records import Assignment


def main(path: Path) -> None:
    folder = AttemptFolder(path.resolve())
    if not (assignment := storage.read(folder.assignment, Assignment)):
        sys.exit(f"{folder.assignment} is missing; is the run's folder shared with this node?")
    watch, started = Watch(Diagnosis(())), []
    watch.listen()
    allocation = assignment.cluster.connect(folder.run).allocation(assignment.request)
    with closing(allocation), suppress(Stopped):
        try:
            addresses = allocation.reserve(lambda seconds, reason="": watch.pause(seconds))
            starter = Starter(folder, assignment, allocation, addresses, folder.scratch)
            processes = assignment.job.server.processes
            # All files first, or a parser could read its script while that is being replaced.
            for process, command in [(each, starter.command(each)) for each in processes]:
                started.append(starter.start(process, command))
            while not all(process.poll() for process in started):
                watch.pause()
        except BackendError as error:
            print(error)
        finally:
            stop_all(started)
            for answers in folder.scratch.glob(folder.answers_of("*")):
                shutil.copy(answers, folder.logs)  # Not every backend brings scratch back.


if __name__ == "__main__":
    main(Path(sys.argv[1]))
