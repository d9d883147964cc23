"""What a search learns of one server from another, and from the guess at them all."""

from dataclasses import replace

import pytest

from infersweep.orchestrator.history.backtest import backtests
from infersweep.orchestrator.model.search import Crew, Knowledge, Shortage, Speed, Trial
from infersweep.orchestrator.search.forecast import Forecast
from infersweep.orchestrator.search.policy import Policy
from support.models import LLAMA_70B, guess_for, saved
from support.project import needs_corpus
from support.searched_runs import OOM, Searched, recipe, usually
from support.searching import Model, Split, cases, search_of, search_of_splits, searched, true_best

SPLITS = [(1, 1), (1, 7), (1, 5), (1, 3), (2, 5), (1, 2), (2, 3), (3, 2), (2, 1), (3, 1), (5, 1)]


def with_crews(search, *crews):
    curves = (replace(c, crews={"agg": x}) for c, x in zip(search.curves, crews, strict=True))
    return replace(search, curves=tuple(curves))


@needs_corpus
def test_the_guess_makes_it_cheaper_on_published_sweeps(tmp_path):
    guesser, some = guess_for(tmp_path), list(cases("grids-2025-10"))[::3]
    found = [each for rows, target in some for each in backtests(rows, [target], (), guesser)]
    assert sum(each.share >= 0.98 for each in found) >= 0.97 * len(found)
    assert sum(x.gpu_hours for x in found) <= 0.34 * sum(x.grid_gpu_hours for x in found)


@pytest.mark.parametrize("wrong", [0.05, 1, 20])
def test_a_guess_that_is_far_off_is_corrected(wrong):
    servers = [Model(gpus, 0.03 / gpus**0.5, 0.0008 / gpus**0.8) for gpus in (1, 2, 4, 8)]
    crews = (Crew(speed=Speed(wrong * x.base, wrong * x.each, prompt=0)) for x in servers)
    search = with_crews(search_of(servers, "median_intvty>60"), *crews)
    (winner,) = searched(servers, search).winners
    assert winner.metrics["tput_per_gpu"] >= 0.98 * true_best(servers, search)


def test_the_capacity_that_is_reported_replaces_the_guess_for_all_such_workers():
    crew = Crew(kv_tokens=10_000, user_tokens=1000)
    curves = with_crews(search_of([Model()] * 3), crew, crew, replace(crew, kind="other")).curves
    told = [Trial(0, 8, {**Model().at(8), "kv_cache_tokens": 500_000})]
    forecast = Forecast(curves, (), told)
    gains = [forecast.futures(n, [16, 64]).predicted["tput_per_gpu"] for n in range(3)]
    assert [many > 1.3 * few for few, many in gains] == [True, True, False]


def sized(**keys):
    topology = {"shape": "agg", "concurrency": "1..256", "matrix": {"tp": [1, 2, 4, 8], **keys}}
    return recipe(topologies=[topology], command=["true", "--tp", "${tp}"], args={"kind": "fast"})


def test_a_server_that_ran_out_of_memory_rules_out_those_with_less(tmp_path):
    search = Searched(tmp_path, sized(**{"args.seed": [1, 2, 3]}), loads=lambda job: job.gpus == 8)
    rows = search.finish()
    started = [gpus for _, gpus in dict.fromkeys((job.id, job.gpus) for job, _ in search.measured)]
    assert started[:2] == [1, 8]
    assert (started.count(1), started.count(2), started.count(4)) == (1, 0, 3)
    assert [row.gpus for row in rows if row.best] == [8]
    reasons = {row.message.partition(";")[0] for row in rows if row.gpus == 2}
    assert reasons == {"not measured: a worker with no less memory, on 4 GPU(s), ran out of it"}


def test_running_out_under_load_rules_out_no_other_server(tmp_path):
    def measure(job, point):
        return OOM if point.concurrency > 40 else usually(job, point)

    rows = Searched(tmp_path, sized(), measure).finish()
    assert [row.concurrency for row in rows if row.best] in ([39], [40])
    assert not any("ran out of it" in (row.message or "") for row in rows)


@pytest.mark.parametrize(("of_the_share", "closed"), [(True, [0, 1]), (False, [1])])
def test_a_smaller_share_is_ruled_out_only_if_the_share_was_too_small(of_the_share, closed):
    crews = [*(Crew(share=share) for share in (0.5, 0.9, 0.95)), Crew(kind="fp8", share=0.5)]
    search = with_crews(search_of([Model()] * 4), *crews)
    known = Knowledge(shortages=(Shortage("1", "agg", of_the_share),))
    ceilings = Policy(search, known).standing.ceilings
    assert [n for n in range(4) if not ceilings[n].level] == closed


def test_it_never_starts_what_cannot_fit_and_says_why(tmp_path):
    keys = sized() | {"model": saved(tmp_path / "model", LLAMA_70B), "labels": {"hardware": "h100"}}
    keys |= {
        "engine": "vllm",
        "command": None,
        "args": {"kind": "fast", "enable-prefix-caching": False},
    }
    (program := tmp_path / "vllm").touch(0o755)
    search = Searched(tmp_path / "runs", keys, profile={"env": {"PATH": str(program.parent)}})
    rows = search.finish()
    assert 1 not in [job.gpus for job, _ in search.measured]
    (reason,) = {row.message for row in rows if row.gpus == 1}
    assert reason.startswith("not measured: agg tp1 cannot start: its weights take 131.4 GiB")
    assert any(row.best for row in rows)


@pytest.mark.parametrize("prompt", [0.02, 0.1, 0.5])
def test_other_splits_are_foretold_from_1p1d(prompt):
    splits = [Split(p, d, prompt) for p, d in ((1, 1), (1, 3), (2, 5), (3, 1))]
    trials = [Trial(0, users, splits[0].at(users)) for users in (1, 2, 4, 8, 16, 32, 64, 128)]
    forecast = Forecast(search_of_splits(splits).curves, (), trials)
    for number, split in enumerate(splits):
        predicted = forecast.futures(number, levels := [8, 32, 128]).predicted["tput_per_gpu"]
        assert list(predicted) == pytest.approx(
            [split.at(x)["tput_per_gpu"] for x in levels], rel=0.15
        )


def test_a_queue_at_the_decode_worker_is_not_laid_to_prefill():
    full = Split(1, 1, 0.05).at(16)
    trials = [Trial(0, users, full | {"decode_queue": users - 16}) for users in (64, 128)]
    curves = search_of_splits([Split(1, 1), Split(1, 3)]).curves
    (predicted,) = Forecast(curves, (), trials).futures(1, [200]).predicted["tput_per_gpu"]
    assert predicted == pytest.approx(3 / 2 * full["tput_per_gpu"], rel=0.1)


@pytest.mark.parametrize(("prompt", "limit"), [(0.02, 60), (0.1, 25), (0.6, 60)])
def test_it_measures_1p1d_first_and_picks_among_the_splits(prompt, limit):
    splits = [Split(*each, prompt) for each in SPLITS]
    course = searched(splits, search := search_of_splits(splits, f"median_intvty>{limit}"))
    assert course.starts[0].curve == 0
    assert len(course.starts) <= 5
    assert course.winners[0].metrics["tput_per_gpu"] >= 0.975 * true_best(splits, search)


def test_a_guess_at_the_cache_that_is_far_too_small_does_not_hold_it_back():
    crew = Crew(kv_tokens=4000, user_tokens=1000, speed=Speed(0.01, 0.0004, prompt=0))
    search = with_crews(search_of([Model()], "median_intvty>20"), crew)
    (winner,) = searched([Model()], search).winners
    assert winner.metrics["tput_per_gpu"] >= 0.98 * true_best([Model()], search)
