"""`backtest`: what the search would have spent on a full table."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

from infersweep.orchestrator.cli.plan_view import count
from infersweep.orchestrator.cli.reporting import targets_from, writing
from infersweep.orchestrator.history import entries
from infersweep.orchestrator.history.backtest import Backtest, backtests
from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.metrics import THROUGHPUT
from infersweep.orchestrator.model.search import TOLERANCE
from infersweep.orchestrator.runs.logs import one_line


def backtest(
    table: Path, typed: Sequence[str], priors: Sequence[Path], as_json: bool, out: Path | None
) -> None:
    if out and out.suffix.lower() not in (".png", ".svg"):
        raise refuse(Where("--out"), f"{out} is no picture; end it in .png or .svg")
    targets, rows = targets_from(typed), entries.read(table)
    for metric in (THROUGHPUT, *(target.metric for target in targets)):
        if not any(metric in row.metrics for row in rows):
            raise refuse(Where(str(table)), f"no row has `{metric}`; name another table or target")
    found = list(backtests(rows, targets, [row for path in priors for row in entries.read(path)]))
    if out:
        from infersweep.orchestrator.reporting import backtest_chart

        with writing(out):
            backtest_chart.write(out, found, rows, targets)
    spent, grid = sum(each.gpu_hours for each in found), sum(each.grid_gpu_hours for each in found)
    if as_json:
        totals = {"gpu_hours": spent, "grid_gpu_hours": grid}
        print(json.dumps({"groups": list(map(asdict, found)), **totals}, indent=1))
        return
    for each in found:
        print(one_line(f"{each.setting}: {_outcome(each)}"))
    answerable = [each for each in found if each.table_best is not None]
    close = sum((each.share or 0) >= 1 - TOLERANCE for each in answerable)
    print(
        f"{spent:,.1f} of {grid:,.1f} GPU-hours ({spent / grid:.0%}), and within {TOLERANCE:.0%} "
        f"of the best in {close} of {count(len(answerable), 'group')} with an answer"
    )


def _outcome(found: Backtest) -> str:
    if found.share:
        answer = f"row {found.best} has {found.share:.1%} of the best throughput"
    else:
        answer = "no row meets the target" if found.table_best is None else "it found no answer"
    cost = f"{found.gpu_hours:,.1f} of {found.grid_gpu_hours:,.1f} GPU-hours"
    points = f"{len(found.measured)} of {count(found.points, 'point')}"
    return f"{answer}, after {points} and {count(len(found.starts), 'start')}, for {cost}"
