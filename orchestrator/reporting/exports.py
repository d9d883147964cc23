"""Rows as CSV, as Markdown and as InferenceX's result JSON."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import Any

from infersweep.orchestrator.planning.plan import Job, Point
from infersweep.orchestrator.runs.logs import one_line
from infersweep.orchestrator.runs.records import Manifest, Status
from infersweep.orchestrator.runs.results import Row, image_of

_COLUMNS = (
    *("id", "recipe", "kind", "shape", "topology", "workload", "concurrency", "repeat", "gpus"),
    *("status", "fault", "message", "attempts", "reused", "simulated", "pareto"),
)
# Heading, metric, scale and format.
LOAD_COLUMNS = (
    ("tok/s/GPU", "tput_per_gpu", 1, ",.1f"),
    ("tok/s/user", "median_intvty", 1, ",.1f"),
    ("TTFT ms", "median_ttft", 1000, ",.0f"),
)
EVAL_COLUMNS = (("score", "score", 1, ".3f"), ("stderr", "stderr", 1, ".3f"))
# A twin's metrics, and what InferenceX calls them.
TWIN_NAMES = {"score": "em_strict", "stderr": "em_strict_se", "samples": "n_eff"}
_FILTERS = {
    "exact_match,strict-match": "em_strict",
    "exact_match_stderr,strict-match": "em_strict_se",
    "exact_match,flexible-extract": "em_flexible",
    "exact_match_stderr,flexible-extract": "em_flexible_se",
}


def figures(row: Row, columns: Iterable[tuple[str, str, int, str]]) -> list[str]:
    return [
        format(row.metrics[m] * scale, spec) if m in row.metrics else ""
        for _, m, scale, spec in columns
    ]


def status_text(row: Row) -> str:
    return (row.fault or row.status) + (" (simulated)" if row.simulated and row.metrics else "")


def as_csv(rows: Sequence[Row]) -> str:
    metrics = sorted({name for row in rows for name in row.metrics})
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, (*_COLUMNS, *metrics, "notes", "spread")))
    for row in rows:
        planned, figures = (getattr(row, name) for name in _COLUMNS), map(row.metrics.get, metrics)
        writer.writerow(map(_inert, (*planned, *figures, " | ".join(row.notes), row.spread)))
    return text.getvalue()


def _inert(value: object) -> object:
    """A spreadsheet would run a cell that starts like a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.lstrip().startswith(tuple("=+-@"))
        else value
    )


def markdown_text(text: object) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$@#!:])", r"\\\1", one_line(str(text)))


def as_markdown(rows: Sequence[Row]) -> str:
    columns = (*LOAD_COLUMNS, *EVAL_COLUMNS[:1])
    head = (
        "recipe",
        "topology",
        "workload",
        "conc",
        *(c[0] for c in columns),
        "status",
        "Pareto",
        "remarks",
    )
    lines: list[Sequence[str]] = [head, ["---"] * len(head)]
    for row in rows:
        remarks = "; ".join(filter(None, (row.message, *row.notes, row.spread)))
        cells = (row.recipe, row.topology, row.workload, row.concurrency, *figures(row, columns))
        lines.append(
            list(map(markdown_text, (*cells, status_text(row), "yes" * row.pareto, remarks)))
        )
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def as_inferencex(manifest: Manifest, rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Only ok points, since the format has no status."""
    ok = {row.id: row for row in rows if row.status is Status.OK}
    points = ((job, point) for job in manifest.jobs for point in job.points if point.id in ok)
    return [inferencex_row(manifest, job, point, ok[point.id]) for job, point in points]


def inferencex_row(manifest: Manifest, job: Job, point: Point, row: Row) -> dict[str, Any]:
    labels, disaggregated = job.labels, "agg" not in job.pools
    engine = {"trtllm": "trt"}.get(job.engine or "", job.engine or "endpoint")
    found: dict[str, Any] = {
        "hardware": labels.get("hardware") or manifest.cluster.hardware,
        "framework": labels.get("framework")
        or (f"dynamo-{engine}" if job.router == "dynamo" else engine),
        "model": labels.get("model-prefix") or job.model,
        "precision": job.precision,
        "spec_method": labels.get("spec-decoding", "none"),
        "disagg": disaggregated,
        "is_multinode": disaggregated or job.nodes > 1,
    }
    for role in ("prefill", "decode"):
        pool = job.pools.get(role) or job.pools["agg"]
        sizes = pool.parallelism
        found |= {
            f"{role}_tp": sizes.tp * sizes.dp,
            f"{role}_ep": sizes.ep,
            f"{role}_dp_attention": sizes.dp > 1,
            f"{role}_num_workers": pool.workers if disaggregated or pool.workers > 1 else 0,
            f"num_{role}_gpu": pool.gpus,
        }
    metrics = dict(row.metrics)
    if "total_power_w" not in metrics:  # Earlier releases stored the total under this name.
        metrics.pop("avg_power_w", None)
    if point.load.type == "fixed":
        found |= {"isl": point.load.isl, "osl": point.load.osl}
    elif point.load.type == "eval":
        found["task"] = point.load.task
        metrics |= {theirs: metrics[ours] for ours, theirs in TWIN_NAMES.items() if ours in metrics}
        metrics |= {theirs: metrics[ours] for ours, theirs in _FILTERS.items() if ours in metrics}
    else:
        found |= {"isl": None, "osl": None, "workload": point.workload}
        metrics = _as_agentic(metrics, job.gpus)
    image = image_of(job, manifest.cluster)
    date = datetime.fromtimestamp(manifest.created, UTC).date().isoformat()
    found |= {"conc": point.concurrency, "image": image, "metrics": metrics, "date": date}
    ours = {"simulated": row.simulated, "repeat": row.repeat, "notes": list(row.notes)}
    return found | {name: value for name, value in ours.items() if value}


def _as_agentic(metrics: dict[str, float], gpus: int) -> dict[str, float]:
    """For a replay, InferenceX divides both directions by all GPUs, and its ITL is its TPOT."""
    found = {name: value for name, value in metrics.items() if not name.endswith("_itl")}
    for name, value in metrics.items():
        if name.endswith("_tpot"):
            found[name.replace("_tpot", "_itl")] = value
        elif name in ("input_tput", "output_tput"):
            found[f"{name}_per_gpu"] = value / gpus
    return found
