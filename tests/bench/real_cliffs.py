"""Holds the predictions of a cache's hits, and a search, to a grid on a real engine."""

import json
import statistics
from pathlib import Path

WEKA = Path(__file__).parents[3] / "shared/corpus/traces/weka"


def sessions(source, folder, part=1):
    """A workload of the sessions, with short answers, and prompts that are a `part` as long."""
    folder.mkdir(parents=True, exist_ok=True)
    for file in sorted(source.glob("*.json")):
        trace = json.loads(file.read_text())
        trace |= {"tool_tokens": 0, "system_tokens": 0}
        for request in trace["requests"]:
            request["in"] //= part
            request["hash_ids"] = request["hash_ids"][part - 1 :: part][: request["in"] // 64]
            request["out"] = max(2, min(request["out"], 512) // 8 // part)
        (folder / file.name).write_text(json.dumps(trace))
    return {"type": "replay", "trace": str(folder), "think_time": False}


def held_to(plan, grid):
    """Lines on each row of the grid and its prediction in `plan --json`, and on all together."""
    points = {point["id"]: (job, point) for job in plan["jobs"] for point in job["points"]}
    errors = []
    for row in grid:
        (job, point), seen = points[row["id"]], row["metrics"]
        predicted = point["predicted"]["cache_hit_rate"]
        errors.append(abs(predicted - seen["cache_hit_rate"]))
        yield (
            f"{seen['kv_cache_tokens']:,.0f} tokens "
            f"(predicted {job['fit']['agg']['kv_tokens']:,}), "
            f"{row['concurrency']} users: {seen['tput_per_gpu']:,.0f} tok/s, hits "
            f"{seen['cache_hit_rate']:.1%} (predicted {predicted:.1%})"
        )
    yield (
        f"{sum(error <= 0.05 for error in errors)} of {len(errors)} within 5 points; the median "
        f"error is {100 * statistics.median(errors):.1f}, and the largest {100 * max(errors):.1f}"
    )


def beside(grid, searched):
    for who, rows in (("the grid", grid), ("the search", searched)):
        (best,) = (row for row in rows if row["best"])
        yield (
            f"{who} measures {sum(row['attempts'] > 0 for row in rows)} points, and finds "
            f"{best['topology']} at {best['concurrency']}: {best['metrics']['tput_per_gpu']:,.0f}"
        )
