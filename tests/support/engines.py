"""Real vLLM and SGLang on a CPU, as tests/testbeds/engines.sh installs them."""

import gzip
import json
import re
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file

from support.project import ROOT

HOME = ROOT / ".venv/engines"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SHORT = {"type": "fixed", "isl": 160, "osl": 8, "requests_per_user": 3, "warmup_per_user": 0}

# Without AVX-512, bfloat16 is many times slower.
VLLM = {
    "engine": "vllm",
    "args": {"enforce-eager": True, "dtype": "float32", "kv-cache-memory-bytes": 2**26},
    "env": {
        "VLLM_CPU_OMP_THREADS_BIND": "nobind",
        "OMP_NUM_THREADS": "1",
        "OMP_WAIT_POLICY": "passive",
        "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
        "TORCH_COMPILE_DISABLE": "1",
        "UCX_TLS": "tcp,self,sm",
    },
}
SGLANG = {
    "engine": "sglang",
    "args": {
        "device": "cpu",
        "attention-backend": "torch_native",
        "max-total-tokens": 8192,
        "disable-overlap-schedule": True,
        "grammar-backend": "none",
    },
    "env": {"SGLANG_USE_CPU_ENGINE": "1", "OMP_NUM_THREADS": "1", "TORCH_COMPILE_DISABLE": "1"},
}


def python_of(engine):
    python = HOME / engine / "bin/python"
    assert python.exists(), "use `make test-engines`"
    return str(python)


def settings_of(engine):
    """Its `args` and `env`. `engine` is VLLM or SGLANG."""
    env = dict(engine["env"])
    if engine["engine"] == "sglang":  # It would import every model that it has.
        models = HOME.glob("sglang/lib/*/site-packages/sglang/srt/models/*.py")
        others = sorted(file.stem for file in models if file.stem not in ("llama", "qwen3"))
        env["SGLANG_DISABLED_MODEL_ARCHS"] = ",".join(others)
    return {"args": engine["args"], "env": env}


def adapter(folder, config, seed):
    """A LoRA adapter of random weights for the queries of the model with that config."""
    sizes, draw, rank = json.loads(config.read_text()), np.random.default_rng(seed), 8
    read = sizes["hidden_size"]
    heads = sizes["num_attention_heads"]
    shapes = {"A": (rank, read), "B": (heads * sizes.get("head_dim", read // heads), rank)}
    name = "base_model.model.model.layers.{}.self_attn.q_proj.lora_{}.weight"
    tensors = {
        name.format(layer, half): draw.normal(0, 0.02, shape).astype(np.float32)
        for layer in range(sizes["num_hidden_layers"])
        for half, shape in shapes.items()
    }
    folder.mkdir(parents=True)
    save_file(tensors, folder / "adapter_model.safetensors")
    about = {"peft_type": "LORA", "r": rank, "lora_alpha": rank, "target_modules": ["q_proj"]}
    (folder / "adapter_config.json").write_text(json.dumps(about))
    return f"{folder.name}={folder}"


def recipe(site, engine, topology, args=(), env=(), **keys):
    """With the tiny model, unless `keys` name another. `engine` is VLLM or SGLANG."""
    name, offline = engine["engine"], {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(HOME / "hub")}
    site.configure(engine_python={x: python_of(x) for x in ("vllm", "sglang")}, env=offline)
    env = {**settings_of(engine)["env"], **dict(env)}
    document = {
        "version": 1,
        "name": name,
        "model": str(HOME / "tiny"),
        "engine": name,
        "args": {**engine["args"], **dict(args)},
        "env": env,
        "workloads": {"short": SHORT},
        "topologies": [{"shape": "agg", "concurrency": 2, **topology}],
        "waive": {"prefix-caching": "The checks of the cache are under test."},
        "retries": 0,
        **keys,
    }
    return site.project.write("recipe.yaml", document)


def notes_of(row):
    """Without those of a host as busy as this one, where the client and the pace may waver."""
    of_the_host = (
        "^the client (sustained|was a bottleneck|fell behind)"
        "|latencies may read high|during the point|came in bursts|chunks held"
    )
    return [note for note in row["notes"] if not re.search(of_the_host, note)]


def tools(project):
    """Of the run's first job."""
    return json.loads(min(project.latest.glob("jobs/*/1/tools.json")).read_text())


def line_of(path, text):
    return next(n for n, line in enumerate(path.read_text().splitlines(), 1) if text in line)


def traces_of(output):
    lines = (line for line in output.stdout.splitlines() if line.startswith("trace: "))
    return [Path(line.removeprefix("trace: ")) for line in lines]


def operations_in(trace):
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    return [event["name"] for event in events if event.get("ph") == "X"]
