"""InferenceX's result JSON: reading its rows, and saying a job's sizes in its terms."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from infersweep.orchestrator.inputs.errors import Where, refuse
from infersweep.orchestrator.model.plan import Job

# A twin's metrics, and what InferenceX calls them.
TWIN_NAMES = {"score": "em_strict", "stderr": "em_strict_se", "samples": "n_eff"}


def read(path: Path) -> list[Any]:
    try:
        rows = json.loads(path.read_bytes())
    except OSError as error:
        message = f"{error.strerror}; name a run's folder or a JSON file"
        raise refuse(Where(str(path)), message) from error
    except (ValueError, RecursionError) as error:
        message = "not valid JSON; name a run's folder, or InferenceX's results"
        raise refuse(Where(str(path), getattr(error, "lineno", 1)), message) from error
    if not rows or not isinstance(rows, list):
        raise refuse(Where(str(path), 1), "holds no rows; give a list of InferenceX's results")
    return rows


def size_fields(job: Job) -> dict[str, Any]:
    disaggregated = "agg" not in job.pools
    found: dict[str, Any] = {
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
    return found


def output_per_gpu(row: Mapping[str, Any]) -> float | None:
    """Divided by all GPUs. Under fixed load, a disaggregated row's own is by those that decode."""
    own = row["metrics"].get("output_tput_per_gpu")
    if not (own and row["disagg"] and row.get("isl")):
        return float(own) if own else None
    return float(own * row["num_decode_gpu"] / (row["num_decode_gpu"] + row["num_prefill_gpu"]))


def size_text(row: Mapping[str, Any]) -> str:
    """Such as `1p3d tp4 / dp8 ep8 (28 GPUs)`."""

    def sizes(role: str) -> str:
        kind = "dp" if row[f"{role}_dp_attention"] else "tp"
        experts = f" ep{row[f'{role}_ep']}" if row[f"{role}_ep"] > 1 else ""
        return f"{kind}{row[f'{role}_tp']}{experts}"

    prefill, decode = row["prefill_num_workers"], row["decode_num_workers"]
    gpus = row["num_decode_gpu"]
    if row["disagg"]:
        gpus += row["num_prefill_gpu"]
        text = f"{prefill}p{decode}d {sizes('prefill')} / {sizes('decode')}"
    else:
        text = f"{max(prefill, decode) if prefill > 1 else ''}agg {sizes('decode')}"
    return f"{text} ({gpus} GPU{'s' * (gpus != 1)})"
