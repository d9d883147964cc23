import json
import shutil

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.inputs import shipped
from infersweep.orchestrator.model.plan import Pool
from infersweep.orchestrator.planning.servers import place
from infersweep.orchestrator.recipe.json_schema import recipe_schema
from infersweep.orchestrator.recipe.loader import load_recipes
from infersweep.runners.launch import Parallelism
from support.project import ROOT, plan, point_ids

RECIPE = """\
version: 1
name: sweep
model: {id: org/model, precision: fp8}
command: [python, serve.py, --port, "${port}"]
router: {type: command, command: [route, "${port}", "${prefill_workers}", "${decode_workers}"]}
args: {level: top, config: {a: 1, b: 2}}
env: {KEEP: 1, DROP: 1}
roles:
  decode: {args: {level: role, config: {b: 3}}, env: {DROP: null}}
workloads:
  short: {type: fixed, isl: 100, osl: 10}
  long: {type: fixed, isl: 8000, osl: 1000}
topologies:
  - {shape: agg, tp: 2, concurrency: 1..8}
  - {shape: 1p2d, prefill: {tp: 4}, decode: {tp: 2}, concurrency: [32, 64], workloads: long}
eval: {tasks: [gsm8k], min_score: 0.9}
"""


@pytest.fixture
def recipe(project):
    project.write("serve.py", "print(1)")
    return project.write("r.yaml", RECIPE)


def outline(jobs):
    return [(j.kind, j.shape, [(p.workload, p.concurrency) for p in j.points]) for j in jobs]


def flag(process, name):
    return process.argv[process.argv.index(f"--{name}") + 1]


def test_points_that_launch_alike_share_a_job_and_each_topology_has_a_twin(recipe):
    assert outline(plan(recipe)) == [
        ("benchmark", "agg", [(w, c) for w in ("short", "long") for c in (1, 2, 4, 8)]),
        ("benchmark", "1p2d", [("long", 32), ("long", 64)]),
        ("eval", "agg", [("gsm8k", 8)]),
        ("eval", "1p2d", [("gsm8k", 64)]),
    ]


def test_a_flag_that_depends_on_concurrency_splits_the_job(recipe):
    jobs = plan(recipe, "args.seqs=${max(concurrency, 4)}", shapes=["agg"], workloads=["short"])
    assert [[p.concurrency for p in job.points] for job in jobs] == [[1, 2, 4], [8]]
    assert [flag(job.server.processes[0], "seqs") for job in jobs] == ["4", "8"]


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        ("{concurrency: {below: 4}}", [1, 2]),
        ("{concurrency: {above: 1, at_most: 4}}", [2, 4]),
        ("{concurrency: [1, 8]}", [1, 8]),
        ("{concurrency: 3..8}", [4, 8]),
        ("{shape: 1P2D}", []),
        ("{tp: 2, workload: short, kind: benchmark}", [1, 2, 4, 8]),
        ("{kind: eval}", []),
    ],
)
def test_overrides(recipe, when, expected):
    setting = f"overrides=[{{when: {when}, args: {{level: override}}}}]"
    jobs = plan(recipe, setting, shapes=["agg"], workloads=["short"])
    changed = [job for job in jobs if flag(job.server.processes[0], "level") == "override"]
    assert [point.concurrency for job in changed for point in job.points] == expected


def test_roles_layer_over_the_top_and_the_router_hears_of_every_worker(recipe):
    prefill, decode, _, router = plan(recipe)[1].server.processes
    assert (flag(prefill, "level"), flag(prefill, "config")) == ("top", '{"a":1,"b":2}')
    assert (flag(decode, "level"), flag(decode, "config")) == ("role", '{"a":1,"b":3}')
    assert (prefill.env, decode.env) == ({"DROP": "1", "KEEP": "1"}, {"KEEP": "1"})
    assert router.argv[2:] == (
        "http://${prefill-0.host}:${prefill-0.port}",
        "http://${decode-0.host}:${decode-0.port},http://${decode-1.host}:${decode-1.port}",
    )


def test_a_twin_has_room_for_its_eval(recipe):
    jobs = plan(recipe, "args.context=${context}", "args.isl=${isl}", shapes=["agg"])
    workers = [job.server.processes[0] for job in jobs]
    assert [(flag(w, "isl"), flag(w, "context")) for w in workers] == [
        ("100", "366"),
        ("8000", "9256"),
        ("8000", "16384"),
    ]


def test_extends_merges_mappings_replaces_lists_and_deletes_nulls(project, recipe):
    child = "extends: ../r.yaml\nmodel: org/other\neval: null\nworkloads: {long: null}\n"
    child += """args: {--level: null, config: '{"b": 9}'}\n"""
    child += "topologies: [{shape: agg, concurrency: 3}]\n"
    (job,) = plan(project.write("sub/child.yaml", child))
    worker = job.server.processes[0]
    assert (job.model, job.precision) == ("org/other", "fp8")
    assert outline([job]) == [("benchmark", "agg", [("short", 3)])]
    assert worker.argv[4:] == ("--config", '{"a":1,"b":9}')
    assert worker.cwd == str(project.folder)  # of the file that holds the command


def test_set_reaches_lists_json_and_dotted_flags(recipe):
    settings = ["topologies.0.tp=8", "args.config.a=5", "args.my_cfg.some_key=x", "env.V=1.10 # a"]
    job = plan(recipe, *settings)[0]
    worker = job.server.processes[0]
    assert (job.gpus, worker.env["V"]) == (8, "1.10 # a")
    assert (flag(worker, "config"), flag(worker, "my-cfg.some_key")) == ('{"a":5,"b":2}', "x")


def test_concurrency_replaces_and_filters_keep_ids(recipe):
    assert outline(plan(recipe, concurrency="3,5", shapes=["1p2d"])) == [
        ("benchmark", "1p2d", [("long", 3), ("long", 5)]),
        ("eval", "1p2d", [("gsm8k", 5)]),
    ]
    everything = point_ids(plan(recipe))
    assert point_ids(plan(recipe, only_concurrency="32")) == everything[8:9]
    assert point_ids(plan(recipe, kinds=["eval"])) == everything[10:]
    assert point_ids(plan(recipe, kinds=["benchmark"])) == everything[:10]
    isolated = plan(recipe, isolate=True)
    assert (len(isolated), point_ids(isolated)) == (12, everything)


@pytest.mark.parametrize(
    "setting",
    [
        *("args.level=x", "env.KEEP=2", "image=x:1", "model.precision=fp4", "model.id=a/b"),
        *("model.tokenizer=a/b", "thinking=true", "topologies.0.tp=4", "workloads.short.isl=101"),
        *("workloads.short.range_ratio=0.8", "workloads.short.body.temperature=1"),
    ],
)
def test_what_can_change_a_number_changes_the_id(recipe, setting):
    assert point_ids(plan(recipe, setting))[0] != point_ids(plan(recipe))[0]


def test_ids_follow_content_and_not_places_or_gates(project, recipe, tmp_path_factory):
    trace = project.write("t.jsonl", '{"input_length": 5, "output_length": 2}\n')
    recipe.write_text(
        RECIPE.replace("{type: fixed, isl: 100, osl: 10}", "{type: replay, trace: t.jsonl}")
    )
    before = point_ids(plan(recipe))
    moved = shutil.copytree(project.folder, tmp_path_factory.mktemp("moved") / "here")
    assert point_ids(plan(moved / "r.yaml", "eval.min_score=0.1", "timeouts.stall=1m")) == before
    trace.write_text('{"input_length": 5, "output_length": 3}\n')
    changed = [old != new for old, new in zip(before, point_ids(plan(recipe)), strict=True)]
    assert changed == [True] * 4 + [False] * 8
    project.write("serve.py", "print(2)")
    assert not set(point_ids(plan(recipe))) & set(before)


def test_ids_are_stable_across_releases(project, recipe):
    cluster = project.write("c.yaml", "backend: local\nhardware: h100\ngpus_per_node: 8\n")
    assert point_ids(plan(recipe, cluster=cluster))[0] == "5711bcc616507738"
    assert point_ids(plan(recipe, "workloads.short.start=together", cluster=cluster))[::11] == [
        "f864f45b540d9ad7",
        "33622092fef75eb6",
    ]


def test_a_folder_plans_its_recipes_and_passes_over_the_rest(project, recipe):
    project.write("family.yaml", "args: {a: 1}\nextends: []\n")
    project.write("other.yaml", "extends: [r.yaml, family.yaml]\nname: other\n")
    project.write("cluster.yaml", "backend: local\n")
    project.sums_task()
    assert [file.recipe.name for file in load_recipes([str(project.folder)])] == ["other", "sweep"]


@pytest.mark.parametrize(
    ("placement", "expected"),
    [
        ("packed", [(0, (0, 1)), (0, (2, 3)), (1, (0, 1))]),
        ("separate", [(0, (0, 1)), (1, (0, 1)), (1, (2, 3))]),
        ("spread", [(0, (0, 1)), (1, (0, 1)), (2, (0, 1))]),
    ],
)
def test_placement(placement, expected):
    pools = {"prefill": Pool(1, Parallelism(2)), "decode": Pool(2, Parallelism(2))}
    seats = place(pools, 4, placement).values()
    assert [(seat.node, seat.gpus) for (seat,) in seats] == expected


def test_a_worker_that_spans_nodes_knows_its_leader(project, recipe):
    cluster = project.write("c.yaml", "backend: local\ngpus_per_node: 4\n")
    settings = [
        "topologies.0.tp=8",
        "args={at: '${leader}:${leader_port}', rank: '${rank}/${nodes}'}",
    ]
    job = plan(recipe, *settings, cluster=cluster)[0]
    head, follower, _ = job.server.processes
    assert (job.nodes, follower.node, follower.gpus, follower.health) == (2, 1, (0, 1, 2, 3), None)
    assert flag(head, "at") == flag(follower, "at") == "${agg-0.host}:${agg-0.leader_port}"
    assert (flag(head, "rank"), flag(follower, "rank")) == ("0/2", "1/2")


POOL = st.builds(Pool, st.integers(1, 6), st.builds(Parallelism, st.sampled_from([1, 2, 4, 8, 16])))


@given(POOL, POOL, st.sampled_from([2, 4, 8]), st.sampled_from(["packed", "separate", "spread"]))
def test_no_gpu_is_shared_or_invented(prefill, decode, per_node, placement):
    pools = {"prefill": prefill, "decode": decode}
    workers = place(pools, per_node, placement)
    gpus = [(seat.node, gpu) for seats in workers.values() for seat in seats for gpu in seat.gpus]
    assert len(set(gpus)) == len(gpus) == prefill.gpus + decode.gpus
    assert max(gpu for _, gpu in gpus) < per_node
    assert {node for node, _ in gpus} == set(range(1 + max(node for node, _ in gpus)))
    for (role, _), seats in workers.items():
        assert len(seats) == -(-pools[role].parallelism.gpus // per_node)


def test_plan_json(project, recipe):
    document = json.loads(project.cli("plan", "r.yaml", "--json", "--no-twins").stdout)
    job = document["jobs"][1]
    expected = {"recipe": "sweep", "source": "r.yaml", "kind": "benchmark", "shape": "1p2d"}
    assert document["version"] == 1
    assert job.items() >= {**expected, "nodes": 1, "gpus": 8}.items()
    assert [(p["role"], p["worker"], p["node"], p["gpus"]) for p in job["processes"]] == [
        ("prefill", 0, 0, [0, 1, 2, 3]),
        ("decode", 0, 0, [4, 5]),
        ("decode", 1, 0, [6, 7]),
        ("router", None, 0, []),
    ]
    assert job["points"][0].keys() == {"id", "workload", "concurrency"}


def test_the_published_schema_is_current_and_fits_real_recipes():
    schema = json.loads((ROOT / "docs/recipe.schema.json").read_text())
    assert schema == json.loads(json.dumps(recipe_schema())), "run `make schema`"
    for text in (RECIPE, *(file.read_text() for file in shipped.RECIPES.glob("*.yaml"))):
        jsonschema.validate(yaml.safe_load(text), schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(yaml.safe_load(RECIPE.replace("osl", "ols")), schema)
