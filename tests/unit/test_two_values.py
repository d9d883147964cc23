"""Engines side by side in one recipe, and the comparison of two values."""

import json

import pytest

import infersweep
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import plan_sweep
from infersweep.orchestrator.reporting import verdict
from support.project import TINY
from support.runs import write_run

AGG = {"shape": "agg", "concurrency": [1, 4, 16]}
RECIPE = {"version": 1, "name": "r", "model": "a/b", "workloads": {"w": TINY}, "topologies": [AGG]}
OWN = {
    "vllm": {"image": "v:1", "args": {"max-num-seqs": 8}},
    "sglang": {"image": "s:1", "args": {"max-running-requests": 8}},
}
BY_MATRIX = RECIPE | {"matrix": {"engine": list(OWN)}}
BY_MATRIX["overrides"] = [{"when": {"engine": name}, **own} for name, own in OWN.items()]
BY_TOPOLOGY = RECIPE | {"topologies": [AGG | {"engine": x, **own} for x, own in OWN.items()]}
JOINTLY = RECIPE | {
    "matrix": {"engine, image, args": [[x, *own.values()] for x, own in OWN.items()]}
}
CLUSTER = {"backend": "local", "engine_python": {"vllm": "/v/python", "sglang": "/s/python"}}


def test_a_matrix_or_a_topology_sets_the_engine_with_its_image_flags_and_interpreter():
    plans = [infersweep.plan(each, cluster=CLUSTER) for each in (BY_MATRIX, BY_TOPOLOGY)]
    for plan in plans:
        assert [(job.engine, job.image, job.topology) for job in plan.jobs] == [
            ("vllm", "v:1", "agg tp1 engine=vllm"),
            ("sglang", "s:1", "agg tp1 engine=sglang"),
        ]
        flags = [job.server.processes[0].flags() for job in plan.jobs]
        assert ["--max-num-seqs" in each for each in flags] == [True, False]
        shown = plan.preview().render()
        assert shown.index("PATH=/v") < shown.index("PATH=/s")
        assert {finding.rule for finding in plan.findings} <= {"prefix-caching", "mutable-image"}
    assert [job.id for job in plans[0].jobs] == [job.id for job in plans[1].jobs]
    single = CLUSTER | {"engine_python": "/v/python"}
    alone = infersweep.plan(RECIPE | {"engine": "vllm", **OWN["vllm"]}, cluster=single)
    assert alone.jobs[0].id == plans[0].jobs[0].id


def test_another_engine_takes_its_own_router_and_leaves_the_recipes_release_and_command():
    pair = AGG | {"shape": "2agg"}
    keys = {"engine": "vllm", "router": "vllm", "engine_version": "0.3"}
    keys["topologies"] = [pair, pair | {"engine": "sglang", "router": "sglang", "dp": 2}]
    _, other = infersweep.plan(RECIPE | keys).jobs
    assert (other.router, "--attn-dp-size" in other.server.processes[0].argv) == ("sglang", True)
    keys = {"command": "serve", "topologies": [AGG, AGG | {"engine": "vllm"}]}
    assert [job.engine for job in infersweep.plan(RECIPE | keys).jobs] == ["command", "vllm"]


@pytest.mark.parametrize(
    ("keys", "cluster", "said"),
    [
        ({"overrides": [{"when": {"tp": 1}, "image": "a:1"}]}, {}, "only for a whole engine"),
        ({"topologies": [AGG | {"engine": "sglnag"}]}, {}, "did you mean `sglang`"),
        ({}, {"engine_python": {"vlm": "/v/python"}}, "did you mean `vllm`"),
        ({}, {"engine_python": ["a"]}, "expected one program"),
    ],
)
def test_a_slip_is_refused(keys, cluster, said):
    with pytest.raises(infersweep.InputError, match=said):
        infersweep.plan(RECIPE | {"engine": "vllm"} | keys, cluster=CLUSTER | cluster)


@pytest.mark.parametrize(
    ("key", "values", "for_each", "twins"),
    [
        ("model", ["a/b", "a/b-fp8"], None, 2),
        ("image", ["v:1", "v:2"], None, 2),
        ("engine", ["vllm", "sglang"], None, 2),
        ("args.quantization", [None, "fp8"], None, 2),
        ("roles.agg.args.kv_cache_dtype", ["auto", "fp8"], None, 2),
        ("args.max-num-seqs", [8, 16], None, 1),
        ("image", ["v:1", "v:2"], [], 1),
    ],
)
def test_a_key_that_can_change_answers_gets_a_twin_for_each_value(key, values, for_each, twins):
    keys = {"engine": "vllm", "matrix": {key: values, "env.X": ["a", "b"]}}
    keys["eval"] = {"tasks": ["gsm8k"], "for_each": for_each}
    assert [job.kind for job in infersweep.plan(RECIPE | keys).jobs].count("eval") == twins


def measured(project, recipe, is_new):
    """A step takes 10 ms and 1 ms for each user. The new side takes 0.5 ms for each."""

    def measure(job, point):
        step = 0.01 + point.concurrency * (0.0005 if is_new(job) else 0.001)
        return {"tput_per_gpu": point.concurrency / step, "median_intvty": 1 / step}

    sweep = plan_sweep(SweepOptions([recipe], {"backend": "local", "container": "podman"}))
    return write_run(project.folder / "runs", sweep.cluster, sweep.jobs, measure).path


NAMED = RECIPE | {"engine": "vllm", "matrix": {"env.X": ["a", "b"]}}
NAMED["topologies"] = [AGG | {"name": "old one"}, AGG | {"name": "new", "engine": "sglang"}]


@pytest.mark.parametrize(
    ("recipe", "key", "values", "pairs"),
    [
        (BY_MATRIX, "engine", (), 3),
        (BY_TOPOLOGY, "engine", (), 3),
        (BY_TOPOLOGY, "image", ("v:1", "s:1"), 3),
        (JOINTLY, "engine", (), 3),
        (JOINTLY, "engine, image, args", (), 3),
        (NAMED, "topology", ("old one", "new"), 6),
        (NAMED, "topology", ("old one env.X=a", "new env.X=b"), 3),
    ],
)
def test_two_values_give_the_ratio_at_each_pace_and_at_equal_speed(
    project, recipe, key, values, pairs
):
    run = measured(project, recipe, lambda job: job.engine == "sglang")
    found = infersweep.compare(run, key=key, values=values)
    assert (found.matched, found.failed) == (pairs, False)
    assert {(x.pace, round(x.ratio, 2)) for x in found.ratios} == {
        ("1", 1.05),
        ("4", 1.17),
        ("16", 1.44),
    }
    # At the same speed, the new side has twice the users.
    assert [x.ratio for x in found.at_equal_intvty] == pytest.approx([2] * 4)
    speeds = [x.intvty for x in found.at_equal_intvty]
    assert (min(speeds), max(speeds)) == pytest.approx((1 / 0.018, 1 / 0.011))


def test_topologies_with_no_pace_in_common_are_still_compared_at_equal_speed(project):
    topologies = [AGG | {"name": "a|b"}, AGG | {"name": "c", "concurrency": [2, 8], "tp": 2}]
    run = measured(
        project, RECIPE | {"engine": "vllm", "topologies": topologies}, lambda j: j.gpus > 1
    )
    page = verdict.as_markdown(infersweep.compare(run, key="topology"))
    assert page.startswith("### c against a\\|b, ")
    assert "c gives 2.00x the throughput per GPU of a\\|b (2.00x to 2.00x), from 71.43 to" in page


def test_a_flag_may_go_by_its_own_name_and_json_has_the_ratios(project):
    keys = {"engine": "vllm", "matrix": {"args.max-num-seqs": [8, 16]}}
    run = measured(project, RECIPE | keys, lambda job: job.topology.endswith("16"))
    found = json.loads(project.cli("compare", run, "--key", "max_num_seqs", "--json").stdout)
    assert found["sides"] == ["args.max-num-seqs=8", "args.max-num-seqs=16"]
    assert (len(found["ratios"]), len(found["at_equal_intvty"]), found["answers"]) == (3, 4, [])
