"""Finds the basis of a job: the programs, files and models that its commands name."""

import os
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from infersweep.backends.mounts import source_of
from infersweep.backends.secrecy import looks_secret
from infersweep.orchestrator.model.basis import Basis
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.plan import Job, Process
from infersweep.orchestrator.recipe.cluster import Cluster, KubernetesCluster, LocalCluster
from infersweep.runners import marks
from infersweep.runners.engines import inquiry
from infersweep.runners.engines.ask_engine import PACKAGES

# A file of any other kind may be one that the server writes.
_INPUTS = (
    *(".py", ".sh", ".js", ".yaml", ".yml", ".toml", ".jinja"),
    *(".safetensors", ".gguf", ".bin", ".pt", ".sqsh", ".sif"),
)
_STEERING = (*inquiry.ENGINE_PREFIXES, "DYN_")
_WORD = re.compile(r"""[^\s=,:;"'(){}\[\]]+""")
_HUB_MODEL = re.compile(r"""model(?:-path)?"?[ :=]+"?(\w[\w.-]*/[\w.-]+)(?![\w./-])""")
_MODEL_FLAGS = ("--model", "--model-path")
_FETCHES = re.compile(r"\b(pip3?|conda|apt|apt-get)\b.* install |\bgit (clone|pull)|\b(curl|wget) ")


def basis_of(job: Job, cluster: Cluster, *, in_the_job: bool = False) -> Basis:
    """The job's basis, without the hub's models, which `with_revisions` adds."""
    survey = _Survey(job, cluster, in_the_job)
    for path in job.server.paths:
        survey.model(path)
    for process in _distinct(job):
        survey.process(process)
    if isinstance(cluster, LocalCluster) and job.server.processes and (kinds := cluster.kinds()):
        survey.firm["the kind of GPU"] = ", ".join(sorted(kinds))
    return Basis(survey.firm, survey.loose, tuple(dict.fromkeys(survey.unknown)))


def hub_models_of(job: Job) -> Iterator[tuple[Process, str, str | None]]:
    """Each hub model that a command names, with its process and the revision that it asks for."""
    for process in _distinct(job):
        named = set(_HUB_MODEL.findall(" ".join((*process.argv, *process.files.values()))))
        for before, word in pairwise(process.argv):
            if word == job.model and (before in _MODEL_FLAGS or not before.startswith("-")):
                named.add(word)
        for name in sorted(named):
            if not (name.startswith("/") or Path(process.cwd or "/", name).exists()):
                revision = process.flags().get("--revision") if name == job.model else None
                yield process, name, revision


def revisions_of(job: Job) -> dict[str, str | None]:
    """The revision of each hub model that a command names. It asks the hub, as the engine will."""
    found = {}
    for process, name, revision in hub_models_of(job):
        asked = f"{name}@{revision}" if revision else name
        if (key := f"the revision of {asked}") not in found:
            found[key] = marks.of_hub_model(name, revision, _env(process))
    return found


def with_revisions(basis: Basis, revisions: Mapping[str, str | None]) -> Basis:
    known = {name: commit for name, commit in revisions.items() if commit}
    unknown = (*basis.unknown, *sorted(revisions.keys() - known.keys()))
    return replace(basis, firm={**basis.firm, **known}, unknown=unknown)


def basis_now(job: Job, cluster: Cluster) -> Basis:
    """The job's basis with the hub's models, as they are seen from outside the job."""
    return with_revisions(basis_of(job, cluster), revisions_of(job))


def is_contained(image: str | None, cluster: Cluster) -> bool:
    """Whether a process that names this image, or none, runs in a container."""
    return isinstance(cluster, KubernetesCluster) or bool(image and cluster.runs_images)


def outside(inside: Path, job: Job, cluster: Cluster) -> Path | None:
    """A container's path as the job's monitor sees it. None if no mount or volume holds it."""
    if isinstance(cluster, KubernetesCluster):  # The monitor's pod has the same volumes.
        return inside if cluster.is_on_a_volume(str(inside)) else None
    return source_of(inside, mounts_of(job, cluster))


def mounts_of(job: Job, cluster: Cluster) -> tuple[str, ...]:
    """The profile's, and then the recipe's own."""
    return *cluster.mounts, *(job.slurm.mounts if job.slurm else ())


def python_for(job: Job, process: Process, cluster: Cluster) -> str | None:
    """The engine's own interpreter, if the process is installed with it."""
    return cluster.python_of(job.engine) if process.is_with_the_engine else None


def program_of(job: Job, process: Process, cluster: Cluster) -> Path | None:
    """The process's program, as this machine would find it before any `setup`."""
    own = python_for(job, process, cluster)
    typed = process.argv[0].replace("${python}", own or cluster.python or sys.executable)
    typed = cluster.programs.get(typed, typed)
    folders = [str(Path(own).parent)] if own and "/" in own else []
    search_path = os.pathsep.join([*folders, *os.get_exec_path(_env(process))])
    found = shutil.which(
        Path(process.cwd or "", typed) if "/" in typed else typed, path=search_path
    )
    return Path(found).absolute() if found else None


def _distinct(job: Job) -> Iterator[Process]:
    """The workers of a role are alike."""
    return iter({p.role: p for p in reversed(job.server.processes)}.values())


def _env(process: Process) -> dict[str, str]:
    return {**os.environ, **process.env}


def _holds_a_model(path: Path) -> bool:
    names = (file.name for file in path.iterdir()) if path.is_dir() else ()
    return any(name.endswith((".safetensors", ".gguf", "tokenizer.json")) for name in names)


class _Survey:
    def __init__(self, job: Job, cluster: Cluster, in_the_job: bool) -> None:
        self._job, self._cluster = job, cluster
        self._sees_the_nodes = in_the_job or not isinstance(cluster, KubernetesCluster)
        self.firm: dict[str, str] = {}
        self.loose: dict[str, str] = {}
        self.unknown: list[str] = []

    def model(self, path: str) -> None:
        if not (self._sees_the_nodes and self._file_or_folder(Path(path), is_model=True)):
            self.unknown.append(path)

    def process(self, process: Process) -> None:
        if any(_FETCHES.search(line) and "==" not in line for line in process.setup):
            self.unknown.append("what `setup` fetches")
        texts = (*process.argv[1:], *process.env.values(), *process.setup, *process.files.values())
        words = {word for text in texts for word in _WORD.findall(text)}
        if is_contained(process.image, self._cluster):
            self._in_its_image(process, words)
        else:
            self._on_the_node(process, words)

    def _in_its_image(self, process: Process, words: Iterable[str]) -> None:
        if process.image and (source := self._cluster.image_source(process.image)).startswith("/"):
            self.model(source)
        for word in words:
            self._mounted(Path(word))

    def _on_the_node(self, process: Process, words: Iterable[str]) -> None:
        if program := program_of(self._job, process, self._cluster):
            try:
                self._program(process, program)
            except (OSError, ValueError):
                self.unknown.append(str(program))
        for word in words:
            if word.startswith("/") or (process.cwd and re.search(r"\w[./]|/\w", word)):
                self._file_or_folder(Path(process.cwd or "/", word))

    def _mounted(self, inside: Path) -> None:
        """Any other path is the image's own."""
        if self._sees_the_nodes and (path := outside(inside, self._job, self._cluster)):
            self._file_or_folder(path)

    def _program(self, process: Process, program: Path) -> None:
        env, typed = _env(process), process.argv[0]
        name = typed.replace("${python}", "the interpreter")
        # Two jobs of a run may mean different programs by one name.
        name = str(program) if "/" in typed or "PATH" in process.env else name
        # Each node has its own copy of the system's programs.
        is_the_systems = program.resolve().is_relative_to("/usr")
        kind = self.loose if is_the_systems else self.firm
        kind[f"the program {name}"] = marks.of_file(program)
        self.loose[f"the place of {name}"] = f"{program} {program.resolve()}"
        installed = marks.packages_of(program, env.get("PATH"))
        for package in installed.keys() & PACKAGES:
            self.firm[f"the {package} of {name}"] = marks.of_package(installed[package])
        names = sorted(record.name for record in installed.values())
        self.loose[f"what is installed with {name}"] = digest(names)
        for key in (key for key in os.environ if key.startswith(_STEERING)):
            self.loose |= {} if looks_secret(key, env[key]) else {f"${key}": digest(env[key])}
        for folder in filter(None, env.get("PYTHONPATH", "").split(":")):
            self.loose[f"the code in {folder}"] = marks.of_code(Path(process.cwd or "/", folder))

    def _file_or_folder(self, path: Path, is_model: bool = False) -> bool:
        """Whether it could be read. Each role names the model again, and it is read only once."""
        if str(path) in self.firm:
            return True
        try:
            if path.is_file() and not path.is_relative_to("/proc"):
                files, is_firm = [path], is_model or path.suffix in _INPUTS
            elif (is_model and path.is_dir()) or _holds_a_model(path):
                files, is_firm = marks.files_in(path), True
            else:
                return False
            if is_firm:
                self.firm[str(path)] = digest([(f.name, marks.of_file(f)) for f in files])
                self.loose[f"the age of {path}"] = digest(list(map(marks.age_of, files)))
            else:
                self.loose[str(path)] = f"{marks.of_file(path)} {marks.age_of(path)}"
        except OSError:
            return False
        return True
