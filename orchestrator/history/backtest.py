"""What a search would have spent on a table that is already full."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace

from infersweep.orchestrator.history.priors import hinted, server_of, setting_name, settings_in
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.search import (
    GUESSED_START_SECONDS,
    USUAL_REUSE,
    Crew,
    Curve,
    Search,
    Trial,
    Work,
)
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.planning.fitting.sizer import Sizer
from infersweep.orchestrator.planning.fitting.sources import gpu_of
from infersweep.orchestrator.results.points import best_of, latest, lined_up
from infersweep.orchestrator.results.rows import Accuracy, Row
from infersweep.orchestrator.search.policy import Step, replay
from infersweep.orchestrator.sizing.fit import Fit
from infersweep.orchestrator.sizing.speed import USUAL, Efficiency, with_guesses
from infersweep.runners.engines.memory import MemoryUse
from infersweep.runners.launch import Parallelism
from infersweep.runners.loads import RATE_SECONDS

# InferenceX's: ten requests and two to warm up, at 0.9 of the nominal lengths on average.
ROUNDS = 12 * 0.9
_SIZE_KEYS = ("shape", "tp", "dp", "ep")

# A table does not tell its flags, so its caches are taken to be the largest that are usual.
_ROOMY = MemoryUse(share=0.95, kv_bytes=1, shares_mlp=True)


@dataclass(frozen=True)
class Guesser:
    """Guesses at the workers of a table's rows, where their model and GPU are known."""

    sizer: Sizer
    made: Efficiency = USUAL

    def fit(self, point: Row, sizes: Parallelism) -> Fit | None:
        gpu = None if point.simulated else gpu_of(point.hardware, self.sizer.cluster)
        model = self.sizer.checkpoint(point.model, None, point.precision, True) if gpu else None
        return (
            Fit(model, gpu, sizes, _ROOMY, (point.isl or 0) + (point.osl or 0)) if model else None
        )

    def at(self, point: Row, sizes: Parallelism, crew: Crew) -> Crew:
        if not (point.isl and point.osl and (fit := self.fit(point, sizes))):
            return crew
        guessed = with_guesses(crew, fit, (point.isl, point.osl), self.made)
        return replace(guessed, kv_tokens=guessed.kv_tokens or None)  # It did load.


@dataclass(frozen=True)
class Backtest:
    """What a search would have made of the `rows` of one model, system, precision and load.

    Rows are given by their number in the table, from 0. `best` is the search's answer, and
    `table_best` that of all the rows. `share` is the throughput of the first, divided by that of
    the second. `starts` has the first row of each server start.
    """

    setting: str
    measured: list[int]
    starts: list[int]
    best: int | None
    table_best: int | None
    share: float | None
    points: int
    gpu_hours: float
    grid_gpu_hours: float
    rows: list[int]


class Grid:
    """The points of one setting, as a search's curves. A pace with several has the first."""

    def __init__(self, points: Sequence[Row], guesser: Guesser | None = None) -> None:
        self._guesser = guesser
        curves: dict[tuple[Hashable, str], dict[float, Row]] = defaultdict(dict)
        for point in points:
            paces, level = curves[server_of(point), point.pace.kind], point.pace.level
            paces.setdefault(level, point)
        self._servers = [server for server, _ in curves]
        self._rows = list(curves.values())
        self.examples = [next(iter(paces.values())) for paces in self._rows]
        self.curves = tuple(map(self._curve, self._rows))

    def row(self, step: Step) -> Row:
        return self._rows[step.curve][step.level]

    def trial(self, step: Step) -> Trial:
        point = self.row(step)
        if point.can_win and point.metrics.get(THROUGHPUT, 0) > 0:
            return Trial(step.curve, step.level, point.metrics)
        is_unverified = point.accuracy not in (None, Accuracy.PASSED)
        return Trial(step.curve, step.level, trouble="it cannot win", lasting=is_unverified)

    def steps(self) -> list[Step]:
        return [Step(number, level) for number, c in enumerate(self.curves) for level in c.rungs]

    def gpu_hours(self, steps: Sequence[Step], starts: Sequence[Step]) -> float:
        started = sum(self.curves[step.curve].size.gpus for step in starts)
        return (GUESSED_START_SECONDS * started + sum(map(self._gpu_seconds, steps))) / 3600

    def grid_gpu_hours(self) -> float:
        starts = {self.curves[step.curve].job: step for step in self.steps()}
        return self.gpu_hours(self.steps(), list(starts.values()))

    def _gpu_seconds(self, step: Step) -> float:
        curve, throughput = self.curves[step.curve], self.row(step).metrics.get(THROUGHPUT)
        return curve.size.gpus * curve.seconds(step.level, throughput) if throughput else 0

    def _curve(self, paces: dict[float, Row]) -> Curve:
        point, usual = next(iter(paces.values())), Work()
        seconds = RATE_SECONDS if point.pace.is_open else None
        reuse = 0 if point.isl else USUAL_REUSE
        traits = {"speculation": point.speculation, "prefill": point.size.disaggregated}
        traits |= {k: x for k, x in point.matrix.items() if k.rpartition(".")[2] not in _SIZE_KEYS}
        return Curve(
            job=str(self._servers.index(server_of(point))),
            question="",
            kind=point.pace.kind,
            size=point.size,
            work=Work(point.isl or usual.isl, point.osl or usual.osl, ROUNDS, seconds, reuse),
            rungs=tuple(sorted(paces)),
            traits={key: str(value) for key, value in traits.items()},
            crews=dict(self._crews(point, str(sorted(traits.items())))),
        )

    def _crews(self, point: Row, kind: str) -> Iterator[tuple[str, Crew]]:
        for role, prefix in {"agg": "", "prefill": "prefill_", "decode": "decode_"}.items():
            if workers := point.sizes.get(f"{prefix}workers"):
                sizes = Parallelism(*(point.sizes[prefix + x] for x in ("tp", "pp", "dp", "ep")))
                own = f"{kind} {role} {sizes.ep > 1}"
                crew = Crew(workers=workers, kind=own, gpus=sizes.gpus, shards=sizes.tp * sizes.pp)
                yield role, self._guesser.at(point, sizes, crew) if self._guesser else crew


def backtests(
    table: Sequence[Row],
    targets: Sequence[Target],
    prior: Sequence[Row] = (),
    guesser: Guesser | None = None,
) -> Iterator[Backtest]:
    """A table has only one result for its winner, so the winner is not measured again."""
    for points in settings_in(latest(lined_up(table))):
        grid = Grid(points, guesser)
        search = Search(curves=grid.curves, targets=tuple(targets), measurements=1)
        search, _ = hinted(search.with_telling_traits(), grid.examples, prior)
        course = replay(search, grid.trial)
        found = next((grid.row(Step(w.curve, w.level)) for w in course.winners), None)
        top = best_of((point for point in points if point.metrics.get(THROUGHPUT)), targets)
        yield Backtest(
            setting=setting_name(points[0]),
            measured=[grid.row(step).number for step in course.steps],
            starts=[grid.row(step).number for step in course.starts],
            best=found.number if found else None,
            table_best=top.number if top else None,
            share=found.metrics[THROUGHPUT] / top.metrics[THROUGHPUT] if found and top else None,
            points=len(grid.steps()),
            gpu_hours=grid.gpu_hours(course.steps, course.starts),
            grid_gpu_hours=grid.grid_gpu_hours(),
            rows=[grid.row(step).number for step in grid.steps()],
        )
