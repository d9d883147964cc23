"""`compare` and `accept`."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from infersweep.orchestrator.cli import EXIT_FAILED, actions, progress
from infersweep.orchestrator.control import accepting, api
from infersweep.orchestrator.history.nights import load_nights
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.comparison import Comparison
from infersweep.orchestrator.history.regression.gate import compare_values
from infersweep.orchestrator.history.samples import load_samples
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.reporting import verdict
from infersweep.orchestrator.runs.logs import one_line


def compare(
    base: Path,
    new: Path | None,
    history: Sequence[Path],
    as_json: bool,
    markdown: bool = False,
    key: str | None = None,
    values: Sequence[str] = (),
) -> int:
    if new and not (key or values):
        comparison = api.comparison_of(base, new, history)
    elif key and not new:
        noise = gate.noise_in(load_nights(history))
        comparison = compare_values(load_samples(base), key, listed(values), noise)
    else:
        raise refuse(Where("compare"), "name two runs, or else one run and a --key of its matrix")
    if as_json:
        print(json.dumps({**asdict(comparison), "failed": comparison.failed}, indent=1))
    elif markdown:
        print(verdict.as_markdown(comparison), end="")
    else:
        print(*verdict.lines(comparison), sep="\n")
        annotate(comparison)
    api.require_overlap(comparison, base, new or base)
    return EXIT_FAILED if comparison.failed else 0


def listed(options: Sequence[str]) -> list[str]:
    """Commas part the values, unless the option is given once for each."""
    parts = options[0].split(",") if len(options) == 1 else options
    return [part.strip() for part in parts if part.strip()]


def annotate(comparison: Comparison) -> None:
    failing = (*comparison.regressions, *comparison.newly_failed, *comparison.lost)
    for entry in failing if actions.in_actions() else ():
        print(actions.annotation("error", "regression", one_line(str(entry))))


def accept(path: Path, reason: str) -> None:
    if unmeasured := accepting.accept(path, reason):
        progress.say(f"{unmeasured} of its points are not ok; the next good night sets their level")
    print(one_line(f"{path.resolve().name} is now the baseline"))
