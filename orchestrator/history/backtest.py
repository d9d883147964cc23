"""What a search would have spent on a table that is already full."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from infersweep.orchestrator.history.entries import Entry, Setting, Source
from infersweep.orchestrator.history.priors import hinted
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.search import GUESSED_START_SECONDS, Curve, Search, Trial, Work
from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.search.policy import Step, replay
from infersweep.runners.loads import RATE_SECONDS

# InferenceX's: ten requests and two to warm up, at 0.9 of the nominal lengths on average.
ROUNDS = 12 * 0.9


@dataclass(frozen=True)
class Backtest:
    """For one setting, in row numbers. `best` is the search's answer, and `table_best` the table's.

    `starts` has the first row of each server start. `share` is the search's throughput, as a share
    of that of `table_best`.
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


class Table:
    """The rows of one setting, as a search's curves. A pace with several rows has its latest."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        curves: dict[tuple[Source, str], dict[float, Entry]] = defaultdict(dict)
        for entry in entries:
            paces, level = curves[entry.source, entry.pace.kind], entry.pace.level
            if level not in paces or entry.date > paces[level].date:
                paces[level] = entry
        self.sources = [source for source, _ in curves]
        self._rows = list(curves.values())
        self.curves = tuple(map(self._curve, self._rows))

    def row(self, step: Step) -> Entry:
        return self._rows[step.curve][step.level]

    def trial(self, step: Step) -> Trial:
        if (metrics := self.row(step).metrics).get(THROUGHPUT, 0) > 0:
            return Trial(step.curve, step.level, metrics)
        return Trial(step.curve, step.level, trouble="it has no throughput")

    def steps(self) -> list[Step]:
        return [Step(number, level) for number, c in enumerate(self.curves) for level in c.rungs]

    def gpu_hours(self, steps: Sequence[Step], starts: Sequence[Step]) -> float:
        started = sum(self.curves[step.curve].size.gpus for step in starts)
        return (GUESSED_START_SECONDS * started + sum(map(self._gpu_seconds, steps))) / 3600

    def grid_gpu_hours(self) -> float:
        starts = {self.curves[step.curve].job: step for step in self.steps()}
        return self.gpu_hours(self.steps(), list(starts.values()))

    def _gpu_seconds(self, step: Step) -> float:
        curve, throughput = self.curves[step.curve], self.trial(step).metrics.get(THROUGHPUT)
        return curve.size.gpus * curve.seconds(step.level, throughput) if throughput else 0

    def _curve(self, paces: dict[float, Entry]) -> Curve:
        entry = next(iter(paces.values()))
        source, usual = entry.source, Work()
        isl, osl = source.setting.lengths or (usual.isl, usual.osl)
        traits = {"speculation": source.speculation, "prefill": source.size.disaggregated}
        return Curve(
            job=str(self.sources.index(source)),
            question="",
            kind=entry.pace.kind,
            size=source.size,
            work=Work(isl, osl, ROUNDS, RATE_SECONDS if entry.pace.is_open else None),
            rungs=tuple(sorted(paces)),
            traits={key: str(value) for key, value in (traits | dict(entry.matrix)).items()},
        )


def tables_of(entries: Sequence[Entry]) -> dict[Setting, Table]:
    settings = defaultdict(list)
    for entry in entries:
        settings[entry.source.setting].append(entry)
    return {setting: Table(own) for setting, own in settings.items()}


def backtests(
    entries: Sequence[Entry], targets: Sequence[Target], prior: Sequence[Entry] = ()
) -> Iterator[Backtest]:
    """A table has only one measurement of its winner, so that is not measured again."""
    for setting, table in tables_of(entries).items():
        search = Search(curves=table.curves, targets=tuple(targets), measurements=1)
        search, _ = hinted(search.with_telling_traits(), table.sources, prior)
        course = replay(search, table.trial)
        found = next((table.row(Step(w.curve, w.level)) for w in course.winners), None)
        rows = (table.row(step) for step in table.steps() if not table.trial(step).trouble)
        meeting = (row for row in rows if all(target.met_by(row.metrics) for target in targets))
        top = max(meeting, key=lambda row: row.metrics[THROUGHPUT], default=None)
        yield Backtest(
            setting=str(setting),
            measured=[table.row(step).number for step in course.steps],
            starts=[table.row(step).number for step in course.starts],
            best=found.number if found else None,
            table_best=top.number if top else None,
            share=found.metrics[THROUGHPUT] / top.metrics[THROUGHPUT] if found and top else None,
            points=len(table.steps()),
            gpu_hours=table.gpu_hours(course.steps, course.starts),
            grid_gpu_hours=table.grid_gpu_hours(),
        )
