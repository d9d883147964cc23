"""What the reader settles about InferenceX's rows."""

from collections import defaultdict
from statistics import median

import pytest

from infersweep.orchestrator.model.prices import parse_prices
from infersweep.orchestrator.results.points import on_all_gpus
from infersweep.orchestrator.results.sources import load_rows
from support.project import CORPUS, needs_corpus

pytestmark = needs_corpus


def published(name):
    return load_rows(CORPUS / f"results/{name}.json", parse_prices(3.6))


@pytest.mark.parametrize("name", ["benchmarks", "benchmarks-history"])
def test_each_count_of_gpus_fits_the_rows_own_figures(name):
    """By Little's law. Lengths are 0.9 of the nominal ones on average."""
    ratios = defaultdict(list)
    for row in published(name):
        total = row.concurrency * 0.9 * (row.isl + row.osl) / row.metrics["median_e2el"]
        ratios[row.topology].append(total / row.metrics["tput_per_gpu"] / row.gpus)
        assert f"({row.gpus} GPU" in row.topology
    assert {name for name, own in ratios.items() if not 0.55 < median(own) < 1.9} == set()


def test_output_throughput_and_its_cost_are_on_all_gpus():
    for row in (row for row in published("benchmarks") if "output_tput_per_gpu" in row.metrics):
        share = row.osl / (row.isl + row.osl)
        output = on_all_gpus(row, row.metrics)["output_tput_per_gpu"]
        assert output == pytest.approx(share * row.metrics["tput_per_gpu"], rel=0.05), row.key
        assert row.metrics["cost_per_million_output_tokens"] == pytest.approx(1000 / output)


def test_sizes_are_named_as_they_ran():
    scores = published("evaluations")
    assert (scores[0].framework, scores[0].topology) == ("vllm", "agg tp8 (8 GPUs)")
    assert max(row.gpus for row in scores if not row.size.disaggregated) == 8
    assert "2p1d tp8 ep8 / tp8 ep8 (24 GPUs)" in {r.topology.replace("dp", "tp") for r in scores}
    assert "disaggregated (36 GPUs)" in {row.topology for row in published("benchmarks")}
