"""`backtest`, and the priors that it shares with `run`."""

import json
import random
from dataclasses import replace

import pytest

from infersweep.orchestrator.history.backtest import Grid, backtests
from infersweep.orchestrator.history.priors import hinted
from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.model.search import Search
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.results.sources import load_table
from support.project import needs_corpus
from support.searching import Model, cases, noisy

TARGET = parse_target("median_intvty>60")
ESTIMATES = (
    ",model,isl,osl,concurrency,ttft,tpot,tokens/s/gpu,tokens/s/user,num_total_gpus,tp,pp,dp\n"
    "0,M,1024,256,16,250.0,12.5,600.0,80.0,2,2,1,1\n"
)


def row(tp, users, **more):
    sizes = {"decode_tp": tp, "decode_ep": 1, "decode_dp_attention": False, "num_decode_gpu": tp}
    metrics = Model(tp, 0.02 / tp**0.4, 0.0004 / tp**0.6).at(users)
    return {
        **{"model": "m", "hardware": "h100", "framework": "vllm", "isl": 1024, "osl": 256},
        **{"disagg": False, "prefill_num_workers": 0, "decode_num_workers": 0, **sizes},
        **{"conc": users, "metrics": metrics, **more},
    }


def grid(**more):
    return [row(tp, users, **more) for tp in (1, 2, 4, 8) for users in (4, 8, 16, 32, 64)]


def read(project, rows):
    return load_table(project.write("table.json", json.dumps(rows)))


def test_each_group_has_its_rows_its_starts_and_its_answer(project):
    twin = {**row(1, 4), "task": "gsm8k", "metrics": {"score": 1}}
    table = [twin, *grid(), *grid(hardware="b200")]
    project.write("table.json", json.dumps(table))
    command = ("backtest", "table.json", "--target", "median_intvty>60")
    first, second = json.loads(project.cli(*command, "--json").stdout)["groups"]
    meeting = [n for n in range(1, 21) if TARGET.met_by(table[n]["metrics"])]
    assert first["best"] == max(meeting, key=lambda n: table[n]["metrics"]["tput_per_gpu"])
    assert second["measured"] == [number + 20 for number in first["measured"]]
    sizes = [None, *(table[number]["decode_tp"] for number in first["measured"])]
    changes = [n for n, a, b in zip(first["measured"], sizes, sizes[1:], strict=False) if a != b]
    assert first["starts"] == changes
    assert 0 < first["gpu_hours"] < first["grid_gpu_hours"]
    assert (
        "within 2% of the best in 2 of 2 groups" in project.cli(*command, "--out", "a.svg").stdout
    )
    assert (project.folder / "a.svg").read_text().count("<!-- spared -->") == 2
    assert (
        "no row has `p90_itl`" in project.cli(*command, "--target", "p90_itl<1s", status=2).stderr
    )


@pytest.mark.parametrize("seed", range(5))
def test_rows_that_were_not_paid_for_change_nothing(project, seed):
    draw = random.Random(seed)
    rows = [replace(each, metrics=noisy(each.metrics, 0.1, draw)) for each in read(project, grid())]
    (seen,) = backtests(rows, [TARGET])
    others = [
        each
        if each.number in seen.measured
        else replace(each, metrics=noisy(each.metrics, 2, draw))
        for each in rows
    ]
    (again,) = backtests(others, [TARGET])
    assert (again.measured, again.starts, again.best) == (seen.measured, seen.starts, seen.best)


def test_an_impossible_target_has_no_answer(project):
    (found,) = backtests(read(project, grid()), [parse_target("median_intvty>900")])
    assert (found.best, found.table_best) == (None, None)


def hints_from(project, prior):
    table = Grid(read(project, grid()))
    search, used = hinted(Search(curves=table.curves), table.examples, prior)
    return [curve.hints for curve in search.curves], list(map(str, used))


def test_a_prior_is_taken_from_the_most_similar_setting_of_the_same_load(project):
    prior = read(project, [*grid(hardware="b200"), *grid(isl=8192), *grid()[:5], *grid(model="n")])
    hints, used = hints_from(project, prior)
    assert (list(map(len, hints)), used) == ([5, 0, 0, 0], ["m, h100 vllm, 1024/256"])


@pytest.mark.parametrize(
    "text", [ESTIMATES, "\ufeff" + ESTIMATES.replace(",", ";").replace(".", ",")]
)
def test_aiconfigurator_counts_output_tokens_and_milliseconds(project, text):
    hints, _ = hints_from(project, load_table(project.write("pareto.csv", text)))
    assert [(h.level, h.metrics) for h in hints[1]] == [
        (16, {"tput_per_gpu": 3000, "median_intvty": 80})
    ]


def test_aiconfigurator_s_disaggregated_rows(project):
    text = ESTIMATES.replace("tp,pp,dp", "(d)tp,(d)pp,(d)dp,(d)workers").replace(
        "2,2,1,1", "28,1,1,8,3"
    )
    (entry,) = load_table(project.write("pareto.csv", text))
    assert tuple(vars(entry.size).values()) == (28, 3, 8, 8, True)
    assert entry.metrics["median_ttft"] == 0.25


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ESTIMATES.replace("80.0", "n/a"), r"pareto.csv:2: `tokens/s/user` is `n/a`"),
        ("a,b\n1,2\n", "pareto.csv:1: no line names the columns isl"),
    ],
)
def test_a_bad_estimate_is_refused(project, text, message):
    with pytest.raises(InputError, match=message):
        load_table(project.write("pareto.csv", text))


@needs_corpus
@pytest.mark.parametrize(
    ("name", "most"), [("grids-2025-10", 0.42), ("grids-disagg-2026-04", 0.58)]
)
def test_on_published_sweeps_it_is_right_for_a_part_of_the_cost(name, most):
    found = [each for rows, target in list(cases(name))[::3] for each in backtests(rows, [target])]
    assert sum(each.share >= 0.98 for each in found) >= 0.97 * len(found)
    assert sum(x.gpu_hours for x in found) <= most * sum(x.grid_gpu_hours for x in found)
