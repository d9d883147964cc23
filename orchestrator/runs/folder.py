"""The names of everything in a run folder."""

import itertools
import os
import time
import uuid
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model import timeline
from infersweep.orchestrator.model.identity import files_digest
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.model.timeline import Timeline
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.provenance import tool_versions
from infersweep.orchestrator.runs.records import FORMAT_VERSION, Addition, Answer, Manifest
from infersweep.orchestrator.runs.upgrades import with_coordinates, with_terms
from infersweep.runners.json_files import BadJson
from infersweep.runners.loads import Files, files_of

LATEST = "latest"
BASELINE = "baseline"


class AttemptFolder:
    """One try at one job. The supervisor and the monitor never write the same file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # The supervisor's
        self.assignment = path / "assignment.json"
        self.receipt = path / "receipt.json"
        self.verdict = path / "verdict.json"
        self.ending = path / "ending.json"
        self.dismissed = path / "dismissed"  # by its search, which has no more use for it
        # The points of a search: the first are the supervisor's, and the rest the monitor's
        self.chosen = path / "chosen"
        # The monitor's
        self.progress = path / "progress.json"
        self.pulse = path / "pulse.json"
        self.outcome = path / "outcome.json"
        self.commands = path / "commands.jsonl"
        self.tools = path / "tools.json"
        self.basis = path / "basis.json"
        self.logs = path / "logs"
        self.points = path / "points"
        self.ballast = path / ".ballast"
        self.scratch = path / "scratch"

    @property
    def run(self) -> Path:
        return self.path.parents[2]

    def result(self, point: str) -> Path:
        return self.points / f"{point}.json"

    def choice(self, point: str) -> Path:
        return self.chosen / f"{point}.json"

    def artifacts(self, point: str) -> Path:
        return self.path / "artifacts" / point

    def log(self, name: str) -> Path:
        return self.logs / f"{name}.log"

    def client_log(self, point: str) -> Path:
        return self.log(f"client-{point}")

    def answers(self, process: str) -> Path:
        """What an engine has said of itself."""
        return self.scratch / self.answers_of(process)

    @staticmethod
    def answers_of(process: str) -> str:
        return f"answers-{process}.jsonl"

    def make(self) -> None:
        self.logs.mkdir(parents=True, exist_ok=True)
        self.points.mkdir(exist_ok=True)
        self.scratch.mkdir(exist_ok=True)


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @classmethod
    def create(
        cls,
        runs: Path,
        cluster: Cluster,
        jobs: Sequence[Job],
        parts: Iterable[Callable[["RunFolder"], None]] = (),
        **options: Any,
    ) -> Self:
        """Freeze a plan, with a copy of each trace and task file, so later edits change nothing.

        Each of the `parts` writes a file that the run must not be seen without. `options` are
        further fields of the `Manifest`.
        """
        check_link(runs / LATEST)
        try:
            run = cls(_new_folder(runs.resolve()))
            every_job = (*jobs, *options.get("reserve", ()))
            loads = (point.load for job in every_job for point in job.points)
            for files in dict.fromkeys(each for load in loads for each in files_of(load)):
                run._keep(files)
            for write in parts:
                write(run)
            identity, tools = uuid.uuid4().hex[:10], tool_versions()
            manifest = Manifest(
                FORMAT_VERSION, identity, time.time(), tools, cluster, tuple(jobs), **options
            )
            storage.write(run.plan, manifest)
            point_link(runs / LATEST, run.path)
        except OSError as error:
            message = f"cannot hold a run ({error.strerror}); choose another folder with --runs"
            raise refuse(Where(str(runs)), message) from error
        return run

    @classmethod
    def imagined(cls, cluster: Cluster, jobs: Sequence[Job]) -> Self:
        """The run as it would read before anything is submitted. Nothing is written."""
        run = cls(Path("planned"))
        vars(run)["manifest"] = Manifest(FORMAT_VERSION, "", time.time(), {}, cluster, tuple(jobs))
        return run

    @classmethod
    def open(cls, path: Path) -> Self:
        run = cls(path.resolve())
        if not run.plan.is_file():
            raise refuse(Where(str(path)), "is not a run's folder; name one, such as runs/latest")
        return run

    @cached_property
    def manifest(self) -> Manifest:
        manifest = storage.read(self.plan, Manifest)
        if manifest is None or manifest.version > FORMAT_VERSION:
            raise refuse(Where(str(self.plan)), "is from a later release; upgrade infersweep")
        if manifest.version >= 4:
            return manifest
        return replace(manifest, jobs=with_terms(with_coordinates(manifest.jobs)))

    def plan_now(self) -> Manifest:
        """The plan, with all that its tunings have added so far."""
        additions = self.additions()
        return self.manifest.with_additions(additions) if additions else self.manifest

    def additions(self) -> list[Addition]:
        """Each is read once, since none ever changes."""
        read = self._additions
        for number in itertools.count(len(read)):
            if not (addition := storage.read(self._addition(number), Addition)):
                break
            read[number] = addition
        return list(read.values())

    def add(self, addition: Addition) -> None:
        (path := self._addition(len(self.additions()))).parent.mkdir(exist_ok=True)
        storage.write(path, addition)

    @cached_property
    def _additions(self) -> dict[int, Addition]:
        return {}

    def _addition(self, earlier: int) -> Path:
        return self.path / "variants" / f"{earlier + 1}.json"

    @property
    def plan(self) -> Path:
        return self.path / "plan.json"

    @property
    def events(self) -> Path:
        return self.path / "events.jsonl"

    @property
    def cancelled(self) -> Path:
        """Exists once the run has been told to stop, with the reason unless a person did that."""
        return self.path / "cancelled"

    @property
    def was_interrupted(self) -> bool:
        return self.cancelled.exists() and not self.cancelled.read_text()

    @property
    def log(self) -> Path:
        """What a detached supervisor prints."""
        return self.path / "supervisor.log"

    @property
    def report(self) -> Path:
        return self.path / "report.html"

    @property
    def baseline(self) -> Path:
        """A copy of the points that the run is gated against."""
        return self.path / "baseline.json"

    @property
    def expected(self) -> Path:
        """What earlier nights have taught the gate."""
        return self.path / "expected.json"

    @property
    def doubts(self) -> Path:
        """The points that the gate wants measured again."""
        return self.path / "doubts.json"

    @property
    def comparison(self) -> Path:
        """The gate's verdict, once the run has ended."""
        return self.path / "comparison.json"

    @property
    def summary(self) -> Path:
        """What later runs need to know of this one, once it has ended."""
        return self.path / "summary.json"

    @property
    def candidates(self) -> Path:
        """For each search, the recipe of each curve, which lacks only a pace."""
        return self.path / "candidates.json"

    @property
    def seeds(self) -> Path:
        """For each search that tunes, what it makes the variants of each curve from."""
        return self.path / "seeds.json"

    @property
    def answers(self) -> Path:
        """The answers of the searches that have ended, by their recipe."""
        return self.path / "answers.json"

    def read_answers(self) -> dict[str, Answer]:
        """If the file is damaged, `resume` works them out again."""
        return storage.read_if_whole(self.answers, dict[str, Answer]) or {}

    @property
    def profiled(self) -> Path:
        """Holds a run for each time that one of its points has been profiled."""
        return self.path / "profiles"

    def profiler_runs(self) -> list["RunFolder"]:
        return list(map(RunFolder, folders_in(self.profiled)))

    @property
    def accepted(self) -> Path:
        return self.path / "accepted.json"

    @property
    def lock(self) -> Path:
        return self.path / "supervisor.lock"

    def attempt(self, job: str, number: int) -> AttemptFolder:
        return AttemptFolder(self.path / "jobs" / job / str(number))

    def attempts(self, job: str) -> list[AttemptFolder]:
        folders = (self.attempt(job, number) for number in itertools.count(1))
        return list(itertools.takewhile(lambda folder: folder.assignment.exists(), folders))

    def _keep(self, files: Files) -> None:
        try:
            files.copy_into(self.path)
            unchanged = files_digest(self.path / files.folder, files.names) == files.digest
        except BadJson:
            unchanged = False
        if not unchanged:
            where = Where(str(Path(files.root, files.names[0])))
            raise refuse(where, "changed while the run was being planned; run it again")


def folders_in(runs: Path) -> list[Path]:
    """The folders of the runs there, without the links to them."""
    return [plan.parent for plan in runs.glob("[0-9]*/plan.json") if not plan.parent.is_symlink()]


def check_link(link: Path) -> None:
    """Refuses a path that exists and is no link, since only a link may be replaced."""
    if os.path.lexists(link) and not link.is_symlink():
        message = "stands where a link to a run goes; move it away, or choose another --runs"
        raise refuse(Where(str(link)), message)


def point_link(link: Path, run: Path) -> None:
    """Beside the run, and at no moment absent."""
    check_link(link)
    draft = link.with_name(f".{link.name}.{uuid.uuid4().hex}")
    draft.symlink_to(run.name)
    draft.replace(link)


def _new_folder(runs: Path) -> Path:
    runs.mkdir(parents=True, exist_ok=True)
    while True:
        path = runs / f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        with suppress(FileExistsError):  # Another run of this second has drawn the same name.
            path.mkdir()
            return path


def timeline_in(run: Path, artifacts: str | None) -> Timeline | None:
    """`artifacts` is as a row has it. Twins have none, nor the points of earlier releases."""
    return storage.read_if_whole(run / artifacts / timeline.FILE, Timeline) if artifacts else None
