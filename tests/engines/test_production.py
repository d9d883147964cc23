"""Production load on real engines, and what speculation and another engine change."""

import json
import math
import re

import pytest
import yaml

from support import engines
from support.engines import SGLANG, SMOL, VLLM
from support.project import ROOT, noted
from support.traffic import lines

WHOLE = {"start": "together", "warmup_per_user": 0}
NGRAM = {"method": "ngram", "num_speculative_tokens": 3, "prompt_lookup_max": 3}
ROOMY = {"max-model-len": 2048, "kv-cache-memory-bytes": 2**28}
RHYME = "Hickory dickory dock, the mouse ran up the clock. "
REPEATING = [
    {"prompt": f"Copy this text exactly: {RHYME * 3}"},
    {"prompt": "Copy this, with cat for mouse: The mouse ran up the clock, and the mouse fell."},
]
FRESH = [{"prompt": f"Name some {thing}, with no repeats."} for thing in ("rivers", "tools")]


def test_a_mix_a_conversation_a_schema_and_two_adapters(project, site):
    """The tiny model writes nonsense, which the schema has to keep in form."""
    config = engines.HOME / "tiny/config.json"
    loras = [engines.adapter(project.folder / name, config, n) for n, name in enumerate("ab")]
    schema = {"type": "object", "properties": {"ok": {"type": "boolean"}}, "required": ["ok"]}
    form = {"name": "verdict", "schema": schema | {"additionalProperties": False}}
    asked = {"prompt": "Is it?", "response_format": {"type": "json_schema", "json_schema": form}}
    project.write("p.jsonl", lines(asked))
    workloads = {
        "talk": {"type": "fixed", "isl": 300, "osl": 4, "turns": 4, "think_time": "100ms"},
        "tuned": {"type": "fixed", "isl": "32..96", "osl": 4, "adapters": ["a", "b"]},
        "form": {"type": "prompts", "file": "p.jsonl", "osl": 100},
        "prod": {"type": "mix", "of": {"talk": 2, "tuned": 1, "form": 1}, "requests": 32},
    }
    workloads["talk"]["requests"] = 16
    args = ROOMY | {"enable-lora": True, "lora-modules": loras, "max-loras": 2, "dtype": "bfloat16"}
    args |= {"enable-log-requests": True, "enable-log-outputs": True}
    args["structured-outputs-config"] = {"backend": "xgrammar", "disable_any_whitespace": True}
    engines.recipe(site, VLLM, {"workloads": ["talk", "prod"]}, args, workloads=workloads)
    talk, prod = project.run("--no-check")
    hit, possible = (talk["metrics"][f"{x}cache_hit_rate"] for x in ("", "theoretical_"))
    assert possible == pytest.approx(0.61, abs=0.03)
    # The cache keeps whole blocks, of 128 tokens on a CPU.
    assert possible - 128 / talk["metrics"]["mean_isl"] < hit < possible + 0.01
    counts = [own["requests"] for own in prod["classes"].values()]
    assert counts == pytest.approx([16, 8, 8], abs=4)
    assert prod["classes"]["form"]["mean_osl"] < 20
    log = project.logs("agg-0")
    assert set(re.findall(r"lora_name='(\w+)'", log)) == {"a", "b"}
    answers = re.findall(r"output: '(\{.*\})', .*finish_reason: streaming_complete", log)
    assert len(answers) >= 4 and all(json.loads(each).keys() == {"ok"} for each in answers)


def logged_acceptance(log):
    """Of the first two requests. Each of vLLM's lines is of the time since the last."""
    own = "".join(log.split("POST /v1/chat/completions")[1:3])
    said = r"Accepted: (\d+) tokens, Drafted: (\d+) tokens"
    lengths = re.findall(r"acceptance length: ([\d.]+)", own)
    steps = accepted = drafted = 0
    for length, (good, tokens) in zip(lengths, re.findall(said, own), strict=True):
        accepted, drafted = accepted + int(good), drafted + int(tokens)
        # A line that accepts nothing does not tell its steps, so each is taken to be whole.
        steps += round(int(good) / (float(length) - 1)) if int(good) else math.ceil(int(tokens) / 3)
    return {"length": 1 + accepted / (steps or 1), "rate": accepted / (drafted or 1)}


@pytest.mark.full_range
def test_n_gram_acceptance_equals_the_engines_log(project, site):
    workloads = {"random": engines.SHORT | WHOLE | {"isl": 48, "requests_per_user": 2}}
    for name, prompts in (("repeating", REPEATING), ("fresh", FRESH)):
        project.write(f"{name}.jsonl", lines(*prompts))
        workloads[name] = {"type": "prompts", "file": f"{name}.jsonl", "osl": 32, "requests": 2}
        workloads[name] |= WHOLE | {"body": {"temperature": 0}}
    args, env = ROOMY | {"speculative-config": NGRAM}, {"VLLM_LOG_STATS_INTERVAL": "0.1"}
    env["VLLM_SERVER_DEV_MODE"] = "1"  # The cache is then reset just before each load.
    engines.recipe(site, VLLM, {"concurrency": 1}, args, env, model=SMOL, workloads=workloads)
    random, repeating, fresh = rows = project.run("--no-check")
    assert "speculation-random" in project.output.stderr
    assert {"random_drafts", "nothing_accepted"} & set(random["note_codes"])
    assert repeating["metrics"]["acceptance_length"] > 2 > fresh["metrics"]["acceptance_length"]
    _, *logs = project.logs("agg-0").split("Successfully reset prefix cache")
    for row, log in zip(rows, logs, strict=True):
        own = {name: row["metrics"][f"acceptance_{name}"] for name in ("length", "rate")}
        assert own == pytest.approx(logged_acceptance(log), rel=0.01)
        assert not noted(row, "rests on an estimate")

    table = project.cli(
        "acceptance", "recipe.yaml", "--drafts", "1,3", *project.options, "--no-check"
    )
    lengths = yaml.safe_load(table.stdout)["acceptance"]["thinking_off"]
    assert 1 < lengths[1] <= 2 < lengths[3] <= 4


@pytest.mark.full_range
def test_a_synthetic_length_that_the_engine_does_not_give_fails_the_point(project, site):
    """N-grams find next to no draft in random text, whatever is to become of the drafts."""
    keys = {"acceptance": {"length": 2.5}}
    engines.recipe(site, VLLM, {"concurrency": [2, 4]}, {"speculative-config": NGRAM}, **keys)
    rows = project.run("--no-check", status=1)
    assert [row["fault"] for row in rows] == ["acceptance_mismatch"] * 2
    assert ["requests" in row["metrics"] for row in rows] == [True, False]


@pytest.mark.full_range
def test_one_recipe_compares_vllm_with_sglang(project, site):
    twin = {"tasks": [str(ROOT / "recipes/tasks/capitals.yaml")], "max_tokens": 16, "context": 512}
    overrides = [
        {"when": {"engine": each["engine"]}, **engines.settings_of(each)} for each in (VLLM, SGLANG)
    ]
    overrides[0]["args"] = VLLM["args"] | {"kv-cache-memory-bytes": 2**28}
    overrides[1]["args"] = SGLANG["args"] | {"dtype": "float32"}
    keys = {"matrix": {"engine": ["vllm", "sglang"]}, "overrides": overrides, "eval": twin}
    keys["workloads"] = {"chat": engines.SHORT | {"isl": 32, "osl": 16}}
    bare = {"engine": "vllm", "args": {}, "env": {}}
    engines.recipe(site, bare, {"concurrency": [1, 2, 4, 8]}, model=SMOL, **keys)
    rows = project.run()
    assert {(row["topology"], row["engine_version"]) for row in rows} == {
        ("agg tp1 engine=vllm", "0.31.0+cpu"),
        ("agg tp1 engine=sglang", "1.0.1"),
    }
    assert not any(noted(row, "did not run") for row in rows)
    asked = ("compare", "runs/latest", "--key", "engine", "--format", "markdown")
    page, _ = project.start(*asked).communicate()
    assert page.startswith("### sglang against vllm, 5 points compared")
    assert f"- vllm 0.31.0+cpu with {SMOL} on cpu\n- sglang 1.0.1 with" in page
    assert re.search(r"\| chat \| 8 \| [\d.]+ \| [\d.]+ \| [\d.]+x \|", page)
    assert re.search(r"\| capitals \| \d+ \| \d+ \| \d+ \|", page)
    assert str(project.folder) not in page
