"""The parts of `make bench-gpu` that hold predictions to vLLM: of sizes, of hits, and `init`."""

import json
import re

import real_cliffs

QWEN = {"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "vocab_size": 151936}
QWEN_32B = QWEN | {"hidden_size": 5120, "intermediate_size": 25600}
QWEN_32B |= {"num_hidden_layers": 64, "num_attention_heads": 64}
FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]}
# What each shape changes in that of Qwen3-8B, and whether vLLM compiles it, as it does by default.
SHAPES = {
    "8B": (QWEN, True),
    "32B": (QWEN_32B, False),
    "32B in fp8": (QWEN_32B | {"quantization_config": FP8}, False),
    "30B with experts": (
        {
            **QWEN,
            **{"architectures": ["Qwen3MoeForCausalLM"], "model_type": "qwen3_moe"},
            **{"hidden_size": 2048, "num_hidden_layers": 48, "num_key_value_heads": 4},
            **{"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
        },
        False,
    ),
    "16B with latent attention": (
        {
            **{"architectures": ["DeepseekV2ForCausalLM"], "model_type": "deepseek_v2"},
            **{"hidden_size": 2048, "intermediate_size": 10944, "num_hidden_layers": 27},
            **{"num_attention_heads": 16, "num_key_value_heads": 16, "vocab_size": 102400},
            **{"kv_lora_rank": 512, "q_lora_rank": None, "v_head_dim": 128, "head_dim": 64},
            **{"qk_nope_head_dim": 128, "qk_rope_head_dim": 64, "first_k_dense_replace": 1},
            **{"n_routed_experts": 64, "n_shared_experts": 2, "num_experts_per_tok": 6},
            **{"moe_intermediate_size": 1408, "n_group": 1, "topk_group": 1},
        },
        False,
    ),
}
DUMMY = {"load-format": "dummy"}


def _figure(pattern, log):
    return float(re.search(pattern, log)[1].replace(",", ""))


def sizes(bench):
    for name, (keys, compiles) in SHAPES.items():
        args = {**DUMMY, "enable-prefix-caching": False, "enforce-eager": not compiles}
        recipe = bench.recipe("8b", 1, 1024, 128, ["staggered"], engine="vllm", args=args)
        config = bench.folder / "8b/config.json"
        config.write_text(json.dumps(json.loads(config.read_text()) | keys))
        (job,) = bench.plan(recipe)["jobs"]
        with bench.serving(recipe) as url:
            (file,) = bench.folder.glob("runs/latest/jobs/*/1/logs/agg-0.log")
        log = file.read_text()
        if not url:
            yield f"sizes: {name} did not start: {log[-1500:]}"
            continue
        weights = _figure(r"Model loading took ([\d.]+) GiB", log)
        tokens = _figure(r"GPU KV cache size: ([\d,]+) tokens", log)
        fit = job["fit"]["agg"]
        yield (
            f"sizes: {name} has {weights} GiB of weights ({fit['weights_gib'] / weights - 1:+.1%} "
            f"predicted), and {tokens:,.0f} tokens ({fit['kv_tokens'] / tokens - 1:+.1%})"
        )


def cliff(bench):
    """The sessions have prompts of about 18,000 tokens, and a token takes 112 KiB."""
    path = bench.recipe("0.6b", 1, 1, 1, engine="vllm", args=DUMMY)
    load = real_cliffs.sessions(bench.sessions, bench.folder / "sessions")
    matrix = {"args.kv-cache-memory-bytes": [n * 2**30 for n in (12, 20, 32)]}
    recipe = json.loads(path.read_text()) | {
        "workloads": {"agents": {**load, "conversations": 24, "max_context": 32768}},
        "topologies": [{"shape": "agg", "concurrency": [4, 8, 12, 16, 24], "matrix": matrix}],
    }
    path.write_text(json.dumps(recipe))
    plan, grid = bench.plan(path), bench.run(path)
    yield from (f"cliff: {line}" for line in real_cliffs.held_to(plan, grid))
    path.write_text(json.dumps(recipe | {"search": "best"}))
    yield from (f"cliff: {line}" for line in real_cliffs.beside(grid, bench.run(path)))


def init(bench):
    path = bench.recipe("8b", 1, 1, 1)
    load = ("--isl", "1024", "--osl", "128", "--target", "median_intvty>50")
    path.write_text(bench.ask("init", bench.folder / "8b", *bench.options[:2], *load))
    rows = bench.run(path, "--set", "args.load-format=dummy")
    (best,) = (row for row in rows if row["best"])
    figures = best["median_metrics"]
    yield (
        f"init: of {sum(row['attempts'] > 0 for row in rows)} points, {best['concurrency']} users "
        f"win, with {figures['tput_per_gpu']:,.0f} tok/s and {figures['median_intvty']:.1f} each"
    )


PARTS = {"sizes": sizes, "cliff": cliff, "init": init}
