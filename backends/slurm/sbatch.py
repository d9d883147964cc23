"""A job's sbatch script, and its submission through submitit."""

import math
import os
import shlex
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from submitit.core.utils import FailedJobError, FailedSubmissionError
from submitit.slurm.slurm import SlurmExecutor

from infersweep.backends.base import BackendError, Cause, JobRequest, NotNow
from infersweep.backends.secrecy import environment_for
from infersweep.backends.slurm import commands
from infersweep.backends.slurm.profile import FOR_GPU_JOBS, SlurmProfile, given

_TRANSIENT = ("timed out", "Unable to contact", "temporarily", "SubmitJob", "Zero Bytes")
_NEVER_FITS = ("node configuration is not available", "Node count specification invalid")
# Without a limit of its own, a job may be given all of a node's memory, and wait for that.
ERRAND_MEMORY = "8G"


class _Executor(SlurmExecutor):
    """Runs a command where submitit would unpickle a function.

    submitit puts its pickle in place only after sbatch returns, so a job whose submission timed
    out would start with nothing to run.
    """

    @classmethod
    def affinity(cls) -> int:
        return 1  # A script can be shown where there is no Slurm.

    unset: Sequence[str] = ()

    def _make_submission_command(self, submission_file_path: Path) -> list[str]:
        unset = [word for name in self.unset for word in ("-u", name)]
        limit = str(commands.TIMEOUT_SECONDS)
        return ["timeout", limit, "env", *unset, "sbatch", str(submission_file_path)]


class Batch:
    def __init__(
        self, profile: SlurmProfile, root: Path, request: JobRequest, max_minutes: int | None = None
    ) -> None:
        self._request, folder = request, root / request.folder
        python = profile.python or sys.executable
        # With exec, Slurm's signals reach the coordinator and not a shell above it.
        self._command = "exec " + shlex.join([python, "-m", request.module, str(folder)])
        minutes = math.ceil(request.time_limit / 60)
        self._parameters = {
            "job_name": request.name,
            "time": min(minutes, max_minutes or minutes),
            "nodes": request.nodes,
            "use_srun": False,
            "stderr_to_stdout": True,
            "wckey": None,
            "additional_parameters": _options(profile, request, folder),
        }

    def script(self) -> str:
        return self._executor(Path("/"))._make_submission_file_text(self._command, "")

    def submit(self) -> str:
        # Its own folder, since submitit reads % in a path as a pattern.
        with tempfile.TemporaryDirectory() as folder:
            executor, request = self._executor(Path(folder)), self._request
            secrets = os.environ.keys() - environment_for(request.secrets, request.withheld).keys()
            executor.unset = [*commands.ambient_variables(), *sorted(secrets)]
            try:
                return executor._submit_command(self._command).job_id
            except (FailedJobError, FailedSubmissionError) as error:
                lines = (line for line in str(error).splitlines() if line.startswith("sbatch"))
                said = " ".join(line for line in lines if "error: Ignoring " not in line)
                if not said or any(sign in said for sign in _TRANSIENT):
                    raise NotNow(said or "sbatch did not answer") from error
                never = any(sign in said for sign in _NEVER_FITS)
                raise BackendError(said, Cause.NEVER_FITS if never else Cause.REFUSED) from error

    def _executor(self, folder: Path) -> _Executor:
        executor = _Executor(folder)
        executor.update_parameters(**self._parameters)
        return executor


def _options(profile: SlurmProfile, request: JobRequest, folder: Path) -> dict[str, Any]:
    used = request.gpus_per_node
    whole = profile.exclusive and used > 0
    gpus = profile.gpus_per_node if whole else used
    own = given(profile.sbatch)
    options: dict[str, Any] = {
        "partition": profile.partition,
        "account": profile.account,
        "qos": profile.qos,
        "gres": gpus and profile.gres != "none" and f"{profile.gres}:{gpus}",
        "exclusive": whole,
        "mem": whole and not any(name.startswith("mem") for name in profile.sbatch) and "0",
        "ntasks-per-node": str(used) if request.needs_mpi else "1",
        # A requeued job would start over in its old folder.
        "no-requeue": True,
        # Should a submission that timed out arrive after all, it waits for its twin.
        "dependency": "singleton",
        # submitit always asks for a signal before the time limit. Its default kills the steps.
        "signal": "B:CONT@1",
    }
    options = {name: value for name, value in options.items() if name not in profile.sbatch} | own
    if request.needs_mpi and "ntasks-per-node" not in own:
        # The CPUs that were asked for are a node's, as they are for a job of one task on each.
        cpus = str(own.get("cpus-per-task"))
        options |= {"cpus-per-task": str(max(1, int(cpus) // used))} if cpus.isdecimal() else {}
    if request.errand:
        options = {name: v for name, v in options.items() if not FOR_GPU_JOBS.search(name)}
        options["mem"] = ("mem" in own or "mem" not in profile.sbatch) and ERRAND_MEMORY
    options["exclude"] = profile.excluding(request.exclude)
    options["chdir"] = str(folder)
    options["output"] = str(folder / "logs/monitor.log").replace("%", "%%")
    return {name: value for name, value in options.items() if value}
