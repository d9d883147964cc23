"""Has aiperf and lm_eval judge their own input, on this machine and with no server."""

import itertools
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import orjson

from infersweep.backends.secrecy import environment_for
from infersweep.orchestrator.inputs.errors import Problem, Remark, Where
from infersweep.orchestrator.model.plan import Job, Point
from infersweep.orchestrator.monitor.judging import scores
from infersweep.orchestrator.recipe.cluster import Cluster, KubernetesCluster
from infersweep.orchestrator.recipe.schema import RecipeFile
from infersweep.orchestrator.runs.provenance import tool_versions
from infersweep.orchestrator.runs.secrets import Secrets
from infersweep.runners import json_files
from infersweep.runners.clients import client, lm_eval, traces
from infersweep.runners.clients.aiperf import command as aiperf
from infersweep.runners.drivers import standby
from infersweep.runners.loads import NO_SERVER, Benchmark, EvalLoad, files_of, is_a_trace, trace_in
from infersweep.runners.server.signatures import exceptions

PATIENCE_SECONDS = 600  # A data set may have to be downloaded.
MAX_SAID = 800
TOKENIZER_FILE = "tokenizer.json"


@dataclass(frozen=True)
class Case:
    file: RecipeFile
    job: Job
    point: Point

    @property
    def client(self) -> str:
        return "lm_eval" if isinstance(self.point.load, EvalLoad) else "aiperf"

    @property
    def where(self) -> Where:
        if isinstance(load := self.point.load, EvalLoad):
            return self.file.where("eval", "tasks")
        key = "client_args" if load.args else "client_env" if load.env else "dataset"
        return self.file.where("workloads", self.point.workload, key)

    def unchecked(self, why: str) -> Remark:
        return Remark("not-checked", self.where, f"could not check {self.point.workload}: {why}")


def cases(files: Sequence[RecipeFile], jobs: Sequence[Job], cluster: Cluster) -> list[Case]:
    """Each load that holds more than we have checked ourselves, at its lowest pace of each kind."""
    by_source = {(file.source, file.recipe.name): file for file in files}
    found: dict[object, Case] = {}
    points = ((job, point) for job in jobs for point in job.points)
    may_have_other_aiperf = cluster.client_python or tool_versions().get("aiperf") != standby.AIPERF
    for job, point in sorted(points, key=lambda pair: pair[1].pace.level):
        load, server = point.load, job.server
        case = Case(by_source[job.source, job.recipe], job, point)
        if isinstance(load, EvalLoad):
            found.setdefault(point.measure, case)
        elif load.args or load.env or load.type == "replay" or is_a_trace(load):
            given = (server.trust_remote_code, server.session_header)
            found.setdefault((point.measure, point.pace.kind, *given), case)
        elif may_have_other_aiperf or _is_in_doubt(server.tokenizer):
            found.setdefault(server.tokenizer, case)
    return list(found.values())


@cache
def _is_in_doubt(tokenizer: str) -> bool:
    """Whether only aiperf can tell that it loads. A folder that is not here is the nodes' own."""
    from huggingface_hub import try_to_load_from_cache  # It is slow to import.

    if Path(tokenizer).is_absolute() and not Path(tokenizer).exists():
        return False
    with suppress(OSError, ValueError):
        cached = None if tokenizer[0] == "/" else try_to_load_from_cache(tokenizer, TOKENIZER_FILE)
        file = Path(cached) if isinstance(cached, str) else Path(tokenizer, TOKENIZER_FILE)
        return "model" not in orjson.loads(file.read_bytes())
    return True


def judge(case: Case, cluster: Cluster) -> Problem | Remark | None:
    """What the client has against the case, or why it could not say."""
    with tempfile.TemporaryDirectory(prefix="isw-", ignore_cleanup_errors=True) as tmp:
        dry_run, load = _DryRun(case, cluster, Path(tmp)), case.point.load
        try:
            for files in files_of(load):
                files.copy_into(Path(tmp))
            return dry_run.task(load) if isinstance(load, EvalLoad) else dry_run.traffic(load)
        except (subprocess.TimeoutExpired, OSError) as error:
            return case.unchecked(getattr(error, "strerror", "it took too long"))


class _DryRun:
    def __init__(self, case: Case, cluster: Cluster, tmp: Path) -> None:
        self._case, self._cluster, self._tmp = case, cluster, tmp
        wanted = cluster.client_python or cluster.python or sys.executable
        here = not isinstance(cluster, KubernetesCluster) and shutil.which(wanted)
        self._python, self._as_in_the_job = here or sys.executable, bool(here)
        self._target = replace(case.job.destination(NO_SERVER), headers={})

    def traffic(self, load: Benchmark) -> Problem | Remark | None:
        case, destination, tmp = self._case, self._target, self._tmp
        driver, folder = aiperf.driver(load, destination, tmp), Path(destination.tokenizer)
        if _is_in_doubt(destination.tokenizer):
            driver = replace(driver, env={**driver.env, "INFERSWEEP_CHECK_TOKENIZER": "1"})
            if folder.is_absolute():
                aiperf.stage_tokenizer(folder, tmp)
        arguments = aiperf.arguments(destination, load, case.point.pace, 0, tmp, tmp)
        if not (output := self._objection(driver, arguments, tmp)):
            return None
        if not (refusal := client.refusal_in(output)):
            return case.unchecked(_exception(output))
        if refusal.of_the_tokenizer:
            said = refusal.about(destination.tokenizer)
            return (
                Problem(case.file.where("model"), said)
                if self._as_in_the_job
                else case.unchecked(said)
            )
        said = f"aiperf refuses {case.point.workload}: {refusal.said}"
        return Problem(_line_of(refusal, load) or case.where, said)

    def task(self, load: EvalLoad) -> Problem | Remark | None:
        case, tmp = self._case, self._tmp
        arguments = lm_eval.arguments(self._target, load, 1, tmp, tmp)
        cwd = file.parent if (file := lm_eval.task_file(load, tmp)) else tmp
        if not (output := self._objection(lm_eval.driver(load, self._target), arguments, cwd)):
            if scores.choose(load, report := lm_eval.read(tmp, load.task)):
                return None
            return Problem(case.file.where("eval", "metric"), scores.lacking(load, report))
        if refusal := client.refusal_in(output):
            return Problem(case.where, f"lm_eval refuses {load.task}: {refusal.said}")
        said = _exception(output)
        if said.startswith(("ModuleNotFoundError", "ImportError")):
            sure, fix = self._as_in_the_job, f"install that for {self._python}"
        elif "DatasetNotFoundError" in said:
            sure, fix = (
                self._as_in_the_job,
                "check the data set's name, and HF_TOKEN if it is gated",
            )
        else:  # Once questions were asked, it may only be the empty answers that it minds.
            sure, fix = lm_eval.cannot_load(tmp, said), "mend the task or its data"
        problem = Problem(case.where, f"lm_eval cannot run {load.task} ({said}); {fix}")
        return problem if sure else case.unchecked(said)

    def _objection(self, driver: client.Driver, arguments: Sequence[str], cwd: Path) -> str | None:
        """All that the client printed, if it failed."""
        done = subprocess.run(
            driver.argv(self._python, "--check", *arguments),
            env={**environment_for(self._cluster.secrets), **self._cluster.env, **driver.env},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=PATIENCE_SECONDS,
        )
        output = Secrets(self._cluster.secrets).mask(done.stdout) or f"status {done.returncode}"
        for files in files_of(self._case.point.load):
            output = output.replace(str(self._tmp / files.folder), files.root)
        return output if done.returncode else None


def _line_of(refusal: client.BadInput, load: Benchmark) -> Where | None:
    """The place of the bad record in the file as the user saved it."""
    if not refusal.file:
        return None
    path, trace = Path(refusal.file), trace_in(load)
    if trace and (files := trace.files) and files.excerpt:
        lines = (turn.line for turn, _ in traces.turns_played(path, files.excerpt))
    else:
        lines = (line for line, _ in json_files.items(path))
    return Where(refusal.file, next(itertools.islice(lines, refusal.record, None)))


def _exception(output: str) -> str:
    lines = output.splitlines()
    found = exceptions(line for line in lines if not line.startswith(" ")) or lines
    return found[-1][:MAX_SAID]
