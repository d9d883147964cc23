"""The releases of a job's engine and router, as their own environments report them."""

from infersweep.orchestrator.model.plan import Job, Process
from infersweep.orchestrator.runs.folder import AttemptFolder
from infersweep.runners.engines import ENGINES, inquiry
from infersweep.runners.routers import ROUTERS


def tellers(job: Job) -> dict[str, Process]:
    """The processes that are asked: the first worker's and the first router."""
    processes = job.server.processes
    found = {
        "engine": next((p for p in processes if p.worker is not None), None),
        "router": next((p for p in processes if p.role == "router"), None),
    }
    return {part: process for part, process in found.items() if process}


def are_installed(job: Job, folder: AttemptFolder) -> bool:
    """Whether what an attempt ran outside any image is still there as it was."""
    found = (inquiry.read(folder.answers(process.name))[0] for process in tellers(job).values())
    return all(each.standing() == each.witnesses for each in found)


def told(job: Job, folder: AttemptFolder) -> dict[str, str]:
    """The releases, under `engine` and `router`, and under each package's own name."""
    packages = {
        "engine": ENGINES[job.engine or "command"].package,
        "router": ROUTERS[job.router].package,
    }
    found: dict[str, str] = {}
    for part, process in tellers(job).items():
        releases, _ = inquiry.read(folder.answers(process.name))
        if (package := packages[part]) and (version := releases.versions.get(package)):
            found |= {part: f"{package} {version}", package: version}
    return found
