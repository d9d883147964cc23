"""The acceptance of speculative decoding: from the engines' counters, and into a table."""

import pytest
import yaml

import infersweep
from infersweep.orchestrator.control import acceptance
from infersweep.orchestrator.monitor.judging import evidence
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import plan_sweep
from infersweep.runners.engines import speculation
from infersweep.runners.server import counters
from support.project import TINY
from support.runs import write_run
from support.traffic import lines


def vllm(steps, accepted, written=None):
    counts = {"drafts": steps, "draft_tokens": 3 * steps, "accepted_tokens": accepted}
    page = [f'vllm:spec_decode_num_{name}_total{{engine="0"}} {n}' for name, n in counts.items()]
    return "\n".join([*page, f"vllm:generation_tokens_total {written or steps + accepted}"])


def sglang(steps, accepted):
    """Both ranks of the worker count the same steps."""
    return "\n".join(
        f'sglang:realtime_spec_verify_calls_total{{tp_rank="{rank}"}} {steps}\n'
        f'sglang:realtime_tokens_total{{tp_rank="{rank}",mode="decode"}} {steps + accepted}\n'
        f'sglang:realtime_tokens_total{{tp_rank="{rank}",mode="prefill_compute"}} {9 * steps}\n'
        f'sglang:spec_num_draft_tokens{{tp_rank="{rank}"}} 4'
        for rank in (0, 1)
    )


def older_sglang(steps, accepted):
    counts = {"spec_verify_calls": steps, "num_requests": steps // 10}
    counts["generation_tokens"] = steps + accepted + steps // 10
    page = [f"sglang:{name}_total {count}" for name, count in counts.items()]
    return "\n".join([*page, "sglang:spec_accept_length 1.9", "sglang:spec_accept_rate 0.3"])


def gauges_alone(*_):
    ranks = ((0, 2.5, 0.5), (1, 2.5, 0.5), (2, 0, 0))
    line = 'sglang:spec_accept_length{{dp_rank="{0}"}} {1}\n'
    line += 'sglang:spec_accept_rate{{dp_rank="{0}"}} {2}'
    return "\n".join(line.format(*each) for each in ranks)


def weighed(before, after, pinned=None):
    readings = ({"agg": {"agg-0": counters.parse(page)}} for page in (before, after))
    return evidence.weigh(*readings, pinned)


@pytest.mark.parametrize("page", [vllm, sglang, older_sglang, gauges_alone])
def test_a_point_has_the_acceptance_of_its_own_steps(page):
    metrics = weighed(page(500, 0), page(1500, 1500)).metrics
    assert (metrics["acceptance_length"], metrics["acceptance_rate"]) == pytest.approx((2.5, 0.5))


@pytest.mark.parametrize(
    ("after", "said"),
    [
        (vllm(1000, 1450), None),
        (vllm(10, 11), None),
        (vllm(1000, 0), "counters give 1.00"),
        (vllm(1000, 2200), "counters give 3.20"),
        (vllm(0, 0, written=900), "counters give 1.00"),
        (vllm(100, 150, written=9000), "only 3% of the tokens"),
    ],
)
def test_a_synthetic_length_must_be_met(after, said):
    failure = weighed(vllm(0, 0), after, pinned=2.5).failure
    assert said in failure.message if said else not failure


CONFIG = {"method": "eagle", "model": "d", "num_speculative_tokens": 3}
RECIPE = {"version": 1, "name": "r", "model": "a/b", "engine": "vllm", "thinking": True}
RECIPE |= {"workloads": {"w": TINY}, "topologies": [{"shape": "agg", "concurrency": "1..64"}]}
RECIPE |= {"roles": {"agg": {"args": {"speculative-config": CONFIG}}}, "acceptance": {"length": 2}}
SGLANG = {"engine": "sglang", "roles": None}
SGLANG["args"] = {"speculative-algorithm": "EAGLE", "speculative-num-steps": 3}


@pytest.mark.parametrize("keys", [{}, SGLANG])
@pytest.mark.parametrize("kind", ["benchmark", "eval"])
def test_the_table_is_measured_with_real_drafts_and_fits_the_recipe(project, keys, kind):
    real = {
        "type": "prompts",
        "file": str(project.write("p.jsonl", lines({"prompt": "a"}))),
        "osl": 9,
    }
    recipe = RECIPE | keys | {"eval": {"tasks": ["gsm8k"], "min_score": 0.9}}
    recipe["workloads"] = {"w": TINY} | ({"real": real} if kind == "benchmark" else {})
    drafts = plan_sweep(SweepOptions([recipe])).drafts
    text = acceptance.recipe_for(drafts, acceptance.draft_lengths("1..3"), [True, False])
    sweep = plan_sweep(SweepOptions([str(project.write("made.yaml", text))]))
    assert [(job.kind, job.server.pinned_acceptance) for job in sweep.jobs] == [(kind, None)] * 6

    def measure(_, point):
        draft = sweep.draft_of(point)
        assert not point.load.body.get("ignore_eos")
        length = speculation.draft_length(draft.launch.workers[0].args)
        return {"acceptance_length": 1 + length / (2 + draft.file.recipe.thinking)}

    table = acceptance.table_of(write_run(project.folder, sweep.cluster, sweep.jobs, measure))
    assert (table.thinking_on, table.thinking_off[3]) == ({1: 1.33, 2: 1.67, 3: 2}, 2.5)
    pinned = infersweep.plan(recipe | yaml.safe_load(table.as_yaml()) | {"thinking": False})
    assert pinned.jobs[0].server.pinned_acceptance == 2.5


@pytest.mark.parametrize(
    ("keys", "said"), [({}, "takes real text"), ({"roles": None}, "speculates")]
)
def test_a_recipe_that_cannot_give_a_table_is_refused(project, keys, said):
    with pytest.raises(infersweep.InputError, match=said):
        infersweep.plan(RECIPE | keys, runs=project.folder).acceptance()
