"""The recipe that `init` proposes."""

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

import infersweep
from support.models import LLAMA_70B, MOE, QWEN_8B, proposed, saved, winners
from support.project import SHARING_TRACE, needs_corpus

LOAD = {"isl": 1024, "osl": 256}
BLOCKS = {"quantization_config": {"quant_method": "fp8", "weight_block_size": [128, 128]}}


def plan_of(folder, keys, cluster="h100", **options):
    text = infersweep.init(saved(folder / "model", keys), cluster=cluster, **options)
    (path := folder / "sweep.yaml").write_text(text)
    return infersweep.plan(path, cluster=cluster)


def test_the_command_prints_a_short_recipe_that_can_be_saved_anywhere(project):
    saved(project.folder / "my model: #1", LLAMA_70B)
    load = ("--isl", 1024, "--osl", 256, "--target", "median_intvty>40", "--image", "a/b:1")
    text = project.cli("init", "my model: #1", "--cluster", "h100", "--gpus", 8, *load).stdout
    recipe, plan = (
        yaml.safe_load(text),
        infersweep.plan(project.write("a/b.yaml", text), cluster="h100"),
    )
    assert (recipe["search"], recipe["router"], recipe["image"]) == ("best", "vllm", "a/b:1")
    assert (plan.findings, len(text.splitlines()) < 25) == ([], True)
    assert "The least that fits is tp2, with 65.7 GiB" in text
    assert {"agg tp4", "agg tp8", "1p1d tp4 / tp4"} <= {job.topology for job in plan.jobs}


@settings(max_examples=12)
@given(
    st.sampled_from([QWEN_8B, LLAMA_70B, MOE | BLOCKS]),
    st.integers(4, 20),
    st.sampled_from(["vllm", "sglang", "trtllm"]),
    st.sampled_from([(), ["median_intvty>5000"], ["p99_ttft<300ms", "median_tpot<20ms"]]),
)
def test_all_that_it_proposes_fits_the_budget_and_can_start(
    tmp_path_factory, keys, gpus, engine, target
):
    plan = plan_of(
        tmp_path_factory.mktemp("x"), keys, "b200", gpus=gpus, engine=engine, target=target, **LOAD
    )
    assert plan.findings == []
    for job in plan.preview().to_dict()["jobs"]:
        assert (job["gpus"] <= gpus, job["blockers"], "cannot_start" in job) == (True, [], False)


def test_one_gpu_needs_no_router_and_a_model_with_experts_gets_all_three_forms(tmp_path):
    (job,) = plan_of(tmp_path, QWEN_8B, gpus=1, **LOAD).jobs
    assert (job.topology, job.router, job.points[-1].concurrency) == ("agg tp1", "none", 512)
    names = {
        job.topology
        for job in plan_of(tmp_path, MOE | BLOCKS, gpus=8, target="median_intvty>30", **LOAD).jobs
    }
    assert {"agg tp4", "agg tp4 ep4", "agg dp8 ep8"} <= names
    assert "agg tp8" not in names  # It would cut the blocks of an expert in two.


def test_a_trace_keeps_the_cache_on_and_is_cut_to_the_models_context(project):
    trace = project.write("t.jsonl", SHARING_TRACE)
    keys = QWEN_8B | {"max_position_embeddings": 3000}
    (job,) = plan_of(project.folder, keys, gpus=1, trace=trace).jobs
    assert (job.server.caches, job.server.processes[0].flags()["--max-model-len"]) == (True, "3000")
    with pytest.raises(infersweep.InputError, match="--trace: a request takes up to 2,819 tokens"):
        plan_of(project.folder, keys | {"max_position_embeddings": 2000}, gpus=1, trace=trace)


@pytest.mark.parametrize(
    ("keys", "options", "said"),
    [
        (LLAMA_70B, {"gpus": 1}, "do not fit on 1 GPU of h100; it takes 2"),
        (QWEN_8B, {"gpus": None}, "--gpus: give the most GPUs"),
        (QWEN_8B, {"isl": 50_000}, "the model has 40,960; shorten it"),
        (QWEN_8B, {"osl": None}, "--isl 1024 --osl 256, or a --trace"),
        (QWEN_8B, {"trace": "t.jsonl"}, "leave out --isl and --osl"),
        (QWEN_8B, {"trace": "t.jsonl", "isl": None, "osl": None}, "there is no .*t.jsonl"),
        (QWEN_8B, {"target": "ttft<1s"}, "--target: `ttft` is no latency"),
        (QWEN_8B, {"engine": "vlm"}, "did you mean `vllm`"),
        (QWEN_8B, {"cluster": "slurm"}, "no known GPU; set the profile's `hardware`"),
        ({}, {}, "its config.json is out of reach"),
        ({"n_embd": 768}, {}, "write the recipe by hand"),
    ],
)
def test_what_it_cannot_propose_for_is_refused_with_the_fix(tmp_path, keys, options, said):
    with pytest.raises(infersweep.InputError, match=said):
        plan_of(tmp_path, keys, **{"gpus": 8, **LOAD, **options})


@needs_corpus
def test_it_holds_the_winners_of_published_grids(tmp_path):
    for winner, target, gpus in list(winners("grids-2025-10"))[::10]:
        offered = proposed(winner, target, gpus, tmp_path)
        assert any(x == winner.sizes and users >= winner.concurrency for x, users in offered)
