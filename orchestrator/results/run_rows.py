"""The rows of a run: one for each name of each point, worked out from the run's files."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

from infersweep.orchestrator.model.coordinates import Coordinates, fingerprint
from infersweep.orchestrator.model.faults import Fault
from infersweep.orchestrator.model.identity import digest
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.notes import Note, NoteCode
from infersweep.orchestrator.model.plan import Job, Point, Terms
from infersweep.orchestrator.model.prices import NO_PRICES, Prices, costs
from infersweep.orchestrator.model.results import Metrics, Result
from infersweep.orchestrator.monitor.judging.criteria import breach
from infersweep.orchestrator.recipe.cluster import Cluster
from infersweep.orchestrator.results import inferencex
from infersweep.orchestrator.results.points import contests, medians, ranked, unverified_leader
from infersweep.orchestrator.results.rows import UNUSED_IMAGE, Accuracy, Row, Skip
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.outcomes import latest_of, status_of
from infersweep.orchestrator.runs.provenance import (
    day_of,
    digest_of,
    framework_of,
    hardware_of,
    image_of,
    release_in,
    sizes_of,
    timestamp,
)
from infersweep.orchestrator.runs.records import Status
from infersweep.orchestrator.runs.state import JobState, read_states
from infersweep.runners.loads import Load, class_names

# These change what a load asks of its server. Its other fields say how it is measured,
# or follow from the engine.
_TRAFFIC = (
    *("prefix_length", "range_ratio", "burstiness", "source", "files", "scenario"),
    *("think_time", "max_osl", "max_context", "cache_bust", "starts", "classes", "adapters"),
    *("isl_distribution", "osl_distribution", "conversation_turns", "think_seconds"),
)
# These are in a row's other fields, or follow from the rest.
_TOLD_ELSEWHERE = (
    *("type", "isl", "osl", "start", "elastic", "tail_requests", "turns", "span", "is_uneven"),
)
_USUAL = {"range_ratio": 1, "burstiness": 1, "conversation_turns": 1}


def read_rows(
    run: RunFolder, states: Sequence[JobState] | None = None, prices: Prices = NO_PRICES
) -> list[Row]:
    """A point that has several names is measured once, and has a row under each."""
    states = read_states(run) if states is None else states
    reader, rows = _Reader(run, states, prices), list[Row]()
    for state in states:
        rows += reader.rows_of(state, len(rows))
    return ranked(rows, {id for state in states if state.answer for id in state.answer.winners})


def planned_rows(cluster: Cluster, jobs: Sequence[Job]) -> list[Row]:
    """The rows as they would read before anything is submitted."""
    return read_rows(RunFolder.imagined(cluster, jobs), [JobState(job, {}) for job in jobs])


def twins_due(run: RunFolder, states: Sequence[JobState]) -> list[Job]:
    """The twins in reserve whose server has the best point, now that all its rivals have ended."""
    called = {state.job.id for state in states}
    waiting = [job for job in run.manifest.reserve if job.id not in called]
    busy, servers = {state.job.id for state in states if not state.settled}, set()
    for contest in contests(medians(read_rows(run, states))) if waiting else ():
        leader = unverified_leader(contest, contest[0].targets)
        if leader and busy.isdisjoint(point.job for point in contest):
            servers.add((leader.recipe, leader.server))
    return [job for job in waiting if not servers.isdisjoint(job.servers)]


def job_rows(state: JobState, cancelled: bool = False) -> Iterator[Row]:
    """A job's rows, without what only the rest of its run can tell."""
    for point, at, terms in _names_in(state.job):
        yield Row(**_fields(state, point, at, terms, cancelled))


def point_row(state: JobState, point: Point) -> Row:
    """A point's row, under its first name."""
    return Row(**_fields(state, point, *state.job.names_of(point)[0], cancelled=False))


def pending_points(state: JobState) -> list[Point]:
    return [point for point in state.job.points if point_row(state, point).status is Status.PENDING]


class _Reader:
    """Adds to the rows of a job what the rest of its run tells of them."""

    def __init__(self, run: RunFolder, states: Sequence[JobState], prices: Prices) -> None:
        self._run, self._prices, self._cancelled = run, prices, run.cancelled.exists()
        self._traffic = _traffic_of(state.job for state in states)
        self._twins: dict[tuple[str, str], list[Row]] = defaultdict(list)
        called = {state.job.id for state in states}
        waiting = (JobState(job, {}) for job in run.manifest.reserve if job.id not in called)
        for state in (state for state in (*states, *waiting) if state.job.kind == "eval"):
            for twin in job_rows(state):
                self._twins[twin.recipe, twin.server].append(twin)

    def rows_of(self, state: JobState, first_number: int) -> Iterator[Row]:
        job, origin = state.job, self._origin(state.job)
        price = self._prices.of(origin["hardware"], self._run.manifest.cluster.gpu_hour_price)
        tools = _tools(state)
        settings = _settings(self._run, job, tools)
        by_load = {point.measure: {**settings, "load": point.measure} for point in job.points}
        experiments: dict[Hashable, str] = {}
        for number, (point, at, terms) in enumerate(_names_in(job), first_number):
            row = _fields(state, point, at, terms, self._cancelled)
            metrics, notes = row["metrics"], list(row["notes"])
            output = metrics.get("output_tput", 0) / job.gpus
            if spent := costs(price, metrics.get(THROUGHPUT), output):
                row["metrics"] = {**metrics, **spent}
            if row["status"] is Status.OK and not row["overloaded"]:
                notes += _undecided(terms, metrics)
            if row["measured"] and job.image and not origin["image"]:
                said = f"the image {job.image} did not run, but what is installed on the node"
                notes.append(Note(NoteCode.IMAGE_UNUSED, said))
            if job.kind == "benchmark":
                row["accuracy"], failed_twin = self._accuracy(at)
                if failed_twin and row["status"] is Status.OK:
                    said = f"its accuracy twin failed ({failed_twin.reason}), so it cannot be best"
                    notes.append(Note(NoteCode.TWIN_FAILED, said))
            row["notes"] = tuple(notes)
            row["engine_version"] = row["engine_version"] or release_in(tools)
            yield Row(
                **row,
                **origin,
                number=number,
                experiment=experiments.setdefault((point.measure, point.pace), point.id),
                traffic=self._traffic.get((at.recipe, at.workload, point.measure), ()),
                settings=by_load[point.measure],
            )

    def _origin(self, job: Job) -> dict[str, Any]:
        manifest = self._run.manifest
        return {
            "run": self._run.path.name,
            "date": day_of(manifest.created),
            "hardware": hardware_of(job, manifest.cluster),
            "engine": job.engine,
            "framework": framework_of(job),
            "precision": job.precision,
            "image": image_of(job, manifest.cluster),
            "image_digest": digest_of(job, manifest.cluster),
            "labels": job.labels,
            "nodes": job.nodes,
            "sizes": sizes_of(job),
            "size": job.size,
            "layout": inferencex.layout_of(inferencex.size_fields(job)),
            "in_reserve": any(job.id == twin.id for twin in manifest.reserve),
        }

    def _accuracy(self, at: Coordinates) -> tuple[Accuracy | None, Row | None]:
        """The accuracy of a load point's server, and the twin that failed, if one did."""
        if not (twins := self._twins.get((at.recipe, at.server))):
            # Before format 4, only the first combination of a matrix had a twin.
            is_old_matrix = self._run.manifest.version < 4 and at.matrix
            has_eval = any(recipe == at.recipe for recipe, _ in self._twins)
            return Accuracy.UNCHECKED if is_old_matrix and has_eval else None, None
        if wrong := [twin for twin in twins if twin.fault is Fault.ACCURACY]:
            return Accuracy.FAILED, wrong[0]
        if failed := [twin for twin in twins if twin.status is Status.FAILED]:
            return Accuracy.NO_SCORE, failed[0]
        has_passed = all(twin.status is Status.OK for twin in twins)
        return Accuracy.PASSED if has_passed else Accuracy.UNCHECKED, None


def _names_in(job: Job) -> list[tuple[Point, Coordinates, Terms]]:
    """Each point under its first name, and then those that have more under the others."""
    firsts, others = [], []
    for point in job.points:
        first, *more = ((point, at, terms) for at, terms in job.names_of(point))
        firsts.append(first)
        others += more
    return firsts + others


def _fields(
    state: JobState, point: Point, at: Coordinates, terms: Terms, cancelled: bool
) -> dict[str, Any]:
    job, load = state.job, point.load
    attempts, reused = state.attempts_at(point), state.reused.get(point.id)
    last, own = latest_of(point, attempts, reused)
    first, remarks = state.doubted(point.id), []
    if first:
        remarks.append(
            Note(NoteCode.FLAGGED, _of_the_second(state, point.id, first, own, cancelled))
        )
        if not own or own.failure or own is first:
            last = next((each for each in attempts if each.results.get(point.id) is first), None)
            own, first = first, None
    reused = None if last else reused
    status, result = status_of(point, own, last, cancelled, state)
    failure, metrics = result.failure, result.metrics
    if status is Status.OK and terms.criteria != point.criteria:  # This name asks for more.
        failure = breach(replace(point, criteria=terms.criteria), metrics)
        status = Status.FAILED if failure else status
    artifacts = reused.artifacts if reused else None
    if last and last.folder.artifacts(point.id).is_dir():
        artifacts = str(last.folder.artifacts(point.id).relative_to(last.folder.run))
    message = failure.message if failure else state.skipped.get(point.id)
    left = state.answer.left.get(point.id) if state.answer else None
    predicted, skip = left.predicted if left else {}, None
    if status is Status.SKIPPED and failure:  # Its figures are estimates.
        skip, failure, predicted, metrics = Skip.HOPELESS, None, metrics, {}
    elif status is Status.SKIPPED:
        skip = (Skip.BUDGET if left.for_budget else Skip.SEARCH) if left else Skip.LOWER_PACE
    return {
        "id": point.id,
        "recipe": at.recipe,
        "kind": job.kind,
        "shape": job.shape,
        "workload": at.workload,
        "concurrency": point.concurrency,
        "gpus": job.gpus,
        "status": status,
        "fault": failure.fault if failure else None,
        "message": message,
        "attempts": len(attempts),
        "reused": bool(reused),
        "reused_from": reused.run if reused else None,
        "measured": bool(own) and status is not Status.SKIPPED,
        "repeat": point.repeat,
        "metrics": metrics,
        "job": job.id,
        "model": job.model,
        "topology": at.topology,
        "named": at.named,
        "written": at.written,
        "server": at.server,
        "matrix": at.matrix_values,
        "request_rate": point.request_rate,
        "speed": point.speed,
        "overloaded": result.overloaded,
        "measure": point.measure,
        "simulated": job.server.simulated,
        "notes": (*result.notes, *remarks),
        "first_metrics": first.metrics if first else {},
        "marks": result.marks,
        "first_marks": first.marks if first else {},
        "engine_version": result.engine_version,
        "evidence": failure.evidence if failure else (),
        "artifacts": artifacts,
        "finished": timestamp(result.finished) if result.finished else None,
        "isl": load.prompt_length if load.type == "fixed" else None,
        "osl": load.osl if load.type == "fixed" else None,
        "start": None if load.type == "eval" else load.start,
        "class_names": class_names(load),
        "search": state.search,
        "is_variant": job.is_variant,
        "predicted": predicted,
        "skipped_for": skip,
        "traces": tuple(f"{artifacts}/{trace}" for trace in result.traces),
        "targets": terms.targets,
        "floor": terms.criteria.min_score,
    }


def _of_the_second(
    state: JobState, point: str, first: Result, latest: Result | None, cancelled: bool
) -> str:
    if latest and latest is not first and not latest.failure:
        place = "on a fresh server" if state.job.server.processes else "on the same endpoint"
        made = state.doubts[point]
        if state.nodes(slice(made)) & state.nodes(slice(made, None)):
            place += ", on a node that it had before"
        return f"the gate flagged it, so it was measured again {place}; first_metrics has the first"
    if not state.settled and not cancelled:
        return "the gate flagged it, and it is yet to be measured again"
    why = (latest and latest.failure) or (state.ending and state.ending.failure)
    return "the gate flagged it, and it was not measured again" + (
        f": {why.message}" if why else ""
    )


def _undecided(terms: Terms, metrics: Metrics) -> Iterator[Note]:
    for target in terms.targets:
        sent = metrics.get(target.metric.removesuffix(target.base) + "requests", math.inf)
        if sent < target.requests_needed and target.metric in metrics:
            few = f"{sent:.0f} requests are too few to decide the target on {target.metric}"
            yield Note(NoteCode.TOO_FEW_REQUESTS, f"{few}, which takes {target.requests_needed}")


def _tools(state: JobState) -> dict[str, str]:
    tools: dict[str, str] = {}
    for attempt in state.attempts:
        tools |= storage.read_if_whole(attempt.folder.tools, dict[str, str]) or {}
    return tools


def _settings(run: RunFolder, job: Job, tools: Mapping[str, str]) -> dict[str, str]:
    cluster = run.manifest.cluster
    settings = {"image" if image_of(job, cluster) else UNUSED_IMAGE: job.image} if job.image else {}
    for process in reversed(job.server.processes):
        settings |= {f"{process.role} {name}": value for name, value in process.env.items()}
        settings |= {f"{process.role} {flag}": v or "on" for flag, v in process.flags().items()}
    learned = {
        "image digest": digest_of(job, cluster),
        "engine version": tools.get("engine") or tools.get("server"),
        "recipe commit": run.manifest.commits.get(job.source),
    }
    return settings | {name: value for name, value in learned.items() if value}


def _traffic_of(jobs: Iterable[Job]) -> dict[Hashable, tuple[tuple[str, str], ...]]:
    """What sets each load's traffic apart, by recipe, workload and `measure`.

    A longer or a shorter measurement is of the same traffic, unless a matrix compares the two.
    """
    workloads: dict[tuple[str, str], dict[str, Mapping[str, str]]] = defaultdict(dict)
    for point in (point for job in jobs if job.kind == "benchmark" for point in job.points):
        for at in point.coordinates:
            if point.measure not in (loads := workloads[at.recipe, at.workload]):
                loads[point.measure] = _facts_of(point.load)
    traffic: dict[Hashable, tuple[tuple[str, str], ...]] = {}
    for names, loads in workloads.items():
        for measure, facts in loads.items():
            varied = {k for k in facts for other in loads.values() if other.get(k) != facts[k]}
            traffic[*names, measure] = tuple(
                (key, value) for key, value in facts.items() if key in _TRAFFIC or key in varied
            )
    return traffic


def _facts_of(load: Load) -> dict[str, str]:
    """A value that is no number or word may hold a secret, and so is given as a fingerprint."""
    facts = {}
    for name in (each.name for each in fields(load) if each.name not in _TOLD_ELSEWHERE):
        value = getattr(load, name)
        if value != _USUAL[name] if name in _USUAL else value:
            is_plain = isinstance(value, int | float | str | None)
            facts[name] = str(value).lower() if is_plain else fingerprint(digest(value))
    return facts
