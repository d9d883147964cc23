"""`report`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from infersweep.orchestrator.control.concluding import verdict_lines
from infersweep.orchestrator.history.comparison import Comparison
from infersweep.orchestrator.history.samples import Sample, load_samples, run_samples
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.prices import Prices, parse_prices
from infersweep.orchestrator.model.targets import Target, parse_target
from infersweep.orchestrator.reporting import report, targets, verdict
from infersweep.orchestrator.runs.folder import RunFolder
from infersweep.orchestrator.runs.gpu_time import GpuTime, gpu_time
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.looking import current_states


def write_report(
    paths: Sequence[Path], out: Path | None, wanted: Sequence[str], prices: Sequence[str] = ()
) -> None:
    limits = targets_from(wanted)
    samples, spent, verdicts = _read(paths, parse_prices(prices))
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
    with writing(out):
        if out.suffix.lower() in (".png", ".svg"):
            report.write_picture(out, samples)
        else:
            report.write_html(out, samples, spent, verdicts)
    print(out)


def targets_from(typed: Sequence[str]) -> list[Target]:
    try:
        return list(map(parse_target, typed))
    except ValueError as error:
        raise refuse(Where("--target"), str(error)) from error


@contextmanager
def writing(out: Path) -> Iterator[None]:
    """A page or a picture."""
    if out.suffix.lower() not in (".html", ".htm", ".png", ".svg"):
        raise refuse(Where("--out"), f"{out} is of no known kind; end it in .html, .png or .svg")
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        yield
    except OSError as error:
        raise refuse(Where(str(out)), f"{error.strerror}; choose another --out") from error


def _read(
    paths: Sequence[Path], prices: Prices
) -> tuple[list[Sample], dict[str, GpuTime], dict[str, list[str]]]:
    """Each run is looked at once, since that may mean fetching its files from a cluster."""
    samples, spent, verdicts = [], {}, {}
    for path in paths:
        if path.is_dir():
            run = RunFolder.open(path)
            states = current_states(run)
            samples += run_samples(run, states, prices)
            spent[run.path.name] = gpu_time(states)
            verdicts[run.path.name] = verdict_lines(run, states)
        else:
            samples += load_samples(path, prices)
    prices.check(sample.hardware for sample in samples)
    return samples, spent, verdicts


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    return verdict.lines(comparison)
