"""Rates and speeds as they are planned, judged, ranked and compared, with no process."""

import itertools
import random
import statistics
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from unit.test_foreign import SRT

import infersweep
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.reuse import find_reusable
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.results import Result
from infersweep.orchestrator.model.targets import parse_target
from infersweep.orchestrator.monitor.clients import commands as client_commands
from infersweep.orchestrator.recipe.cluster import LocalCluster
from infersweep.orchestrator.results.sources import load_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.search.skips import skipped
from infersweep.runners.drivers.open_loop import arrivals
from support import queues
from support.project import ROOT, TINY, plan, point_ids
from support.runs import write_run
from support.traffic import stamped

BASE = {"version": 1, "name": "p", "model": "a/b", "engine": "vllm", "workloads": {"w": TINY}}


def jobs_of(*topologies, options=None, **keys):
    recipe = BASE | {"topologies": [{"shape": "agg", **each} for each in topologies]} | keys
    return infersweep.plan(recipe, **(options or {})).jobs


def paces(jobs):
    return [str(point.pace) for job in jobs for point in job.points]


@given(
    st.integers(2, 300),
    st.floats(0.01, 1000),
    st.sampled_from([None, 0.01, 0.25, 1]),
    st.integers(),
)
def test_arrivals_are_in_order_and_at_the_rate(count, rate, burstiness, seed):
    due = arrivals(count, rate, burstiness, seed)
    assert (len(due), due) == (count, sorted(due))
    assert (count - 1) / due[-1] == pytest.approx(rate)


@pytest.mark.parametrize(("burstiness", "variation"), [(None, 0), (1, 1), (0.25, 2)])
def test_the_gaps_vary_as_their_kind_does(burstiness, variation):
    gaps = [b - a for a, b in itertools.pairwise(arrivals(20_000, 1, burstiness, 0))]
    assert statistics.stdev(gaps) == pytest.approx(variation, abs=0.06)


@pytest.mark.parametrize("burstiness", [None, 1, 0.25])
def test_120_percent_of_capacity_is_caught_early_and_80_never(burstiness):
    for seed in range(5):
        for share, expected in ((0.8, False), (1.2, True)):
            due = arrivals(round(480 * share), 8 * share, burstiness, seed)
            caught = queues.caught_at(due, queues.slots(due, 4, 0.5, 0, random.Random(seed)))
            assert (caught is not None, (caught or 1) < 0.5) == (expected, expected)


@pytest.mark.parametrize(("rate", "seconds", "within"), [(150, 0.4, 0.5), (5, 4, 3)])
def test_a_server_that_is_swamped_from_its_first_requests_is_caught(rate, seconds, within):
    due = arrivals(8 * rate, rate, 1, 0)
    assert queues.caught_at(due, queues.slots(due, 2, seconds, 0, random.Random(0))) < within


def test_long_answers_and_a_burst_after_a_lull_are_no_overload():
    due = arrivals(300, 3, 1, 0)
    assert queues.caught_at(due, queues.slots(due, 10**3, 40, 0.7, random.Random(0))) is None
    due = [*range(10), *[60.0] * 30, *range(90, 101)]
    assert queues.caught_at(due, queues.slots(due, 4, 0.5, 0, random.Random(0))) is None


def test_a_concurrency_keeps_its_released_id_and_seed_beside_a_rate():
    together = {"workloads": {"w": TINY | {"start": "together"}}}
    together["env"] = {"VLLM_SERVER_DEV_MODE": "1"}
    (job,) = jobs_of({"concurrency": 2}, options={"cluster": "h100"}, **together)
    command = client_commands.arguments(job, job.points[0], job.destination(""), "", Path(), Path())
    assert (job.points[0].id, "167266309" in command) == ("5e6799e0fc58ebc4", True)
    said = {"workloads": {"w": TINY | {"arrival": "poisson"}}}
    mixed = jobs_of({"concurrency": 2}, {"request_rate": 2}, **said)
    assert point_ids(mixed)[:1] == point_ids(jobs_of({"concurrency": 2}))
    assert (len(mixed), len(set(point_ids(mixed)))) == (1, 2)


@pytest.mark.parametrize("typed", ["0.5..2", "0.5, 1, 2", [2, 1.0, 0.5], ["0.5/s", "1..2"]])
def test_every_spelling_of_rates(typed):
    assert point_ids(jobs_of({"request_rate": typed})) == point_ids(
        jobs_of({"request_rate": [0.5, 1, 2]})
    )


def test_the_command_line_replaces_the_pace_but_not_a_traces_own(project):
    trace = {"type": "replay", "trace": str(project.write("t.jsonl", stamped(0, 1))), "speed": 2}
    keys = {"workloads": {"w": TINY, "t": trace}, "args": {"max-model-len": 999}}
    assert paces(jobs_of({"concurrency": 8}, options={"request_rate": [3]}, **keys)) == [
        "3 req/s",
        "2x speed",
    ]
    assert paces(jobs_of({"request_rate": 3}, options={"concurrency": 8}, **keys)) == [
        "8",
        "2x speed",
    ]


def test_the_twin_of_a_rate_is_launched_as_the_rate_is():
    overrides = [{"when": {"concurrency": {"above": 1}}, "args": {"x": 1}}]
    load, twin = jobs_of({"request_rate": 3}, eval={"tasks": "gsm8k"}, overrides=overrides)
    assert paces([twin]) == ["32"]
    assert "--x" not in (*load.server.processes[0].argv, *twin.server.processes[0].argv)


def test_srt_slurms_rate_is_a_rate_that_its_concurrencies_cap(project):
    source = project.write("r.yaml", SRT.replace("isl: 1024", "req_rate: 300, isl: 1024"))
    assert paces(plan(source)) == ["300 req/s up to 4 at once", "300 req/s up to 8 at once"]
    assert paces(plan(source, concurrency="2")) == ["300 req/s up to 2 at once"]
    project.cli("import", source, "--out", "out")
    assert "request_rate: 300" in (project.folder / "out/job.yaml").read_text()
    assert point_ids(plan(project.folder / "out/job.yaml")) == point_ids(plan(source))


WEKA = {"type": "replay", "trace": str(ROOT / "recipes/traces/demo")}


@pytest.mark.parametrize(
    ("topology", "load", "said"),
    [
        ({}, TINY, "`concurrency` is missing"),
        ({"concurrency": 1, "request_rate": 1}, TINY, "in place of `concurrency`"),
        ({"max_concurrency": 1}, TINY, "caps a `request_rate`"),
        ({"request_rate": 0}, TINY, "out of range"),
        ({"request_rate": "inf"}, TINY, "not a number"),
        ({"request_rate": 1000}, TINY | {"duration": "1d"}, "over the limit"),
        ({"request_rate": 1, "args": {"x": "${concurrency}"}}, TINY, "has no value here"),
        ({"request_rate": 1}, TINY | {"duration": 9, "requests": 9}, "both an end"),
        (
            {"request_rate": 1},
            TINY | {"arrival": "constant", "burstiness": 0.5},
            "`arrival: bursty`",
        ),
        ({"request_rate": 1}, TINY | {"goodput": {"tpot": 80}}, "write 80ms or 80s"),
        ({"request_rate": 1}, TINY | {"goodput": {}}, "has no limit"),
        ({"request_rate": 1}, WEKA, "only at a concurrency"),
        ({}, WEKA | {"pace": "timestamps"}, "only at a concurrency"),
    ],
)
def test_a_pace_that_cannot_be_kept_is_refused(topology, load, said):
    with pytest.raises(infersweep.InputError, match=said.replace("$", r"\$")):
        jobs_of(topology, workloads={"w": load})


@pytest.mark.parametrize(
    ("typed", "needed"),
    [
        ("slo_attainment>99%", 299),
        ("slo_attainment>=0.95", 59),
        ("p99_ttft<2s", 299),
        ("p99.9_e2el<9s", 2995),
        ("mean_ttft<1s", 1),
    ],
)
def test_how_many_requests_decide_a_target(typed, needed):
    assert parse_target(typed).requests_needed == needed


@pytest.mark.parametrize("typed", ["slo_attainment>99", "slo_attainment<99%", "p99_ttft<2%"])
def test_a_share_is_not_taken_for_a_time(typed):
    with pytest.raises(ValueError, match="share"):
        parse_target(typed)


def test_plan_warns_of_a_target_that_it_cannot_decide(project):
    recipe = BASE | {
        "topologies": [{"shape": "agg", "request_rate": [1, 5]}],
        "target": "slo_attainment>99%",
    }
    project.write("r.yaml", recipe)
    assert "give the workload a `goodput`" in project.cli("plan", "r.yaml", status=2).stderr
    limited = ("plan", "r.yaml", "--set", "workloads.w.goodput.ttft=2s")
    assert (
        "too few requests to decide `slo_attainment>99%`, which takes 299"
        in project.cli(*limited).stderr
    )
    assert "too few" not in project.cli(*limited, "--request-rate", "5").stderr


def test_an_overload_skips_only_higher_rates_and_takes_most_repeats():
    (job,) = jobs_of({"request_rate": [1, 2, 4]}, {"concurrency": 64}, repeats=3)
    at_two = [point for point in job.points if point.request_rate == 2]
    for overloaded, expected in ((1, set()), (2, {"4 req/s"})):
        results = {p.id: Result(p.id, overloaded=p.repeat < overloaded) for p in at_two}
        assert {str(p.pace) for p in job.points if p.id in skipped([job], results)} == expected


def finished(project, jobs, overloaded=(), latency=lambda job: 1):
    def measure(job, point):
        tokens = 100 * point.pace.level + latency(job) / 100
        return {
            "tput_per_gpu": tokens,
            "total_tput": tokens,
            "median_intvty": 9,
            "mean_e2el": latency(job),
        }

    run = write_run(project.folder / "runs", LocalCluster(), jobs, measure)
    for job, point in [(each, point) for each in jobs for point in each.points]:
        path = run.attempt(job.id, 1).result(point.id)
        storage.write(
            path, replace(storage.read(path, Result), overloaded=point.request_rate in overloaded)
        )
    return run


def test_an_overloaded_point_wins_nothing_and_fails_the_gate(project):
    jobs = jobs_of({"request_rate": [1, 2]}, target="median_intvty>5")
    before, after = finished(project, jobs), finished(project, jobs, overloaded=[2])
    assert [(r["status"], r["pareto"], r["best"]) for r in project.results()] == [
        ("ok", True, True),
        ("ok", False, False),
    ]
    assert "at 1 req/s" in project.cli("report", after.path, "--target", "median_intvty>5").stdout
    (lost,) = infersweep.compare(before.path, after.path).newly_failed
    assert lost.endswith("at 2 req/s: it is now overloaded")
    assert not infersweep.compare(after.path, after.path).failed
    exported = project.write("x.json", project.cli("results", "--format", "inferencex").stdout)
    assert gate.compare(load_rows(exported), load_rows(before.path)).matched == 1


def test_of_servers_that_keep_up_with_a_rate_the_quickest_is_best_unless_it_is_wrong(project):
    jobs = jobs_of({"request_rate": 2, "matrix": {"args.x": [1, 2]}}, eval={"tasks": "gsm8k"})
    run = finished(project, jobs, latency=lambda job: int(job.topology[-1]))

    def best():
        (row,) = (row for row in project.results() if row["best"])
        assert row["topology"] in project.cli("report", run.path, "--target", "mean_e2el<9s").stdout
        return row["matrix"]

    twin = jobs[-1]
    path = run.attempt(twin.id, 1).result(twin.points[0].id)
    storage.write(path, Result(twin.points[0].id, None, {"score": 1}))
    assert best() == {"args.x": 1}
    storage.write(path, Result(twin.points[0].id, Failure(Fault.ACCURACY, "too low")))
    assert best() == {"args.x": 2}


def test_a_point_is_not_reused_for_a_target_on_a_statistic_that_it_lacks(project):
    pinned = {"revision": "a" * 40}
    finished(project, jobs_of({"concurrency": 1}, args=pinned))
    for target, reused in (("mean_e2el<9s", 1), ("p95_e2el<9s", 0)):
        jobs = jobs_of({"concurrency": 1}, args=pinned, target=target)
        assert len(find_reusable(project.folder / "runs", LocalCluster(), jobs)) == reused
