"""srt-slurm and InferenceX files of our own making."""

import json
import re

import pytest
import yaml

from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.recipe.cluster import load_cluster
from support.launches import flags_of
from support.project import plan, point_ids

SRT = """\
name: job
model: {path: hf:org/model, container: "example.com#engine:1.2", precision: fp8}
dynamo: {version: 1.4.0}
resources: {prefill_nodes: 1, prefill_workers: 2, decode_nodes: 2, decode_workers: 1}
backend:
  type: sglang
  prefill_environment: {CACHE: "/tmp/{job_id}", PRICE: "${5}"}
  sglang_config:
    prefill: {tp-size: 2, disable_radix_cache: true, skip: false, revision: "007"}
    decode: {tp-size: 8, dp-size: 8, enable-dp-attention: true, disable-radix-cache: true}
benchmark: {type: sa-bench, isl: 1024, osl: 1024, concurrencies: "4x8"}
"""
NESTED = "base:\n" + "".join(f"  {line}\n" for line in SRT.splitlines())


def outline(jobs):
    return [(job.recipe, [point.concurrency for point in job.points]) for job in jobs]


def findings(project, *args):
    found = json.loads(project.cli("lint", *args, "--json").stdout)["findings"]
    return [(f["rule"], f["line"], f["message"]) for f in found]


def test_a_recipe_plans_with_its_own_node_size(project):
    (job,) = plan(project.write("r.yaml", SRT))
    prefill = job.server.processes[1]
    assert (job.shape, job.topology, job.nodes, job.gpus) == ("2p1d", "2p1d tp2 / dp8", 3, 12)
    assert (job.image, job.server.served_name) == ("example.com/engine:1.2", "model")
    assert (prefill.env["CACHE"], prefill.env["PRICE"]) == ("/tmp/${job}", "$${5}")
    assert flags_of(prefill.argv).items() >= {"revision": "007", "request-plane": "tcp"}.items()
    assert not flags_of(prefill.argv).keys() & {"skip", "context-length"}
    assert job.points[0].load.range_ratio == 0.8


@pytest.mark.parametrize("typed", ["[4, 8]", "4x8", '"4,8"', '["4", "8"]'])
def test_every_spelling_of_concurrencies(project, typed):
    assert outline(plan(project.write("r.yaml", SRT.replace('"4x8"', typed)))) == [("job", [4, 8])]


@pytest.mark.parametrize("frontend", ["vllm-router", "vllm"])
def test_vllm_router_stands_before_several_vllm_workers(project, frontend):
    recipe = {
        "name": "job",
        "model": {"path": "org/model", "container": "vllm/vllm-openai:v0.31.0"},
        "frontend": {"type": frontend, "args": {"policy": "round_robin"}},
        "resources": {
            "prefill_nodes": 1,
            "prefill_workers": 1,
            "decode_nodes": 1,
            "decode_workers": 2,
        },
        "backend": {"type": "vllm"},
        "benchmark": {"type": "sa-bench", "isl": 8, "osl": 8, "concurrencies": 4},
    }
    recipe["frontend"]["enable_multiple_frontends"] = False
    (job,) = plan(project.write("r.yaml", recipe))
    prefill, *_, router = job.server.processes
    assert (job.router, job.blockers, router.argv.count("--decode")) == ("vllm", (), 2)
    assert flags_of(router.argv)["policy"] == "round_robin"
    assert flags_of(prefill.argv)["kv-transfer-config"]["kv_role"] == "kv_producer"


def test_the_layout_by_role_is_the_same_recipe(project):
    by_role = SRT[: SRT.index("dynamo:")] + """\
schema: 2
dynamo: {source: {pypi: 1.4.0}}
resources: {gpus_per_node: 4}
engine: sglang
roles:
  prefill:
    nodes: 1
    workers: 2
    env: {CACHE: "/tmp/{job_id}", PRICE: "${5}"}
    args: {tp-size: 2, disable_radix_cache: true, revision: "007"}
  decode:
    nodes: 2
    args: {tp-size: 8, dp-size: 8, enable-dp-attention: true, disable-radix-cache: true}
benchmark: {type: sa-bench, isl: 1024, osl: 1024, concurrencies: [4, 8]}
"""  # fmt: skip
    assert point_ids(plan(project.write("2.yaml", by_role))) == point_ids(
        plan(project.write("1.yaml", SRT))
    )


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ("", [("job_big", [64]), ("job_z_0", [1, 2]), ("job_z_1", [3])]),
        (":base", [("job", [4, 8])]),
        (":zip_override_z[1]", [("job_z_1", [3])]),
        (":zip_*", [("job_z_0", [1, 2]), ("job_z_1", [3])]),
    ],
)
def test_overrides_and_zips(project, selector, expected):
    more = "override_big: {benchmark: {concurrencies: 64}}\n"
    more += "zip_override_z: {benchmark: {isl: [2048], concurrencies: [[1, 2], [3]]}}\n"
    assert outline(plan(f"{project.write('r.yaml', NESTED + more)}{selector}")) == expected


def test_a_sweep_is_a_product(project):
    swept = SRT.replace('"4x8"', '"{c}"').replace("skip: false", 'mem: "{m}"')
    jobs = plan(project.write("r.yaml", swept + "sweep: {c: [1, 2], m: [0.85, 0.90]}\n"))
    assert outline(jobs) == [(f"job_c{c}_m{m}", [c]) for c in (1, 2) for m in ("0.85", "0.90")]
    assert flags_of(jobs[1].server.processes[1].argv)["mem"] == 0.9


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        (
            NESTED + "zip_override_z: {name: [a, b], benchmark: {isl: [1, 2, 3]}}",
            13,
            "lengths 2 and 3",
        ),
        (NESTED + "overide_x: {}", 13, "is no override"),
        (SRT.replace("prefill_workers: 2", "prefill_workers: two"), 4, "not a whole number"),
        (SRT.replace("type: sglang", "type: sglnag"), 6, "did you mean `sglang`?"),
        (SRT.replace("isl: 1024", "isl: long"), 11, "a whole number"),
    ],
)
def test_errors_name_the_original_line(project, text, line, message):
    with pytest.raises(InputError) as caught:
        plan(path := project.write("r.yaml", text))
    assert str(caught.value).startswith(f"{path}:{line}: ")
    assert message in str(caught.value)


def test_an_accuracy_benchmark_is_a_twin(project):
    (job,) = plan(
        project.write(
            "r.yaml", SRT[: SRT.index("benchmark")] + "benchmark: {type: gsm8k, num_examples: 50}"
        )
    )
    assert (job.kind, job.points[0].load.task, job.points[0].load.limit) == ("eval", "gsm8k", 50)


def test_nothing_is_dropped_silently(project):
    project.write("r.yaml", SRT)
    assert {rule for rule, *_ in findings(project, "r.yaml")} == {"not-comparable", "context-unset"}
    more = "slurm: {time_limit: 1h}\nfrontend: {type: dynamo, novelty: 1}\nname: other\n"
    agentic = "{type: custom, command: bash agentic_srt.sh}"
    text = SRT.replace("hf:org/model", "alias").replace(
        SRT.splitlines()[-1], f"benchmark: {agentic}"
    )
    project.write("r-c16.yaml", text + more)
    found = {(rule, line): text for rule, line, text in findings(project, "r-c16.yaml")}
    assert "`time_limit` in a native cluster profile" in found["not-honoured", 12]
    assert "`frontend.novelty`" in found["not-honoured", 13]
    assert "`other` here wins over `job`" in found["repeated-key", 14]
    assert found.keys() >= {("assumed", 11), ("model-alias", 2)}


def test_the_advice_for_a_missing_context_can_be_followed(project):
    project.write("r.yaml", SRT)
    advice = {text for rule, _, text in findings(project, "r.yaml") if rule == "context-unset"}
    assert advice == {"nothing sets `context-length` for 1k1k; set it among the engine's flags"}
    project.write("r.yaml", SRT.replace("{tp-size", "{context-length: 4096, tp-size"))
    assert [rule for rule, *_ in findings(project, "r.yaml")] == ["not-comparable"]


def test_an_empty_container_is_no_image_and_too_few_nodes_are_a_finding(project):
    text = SRT.replace('"example.com#engine:1.2"', '""')
    text = text.replace("prefill_workers: 2", "prefill_workers: 4, gpus_per_prefill: 2")
    (job,) = plan(project.write("r.yaml", text))
    assert (job.image, job.nodes) == (None, 4)
    (said,) = (text for rule, _, text in findings(project, "r.yaml") if rule == "node-count")
    assert said.startswith("it asks for 3 node(s), but its workers need 4")


def test_slurms_options_and_mounts_are_honoured_and_imported(project):
    project.env["DATA"] = "/data"
    own = {
        "sbatch_directives": {"cpus-per-task": 144, "comment": """'{"a": 1}'""", "contiguous": ""},
        "srun_options": {"container-remap-root": ""},
        "container_mounts": {"$DATA/sets": "/sets", "./here": "/here"},
        "extra_mount": ["/cache:/cache:ro"],
    }
    project.write("r.yaml", SRT + yaml.safe_dump(own))
    profile = {"default_partition": "gpu", "default_sbatch_directives": {"cpus-per-task": 8}}
    project.write("srtslurm.yaml", profile | {"default_mounts": {"/models": "/models"}, "novel": 1})
    project.cli("import", "srtslurm.yaml", "r.yaml", "--out", "new")
    assert "# `novel` is not honoured" in (project.folder / "new/cluster.yaml").read_text()
    assert "`./here:/here` in `container_mounts`" in (project.folder / "new/job.yaml").read_text()
    theirs, ours = (
        project.cli("plan", recipe, "--cluster", cluster, "--render").stdout
        for recipe, cluster in (("r.yaml", "srtslurm.yaml"), ("new/job.yaml", "new/cluster.yaml"))
    )
    assert ours == theirs
    for line in ("--cpus-per-task=144", """--comment='{"a": 1}'""", "--contiguous"):
        assert f"#SBATCH {line}\n" in ours
    assert " --container-remap-root " in ours
    mounts = re.search(r"--container-mounts=(\S+)", ours)[1]
    assert {"/cache:/cache:ro", "/models:/models", "/data/sets:/sets"} <= set(mounts.split(","))


def test_what_is_missing_blocks_a_run_until_it_is_supplied(project):
    path = project.write(
        "recipes/r.yaml", SRT.replace(', concurrencies: "4x8"', "") + "setup_script: deps.sh\n"
    )
    said = project.cli("run", path, status=2).stderr
    assert "give --concurrency" in said
    assert "there is no configs/deps.sh" in said
    project.write("configs/patches/deps.sh", "echo patched")
    assert plan(path, concurrency="4")[0].blockers == ()
    project.write("configs/deps.sh", "echo hello")
    (job,) = plan(path, concurrency="4")
    assert (job.blockers, "echo hello" in job.server.processes[1].setup[0]) == ((), True)


def test_srtslurm_yaml_is_a_cluster_profile(project):
    text = "default_account: team\ndefault_partition: gpu\ndefault_time_limit: '04:00:00'\n"
    text += "model_paths: {org/model: /models/m}\ncontainers: {'example.com#engine:1.2': /i.sqsh}\n"
    profile = project.write("srtslurm.yaml", text + "ai_analysis: {enabled: true}\n")
    cluster = load_cluster(str(profile))
    assert (cluster.account, cluster.time_limit, cluster.container) == ("team", 14400, "pyxis")
    assert cluster.image_source("example.com/engine:1.2") == "/i.sqsh"
    (job,) = plan(project.write("r.yaml", SRT), cluster=profile)
    worker = job.server.processes[2]
    assert (flags_of(worker.argv)["model-path"], "ai-dynamo==1.4.0" in worker.setup[0]) == (
        "/models/m",
        True,
    )
    assert ("not-honoured", 6) in [f[:2] for f in findings(project, "r.yaml", "--cluster", profile)]


MASTER = """\
joined:
  {image: "engine:2", model: org/real, runner: b200, precision: fp8, framework: dynamo-sglang, scenarios: {fixed-seq-len: [
    {isl: 8192, osl: 1024, search-space: [
      {conc-list: [16], prefill: {num-worker: 9, additional-settings: [CONFIG_FILE=recipes/r.yaml]}, decode: {num-worker: 9}}]}]}}
scripted:
  {image: "engine:2", model: org/real, runner: h100, precision: fp8, framework: vllm, scenarios: {fixed-seq-len: [
    {isl: 1024, osl: 1024, search-space: [{tp: 4, dp-attn: true, ep: 4, conc-start: 4, conc-end: 24}]}]}}
"""  # noqa: E501


def test_a_master_config(project):
    project.write("recipes/r.yaml", SRT.replace("hf:org/model", "alias"))
    joined, scripted = plan(project.write("master.yaml", MASTER))
    assert outline([joined, scripted]) == [("joined", [16]), ("scripted", [4, 8, 16, 24])]
    assert (joined.shape, joined.model, joined.points[0].load.isl, joined.blockers) == (
        "2p1d",
        "org/real",
        8192,
        (),
    )
    assert scripted.topology == "agg dp4 ep4"
    refusal = project.cli("run", "master.yaml:scripted", status=2).stderr
    assert "its flags live in benchmarks/single_node/fixed_seq_len/*_fp8_h100_vllm.sh" in refusal


def test_import_overwrites_nothing(project):
    project.write("r.yaml", SRT)
    assert project.cli("import", "r.yaml", "--out", "new").stdout == "new/job.yaml\n"
    assert point_ids(plan(project.folder / "new/job.yaml")) == point_ids(
        plan(project.folder / "r.yaml")
    )
    assert "exists already" in project.cli("import", "r.yaml", "--out", "new", status=2).stderr


def test_import_keeps_the_names_of_variants(project):
    variants = {
        f"override_{name}": {"resources": {"decode_workers": n}}
        for n, name in ((1, "low"), (2, "high"))
    }
    project.write("r.yaml", {"base": yaml.safe_load(SRT), **variants})
    (name,) = project.cli("import", "r.yaml", "--out", "new").stdout.split()
    assert [job.topology for job in plan(project.folder / name)] == ["job_low", "job_high"]
