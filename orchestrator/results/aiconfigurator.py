"""aiconfigurator's `pareto.csv`, read as rows. They are predictions, and fit only for a prior."""

import math
from collections.abc import Iterator
from pathlib import Path

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.metrics import INTERACTIVITY, THROUGHPUT
from infersweep.orchestrator.model.search import Size
from infersweep.orchestrator.results.inferencex import number_of
from infersweep.orchestrator.results.rows import Row
from infersweep.runners import csv_files
from infersweep.runners.json_files import BadJson

# The columns of every row, and those that give the size of each kind of row.
_COLUMNS = ("isl", "osl", "concurrency", "ttft", "tokens/s/gpu", "tokens/s/user", "num_total_gpus")
_AGGREGATED, _DISAGGREGATED = ("tp", "pp", "dp"), ("(d)tp", "(d)pp", "(d)dp", "(d)workers")


def read(path: Path) -> list[Row]:
    try:
        return list(_rows(path))
    except BadJson as error:
        raise refuse(Where(str(path), error.line), str(error)) from error
    except OSError as error:
        raise refuse(Where(str(path)), f"{error.strerror}; check the path") from error


def _rows(path: Path) -> Iterator[Row]:
    """Its throughput counts only output tokens, and its times are in milliseconds."""
    disaggregated = bool(csv_files.header(path, _DISAGGREGATED))
    columns = (*_COLUMNS, *(_DISAGGREGATED if disaggregated else _AGGREGATED))
    for number, (line, cells) in enumerate(csv_files.rows(path, columns)):
        figures = [_positive(path, line, *pair) for pair in zip(columns, cells, strict=True)]
        isl, osl, users, ttft, output, interactivity, gpus, tp, pp, dp, *workers = figures
        size = Size(
            round(gpus), round(sum(workers)) or 1, round(tp * pp * dp), round(dp), disaggregated
        )
        metrics = {THROUGHPUT: output * (isl + osl) / osl, INTERACTIVITY: interactivity}
        yield Row(
            run=path.name,
            number=number,
            model="",
            framework="aiconfigurator",
            topology=f"{size.workers} x {size.worker_gpus} of {size.gpus} GPU(s)",
            size=size,
            gpus=size.gpus,
            workload=f"{round(isl)}/{round(osl)}",
            isl=round(isl),
            osl=round(osl),
            concurrency=max(1, round(users)),
            metrics={**metrics, "median_ttft": ttft / 1000},
        )


def _positive(path: Path, line: int, column: str, cell: str) -> float:
    if not 0 < (number := number_of(cell.replace(",", "."))) < math.inf:
        raise BadJson(path, line, f"`{column}` is `{cell[:40]}`; write a number above zero")
    return number
