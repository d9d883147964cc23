"""What every format is made from: a point's server as it is to be deployed, and its header."""

import re
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from infersweep.backends.base import DEVICE_VARIABLES
from infersweep.backends.images import Reference
from infersweep.backends.mounts import Bind, binds
from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.metrics import (
    INTERACTIVITY,
    THROUGHPUT,
    metric_called,
)
from infersweep.orchestrator.model.plan import Job, Process
from infersweep.orchestrator.monitor.server.processes import first_on_path
from infersweep.orchestrator.recipe.cluster import Cluster, KubernetesCluster, LocalCluster
from infersweep.orchestrator.reporting.commands import without_secrets
from infersweep.orchestrator.reporting.deployments.capacity import Capacity
from infersweep.orchestrator.reporting.deployments.production import Production
from infersweep.orchestrator.results.lookup import name_of
from infersweep.orchestrator.results.rows import Accuracy, Row
from infersweep.orchestrator.runs.basis import is_contained, mounts_of, python_for
from infersweep.orchestrator.runs.logs import count, one_line
from infersweep.orchestrator.runs.records import Status
from infersweep.runners.weights import FOLDER_VARIABLES, is_offline

WIDTH = 100
_FIGURES = (THROUGHPUT, "request_throughput", INTERACTIVITY, "median_ttft", "p99_ttft")
_SERVICE_IMAGES = {"nats": "docker.io/library/nats:2", "nginx": "docker.io/library/nginx:stable"}
_MARK = "\0"  # on both sides of a variable, and in no text of a recipe


def variable(name: str) -> str:
    """Stands in a text for a variable that the deployment fills in as it starts."""
    return f"{_MARK}{name}{_MARK}"


def spelled(text: str, plain: Callable[[str], str], named: Callable[[str], str]) -> str:
    """The text in a format's own syntax, given how that spells plain text and a variable."""
    parts = enumerate(text.split(_MARK))
    return "".join(named(part) if index % 2 else plain(part) for index, part in parts if part)


def filled(process: Process, lookup: Callable[[str], str], listen: str | None) -> Process:
    """The process with every name filled in. With `listen`, that is the address that it binds."""

    def binding(name: str) -> str:
        return listen if listen and name == f"{process.name}.host" else lookup(name)

    def fill(text: str, names: Callable[[str], str] = lookup) -> str:
        return templates.fill(text, names, last=True)

    return replace(
        process,
        argv=tuple(fill(word, binding) for word in process.argv),
        env={name: fill(value) for name, value in process.env.items()},
        files={name: fill(text, binding) for name, text in process.files.items()},
        health=process.health and fill(process.health),
    )


@dataclass
class Blueprint:
    """`point` has its repeats merged. A format adds its own sentences to `differs` and `usage`."""

    job: Job
    cluster: Cluster
    point: Row
    port: int
    image: str | None
    max_context: int | None
    capacity: Capacity | None
    differs: list[str] = field(default_factory=list)
    usage: list[str] = field(default_factory=list)

    @cached_property
    def processes(self) -> Sequence[Process]:
        """Each has the image to run by its digest, or none if it runs on the machine itself."""
        production = Production(self.job, self.max_context)
        self.differs += production.differs
        processes = [self._portable(without_secrets(process)) for process in production.processes]
        if any(process != without_secrets(process) for process in production.processes):
            self.differs.append("A secret that was typed into the recipe is replaced by ***.")
        return processes

    @property
    def name(self) -> str:
        """Short enough for the names that Kubernetes and its operators make of it."""
        name = re.sub(r"[^a-z0-9]+", "-", self.point.recipe.lower())[:24].strip("-")
        return name if name[:1].isalpha() else f"llm-{name}".strip("-")

    @property
    def entry(self) -> str:
        """The process that takes the users' requests."""
        return next(templates.names_in(self.job.server.entry or "")).rpartition(".")[0]

    @property
    def replicas(self) -> int:
        return self.capacity.replicas if self.capacity else 1

    @property
    def has_gpus(self) -> bool:
        return self.point.hardware != "cpu"

    @property
    def has_amd_gpus(self) -> bool:
        by_name = re.search(r"\b(mi\d{3}|amd|instinct)", self.point.hardware, re.I)
        return bool(by_name) or self.cluster.device_variable in DEVICE_VARIABLES[1:]

    @property
    def secrets(self) -> list[str]:
        named = (*self.cluster.secret_names(), *self.job.server.secrets)
        return list(dict.fromkeys((*named, "HF_TOKEN")))

    def python_of(self, process: Process) -> str:
        """With --image, the interpreter that was measured outside any image is not there."""
        measured = next(p for p in self.job.server.processes if p.name == process.name)
        moves = process.image and not is_contained(measured.image, self.cluster)
        own = None if moves else python_for(self.job, process, self.cluster)
        is_the_runners = isinstance(self.cluster, KubernetesCluster) and not measured.image
        return own or (self.cluster.python if is_the_runners else None) or "python3"

    def binds_of(self, process: Process) -> list[Bind]:
        """The model, the profile's mounts, and the folder of a command of the user's own."""
        mounts = mounts_of(self.job, self.cluster)
        return binds(self.job.server.paths, filter(None, [process.cwd]), mounts)

    def in_images(self, format: str) -> list[Process]:
        """The processes, for a format in which each needs an image."""
        processes = [
            replace(p, image=p.image or _SERVICE_IMAGES.get(p.role)) for p in self.processes
        ]
        if bare := next((process for process in processes if not process.image), None):
            fix = "name one with --image" if bare.is_with_the_engine else "use --format shell"
            raise refuse(Where("--format"), f"{format} needs an image for {bare.name}; {fix}")
        return processes

    def header(self) -> str:
        """To be asked last, once the format has added its sentences."""
        parts = (
            list(self._measurement()),
            list(self.capacity.lines()) if self.capacity else [],
            ["What differs from the measurement:", *self._bullets()] if self.differs else [],
            self.usage,
        )
        paragraphs = ("".join(map(_comment, lines)) for lines in parts if lines)
        return "#\n".join(paragraphs)

    def _bullets(self) -> Iterator[str]:
        return (f"- {sentence}" for sentence in dict.fromkeys(self.differs))

    def _measurement(self) -> Iterator[str]:
        point = self.point
        where = f"{count(point.gpus, 'GPU')} ({point.hardware})"
        yield f"{point.model} on {where}: {name_of(point)}, of the recipe {point.recipe}."
        if point.status is not Status.OK:
            yield f"No measurement stands behind it: the point is {point.status}. {point.reason}"
            return
        lengths = f", {point.isl} tokens in and {point.osl} out" if point.isl else ""
        yield f"Measured on {point.date}{lengths} (infersweep run {point.run}, point {point.id}):"
        targets = {target.metric: target for target in point.targets}
        for name in (x for x in dict.fromkeys((*_FIGURES, *targets)) if x in point.metrics):
            figure = f"  {name} {point.metrics[name]:,.5g} {metric_called(name).unit}"
            if target := targets.get(name):
                limit = f"{'<' if target.at_most else '>'}{target.value:g}"
                figure += f", which {'meets' if target.met_by(point.metrics) else 'misses'} {limit}"
            yield figure
        if point.accuracy is not None:
            passed = point.accuracy is Accuracy.PASSED
            yield f"Its server has {'' if passed else 'not '}passed its accuracy twin."
        yield from (f"Note: {note}" for note in point.notes)
        if self.job.server.caches is False:
            yield "Prefix caching is off, as measured. Turn it on if your prompts share prefixes."

    def _portable(self, process: Process) -> Process:
        argv, env, image = process.argv, dict(process.env), self._image(process)
        if not image:
            argv = (self.cluster.programs.get(argv[0], argv[0]), *argv[1:])
        elif is_offline(env) and env.keys().isdisjoint(FOLDER_VARIABLES):
            del env["HF_HUB_OFFLINE"]
            self.differs.append("HF_HUB_OFFLINE is taken out, since a new container has no cache.")
        if process.mpi and len(self.job.server.mpi_group(process)) == 1:
            argv = argv[1:]  # Outside Slurm's steps, the engine starts its ranks by itself.
        process = replace(process, argv=argv, env=env, image=image)
        return replace(process, setup=(*first_on_path(self.python_of(process)), *process.setup))

    def _image(self, process: Process) -> str | None:
        cluster, image = self.cluster, process.image
        if isinstance(cluster, KubernetesCluster):
            image = image or cluster.runner_image
        if self.image and process.is_with_the_engine:
            ran = image if image and cluster.runs_images else "no image"
            self.differs.append(f"The image is {self.image}, and the measurement had {ran}.")
            return self.image
        if not (image and cluster.runs_images):
            self.differs += [f"{image} did not run, and is not used here."] if image else []
            return None
        if isinstance(cluster, LocalCluster) and image in cluster.local_images:
            self.usage.append(
                f"{image} exists only where it was measured. To deploy it elsewhere, push it to a "
                "registry and export again with --image."
            )
            return cluster.digests[image]
        named = Reference.parse(cluster.pinned_source(image)) or Reference.parse(image)
        if not named:
            raise refuse(Where("--image"), f"{image} is a file; name its image in a registry")
        if not named.digest:
            self.differs.append(f"The digest of {image} is not known, so its tag may have moved.")
        tag, digest = (
            f"{sign}{x}" if x else "" for sign, x in ((":", named.tag), ("@", named.digest))
        )
        return named.name + tag + digest


def _comment(line: str) -> str:
    text = one_line(line)
    indent = " " * len(re.split(r"[^ -]", text)[0])
    lines = textwrap.wrap(
        text, WIDTH - 2, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False
    )
    return "".join(f"# {each}\n" for each in lines)


def entry_command(process: Process) -> tuple[str, ...]:
    """What its container runs. NVIDIA's images set their library path in a file that bash reads."""
    lines = list(process.setup)
    if not (lines or "nvcr.io/" in (process.image or "")):
        return process.argv
    shell = "bash" if "nvcr.io/" in (process.image or "") else "sh"
    return shell, "-ec", "\n".join([*lines, 'exec "$@"']), shell, *process.argv
