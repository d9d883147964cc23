"""The functions that `import infersweep` offers, with the classes that they give."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from infersweep.orchestrator.control.creation import LintError as LintError
from infersweep.orchestrator.control.plan import Plan as Plan
from infersweep.orchestrator.control.plan import StrPath
from infersweep.orchestrator.control.run import Run as Run
from infersweep.orchestrator.control.supervision.events import Event as Event
from infersweep.orchestrator.history.estimate import Estimate as Estimate
from infersweep.orchestrator.history.nights import load_nights
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.comparison import OTHER_START
from infersweep.orchestrator.history.regression.comparison import Comparison as Comparison
from infersweep.orchestrator.history.samples import load_samples
from infersweep.orchestrator.inputs.errors import InputError as InputError
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.lint.linter import Finding as Finding
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import plan_sweep
from infersweep.orchestrator.runs.folder import RunFolder

Source = StrPath | Mapping[str, Any]
Counts = int | str | Iterable[int]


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
    listed = [recipes] if isinstance(recipes, str | os.PathLike | Mapping) else list(recipes)
    if not listed:
        raise refuse(Where("recipes"), "the list is empty; give at least one")
    options = SweepOptions(
        recipes=[_source(each) for each in listed],
        cluster=None if cluster is None else _source(cluster),
        settings=list((set or {}).items()),
        concurrency=_counts(concurrency),
        shapes=[shapes] if isinstance(shapes, str) else shapes,
        workloads=[workloads] if isinstance(workloads, str) else workloads,
        only_concurrency=_counts(only_concurrency),
        kind=kind,
        isolate=isolate,
        rehearse=rehearse,
        changed_since=changed_since,
        matrix=list((matrix or {}).items()),
        request_rate=_counts(request_rate),
        search=search,
    )
    return Plan(plan_sweep(options), runs)


def open_run(path: StrPath = "runs/latest") -> Run:
    """The run in that folder, of this or any earlier release, finished or not.

    A link is followed once, now. Raises `InputError` if the folder holds no run that can be read.
    """
    folder = RunFolder.open(Path(path))
    _ = folder.manifest
    return Run(folder)


def compare(base: StrPath, new: StrPath, history: Iterable[StrPath] = ()) -> Comparison:
    """Whether `new` is worse than `base` by more than noise, as `infersweep compare` judges it.

    Each is a `Run`, a run's folder or a file of InferenceX's JSON. `history` holds earlier results
    from which to learn the noise, and may name a whole folder of runs. It changes no run.

    Raises `InputError` if one cannot be read, or if the two have no point in common.
    """
    comparison = comparison_of(base, new, history)
    require_overlap(comparison, base, new)
    return comparison


def comparison_of(base: StrPath, new: StrPath, history: Iterable[StrPath]) -> Comparison:
    past, before = load_nights(map(Path, history)), load_samples(Path(base))
    noise = gate.noise_in(past, before)
    return gate.compare(before, load_samples(Path(new)), expected=noise, final=True)


def require_overlap(comparison: Comparison, base: StrPath, new: StrPath) -> None:
    if not comparison.matched and not comparison.failed:
        fix = OTHER_START if comparison.other_start else "compare like with like"
        message = f"has no ok point in common with {os.fspath(base)}; {fix}"
        raise refuse(Where(os.fspath(new)), message)


def _source(given: Source) -> str | Mapping[str, Any]:
    return given if isinstance(given, Mapping) else os.fspath(given)


def _counts(given: float | str | Iterable[float] | None) -> str | None:
    """As the command line spells them."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return ",".join(map(str, given))
    return None if given is None else str(given)
