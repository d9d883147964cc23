"""Reading a point's records, for which GPUs are held."""

import json
import random
import sys

import pytest
from bench.timing import cost

READ = """
import pathlib, sys
from infersweep.runners.clients import aiperf_output
from infersweep.runners.clients.aiperf_live import Follower
from infersweep.runners.loads import FixedLoad
from infersweep.runners.pace import Pace
load = FixedLoad(isl=1024, osl=1024, range_ratio=1, requests_per_user=1, warmup_per_user=0)
(follower := Follower(pathlib.Path())).catch_up()
report = aiperf_output.read(follower, load, Pace(concurrency=512))
assert report.succeeded == int(sys.argv[1]) and 0.029 < report.metrics["p99.9_itl"] < 0.03
"""


@pytest.mark.parametrize("requests", [10_000, 100_000])
def bench_records(project, figure, requests):
    draw = random.Random(0)
    values = {"inter_chunk_latency": [round(draw.uniform(10, 30), 6) for _ in range(1023)]}
    values |= {"output_sequence_length": 1024, "time_to_first_token": 90, "request_latency": 2e4}
    metrics = {name: {"value": value} for name, value in values.items()}
    line = json.dumps({"metadata": {"benchmark_phase": "profiling"}, "metrics": metrics}) + "\n"
    records = project.folder / "profile_export.jsonl"
    with records.open("w") as file:
        file.writelines([line] * requests)
    summary = {"request_count": {"avg": requests}, "inter_chunk_latency": {"unit": "ms"}}
    project.write("profile_export_aiperf.json", json.dumps(summary))
    project.write("strain.jsonl", '{"time": 0, "judged": true}\n')
    spent = cost(project, sys.executable, "-c", READ, str(requests))
    records.unlink()
    figure(f"records of {requests:,} requests of 1,024 tokens", spent.seconds, "s")
    figure("  its memory", spent.megabytes, "MB")
