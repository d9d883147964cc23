"""Models' configs, and the guesses that they give for published tables."""

import json
from dataclasses import astuple, replace

import numpy as np

from infersweep.orchestrator.history.backtest import Grid, Guesser
from infersweep.orchestrator.history.priors import settings_in
from infersweep.orchestrator.planning.fitting.sizer import Sizer
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.search.flow import guessed_tpot
from infersweep.orchestrator.sizing.speed import USUAL, Efficiency
from support.project import CORPUS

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
