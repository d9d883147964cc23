"""`make bench-gpu` holds the default load to a plain client, and our predictions to vLLM.

The models have the shapes of Qwen3-8B and Qwen3-0.6B, SmolLM2's vocabulary and dummy weights, so
that nothing large is downloaded. It takes about 75 minutes on one H100 with real vLLM.
"""

import argparse
import asyncio
import json
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import aiohttp
import gpu_fits
import gpu_production
import numpy as np
import real_cliffs
from huggingface_hub import hf_hub_download
from safetensors.numpy import save_file
from tokenizers import Tokenizer

from infersweep.runners.server import counters

CLI = (sys.executable, "-m", "infersweep")
QWEN3 = {
    **{"architectures": ["Qwen3ForCausalLM"], "model_type": "qwen3", "hidden_act": "silu"},
    **{"head_dim": 128, "num_key_value_heads": 8, "max_position_embeddings": 40960},
    **{"vocab_size": 49152, "bos_token_id": 1, "eos_token_id": 2, "torch_dtype": "bfloat16"},
}
SIZE_KEYS = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
SIZES = {"0.6b": (1024, 3072, 28, 16), "8b": (4096, 12288, 36, 32)}
# Users, tokens in and out, and vLLM's flags.
SETTINGS = {"1k": (48, 1024, 128, {"max-num-batched-tokens": 16384}), "8k": (16, 8192, 256, {})}
STARTS = ("staggered", "together")
PLAIN_SECONDS, PORT = 60, 31500
TOKENS = ("vllm:prompt_tokens", "vllm:generation_tokens")


class Bench:
    def __init__(self, folder, cluster, tokenizer, sessions):
        self.folder, self.tokenizer, self.sessions = folder, tokenizer, sessions
        self.options = ["--cluster", cluster, "--runs", folder / "runs", "--no-check"]

    def recipe(self, size, users, isl, osl, starts=STARTS, **keys):
        """With a workload for each start."""
        (model := self.folder / size).mkdir(exist_ok=True)
        for name in ("tokenizer.json", "tokenizer_config.json"):
            shutil.copy(self.tokenizer(name), model)
        config = QWEN3 | dict(zip(SIZE_KEYS, SIZES[size], strict=True))
        config["tie_word_embeddings"] = size == "0.6b"
        (model / "config.json").write_text(json.dumps(config))
        load = {"type": "fixed", "isl": isl, "osl": osl}
        recipe = {
            **{"version": 1, "name": size, "model": str(model), **keys},
            "workloads": {start: {**load, "start": start} for start in starts},
            "topologies": [{"shape": "agg", "tp": 1, "concurrency": users}],
        }
        (path := self.folder / "recipe.yaml").write_text(json.dumps(recipe))
        return path

    def ask(self, *arguments):
        return subprocess.check_output([*CLI, *arguments], cwd=self.folder, text=True)

    def plan(self, recipe):
        return json.loads(self.ask("plan", recipe, "--json", *self.options[:2]))

    def run(self, recipe, *more):
        print(self.ask("run", recipe, *self.options, *more), flush=True)
        return json.loads(self.ask("results", "--format", "json"))

    def stored(self, row, pattern):
        (path,) = self.folder.glob(f"runs/latest/jobs/*/*/{pattern.format(row['id'])}")
        return json.loads(path.read_text())

    @contextmanager
    def serving(self, recipe):
        with subprocess.Popen(
            [*CLI, "serve", recipe, *self.options], stdout=subprocess.PIPE
        ) as cli:
            try:
                yield cli.stdout.readline().decode().strip()
            finally:
                cli.terminate()


def vllm(**flags):
    args = {"load-format": "dummy", "enable-prefix-caching": False, **flags}
    return {"engine": "vllm", "args": args}


async def with_counters(url, work):
    """What the work gives, and the server's throughput between any two moments of it."""
    readings, task = [], asyncio.ensure_future(work)
    async with aiohttp.ClientSession() as http:
        while not task.done():
            async with http.get(f"{url}/metrics") as page:
                now, lines = time.time(), (await page.text()).splitlines()
            samples = counters.samples(line for line in lines if line.startswith(TOKENS))
            readings.append((now, sum(value for name, _, value in samples if name in TOKENS)))
            await asyncio.sleep(0.1)

    def throughput(start, end):
        return np.ptp(np.interp([start, end], *zip(*readings, strict=True))) / (end - start)

    return task.result(), throughput


async def plain_client(url, model, users, isl, osl):
    """Each user begins at random, and asks for answers that differ by a tenth.

    Gives the start, the first token, the end and the tokens of each request but a user's first two.
    """
    draw, requests, until = random.Random(0), [], time.time() + PLAIN_SECONDS
    vocabulary = Tokenizer.from_file(f"{model}/tokenizer.json").get_vocab()
    words = sorted(word[1:] for word in vocabulary if word[0] == "Ġ" and word[1:].isalpha())
    words = [word for word in words if word.isascii()]

    async def ask(http, tokens):
        prompt = [{"role": "user", "content": " ".join(draw.choices(words, k=isl))}]
        body = {"model": model, "messages": prompt, "max_tokens": tokens, "ignore_eos": True}
        start, times = time.time(), []
        async with http.post(f"{url}/v1/chat/completions", json={**body, "stream": True}) as answer:
            answer.raise_for_status()
            times = [time.time() async for line in answer.content if b'"content"' in line]
        return start, times[0], times[-1], tokens

    async def user(http):
        await ask(http, draw.randint(2, osl))
        await ask(http, osl)
        while time.time() < until:
            requests.append(await ask(http, round(osl * draw.uniform(0.9, 1.1))))

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as http:
        await asyncio.gather(*(user(http) for _ in range(users)))
    latency = max(end - start for start, _, end, _ in requests)
    return [request for request in requests if request[0] < until - latency]


def compare(bench, name):
    users, isl, osl, flags = SETTINGS[name]
    with bench.serving(bench.recipe("8b", users, isl, osl, **vllm(**flags))) as url:
        running = asyncio.to_thread(bench.run, bench.recipe("8b", users, isl, osl, endpoint=url))
        rows, during_ours = asyncio.run(with_counters(url, running))
        plainly = plain_client(url, str(bench.folder / "8b"), users, isl, osl)
        requests, during_plain = asyncio.run(with_counters(url, plainly))
    ours, together = (row["metrics"] for row in rows)
    opened = bench.stored(rows[0], "artifacts/{}/timeline.json")["start"]
    starts = [start for start, *_ in requests]
    plain = {
        "tput_per_gpu": during_plain(min(starts), max(starts)),
        "median_intvty": statistics.median(
            (n - 1) / (end - first) for _, first, end, n in requests
        ),
        "median_ttft": statistics.median(first - start for start, first, *_ in requests),
    }
    for metric, value in plain.items():
        yield (
            f"{name}: {metric} is {ours[metric]:.5g} ±{ours[f'{metric}_margin']:.1%}, "
            f"{ours[metric] / value - 1:+.1%} from the plain client's {value:.5g}, and "
            f"{ours[metric] / together[metric]:.2f} of {together[metric]:.5g} when together"
        )
    counted = during_ours(opened, opened + ours["duration"])
    yield f"{name}: {ours['total_tput'] / counted - 1:+.1%} from the server's own counters"
    yield f"{name}: {ours['requests']:.0f} requests, in a window of {ours['duration']:.1f} s"


def sweep(bench):
    rows = bench.run(bench.recipe("0.6b", "1..256", 1024, 128, **vllm()))
    ready, seconds = bench.stored(rows[0], "progress.json")["ready"], {}
    for start in STARTS:
        results = [bench.stored(row, "points/{}.json") for row in rows if row["workload"] == start]
        end = max(result["finished"] for result in results)
        seconds[start], ready = end - ready, end
        yield f"sweep: 1 to 256 users take {seconds[start]:.0f} s when {start}"
    yield f"sweep: staggered takes {seconds['staggered'] / seconds['together']:.2f} of the time"
    shown = json.loads(bench.ask("show", "runs/latest", "staggered", "256", "--json"))
    yield f"sweep: at 256, {shown['bottleneck']['sentence']}"


def write_weights(model, size):
    """Random ones, since an export loads the model's own."""
    hidden, inner, layers, heads = SIZES[size]
    noise = np.random.default_rng(0).uniform(-1e-3, 1e-3, 2**24 + 1).astype(np.float16)
    queries, keys = heads * 128, QWEN3["num_key_value_heads"] * 128
    layer = {
        **{"self_attn.q_proj": (queries, hidden), "self_attn.o_proj": (hidden, queries)},
        **{f"self_attn.{name}_proj": (keys, hidden) for name in "kv"},
        **{f"self_attn.{name}_norm": 128 for name in "qk"},
        **{f"mlp.{name}_proj": (inner, hidden) for name in ("gate", "up")},
        "mlp.down_proj": (hidden, inner),
        **{f"{name}_layernorm": hidden for name in ("input", "post_attention")},
    }
    ends = dict.fromkeys(("model.embed_tokens", "lm_head"), (QWEN3["vocab_size"], hidden))
    files = [{f"model.layers.{n}.{name}": x for name, x in layer.items()} for n in range(layers)]
    for n, shapes in enumerate([ends | {"model.norm": hidden}, *files]):
        tensors = {f"{name}.weight": np.resize(noise, shape) for name, shape in shapes.items()}
        save_file(tensors, model / f"{n}.safetensors")


def export(bench):
    load = {"isl": 1024, "osl": 128, "starts": STARTS[:1], "repeats": 3}
    keys = vllm(**{"load-format": None}) | {"target": "median_intvty>50"}
    recipe = bench.recipe("8b", [16, 48, 128], **load, **keys)
    write_weights(bench.folder / "8b", "8b")
    winner = next(row for row in bench.run(recipe) if row["best"])
    (script := bench.folder / "deploy.sh").write_text(bench.ask("export", "--port", str(PORT)))
    keys = {"endpoint": f"http://127.0.0.1:{PORT}", "timeouts": {"startup": 600}}
    with subprocess.Popen(["bash", script], stdout=subprocess.DEVNULL) as server:
        try:
            rows = bench.run(bench.recipe("8b", winner["concurrency"], **load, **keys))
        finally:
            server.terminate()
    for metric in ("tput_per_gpu", "median_intvty", "median_ttft"):
        then, now = winner["median_metrics"][metric], rows[0]["median_metrics"][metric]
        yield f"export: {metric} is {now:.5g}, {now / then - 1:+.1%} from the winner's {then:.5g}"


def tune(bench, users="1..512"):
    keys = vllm() | {"target": "median_intvty>50", "tune": "auto"}
    recipe = bench.recipe("0.6b", users, 1024, 128, starts=STARTS[:1], **keys)
    said = bench.ask("run", recipe, *bench.options[:-1])
    print(said, flush=True)
    lines = said[said.index("the tuning for") :].splitlines()
    yield from (f"tune, {users}: {line}" for line in lines[:-1])


PARTS = {
    "sweep": sweep,
    "export": export,
    "tune": tune,
    "tune-64": partial(tune, users="1..64"),
    **gpu_fits.PARTS,
    **gpu_production.PARTS,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--cluster", default="local", help="a profile, if `vllm` is not on PATH")
    add("--tokenizer", type=Path, help="a folder with SmolLM2's, in place of a download")
    add("--only", nargs="+", choices=[*SETTINGS, *PARTS], default=[*SETTINGS, *PARTS])
    add("--sessions", type=Path, default=real_cliffs.WEKA, help="a folder of WEKA traces")
    add("--out", type=Path, help="where the runs are kept")
    args = parser.parse_args()

    def tokenizer(name):
        if args.tokenizer:
            return args.tokenizer / name
        return hf_hub_download("HuggingFaceTB/SmolLM2-135M-Instruct", name)

    folder = (args.out or Path(tempfile.mkdtemp(prefix="bench-gpu-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    cluster = Path(args.cluster).resolve() if Path(args.cluster).is_file() else args.cluster
    bench, figures = Bench(folder, cluster, tokenizer, args.sessions), []
    try:
        for part in args.only:
            for line in PARTS[part](bench) if part in PARTS else compare(bench, part):
                print(line, flush=True)
                figures.append(line)
    finally:
        print(*figures, f"The runs are in {folder}.", sep="\n")


if __name__ == "__main__":
    main()
