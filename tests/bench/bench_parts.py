"""How well a part of a load tells the whole, and what the rules that end a point make of that."""

import itertools
import statistics
from functools import partial

import pytest

from infersweep.orchestrator.model.targets import Target
from infersweep.orchestrator.search.sizing import Sizer
from infersweep.runners.clients.aiperf import RECORDS
from infersweep.runners.clients.aiperf_live import Follower
from support import engines, sites
from support.engines import VLLM

PRECISIONS = (0.05, 0.1)
FIGURES = ("median_intvty", "tput_per_gpu", "median_ttft")


def workloads(isl, osl):
    usual = {"type": "fixed", "isl": isl, "osl": osl}
    varied = {**usual, "range_ratio": 0.8}
    return {"even": usual, "varied": varied, "long": {**varied, "requests_per_user": 60}}


class Recorded:
    """A whole point, and its requests in the order in which they ended."""

    def __init__(self, project, row):
        self.row, self.users, self.metrics = row, row["concurrency"], row["metrics"]
        timings = Follower(project.latest / row["artifacts"] / RECORDS).news()
        self.ended = sorted(timings, key=lambda each: each.end)
        self.measured = sorted((t for t in timings if not t.is_warmup), key=lambda t: t.start)

    def sizer(self, *targets):
        return Sizer(self.users, self.row["gpus"], len(self.measured), targets, {}, even=True)

    def error(self, timings, name):
        """Of a load that had only these requests."""
        figures = self.sizer(Target("median_ttft", True, 1)).figures(timings)
        return figures[name] / self.metrics[name] - 1

    def ends_at(self, is_over):
        """The requests that have ended when a rule first says so, or all."""
        counts = range(1, len(self.ended), max(1, self.users // 4))
        return self.ended[: next((n for n in counts if is_over(self.ended[:n])), None)]

    def time_of(self, timings):
        start = min(each.start for each in self.ended)
        return (timings[-1].end - start) / (self.ended[-1].end - start)


def report(project, figure, name):
    rows = [row for row in project.run() if "median_intvty" in row["metrics"]]
    usual = [Recorded(project, row) for row in rows if row["workload"] != "long"]
    long = [Recorded(project, row) for row in rows if row["workload"] == "long"]
    figure(f"{name}: points of ten requests for each user", len(usual), "")
    parts = {
        "the first warm-up round": lambda p: sorted(p.ended, key=lambda t: t.start)[: p.users],
        "the first round": lambda p: p.measured[: p.users],
        "the first 3 rounds": lambda p: p.measured[: 3 * p.users],
    }
    for part, of in parts.items():
        for metric in FIGURES:
            low, *_, high = errors = sorted(100 * p.error(of(p), metric) for p in usual)
            span = f"  {part}: {metric}, from {low:+.0f} to {high:+.0f}%, and in the median"
            figure(span, statistics.median(errors), "%")
    for factor in (0.999, 1.1, 1.5):
        times = []
        for point in usual:
            limit = Target("median_intvty", False, factor * point.metrics["median_intvty"])
            times.append(point.time_of(point.ends_at(point.sizer(limit).hopeless)))
        figure(
            f"  with a target of {factor:g} times their pace, stopped",
            sum(x < 1 for x in times),
            "",
        )
        figure("    after, in the mean", 100 * statistics.fmean(times), "%")
    for point, precision in itertools.product(long, PRECISIONS):
        ended = point.ends_at(partial(point.sizer().is_precise, precision=precision))
        sent = point.measured[: sum(not t.is_warmup for t in ended) + point.users]
        off = ", ".join(f"{metric} {point.error(sent, metric):+.1%}" for metric in FIGURES[:2])
        title = f"  {precision:.0%} precision at {point.users} ({off}), of 60 rounds"
        figure(title, len(sent) / point.users, "")


def bench_parts_on_vllm(project, figure):
    loads = workloads(128, 32)
    topologies = [
        {"shape": "agg", "concurrency": "1..32", "workloads": ["even", "varied"]},
        {"shape": "agg", "concurrency": [2, 4, 8], "workloads": ["long"]},
    ]
    engines.recipe(sites.Local(project), VLLM, {}, workloads=loads, topologies=topologies)
    project.options.append("--no-check")
    report(project, figure, "vLLM")


@pytest.mark.on("local")
def bench_parts_on_the_mocker(project, site, smol, figure):
    site.configure(models=smol, max_jobs=1)
    topologies = [
        {"shape": shape, "concurrency": users, "workloads": names}
        for shape in ("agg", "1p3d")
        for users, names in (([2, 8, 32], ["even", "varied"]), (8, ["long"]))
    ]
    loads = {"short": None, "agent": None, **workloads(256, 32)}
    keys = {"args": {"speedup-ratio": 0.25}, "workloads": loads, "topologies": topologies}
    project.write("recipe.yaml", {"extends": "mocker-disagg", "eval": None, **keys})
    report(project, figure, "the mocker")
