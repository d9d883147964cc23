"""Downloads a sweep's models into the cache that its jobs will read, before a GPU is asked for."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from infersweep.backends.base import NO_CACHE
from infersweep.orchestrator.checking.errands import errands_in
from infersweep.orchestrator.inputs.errors import Remark, Where, refuse
from infersweep.orchestrator.inputs.templates import escape
from infersweep.orchestrator.model.plan import Job, Process
from infersweep.orchestrator.planning.sweep import Sweep
from infersweep.orchestrator.recipe.cluster import Cluster, KubernetesCluster, LocalCluster
from infersweep.orchestrator.runs.basis import hub_models_of
from infersweep.orchestrator.runs.caches import hub_folder_of
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.runners import weights
from infersweep.runners.weights import Download, DownloadOutcome, DownloadState

TIME_LIMIT_SECONDS = 4 * 3600
PROCESS = "download"
_OTHER_HUBS = ("VLLM_USE_MODELSCOPE", "SGLANG_USE_MODELSCOPE")

# Is told a model, its bytes so far, and its bytes in all, which are 0 if the hub does not say.
Meter = Callable[[str, int, int], None]


@dataclass(frozen=True)
class Wanted:
    """A download, and the first job and process that need it."""

    download: Download
    job: Job
    process: Process

    @property
    def arguments(self) -> tuple[str, ...]:
        return "-m", weights.__name__, json.dumps(asdict(self.download))

    @property
    def hub_env(self) -> dict[str, str]:
        """The recipe's and the profile's variables that say how to reach the hub."""
        env = self.process.env
        return {x: env[x] for x in env if x.startswith("HF_") or x.lower().endswith("_proxy")}


def download_models(sweep: Sweep, jobs: Sequence[Job], runs: Path, meter: Meter) -> list[Remark]:
    """Returns a note for each model that the jobs will have to download themselves."""
    notes, cluster = [], sweep.cluster
    files = {(file.source, file.recipe.name): file for file in sweep.files}
    for wanted in wanted_by(jobs, cluster):
        job, model = wanted.job, wanted.download.model
        state = _from_here(wanted, cluster, meter)
        if state.outcome == DownloadOutcome.UNREACHED and _can_ask_a_node(wanted, cluster):
            state = _from_a_node(wanted, cluster, runs, meter)
        if state.outcome == DownloadOutcome.DONE or not state.why:
            continue
        message = f"cannot download {model}: {Secrets(cluster.secrets).mask(state.why)}"
        # Nothing says that a command of the user's own asks the hub for it.
        if state.outcome == DownloadOutcome.REFUSED and job.engine != "command":
            raise refuse(files[job.source, job.recipe].where("model"), message)
        notes.append(Remark("not-downloaded", Where(job.source), message))
    return notes


def wanted_by(jobs: Sequence[Job], cluster: Cluster) -> list[Wanted]:
    """Each model once for each cache. With dummy weights, only its small files are wanted."""
    found: dict[Download, Wanted] = {}
    for job in jobs if cluster.cache != NO_CACHE else ():
        for wanted in _of_the_job(job, cluster):
            found.setdefault(wanted.download, wanted)
    return list(found.values())


def _of_the_job(job: Job, cluster: Cluster) -> Iterator[Wanted]:
    for process, model, revision in () if job.server.simulated else hub_models_of(job):
        folder = hub_folder_of(process, job, cluster)
        if not folder or any(_is_on(name, process.env) for name in _OTHER_HUBS):
            continue
        form = process.flags().get("--load-format", "auto")
        reads_mistral = job.engine == "vllm" and form in ("auto", "mistral")
        download = Download(model, revision, str(folder), form != "dummy", reads_mistral)
        yield Wanted(download, job, process)
        if model == job.model != (tokenizer := job.server.tokenizer) and tokenizer[0] != "/":
            yield Wanted(Download(tokenizer, None, str(folder), weights=False), job, process)


def _is_on(variable: str, env: Mapping[str, str]) -> bool:
    return {**os.environ, **env}.get(variable, "").lower() in ("1", "true")


def _can_ask_a_node(wanted: Wanted, cluster: Cluster) -> bool:
    inherited = {} if isinstance(cluster, KubernetesCluster) else os.environ
    is_offline = weights.is_offline({**inherited, **wanted.hub_env})
    return not (isinstance(cluster, LocalCluster) or is_offline)


def _from_here(wanted: Wanted, cluster: Cluster, meter: Meter) -> DownloadState:
    """A job that is offline keeps the revision that it has. One that it lacks is fetched for it."""
    state = DownloadState(outcome=DownloadOutcome.UNREACHED)
    if isinstance(cluster, KubernetesCluster) or weights.is_offline(os.environ):
        return state
    if weights.is_offline(wanted.hub_env) and wanted.download.commit:
        return replace(state, outcome=DownloadOutcome.DONE)
    env = {**os.environ, **wanted.hub_env, "HF_HUB_OFFLINE": "0"}
    argv, quiet = (sys.executable, *wanted.arguments), subprocess.DEVNULL
    with subprocess.Popen(argv, env=env, stdout=subprocess.PIPE, stderr=quiet, text=True) as child:
        try:
            for state in weights.states_in(child.stdout or ()):
                _show(wanted, state, meter)
        finally:
            child.kill()
    return state if state.outcome else DownloadState(0, 0, DownloadOutcome.UNREACHED, "it stopped")


def _from_a_node(wanted: Wanted, cluster: Cluster, runs: Path, meter: Meter) -> DownloadState:
    argv = ("${python}", *map(escape, wanted.arguments))
    process = Process(PROCESS, PROCESS, None, 0, (), argv, wanted.hub_env, stage=0)
    with errands_in(runs, cluster) as errands:
        errand = errands.add(PROCESS, wanted.job, [process], TIME_LIMIT_SECONDS)

        def latest() -> DownloadState:
            return [DownloadState(), *weights.states_in(tail(errand.folder.log(PROCESS)))][-1]

        errands.run(lambda: _show(wanted, latest(), meter))
        if (state := latest()).outcome:
            return state
        return DownloadState(0, 0, DownloadOutcome.UNREACHED, errand.why_unfinished(PROCESS))


def _show(wanted: Wanted, state: DownloadState, meter: Meter) -> None:
    if state.done or state.total:
        meter(wanted.download.model, state.done, state.total)
