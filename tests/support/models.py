"""Models' configs, and the guesses that they give for published tables."""

import json
from dataclasses import astuple, replace

import numpy as np

import infersweep
from infersweep.orchestrator.history.backtest import Grid, Guesser
from infersweep.orchestrator.history.priors import settings_in
from infersweep.orchestrator.planning.fitting.sizer import Sizer
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.runs.provenance import sizes_of
from infersweep.orchestrator.search.flow import guessed_tpot
from infersweep.orchestrator.sizing.speed import USUAL, Efficiency
from support.project import CORPUS
from support.searching import cases

MODELS = CORPUS / "models"


def config(family, hidden, inner, layers, heads, kv_heads, vocabulary, **more):
    return {
        **{"model_type": family, "hidden_size": hidden, "intermediate_size": inner},
        **{"num_hidden_layers": layers, "num_attention_heads": heads, "head_dim": 128},
        **{"num_key_value_heads": kv_heads, "vocab_size": vocabulary, **more},
    }


LLAMA_70B = config("llama", 8192, 28672, 80, 64, 8, 128256)
QWEN_8B = config("qwen3", 4096, 12288, 36, 32, 8, 49152, max_position_embeddings=40960)
MOE = config(
    *("qwen3_moe", 4096, 12288, 94, 64, 4, 151936),
    **{"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 1536},
)


def saved(folder, keys):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(keys))
    return str(folder)


def published(folder):
    """The configs of the published tables' models. Kimi K2.5 is not among them."""
    deepseek = str(MODELS / "deepseek-ai--DeepSeek-R1")
    return {
        "70b": saved(folder / "70b", LLAMA_70B),
        "gptoss": str(MODELS / "openai--gpt-oss-120b"),
        **dict.fromkeys(("dsr1", "deepseek-ai/DeepSeek-V3"), deepseek),
    }


def guess_for(folder, made=USUAL):
    return Guesser(Sizer(load_cluster({"backend": "local", "models": published(folder)})), made)


def errors(rows, guess):
    """Of the guessed time for a token in each row, as logarithms."""
    found = []
    for grid in (Grid(own, guess) for own in settings_in(rows)):
        for step in grid.steps():
            tpot = guessed_tpot(grid.curves[step.curve], np.array(step.level))
            found.append(np.log(tpot * grid.row(step).metrics["median_intvty"]))
    return np.array(found)


def fitted(rows, folder):
    """The efficiency that explains the rows best, from round numbers that know nothing of them."""
    from scipy.optimize import least_squares

    start = np.log(astuple(Efficiency(30e-6, 10e-6, 0.7, 0.7, 0.7, 0.5, 1)))
    guess = guess_for(folder)

    def misfit(logs):
        return [*errors(rows, replace(guess, made=Efficiency(*np.exp(logs)))), *(logs - start)]

    return Efficiency(
        *np.exp(least_squares(misfit, start, loss="soft_l1", f_scale=0.2, xtol=1e-2).x)
    )


def proposed(row, target, gpus, folder):
    """The sizes and the most users of each server that `init` has for a published row's setting."""
    models, engine = published(folder), {"trt": "trtllm"}.get(row.framework, row.framework)
    model = models[row.model]
    if "DeepSeek" in model and row.precision == "fp4":
        model = MODELS / "nvidia--DeepSeek-V3.1-NVFP4"
    elif row.model == "70b":
        quantized = {"quantization_config": {"quant_method": row.precision}}
        model = saved(folder / row.precision, LLAMA_70B | quantized)
    per_node = 4 if row.hardware.startswith("gb") else 8
    cluster = {"backend": "slurm", "hardware": row.hardware, "gpus_per_node": per_node}
    load = {"isl": row.isl, "osl": row.osl, "target": f"median_intvty>{target.value:g}"}
    text = infersweep.init(model, cluster=cluster, gpus=gpus, engine=engine, **load)
    (path := folder / "proposed.yaml").write_text(text)
    plan = infersweep.plan(path, cluster=cluster)
    return [(sizes_of(job), max(point.concurrency for point in job.points)) for job in plan.jobs]


def winners(name):
    """Of each case whose model is at hand: the row, the target, and the most GPUs of a rival."""
    for rows, target in cases(name):
        meeting = (row for row in rows if target.met_by(row.metrics))
        winner = max(meeting, key=lambda row: row.metrics["tput_per_gpu"])
        if "Kimi" not in winner.model:
            yield winner, target, max(row.gpus for row in rows)
