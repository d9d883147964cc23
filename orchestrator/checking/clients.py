"""Has aiperf and lm_eval judge their own input, on this machine and with no server."""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from infersweep.orchestrator.cluster import Cluster, KubernetesCluster
from infersweep.orchestrator.inputs.errors import Note, Problem, Where
from infersweep.orchestrator.monitor import scores
from infersweep.orchestrator.planning.plan import Job, Point
from infersweep.orchestrator.recipe.schema import RecipeFile
from infersweep.orchestrator.secrets import Secrets
from infersweep.runners import aiperf, client, json_files, lm_eval
from infersweep.runners.loads import NO_SERVER, EvalLoad, files_of
from infersweep.runners.signatures import exceptions

PATIENCE_SECONDS = 600  # A data set may have to be downloaded.
MAX_SAID = 800
# What depends on the packages and the credentials around a client.
_OF_THE_ENVIRONMENT = ("ModuleNotFoundError", "ImportError", "DatasetNotFoundError")


@dataclass(frozen=True)
class Case:
    file: RecipeFile
    job: Job
    point: Point


def cases(files: Sequence[RecipeFile], jobs: Sequence[Job]) -> list[Case]:
    """Each load that holds more than we have checked ourselves, at its lowest concurrency."""
    by_source = {(file.source, file.recipe.name): file for file in files}
    found: dict[object, Case] = {}
    points = ((job, point) for job in jobs for point in job.points)
    for job, point in sorted(points, key=lambda pair: pair[1].concurrency):
        load, case = point.load, Case(by_source[job.source, job.recipe], job, point)
        if isinstance(load, EvalLoad):
            found.setdefault(point.measure, case)
        elif load.args or load.env or load.type == "replay":
            server = job.server
            found.setdefault((point.measure, server.trust_remote_code, server.session_header), case)
    return list(found.values())


def judge(case: Case, cluster: Cluster) -> list[Problem | Note]:
    with tempfile.TemporaryDirectory(prefix="isw-", ignore_cleanup_errors=True) as tmp:
        if files := files_of(case.point.load):
            files.copy_into(Path(tmp))
        try:
            return list(_Trial(case, cluster, Path(tmp)).verdicts())
        except subprocess.TimeoutExpired:
            return [_unchecked(case, f"it took over {PATIENCE_SECONDS} s")]


def _where(case: Case) -> Where:
    name, load = case.point.workload, case.point.load
    if isinstance(load, EvalLoad):
        return case.file.where("eval", "tasks")
    key = "client_args" if load.args else "client_env" if load.env else "dataset"
    return case.file.where("workloads", name, key)


def _unchecked(case: Case, why: str) -> Note:
    return Note("not-checked", _where(case), f"could not check {case.point.workload}: {why}")


class _Trial:
    def __init__(self, case: Case, cluster: Cluster, tmp: Path) -> None:
        self._case, self._cluster, self._tmp = case, cluster, tmp
        wanted = cluster.client_python or cluster.python or sys.executable
        here = not isinstance(cluster, KubernetesCluster) and shutil.which(wanted)
        self._python, self._as_in_the_job = here or sys.executable, bool(here)
        self._target = case.job.target(NO_SERVER)

    def verdicts(self) -> Iterator[Problem | Note]:
        point, target, tmp = self._case.point, self._target, self._tmp
        if isinstance(load := point.load, EvalLoad):
            yield from self._task(load)
            return
        driver = aiperf.driver(load, None, target.tokenizer, False, tmp)
        arguments = aiperf.arguments(target, load, point.concurrency, 0, tmp, tmp)
        if output := self._objection(driver, arguments, tmp):
            if refusal := client.refusal_in(output):
                said = f"aiperf refuses {point.workload}: {refusal.said[:MAX_SAID]}"
                yield Problem(self._line_of(refusal) or _where(self._case), said)
            else:
                yield _unchecked(self._case, _exception(output))

    def _task(self, load: EvalLoad) -> Iterator[Problem | Note]:
        case, tmp = self._case, self._tmp
        file = lm_eval.task_file(load, tmp)
        arguments = lm_eval.arguments(self._target, load, 1, tmp, tmp)
        output = self._objection(
            lm_eval.driver(load, None), arguments, file.parent if file else tmp
        )
        if not output:
            if scores.choose(load, report := lm_eval.read(tmp, load.task)) is None:
                yield Problem(case.file.where("eval", "metric"), scores.lacking(load, report))
        elif refusal := client.refusal_in(output):
            yield Problem(_where(case), f"lm_eval refuses {load.task}: {refusal.said}")
        else:
            said = _exception(output)
            if any(name in said for name in _OF_THE_ENVIRONMENT):
                sure, fix = self._as_in_the_job, f"supply that for {self._python}"
            else:  # Once questions were asked, it may only be the empty answers that it minds.
                loaded = (tmp / lm_eval.ANSWERS).exists()
                sure, fix = not (loaded or lm_eval.is_passing(said)), "mend the task or its data"
            problem = Problem(_where(case), f"lm_eval cannot run {load.task} ({said}); {fix}")
            yield problem if sure else _unchecked(case, said)

    def _objection(self, driver: client.Driver, arguments: Sequence[str], cwd: Path) -> str | None:
        """All that the client printed, if it failed."""
        done = subprocess.run(
            driver.argv(self._python, "--check", *arguments),
            env={**os.environ, **self._cluster.env, **driver.env},
            cwd=cwd,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            timeout=PATIENCE_SECONDS,
        )
        output = Secrets(self._cluster.secrets).mask(done.stdout) or f"status {done.returncode}"
        if files := files_of(self._case.point.load):
            output = output.replace(str(self._tmp / files.folder), files.root)
        return output if done.returncode else None

    @staticmethod
    def _line_of(refusal: client.Refusal) -> Where | None:
        if not refusal.file:
            return None
        records = json_files.values(Path(refusal.file))
        return Where(refusal.file, next(itertools.islice(records, refusal.record, None))[0])


def _exception(output: str) -> str:
    lines = output.splitlines()
    found = exceptions(line for line in lines if not line.startswith(" ")) or lines
    return found[-1][:MAX_SAID]
