"""Points from run folders and from InferenceX's JSON, in one form."""

import json
import math
import shlex
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.locking import current_states
from infersweep.orchestrator.planning.plan import Job, Point
from infersweep.orchestrator.reporting.exports import TWIN_NAMES, inferencex_row
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.repeats import by_point, median_of, spread_of
from infersweep.orchestrator.runs.results import image_of, read_rows
from infersweep.orchestrator.runs.state import JobState
from infersweep.runners import json_files


@dataclass(frozen=True, kw_only=True)
class Sample:
    """`settings` may differ between two measurements of one thing."""

    source: str
    model: str
    system: str
    variant: str
    topology: str
    workload: str
    concurrency: int
    twin: bool
    metrics: Mapping[str, float]
    date: str = ""
    status: str = "ok"
    settings: Mapping[str, str] = field(default_factory=dict)
    message: str = ""
    evidence: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    repeat: int = 0
    spread: str | None = None

    @property
    def view(self) -> str:
        """The points of one view share a chart and a frontier."""
        return f"{self.model}, {self.workload}"

    @property
    def pool(self) -> str:
        return f"{self.model}, {self.system}, {self.workload}"

    @property
    def curve(self) -> str:
        return ", ".join(filter(None, (self.pool, self.variant, self.topology)))

    @property
    def key(self) -> str:
        """What it measures."""
        return f"{self.curve} at {self.concurrency}"


def load_samples(path: Path) -> list[Sample]:
    if path.is_dir():
        run = RunFolder.open(path)
        return run_samples(run, current_states(run))
    try:
        rows = json.loads(path.read_bytes())
    except OSError as error:
        raise refuse(
            Where(str(path)), f"{error.strerror}; name a run's folder or a JSON file"
        ) from error
    except (ValueError, RecursionError) as error:
        where = Where(str(path), getattr(error, "lineno", 1))
        raise refuse(
            where, "not valid JSON; name a run's folder, or InferenceX's results"
        ) from error
    if not rows or not isinstance(rows, list):
        raise refuse(Where(str(path), 1), "holds no rows; give a list of InferenceX's results")
    samples = []
    for number, row in enumerate(rows, 1):
        try:
            samples.append(_sample(path.name, row))
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            message = f"row {number} is not an InferenceX result ({error!r}); see docs/reports.md"
            raise refuse(Where(str(path)), message) from error
    return samples


def _sample(source: str, row: Mapping[str, Any]) -> Sample:
    def sizes(role: str) -> str:
        kind = "dp" if row[f"{role}_dp_attention"] else "tp"
        experts = f" ep{row[f'{role}_ep']}" if row[f"{role}_ep"] > 1 else ""
        return f"{kind}{row[f'{role}_tp']}{experts}"

    prefill, decode, gpus = (
        row["prefill_num_workers"],
        row["decode_num_workers"],
        row["num_decode_gpu"],
    )
    topology = f"{max(prefill, decode) if prefill > 1 else ''}agg {sizes('decode')}"
    if row["disagg"]:
        topology, gpus = (
            f"{prefill}p{decode}d {sizes('prefill')} / {sizes('decode')}",
            gpus + row["num_prefill_gpu"],
        )
    metrics = {
        k: v for k, v in row["metrics"].items() if isinstance(v, int | float) and math.isfinite(v)
    }
    metrics |= {
        ours: metrics[TWIN_NAMES[ours]]
        for ours in ("score", "stderr")
        if TWIN_NAMES[ours] in metrics and "samples" not in metrics
    }
    simulated = " (simulated)" if row.get("simulated") else ""
    spec = None if row.get("spec_method") in (None, "none") else row["spec_method"]
    return Sample(
        source=source,
        model=f"{row['model']}{simulated}",
        system=f"{row['hardware']} {row['framework']}",
        variant=" ".join(filter(None, (row["precision"], spec))),
        topology=f"{topology} ({gpus} GPU{'s' * (gpus != 1)})",
        workload=str(row.get("task") or row.get("workload") or f"{row['isl']}/{row['osl']}"),
        concurrency=int(row["conc"]),
        twin="task" in row,
        metrics=metrics,
        date=str(row.get("date", "")),
        settings={"image": str(row["image"])} if row.get("image") else {},
        message="; ".join(map(str, row.get("notes") or ())),
        repeat=int(row.get("repeat") or 0),
    )


def medians(samples: Sequence[Sample]) -> list[Sample]:
    """With one sample, their median, in place of the ok repeats of each point."""
    found = []
    for point in by_point(samples, lambda sample: (sample.source, sample.key)):
        if len(ok := [sample for sample in point if sample.status == "ok"]) < 2:
            found += ok
        else:
            metrics = [sample.metrics for sample in ok]
            spread = spread_of(metrics)
            said = dict.fromkeys(filter(None, (*(sample.message for sample in ok), spread)))
            commands = dict.fromkeys(command for sample in ok for command in sample.commands)
            median = replace(ok[0], metrics=median_of(metrics), spread=spread)
            found.append(replace(median, message="; ".join(said), commands=tuple(commands)))
        found += (sample for sample in point if sample.status != "ok")
    return found


def run_samples(run: RunFolder, states: Sequence[JobState]) -> list[Sample]:
    rows = {row.id: row for row in read_rows(run, states)}
    found: list[tuple[Job, Point, Sample]] = []
    for state in states:
        job, commands = state.job, _commands(state)
        settings = _settings(job, ran=bool(image_of(job, run.manifest.cluster)))
        for point in job.points:
            row = rows[point.id]
            sample = _sample(run.path.name, inferencex_row(run.manifest, job, point, row))
            sample = replace(
                sample,
                metrics={**sample.metrics, **row.metrics},
                status=row.status,
                settings={**settings, "load": point.measure},
                message="; ".join(
                    filter(None, (row.fault and f"{row.fault}: {row.message}", *row.notes))
                ),
                evidence=row.evidence,
                commands=tuple(commands[""] + commands[point.id]),
            )
            found.append((job, point, sample))
    return _told_apart(found)


def _told_apart(found: Sequence[tuple[Job, Point, Sample]]) -> list[Sample]:
    """Within a run, two points that differ only in flags or load are no repeats of each other."""
    kinds: dict[str, list[object]] = defaultdict(list)
    samples = []
    for job, point, sample in found:
        kind = (job.recipe, job.topology, point.workload, sample.settings)
        if kind not in kinds[sample.key]:
            kinds[sample.key].append(kind)
        nth = kinds[sample.key].index(kind)
        name = f"{sample.variant} #{nth + 1} {job.recipe} {point.workload}".strip()
        samples.append(replace(sample, variant=name) if nth else sample)
    return samples


def _settings(job: Job, ran: bool) -> dict[str, str]:
    settings = {"image" if ran else "unused image": job.image} if job.image else {}
    for process in reversed(job.server.processes):
        settings |= {f"{process.role} {name}": value for name, value in process.env.items()}
        words: list[str] = []
        flags = {"command": words}
        for word in process.argv:
            if word.startswith("--"):
                words = flags.setdefault(word, [])
            else:
                words.append(word)
        settings |= {f"{process.role} {flag}": " ".join(v) or "on" for flag, v in flags.items()}
    return settings


def _commands(state: JobState) -> defaultdict[str, list[str]]:
    """The latest of each, by point. The server's are under the empty name."""
    latest: dict[str, Any] = {}
    for attempt in state.attempts:
        latest |= {each["name"]: each for each in json_files.appended(attempt.folder.commands)}
    commands = defaultdict(list)
    for name, command in latest.items():
        line = shlex.join(
            ["env", *(f"{k}={v}" for k, v in command["env"].items()), *command["argv"]]
        )
        commands[name.removeprefix("client-") if name.startswith("client-") else ""].append(line)
    return commands
