"""What a model takes on its GPUs, and what is refused for that."""

import json
import re
import socket
import threading
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save, save_file

import infersweep
from infersweep.orchestrator.planning.fitting import sizer as sizing
from infersweep.orchestrator.planning.fitting.sizer import Sizer
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import outline_sweep
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.results.sources import load_table
from infersweep.orchestrator.sizing.fit import Fit
from infersweep.orchestrator.sizing.hardware import GIB, GPU_TYPES, gpu_type
from infersweep.orchestrator.sizing.weights import Checkpoint
from infersweep.runners.engines import ENGINES
from infersweep.runners.launch import Parallelism
from infersweep.runners.model_files import ModelFiles, in_folder
from infersweep.runners.server import counters
from support import hub
from support.launches import INFERENCEX
from support.models import LLAMA_70B, MODELS, MOE, QWEN_8B, config, guess_for, saved
from support.project import CORPUS, needs_corpus

H100 = {"backend": "slurm", "hardware": "h100", "gpus_per_node": 8}
OFF = {"enable-prefix-caching": False}


def fit_of(keys, engine="vllm", args=(), gpu="h100", context=1152, **sizes):
    use = ENGINES[engine].memory(dict(args))
    return Fit(Checkpoint(ModelFiles(keys)), GPU_TYPES[gpu], Parallelism(**sizes), use, context)


def planned(model, topologies=({"tp": 1},), cluster=H100, isl=1024, **keys):
    recipe = {
        **{"version": 1, "name": "r", "model": model, "engine": "vllm", "args": OFF},
        "workloads": {"w": {"type": "fixed", "isl": isl, "osl": 128}},
        "topologies": [{"shape": "agg", "concurrency": 1, **each} for each in topologies],
    }
    return infersweep.plan(recipe | keys, cluster=cluster)


def fits(plan):
    return [job.get("fit") for job in plan.preview().to_dict()["jobs"]]


def refusals(plan):
    return [finding.message for finding in plan.findings if finding.rule == "model-fit"]


@pytest.mark.parametrize(
    ("keys", "args", "weights", "tokens"),
    [
        (QWEN_8B, {}, 13.7, 426_096),
        (QWEN_8B, {"max-num-batched-tokens": 16384}, 13.7, 417_536),
        (QWEN_8B, {"max-num-batched-tokens": 16384, "kv-cache-dtype": "fp8"}, 13.7, 835_088),
        (
            config("qwen3", 1024, 3072, 28, 16, 8, 49152, tie_word_embeddings=True),
            {},
            0.92,
            668_576,
        ),
    ],
)
def test_it_has_the_figures_that_vllm_gave_on_an_h100(keys, args, weights, tokens):
    fit = fit_of(keys, args=args)
    assert (fit.weights_gib, fit.kv_tokens) == pytest.approx((weights, tokens), rel=0.02)


@pytest.mark.parametrize(
    ("keys", "weights", "tokens"),
    [
        (config("qwen3", 5120, 25600, 64, 64, 8, 151936), 61.03, 269_680),
        (
            MOE
            | {
                "hidden_size": 2048,
                "num_hidden_layers": 48,
                "num_attention_heads": 32,
                "moe_intermediate_size": 768,
            },
            56.88,
            751_856,
        ),
    ],
)
def test_it_has_those_of_larger_models_on_an_h200(keys, weights, tokens):
    fit = fit_of(keys, gpu="h200")
    assert (fit.weights_gib, fit.kv_tokens) == pytest.approx((weights, tokens), rel=0.005)


@needs_corpus
@pytest.mark.parametrize(
    ("name", "billions", "gigabytes"),
    [
        ("Qwen--Qwen3-32B-FP8", 32.8, 34.3),
        ("Qwen--Qwen3.5-397B-A17B", 397, 794),
        ("deepseek-ai--DeepSeek-R1", 671, 673),
        ("deepseek-ai--DeepSeek-V4-Flash", 284, 164),
        ("mistralai--Mixtral-8x7B-v0.1", 46.7, 93.4),
        ("nvidia--DeepSeek-V3.1-NVFP4", 671, 386),
        ("openai--gpt-oss-120b", 116.8, 65.2),
    ],
)
def test_real_models_have_their_known_sizes(name, billions, gigabytes):
    model = Checkpoint(in_folder(MODELS / name))
    counted = sum(n for _, n in model.architecture.tensors()), model.bytes_by_part(2, None).total()
    assert counted == pytest.approx((1e9 * billions, 1e9 * gigabytes), rel=0.01)


@needs_corpus
def test_every_config_is_sized_or_says_what_is_unknown():
    unknown = {}
    for folder in MODELS.glob("*--*"):
        fit = replace(fit_of({}, gpu="b200", tp=8), model=Checkpoint(in_folder(folder)))
        assert fit.weights_gib > 0
        assert (fit.kv_tokens is None) == bool(fit.unknown)
        unknown[folder.name] = fit.unknown
    assert (len(unknown), sum(map(bool, unknown.values()))) == (37, 14)
    assert unknown["Qwen--Qwen3.5-27B"] == "the cache of linear attention is unknown"


def test_tp_splits_a_cache_only_as_far_as_its_heads_and_a_window_bounds_it():
    assert [fit_of(MOE, tp=tp).token_bytes for tp in (2, 4, 8)] == [94 * 1024, 94 * 512, 94 * 512]
    latent = MOE | {"kv_lora_rank": 512, "qk_rope_head_dim": 64}
    assert {fit_of(latent, tp=tp).token_bytes for tp in (1, 8)} == {94 * 576 * 2}
    assert (
        fit_of(latent, gpu="h200", dp=8).kv_tokens > 4 * fit_of(latent, gpu="h200", tp=8).kv_tokens
    )
    sliding = QWEN_8B | {"sliding_window": 128, "sliding_window_pattern": 2}
    assert fit_of(sliding, context=1280).token_bytes == pytest.approx(0.55 * 36 * 4096)
    assert fit_of(sliding | {"use_sliding_window": False}).token_bytes == 36 * 4096


@given(
    st.sampled_from([LLAMA_70B, MOE]),
    st.sampled_from(["vllm", "sglang", "trtllm"]),
    st.integers(0, 4),
)
def test_more_gpus_never_fit_less_and_what_has_a_cache_is_not_refused(keys, engine, doublings):
    fewer, more = (fit_of(keys, engine, tp=2**n) for n in (doublings, doublings + 1))
    assert more.weights_gib < fewer.weights_gib <= 2 * more.weights_gib + 1e-6
    assert fewer.obstacle or not more.obstacle
    assert not fewer.obstacle or fewer.kv_tokens < fewer.context


@given(
    st.dictionaries(
        st.sampled_from(
            [*MOE, "layer_types", "quantization_config", "text_config", "kv_lora_rank"]
        ),
        st.sampled_from([None, 0, -1, "8", [], [0], {}, 1.5, True]),
    )
)
def test_a_config_with_odd_values_is_sized_as_far_as_it_can_be(odd):
    fit = fit_of(MOE | odd)
    assert fit.unknown or fit.kv_tokens >= 0
    assert fit.obstacle is None or fit.weights_gib > 70


@pytest.mark.parametrize(
    ("hardware", "name"),
    [
        ("NVIDIA H100 80GB HBM3", "h100"),
        ("NVIDIA H100 NVL", "h100 nvl"),
        ("slurm gpu:GB200", "gb200"),
        ("b200_sxm", "b200"),
        ("NVIDIA A100-SXM4-40GB", "a100 40gb"),
        ("NVIDIA GH200 480GB", None),
        ("NVIDIA H100, NVIDIA H200", None),
        ("cpu", None),
    ],
)
def test_a_gpu_is_known_by_the_words_of_its_name(hardware, name):
    assert gpu_type(hardware, {}) == GPU_TYPES.get(name)


def test_a_profile_adds_a_gpu_and_with_none_only_the_weights_are_known(tmp_path):
    model, sheet = saved(tmp_path, QWEN_8B), {"memory_gib": 12, "bandwidth_tbs": 1, "tflops": 100}
    assert fits(planned(model, cluster=H100 | {"hardware": "x1"})) == [
        {"agg": {"weights_gib": pytest.approx(13.7, rel=0.01)}}
    ]
    for name in ("x1", "h100"):
        (said,) = refusals(
            planned(model, cluster=H100 | {"hardware": name, "gpu_types": {name: sheet}})
        )
        assert "13.7 GiB on each GPU, and it may use 11.2" in said


@pytest.mark.parametrize(
    ("topology", "keys", "said"),
    [
        ({"tp": 1}, {}, "its weights take 131.4 GiB on each GPU"),
        ({"dp": 8}, {}, "its weights take 131.4 GiB on each GPU"),
        ({"tp": 4, "args": {"gpu-memory-utilization": 0.3}}, {}, "it may use 23.8"),
        ({"tp": 6}, {}, "64 attention heads do not divide over tp 6"),
        ({"tp": 2}, {"isl": 100_000}, "one request may have 100,384"),
        ({"tp": 2, "args": {"max-model-len": "128K"}}, {}, "one request may have 131,072"),
        ({"tp": 2}, {}, None),
        ({"tp": 2, "args": {"kv-cache-dtype": "fp8"}}, {"isl": 100_000}, None),
        ({"tp": 1, "args": {"quantization": "fp8"}}, {}, None),
        ({"tp": 1, "args": {"quantization": "new"}}, {}, None),
        ({"tp": 1, "args": {"cpu-offload-gb": 80}}, {}, None),
        ({"tp": 1, "args": {"hf-overrides": {"num_hidden_layers": 2}}}, {}, None),
        ({"tp": 1}, {"engine": "command", "command": ["serve"]}, None),
        ({"tp": 1}, {"waive": {"model-fit": "It does."}}, None),
    ],
)
def test_only_what_certainly_cannot_start_is_refused(tmp_path, topology, keys, said):
    found = refusals(planned(saved(tmp_path, LLAMA_70B), [topology], **keys))
    assert [said in each for each in found] == [True] * bool(said)


def test_what_may_be_smaller_than_it_seems_is_not_refused(tmp_path):
    assert not refusals(planned(saved(tmp_path / "new", LLAMA_70B | {"model_type": "new"})))
    assert not refusals(planned({"id": saved(tmp_path / "bare", LLAMA_70B), "precision": "fp4"}))


def test_each_role_has_its_fit_and_a_search_leaves_out_what_cannot_start(tmp_path):
    model = saved(tmp_path, LLAMA_70B)
    topologies = [{"tp": 1}, {"shape": "1p1d", "prefill": {"tp": 2}, "decode": {"tp": 4}}]
    plan = planned(model, topologies, router="vllm", search="best")
    assert [fit["weights_gib"] for fit in fits(plan)[1].values()] == pytest.approx(
        [65.7, 32.9], rel=0.01
    )
    assert (refusals(plan), plan.estimate.server_starts) == ([], 1)
    assert "left out: agg tp1 cannot start: its weights" in plan.preview().to_text()
    assert refusals(planned(model, search="best"))


TENSORS = {
    "model.layers.0.mlp.up_proj.weight": np.zeros((1024, 1024), np.uint8),
    "model.layers.0.mlp.up_proj.weight_scale": np.zeros(1024, np.float32),
    "model.embed_tokens.weight": np.zeros((1024, 512), np.float32),  # It is loaded in 16 bits.
    "model.layers.36.mlp.up_proj.weight": np.zeros(4096, np.uint8),  # It only drafts.
}
STORED_GIB = pytest.approx((2 * 2**20 + 4096) / GIB, rel=1e-3)


def test_weights_are_counted_from_their_headers_if_all_are_there(tmp_path):
    model, shards = (
        saved(tmp_path, QWEN_8B),
        {name: f"{n}.safetensors" for n, name in enumerate(TENSORS)},
    )
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": shards}))
    for name, file in shards.items():
        save_file({name: TENSORS[name]}, tmp_path / file)
    assert fits(planned(model))[0]["agg"]["weights_gib"] == STORED_GIB
    (tmp_path / "0.safetensors").write_text("version https://git-lfs.github.com/spec/v1")
    assert fits(planned(model))[0]["agg"]["weights_gib"] == pytest.approx(13.7, rel=0.01)


@pytest.mark.parametrize("text", ["", "[]", "{", '{"hidden_size": "large"}'])
def test_planning_goes_on_with_no_config_that_can_be_read(tmp_path, text):
    (tmp_path / "config.json").write_text(text)
    assert fits(plan := planned(str(tmp_path))) == [None]
    assert (plan.findings, fits(planned("no/such"))) == ([], [None])


@pytest.fixture
def online(monkeypatch, tmp_path):
    monkeypatch.delenv("HF_HUB_OFFLINE")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    return lambda url: monkeypatch.setenv("HF_ENDPOINT", url)


def test_the_hub_is_asked_once_and_for_no_weight(online, monkeypatch):
    monkeypatch.setattr(sizing, "BRIEFLY", 60)
    files = {"config.json": json.dumps(QWEN_8B).encode(), hub.WEIGHTS: save(TENSORS)}
    with hub.hub(files=files) as served:
        online(served.url)
        assert fits(planned(hub.MODEL))[0]["agg"]["weights_gib"] == STORED_GIB
        assert fits(planned(hub.MODEL))[0]["agg"]["weights_gib"] == STORED_GIB
    assert served.downloads["config.json"] == 1
    assert served.sent[hub.WEIGHTS] < 1000


def test_a_hub_that_never_answers_is_given_up_and_then_left_alone(online, monkeypatch):
    monkeypatch.setattr(sizing, "BRIEFLY", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        online(f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert fits(planned("a/b")) == [None]
        monkeypatch.setattr(threading, "Thread", None)
        assert fits(planned("a/b")) == [None]


@needs_corpus
def test_no_published_row_is_refused(tmp_path):
    guesser, judged = guess_for(tmp_path), 0
    names = ("grids-2025-10", "grids-disagg-2026-04", "benchmarks", "benchmarks-history")
    rows = (row for name in names for row in load_table(CORPUS / f"results/{name}.json"))
    for row in {(x.pool, x.precision, x.layout): x for x in rows}.values():
        engine = next((x for x in ("vllm", "trtllm") if x[:3] in row.framework), "sglang")
        for prefix in (name.removesuffix("tp") for name in row.sizes if name.endswith("tp")):
            sizes = Parallelism(*(row.sizes[prefix + x] for x in ("tp", "pp", "dp", "ep")))
            if fit := guesser.fit(row, sizes):
                model = Checkpoint(replace(fit.model.files, is_the_one=True))
                use = ENGINES[engine].memory({"enable-dp-attention": sizes.dp > 1})
                assert not replace(fit, model=model, use=use).obstacle, (row.pool, row.layout)
                judged += 1
    assert judged > 900


@needs_corpus
def test_no_recipe_of_the_corpus_is_refused(tmp_path):
    """Its NVFP4 and MXFP8 checkpoints have the configs of the models that they were made from."""
    bases = {
        "glm-?5": "zai-org--GLM-5",
        "qwen3.5": "Qwen--Qwen3.5-397B-A17B",
        "v4-pro": "deepseek-ai--DeepSeek-V4-Pro",
        "minimax-m3": "MiniMaxAI--MiniMax-M3",
        "dsr1": "deepseek-ai--DeepSeek-R1",
    }
    outline, judged = outline_sweep(SweepOptions([str(INFERENCEX / "recipes")])), set()
    models = {
        name: str(MODELS / base)
        for name in {file.recipe.model.id for file in outline.files}
        for words, base in bases.items()
        if re.search(words, name.lower())
    }
    sizer = Sizer(load_cluster({"backend": "local", "models": models}))
    for draft in {draft.launch: draft for draft in outline.drafts}.values():
        for fit in replace(draft, sizer=sizer).sized.fits.values():
            certain = Checkpoint(replace(fit.model.files, is_the_one=True))
            assert fit.gpu and not replace(fit, model=certain).obstacle, draft.file.source
            judged.add(draft.file.source)
    assert len(judged) > 380


def test_the_capacity_is_read_from_either_engine_and_summed_over_ranks():
    old = 'vllm:cache_config_info{{engine="{}",block_size="16",num_gpu_blocks="100"}} 1\n'
    assert counters.parse(old.format(0) + old.format(1)).capacity == 3200
    new = 'vllm:cache_config_info{num_gpu_blocks="100",kv_cache_size_tokens="777"} 1\n'
    assert counters.parse(new).since(counters.parse(new)).capacity == 777
    sglang = 'sglang:max_total_num_tokens{{dp_rank="{}",tp_rank="{}"}} 500\n'
    assert counters.parse("".join(sglang.format(n // 2, n) for n in range(4))).capacity == 1000
    assert counters.parse('vllm:cache_config_info{num_gpu_blocks="None"} 1').capacity is None
