"""Each rule has a recipe that it catches, and the nearest one that it lets through."""

import json

import pytest

from infersweep.orchestrator.lint.linter import lint
from infersweep.orchestrator.lint.rules import CHECK_RULES, RULES
from infersweep.orchestrator.planning.drafts import make_drafts
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.recipe.loader import load_recipes
from support.project import ROOT

CLEAN = """\
version: 1
name: clean
model: {id: org/model}
image: vllm/vllm-openai:v0.19.1
engine: vllm
router: {type: dynamo, version: 1.4.0}
args: {no-enable-prefix-caching: true}
workloads:
  w: {type: fixed, isl: 1024, osl: 1024}
topologies:
  - {shape: 1p1d, tp: 4, concurrency: 8}
eval: {tasks: [gsm8k]}
"""
TABLE = "acceptance={thinking_on: {3: 2.78}, thinking_off: {3: 2.97}}"
DRAFTS = "args.speculative-config={num_speculative_tokens: 3}"
PINNED = "args.speculative-config={num_speculative_tokens: 3, synthetic_acceptance_length: 2.78}"
PARSER = "args.reasoning-parser=m3"
DATASET = "workloads={w: null, a: {type: replay, dataset: sharegpt, duration: 1h}}"
# The rule, settings that break it, and more settings that mend them.
CASES = [
    (
        "matrix-overridden",
        ["matrix={placement: [packed, spread]}", "topologies.0={placement: packed}"],
        ["topologies.0={placement: null}"],
    ),
    (
        "matrix-overridden",
        ["matrix={router.args.a: [1, 2]}", "topologies.0.router={args: {a: 1}}"],
        ["topologies.0.router=null"],
    ),
    (
        "list-for-one",
        ["args.max-num-seqs=[64, 256]"],
        ["args={max-num-seqs: 64, cudagraph-capture-sizes: [1, 2]}"],
    ),
    (
        "matrix-overridden",
        ["matrix={args.seed: [1, 2]}", "topologies.0.args={seed: 3}"],
        ["topologies.0.args=null"],
    ),
    (
        "matrix-overridden",
        ["matrix={tp: [1, 2]}", "topologies.0.decode.tp=4", "topologies.0.prefill.tp=4"],
        ["topologies.0.prefill=null"],
    ),
    (
        "undecidable-target",
        ["target=p99_ttft<2s", "workloads.w.requests=298"],
        ["workloads.w.requests=299"],
    ),
    (
        "throttled-schedule",
        ["workloads.w.client_args.fixed-schedule=true"],
        ["workloads.w.client_args=null"],
    ),
    (
        "client-args",
        [
            "topologies.0={concurrency: null, request_rate: 2}",
            "workloads.w.client_args.concurrency=8",
        ],
        ["workloads.w.client_args=null"],
    ),
    ("thinking-arms", ["workloads.w.body.thinking=true"], ["thinking=true"]),
    (
        "thinking-arms",
        ["thinking=true", "eval.body.chat_template_kwargs.thinking=false"],
        ["eval.body=null"],
    ),
    (
        "thinking-arms",
        ["thinking=true", "env.DYN_DEFAULT_THINKING_MODE=disabled"],
        ["thinking=false"],
    ),
    ("thinking-acceptance", [TABLE, PINNED], ["thinking=true"]),
    ("thinking-acceptance", [TABLE, PINNED, "thinking=false"], ["thinking=true"]),
    ("thinking-acceptance", [TABLE, DRAFTS], ["thinking=false"]),
    ("speculation-random", [DRAFTS], [TABLE, "thinking=true"]),
    (
        "adapter-unknown",
        ["workloads.w.adapters=[a, b]", "args.lora-modules=[a=/a]"],
        ["args.lora-modules=[a=/a, b=/b]"],
    ),
    (
        "matrix-overridden",
        ["matrix={image: [a:1.0, a:2.0]}", "overrides=[{when: {engine: vllm}, image: a:3.0}]"],
        ["overrides=[]"],
    ),
    ("acceptance-unchecked", [PINNED, "thinking=true"], [TABLE]),
    ("dynamo-parsers", [PARSER], ["model.reasoning_parser=m3", "model.tool_parser=m3"]),
    ("dynamo-parsers-partial", ["model.reasoning_parser=m3"], ["model.tool_parser=m3"]),
    (
        "dynamo-flag",
        ["thinking=true", "router.version=1.3.1"],
        ["router.version=1.4.0.dev20260730"],
    ),
    ("dynamo-flag", ["router.args.router-reset-states=true"], ["router.version=1.3.1"]),
    ("context-short", ["args.max_model_len=2047"], ["args.max_model_len=2048"]),
    ("context-short", ["model.max_context=8192"], ["eval.max_tokens=4096"]),
    ("context-unset", [DATASET], ["workloads.a.max_context=65536"]),
    (
        "prefix-caching",
        ["args.no-enable-prefix-caching=null"],
        ["args.enable-prefix-caching=false"],
    ),
    ("contradiction", ["args.enable-prefix-caching=true"], ["args.enable-prefix-caching=null"]),
    ("parallelism", ["args.tensor-parallel-size=8"], ["topologies.0.tp=8"]),
    ("parallelism", ["topologies.0.ep=3"], ["topologies.0.ep=true"]),
    ("cluster-fit", ["topologies.0.shape=2p3d"], ["topologies.0.tp=2"]),
    (
        "mutable-image",
        ["image=vllm/vllm-openai:latest"],
        ["image=vllm/vllm-openai:nightly-5e35a6f"],
    ),
    ("mutable-image", ["image=example.com:5000/vllm"], ["image=example.com/vllm@sha256:abc"]),
    (
        "plain-secret",
        ["env.HF_TOKEN=abcdefghij"],
        ["env.HF_TOKEN=null", "env.MAX_TOKEN=1000000000"],
    ),
    ("plain-secret", ["setup=pip install -i https://me:pw@example.com x"], ["setup=pip install x"]),
    ("context-short", ["args.max-model-len=2k", "eval=null"], ["args.max-model-len=2K"]),
    ("context-unset", ["args.max-model-len=false"], ["args.max-model-len=25.6k"]),
    (
        "mutable-image",
        ["image=lmsysorg/sglang:latest-gb200"],
        ["image=lmsysorg/sglang:v0.5.8-gb200"],
    ),
    ("install-index", ["router.install=true"], ["router.index=https://example.com/simple"]),
    ("client-args", ["workloads.w.client_args.concurrency=9"], ["workloads.w.client_args=null"]),
    (
        "client-args",
        ["workloads.w.client_args.export-level=summary"],
        ["workloads.w.client_args.export-level=raw"],
    ),
    ("model-path", ["model.id=models/org/model"], ["model.id=/models/org/model"]),
    ("cannot-run", ["router=null"], ["topologies.0.shape=agg"]),
]


SLURM = {"backend": "slurm", "container": "pyxis", "gpus_per_node": 8, "nodes": 2}
PODS = {
    "backend": "kubernetes",
    "gpus_per_node": 8,
    "runner_image": "r:1",
    "storage": {"claim": "c"},
}
# The rule, a profile that breaks it, and the keys that mend it.
PROFILE_CASES = [
    ("no-rdma", PODS, {"resources": {"rdma/ib": "1"}}),
    (
        "no-rdma",
        PODS | {"resources": {"memory": "1Gi"}},
        {"resources": {"vpc.amazonaws.com/efa": 4}},
    ),
    ("shared-devices", SLURM | {"gres": "none", "exclusive": False}, {"gres": "gpu"}),
    ("plain-secret", SLURM | {"sbatch": {"export": "ALL,MY_TOKEN=hunter2hunter2"}}, {"sbatch": {}}),
]
KEY = "hunter2-hunter2"


@pytest.fixture(autouse=True)
def no_index_is_inherited(monkeypatch):
    for name in ("PIP_EXTRA_INDEX_URL", "PIP_INDEX_URL", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name, raising=False)


def findings(project, settings, profile=SLURM):
    cluster = load_cluster(profile)
    files = load_recipes([str(project.write("r.yaml", CLEAN))], settings)
    return lint(files, cluster, make_drafts(files, cluster))


@pytest.mark.parametrize(("rule", "broken", "mended"), CASES)
def test_a_rule_fails_passes_and_can_be_waived(project, rule, broken, mended):
    assert rule in {finding.rule for finding in findings(project, broken)}
    assert findings(project, [*broken, *mended]) == []
    waived = findings(project, [*broken, f"waive.{rule}=we know"])
    assert rule not in {finding.rule for finding in waived}


@pytest.mark.parametrize(("rule", "broken", "mended"), PROFILE_CASES)
def test_a_rule_about_the_cluster(project, rule, broken, mended):
    assert [finding.rule for finding in findings(project, [], broken)] == [rule]
    assert findings(project, [], broken | mended) == []


@pytest.mark.parametrize(
    "typed",
    [
        {"command": f"serve --api-key {KEY}"},
        {"command": ["serve", "--api-key", KEY]},
        {"command": ["sh", "-c", f"serve --api_key='{KEY}' --port 1"]},
        {"router.type": "command", "router.command": f"route --token={KEY}"},
        {"setup": f"export HF_TOKEN={KEY}"},
        {"setup": f'curl -H "Authorization: Bearer {KEY}" example.com'},
        {"workloads.w.client_args.header": f"Authorization:Bearer {KEY}"},
        {"workloads.w.client_args.header": ["Accept:text/plain", f"X-API-Key: {KEY}"]},
        {"workloads.w.body.metadata.api_key": KEY},
        {"eval.body.headers.Authorization": f"Basic {KEY}"},
        {"args.kv-transfer-config": f'{{"password": "{KEY}"}}'},
        {"labels.access_key": KEY},
        {"mooncake.options": [f"--password={KEY}"]},
    ],
    ids=str,
)
def test_a_secret_is_found_wherever_text_is_and_a_variable_is_none(project, typed):
    def secrets(key):
        own = {"engine": "command", "router": None} if "command" in typed else {}
        settings = json.loads(json.dumps(own | typed).replace(KEY, key)).items()
        return [f.message for f in findings(project, list(settings)) if f.rule == "plain-secret"]

    (message,) = secrets(KEY)
    assert KEY not in message
    assert secrets("$MY_KEY") == []


def test_code_that_reads_a_token_is_no_secret(project):
    setup = "python3 <<END\npard_token = config.get('pard_token')\nEND"
    assert "plain-secret" not in [each.rule for each in findings(project, [("setup", setup)])]


def test_a_recipe_that_cannot_be_read_hides_nothing_of_its_folder(project):
    replay = CLEAN.replace("{type: fixed, isl: 1024, osl: 1024}", "{type: replay, trace: no.jsonl}")
    project.write("all/a.yaml", replay)
    project.write("all/b.yaml", "name: [")
    project.write("all/c.yaml", CLEAN.replace("v0.19.1", "latest"))
    done = project.cli("lint", "all", status=2)
    assert "all/c.yaml:4: warning" in done.stdout
    assert "all/a.yaml:9: there is no" in done.stderr
    assert "all/b.yaml:" in done.stderr


def test_a_setting_that_all_siblings_have(project):
    sibling = CLEAN.replace("args: {", "args: {gpu-memory-utilization: 0.9, ")
    for index in range(3):
        assert findings(project, []) == []
        project.write(f"sibling-{index}.yaml", sibling)
    (finding,) = findings(project, [])
    assert (finding.rule, finding.severity, finding.line) == ("sibling-setting", "warning", 2)
    assert finding.message.startswith("`gpu-memory-utilization` is set by 3 of its 3 siblings")
    assert findings(project, ["args.gpu_memory_utilization=0.8"]) == []


def test_every_rule_is_tested_and_documented():
    elsewhere = {"sibling-setting", "model-alias"}  # The last, and these, are in test_foreign.py.
    elsewhere |= {"image-unused"}  # in test_results.py
    elsewhere |= {"model-fit"}  # in test_fit.py
    elsewhere |= {"left-out"}  # in test_traces.py
    elsewhere |= {"not-honoured", "repeated-key", "not-comparable", "assumed", "node-count"}
    assert {rule for rule, *_ in CASES + PROFILE_CASES} | elsewhere == set(RULES)
    manual = (ROOT / "docs/lint.md").read_text()
    for rule in (RULES | CHECK_RULES).values():
        assert f"| `{rule.id}` | {rule.severity} |" in manual
        assert rule.reason in manual


def test_the_cli_names_the_line_and_run_submits_nothing(project):
    secret = "hf_" + "a" * 30
    project.write("a,b.yaml", CLEAN + f"env:\n  A: 1\n  MY_KEY: {secret}\n")
    (finding,) = json.loads(project.cli("lint", "a,b.yaml", "--json", status=1).stdout)["findings"]
    assert finding.items() >= {"file": "a,b.yaml", "line": 15, "rule": "plain-secret"}.items()
    assert "a,b.yaml:15: error: `MY_KEY` holds" in project.cli("run", "a,b.yaml", status=1).stderr
    assert not (project.folder / "runs").exists()
    planned = project.cli("plan", "a,b.yaml", "--commands")
    assert (secret in planned.stdout, "a,b.yaml:15: error:" in planned.stderr) == (False, True)

    project.env |= {"GITHUB_ACTIONS": "true", "GITHUB_WORKSPACE": str(project.folder)}
    annotated = project.cli("lint", "a,b.yaml", status=1).stdout
    assert annotated.startswith("::error file=a%2Cb.yaml,line=15,title=plain-secret::`MY_KEY`")

    for waiver, said in (
        ("waive.plain-secrets=x", "did you mean"),
        ("waive.plain-secret=''", "one line"),
    ):
        assert said in project.cli("lint", "a,b.yaml", "--set", waiver, status=2).stderr
