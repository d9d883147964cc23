"""`plan` and `Plan`: what recipes come to, and each way to run them.

What runs a sweep is imported only when it is needed, so that `infersweep plan` stays quick.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from infersweep.orchestrator.control import arguments
from infersweep.orchestrator.control.arguments import Counts, Paths, Price, Source, StrPath
from infersweep.orchestrator.control.observer import PROGRAM, Observer
from infersweep.orchestrator.history.estimate import Estimate, estimate_on
from infersweep.orchestrator.inputs import values
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.lint.linter import Finding, lint
from infersweep.orchestrator.model.plan import Job
from infersweep.orchestrator.model.prices import parse_prices
from infersweep.orchestrator.planning.held_server import held
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.planner import Planned, without
from infersweep.orchestrator.planning.sweep import Sweep, plan_sweep
from infersweep.orchestrator.reporting.preview import Preview
from infersweep.orchestrator.runs.folder import BASELINE, RunFolder, point_link
from infersweep.orchestrator.runs.provenance import hardware_of

if TYPE_CHECKING:
    from infersweep.orchestrator.control.acceptance import AcceptanceTable
    from infersweep.orchestrator.control.bisection import Bisection, Probe
    from infersweep.orchestrator.control.runs import Run


class Plan:
    """The jobs and points that recipes come to on a cluster. Get one from `plan`."""

    def __init__(self, options: SweepOptions, runs: StrPath, observer: Observer = PROGRAM) -> None:
        self._options, self._runs, self._observer = options, Path(runs), observer

    def __repr__(self) -> str:
        points = sum(len(job.points) for job in self.jobs)
        return f"<Plan of {points} point(s) in {len(self.jobs)} job(s)>"

    @cached_property
    def _sweep(self) -> Sweep:
        self._observer.planned(sweep := plan_sweep(self._options))
        return sweep

    @property
    def jobs(self) -> Sequence[Job]:
        """The jobs, each with an `id`, `recipe`, `topology`, `gpus`, `nodes` and `points`.

        A point has an `id`, `workload`, `coordinates`, and a `concurrency`, `request_rate` or
        `speed`.
        """
        return self._sweep.jobs

    @cached_property
    def findings(self) -> list[Finding]:
        """What `infersweep lint` finds. `submit` adds the warnings of the engines' own checks."""
        return lint(self._sweep.files, self._sweep.cluster, self._sweep.written)

    @cached_property
    def estimate(self) -> Estimate:
        """The server starts, GPU-hours and cost of the plan, timed by earlier runs if it can be."""
        return estimate_on(self._sweep.cluster, self._sweep.startable, self._runs)

    def preview(self, *, reuse: bool = False, price: Price = None) -> Preview:
        """All that `infersweep plan` shows. With `reuse`, it looks for points of earlier runs."""
        cluster, prices, reused = self._sweep.cluster, parse_prices(price), set[str]()
        prices.check(hardware_of(job, cluster) for job in self.jobs)
        if reuse:
            from infersweep.orchestrator.checking.digests import pinned
            from infersweep.orchestrator.history.reuse import find_reusable

            with_digests, _ = pinned(cluster, self.jobs)
            reused.update(find_reusable(self._runs, with_digests, self.jobs, self._observer.say))
        jobs = self._sweep.startable
        left = without(Planned(tuple(jobs)), reused).jobs if reused else jobs
        return Preview(self._sweep, reused, estimate_on(cluster, left, self._runs, prices))

    def submit(
        self,
        runs: StrPath | None = None,
        *,
        reuse: bool = False,
        fail_fast: bool = False,
        baseline: StrPath | None = None,
        check: bool = True,
        prior: Paths = (),
    ) -> "Run":
        """Check the plan, make a new run in the folder `runs`, and start it in the background.

        It blocks while images are pulled and models downloaded, and for the checks. Those may need
        short jobs with no GPU.
        The options are those of `infersweep run`, and `runs` defaults to that of `plan`. Each call
        makes another run, which has no rows if `changed_since` has left no point.

        Raises `LintError` or `InputError` before any GPU is asked for, and then makes no run.
        """
        from infersweep.orchestrator.control.runs import start

        folder = self._create(
            self._sweep,
            self._runs if runs is None else Path(runs),
            reuse=reuse,
            fail_fast=fail_fast,
            baseline=None if baseline is None else Path(baseline),
            check=check,
            prior=arguments.paths(prior),
        )
        return start(folder, self._observer)

    def serve(self, topology: str | None = None, hold: str = "1h", *, check: bool = True) -> "Run":
        """Start one topology's server with no load, and keep it up for as long as `hold` says.

        Returns without waiting. The run has a `url` once the server is ready, and `cancel` ends it.
        """
        from infersweep.orchestrator.control.runs import start

        try:
            seconds = values.seconds(hold)
        except ValueError as error:
            raise refuse(Where("--for"), str(error)) from error
        sweep = held(self._sweep, topology, seconds)
        if seconds > (sweep.cluster.time_limit or seconds):
            raise refuse(Where("--for"), "is longer than the cluster's `time_limit`; shorten it")
        return start(self._create(sweep, self._runs, check=check), self._observer)

    def nightly(self, *, check: bool = True) -> "Run":
        """Run it fail-fast against the good nights before it, and block until it has ended.

        If the run is `ok`, it becomes the baseline. Raises `BlockingIOError` if the last nightly is
        still running, and otherwise as `submit` does.
        """
        from infersweep.orchestrator.control.nightly import UNFINISHED, one_night, prepare_night
        from infersweep.orchestrator.control.runs import run_to_its_end

        with one_night(runs := self._runs):
            baseline = prepare_night(self._sweep, runs, self._observer)
            folder = self._create(
                self._sweep, runs, fail_fast=True, baseline=baseline, nightly=True, check=check
            )
            point_link(runs / UNFINISHED, folder.path)
            run = run_to_its_end(folder, self._observer)
            (runs / UNFINISHED).unlink()
            if folder.manifest.jobs and not folder.was_interrupted and run.ok:
                point_link(runs / BASELINE, folder.path)
        return run

    def bisect(
        self,
        key: str,
        values: Iterable[Any],
        *,
        confirm: bool = False,
        check: bool = True,
        on_probe: "Callable[[Probe], object] | None" = None,
    ) -> "Bisection":
        """Find the first of the `values` of a key that shows a loss, and block until it is known.

        The options are those of `infersweep bisect`. `on_probe` is called after each measurement.
        """
        from infersweep.orchestrator.control.bisection import PROBES, Bisector
        from infersweep.orchestrator.control.runs import run_to_its_end

        def measure(sweep: Sweep) -> Path:
            folder = self._create(sweep, self._runs / PROBES, check=check)
            run_to_its_end(folder, self._observer)
            if folder.was_interrupted:
                raise KeyboardInterrupt
            return folder.path

        bisector = Bisector.of(
            self._options, key, list(map(str, values)), measure, self._observer.say
        )
        return replace(bisector, confirm=confirm, on_probe=on_probe).run(self._runs)

    def acceptance(
        self, drafts: Counts | None = None, thinking: Iterable[bool] = (), *, check: bool = True
    ) -> "AcceptanceTable":
        """Measure the acceptance length of speculative decoding, and block until it is known.

        It starts a server for each number of `drafts` in each mode of `thinking`. Both default to
        the recipe's. The prompts are those of its first workload with real text, or of its twin.
        """
        from infersweep.orchestrator.control import acceptance
        from infersweep.orchestrator.control.runs import run_to_its_end

        lengths = acceptance.draft_lengths(arguments.counts(drafts))
        path = self._runs / acceptance.FOLDER / "recipe.yaml"
        acceptance.write(path, acceptance.recipe_for(self._sweep.drafts, lengths, list(thinking)))
        sweep = plan_sweep(SweepOptions([str(path)], self._options.cluster))
        acceptance.require_real(sweep.drafts)
        run_to_its_end(folder := self._create(sweep, path.parent, check=check), self._observer)
        if folder.was_interrupted:
            raise KeyboardInterrupt
        return acceptance.table_of(folder)

    def _create(self, sweep: Sweep, runs: Path, **options: Any) -> RunFolder:
        """`options` are those of `create_run`."""
        from infersweep.orchestrator.control.creation import create_run

        def warn(found: Sequence[Finding]) -> None:
            self._observer.warn(found)
            if self._observer is PROGRAM:  # Any other has shown them.
                self.findings += [finding for finding in found if finding not in self.findings]

        with self._observer.checking(), self._observer.metering() as meter:
            say = self._observer.say
            folder = create_run(sweep, runs, say=say, warn=warn, meter=meter, **options)
        self._observer.created(folder)
        return folder or RunFolder.create(runs, sweep.cluster, ())


def plan(
    recipes: Source | Sequence[Source],
    *,
    cluster: Source | None = None,
    set: Mapping[str, Any] | None = None,
    concurrency: Counts | None = None,
    shapes: str | Sequence[str] = (),
    workloads: str | Sequence[str] = (),
    only_concurrency: Counts | None = None,
    kind: str | None = None,
    isolate: bool = False,
    rehearse: bool = False,
    changed_since: str | None = None,
    runs: StrPath = "runs",
    matrix: Mapping[str, Iterable[Any]] | None = None,
    request_rate: float | str | Iterable[float] | None = None,
    search: bool = False,
) -> Plan:
    """Expand recipes into jobs and points. It starts nothing, and reaches no cluster.

    A recipe is a file, a folder, a shipped name, or a dict with a file's keys. So is `cluster`,
    which defaults to this machine. Paths in a dict are relative to the working directory. `set`
    changes keys, as in `{"args.max-num-seqs": 64}`, and `matrix` gives keys several values. The
    other options are those of `infersweep plan`.

    Raises `InputError` for input that cannot be planned. Lint errors are left in `findings`.
    """
    if not (listed := arguments.sources(recipes)):
        raise refuse(Where("recipes"), "the list is empty; give at least one")
    options = SweepOptions(
        recipes=listed,
        cluster=None if cluster is None else arguments.source(cluster),
        settings=list((set or {}).items()),
        concurrency=arguments.counts(concurrency),
        shapes=arguments.several(shapes),
        workloads=arguments.several(workloads),
        only_concurrency=arguments.counts(only_concurrency),
        kind=kind,
        isolate=isolate,
        rehearse=rehearse,
        changed_since=changed_since,
        matrix=list((matrix or {}).items()),
        request_rate=arguments.counts(request_rate),
        search=search,
    )
    planned = Plan(options, runs)
    _ = planned.jobs
    return planned
