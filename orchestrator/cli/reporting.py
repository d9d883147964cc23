"""`report`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from infersweep.orchestrator.cli.progress import say
from infersweep.orchestrator.control.supervision.conclusion import verdict_lines
from infersweep.orchestrator.history.nights import KEPT
from infersweep.orchestrator.history.samples import Sample, load_samples, run_samples
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse
from infersweep.orchestrator.model.prices import Prices, parse_prices
from infersweep.orchestrator.model.targets import Target, parse_target
from infersweep.orchestrator.reporting import picture, report, targets
from infersweep.orchestrator.reporting.page_data import Origin, origin_of
from infersweep.orchestrator.results.points import latest
from infersweep.orchestrator.runs.folder import RunFolder, folders_in
from infersweep.orchestrator.runs.gpu_time import GpuTime, gpu_time
from infersweep.orchestrator.runs.live_state import current_states
from infersweep.orchestrator.runs.logs import one_line

USUAL_OUT = Path("report.html")


def write_report(
    paths: Sequence[Path], out: Path | None, wanted: Sequence[str], prices: Sequence[str] = ()
) -> None:
    limits = targets_from(wanted)
    read = _Sources(paths, parse_prices(prices))
    samples = read.samples
    is_history = bool(limits) and len(latest(samples)) < len(samples)
    for name, sample in targets.best(samples, limits).items() if limits else ():
        found = "no point meets the target"
        if sample:
            names = filter(None, (sample.system, sample.recipe, sample.topology))
            by = f"{', '.join(names)} at {sample.pace}"
            found = f"{targets.achievement(sample.metrics)}, by {by}"
            found += f", on {sample.date}" * is_history
            found += f"; {sample.spread}" if sample.spread else ""
        print(one_line(f"{name}: {found}"))
    if limits and not out:
        return
    if not (out or report.may_replace(USUAL_OUT)):
        raise refuse(
            Where(str(USUAL_OUT)), "is another program's page; move it, or choose an --out"
        )
    out = out or USUAL_OUT
    with writing(out):
        if out.suffix.lower() in (".png", ".svg"):
            picture.write_picture(out, samples)
        else:
            report.write_html(out, samples, read.spent, read.verdicts, limits, read.origins)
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


class _Sources:
    """Each run is looked at once, since that may mean fetching its files from a cluster."""

    def __init__(self, paths: Sequence[Path], prices: Prices) -> None:
        self.samples: list[Sample] = []
        self.spent: dict[str, GpuTime] = {}
        self.verdicts: dict[str, list[str]] = {}
        self.origins: dict[str, Origin] = {}
        for path, name in _named(paths).items():
            try:
                found = self._read(path, name, prices)
            except InputError as error:
                if path in paths:
                    raise
                say(f"warning: {path} is left out: {error}")
                continue
            self.samples += (s if s.source == name else replace(s, source=name) for s in found)
        prices.check(sample.hardware for sample in self.samples)

    def _read(self, path: Path, name: str, prices: Prices) -> list[Sample]:
        if not path.is_dir():
            return load_samples(path, prices)
        run = RunFolder.open(path)
        states = current_states(run)
        self.spent[name], self.verdicts[name] = gpu_time(states), verdict_lines(run, states)
        self.origins[name] = origin_of(run, states)
        return run_samples(run, states, prices)


def _named(paths: Sequence[Path]) -> dict[Path, str]:
    """Each run or file once, however often `runs/*` names it. A folder of runs stands for them."""
    found: dict[Path, Path] = {}
    for path in paths:
        is_beside_runs = path.name == KEPT or path.suffix == ".lock"
        if not (is_beside_runs and folders_in(path.parent)):
            within = sorted(folders_in(path)) if path.is_dir() else []
            found |= {each.resolve(): each for each in within or [path]}
    names = {path: (real if path.is_dir() else path).name for real, path in found.items()}
    counts = Counter(names.values())
    return {path: name if counts[name] == 1 else str(path) for path, name in names.items()}
