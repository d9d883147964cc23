"""`report` and `compare`."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from infersweep.orchestrator.cli import EXIT_FAILED, actions
from infersweep.orchestrator.control import api
from infersweep.orchestrator.history import gate
from infersweep.orchestrator.history.samples import Sample, load_samples, run_samples
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.prices import Prices, parse_prices
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.reporting import report, targets
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import GpuTime, gpu_time
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.looking import current_states


def write_report(
    paths: Sequence[Path], out: Path | None, wanted: Sequence[str], prices: Sequence[str] = ()
) -> None:
    try:
        limits = list(map(parse_target, wanted))
    except ValueError as error:
        raise refuse(Where("--target"), str(error)) from error
    samples, spent = _read(paths, parse_prices(prices))
    for name, sample in targets.best(samples, limits).items() if limits else ():
        found = "no point meets the target"
        if sample:
            names = filter(None, (sample.system, sample.recipe, sample.topology))
            by = f"{', '.join(names)} at {sample.pace}"
            found = f"{targets.achievement(sample.metrics)}, by {by}"
            found += f"; {sample.spread}" if sample.spread else ""
        print(one_line(f"{name}: {found}"))
    if limits and not out:
        return
    out = out or Path("report.html")
    if out.suffix.lower() not in (".html", ".htm", ".png", ".svg"):
        raise refuse(Where("--out"), f"{out} is of no known kind; end it in .html, .png or .svg")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        if out.suffix.lower() in (".png", ".svg"):
            report.write_picture(out, samples)
        else:
            report.write_html(out, samples, spent)
    except OSError as error:
        raise refuse(Where(str(out)), f"{error.strerror}; choose another --out") from error
    print(out)


def _read(paths: Sequence[Path], prices: Prices) -> tuple[list[Sample], dict[str, GpuTime]]:
    """Each run is looked at once, since that may mean fetching its files from a cluster."""
    samples, spent = [], {}
    for path in paths:
        if path.is_dir():
            run = RunFolder.open(path)
            states = current_states(run)
            samples += run_samples(run, states, prices)
            spent[run.path.name] = gpu_time(states)
        else:
            samples += load_samples(path, prices)
    prices.check(sample.hardware for sample in samples)
    return samples, spent


def compare(base: Path, new: Path, history: Sequence[Path], as_json: bool) -> int:
    comparison = api.comparison_of(base, new, history)
    if as_json:
        print(json.dumps(asdict(comparison), indent=1))
    else:
        print(*comparison_lines(comparison), sep="\n")
        annotate(comparison)
    api.require_overlap(comparison, base, new)
    return EXIT_FAILED if comparison.failed else 0


def comparison_lines(comparison: gate.Comparison) -> Iterator[str]:
    for name in ("changed", "added", "missing", "improvements", "newly_failed", "regressions"):
        if entries := getattr(comparison, name):
            yield f"{name.replace('_', ' ')}:"
            yield from (f"  - {one_line(str(entry))}" for entry in entries)
    verdict = "worse than the baseline" if comparison.failed else "no regression"
    yield f"{comparison.matched} points compared: {verdict}"


def annotate(comparison: gate.Comparison) -> None:
    for entry in (
        (*comparison.regressions, *comparison.newly_failed) if actions.in_actions() else ()
    ):
        print(actions.annotation("error", "regression", one_line(str(entry))))
