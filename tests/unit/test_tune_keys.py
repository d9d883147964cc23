"""The key `tune` of a recipe: how it may be written, and what it lets change."""

import pytest

import infersweep
from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.planning.searches import searches_of

HEAD = """\
version: 1
name: r
model: a/b
engine: vllm
workloads: {w: {type: fixed, isl: 64, osl: 8}}
topologies: [{shape: agg, concurrency: 1..64}]
"""
GPUS = {"backend": "local", "container": "none", "gpus_per_node": 8, "hardware": "some gpu"}
FLOOR = "eval: {tasks: inferencex-gsm8k, min_score: 0.9}\n"


def planned(project, text, **options):
    path = project.folder / project.write("r.yaml", HEAD + text)
    return infersweep.plan(path, **{"cluster": GPUS, **options})


def knobs(project, text, **options):
    ((search, _),) = searches_of(planned(project, text, **options)._sweep)
    return {knob.key: knob.values for knob in search.curves[0].knobs}


@pytest.mark.parametrize(
    "text",
    [
        "tune: {args.max-num-seqs: [64, 256]}",
        "tune: {args: {max-num-seqs: [64, 256]}}",
        "tune:\n  args.max-num-seqs: 64, 256",
        "tune: {args.max-num-seqs: [8, 64, 256, 64]}\nargs: {max_num_seqs: 8}",
    ],
)
def test_values_are_listed_as_in_a_matrix_and_never_multiplied_out(project, text):
    assert knobs(project, text) == {"args.max-num-seqs": ("64", "256")}
    assert len(planned(project, text).jobs) == 1


def test_a_value_keeps_its_spelling_and_keys_may_change_together(project):
    text = "tune:\n  env.A: ['1.10', yes]\n  args.cc: [{level: 3, x: 'a, b'}]\n"
    text += "  args.p,args.q: [[1, 2]]"
    assert knobs(project, text) == {
        "env.A": ('"1.10"', "yes"),
        "args.cc": ("{level: 3, x: 'a, b'}",),
        "args.p,args.q": ("[1, 2]",),
    }


def test_a_tuning_changes_no_id_of_the_recipes_own_points(project):
    plain, tuned = (planned(project, x).jobs[0] for x in ("search: best", "tune: auto"))
    assert (plain.id, plain.label) == (tuned.id, tuned.label)


@pytest.mark.parametrize("text", ["tune: none", "tune: off", "tune: auto\nsearch: none"])
def test_it_can_be_turned_off(project, text):
    assert searches_of(planned(project, text)._sweep) == []


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("tune: fast", "write `auto`, or a mapping"),
        ("tune: [args.a]", "write `auto`, or a mapping"),
        ("tune: {max-num-seqs: [1]}", "for a flag, write `args.max-num-seqs`"),
        ("tune: {image: [a, b]}", "move it to `matrix`"),
        ("tune: {workloads.w.isl: [1, 2]}", "move it to `matrix`"),
        ("tune: {args.aa: []}", "has no values"),
        ("tune: {tp: [1, two]}", "`tp` cannot be `two`"),
        ("tune: {args.port: [1]}", "`port` follows from the allocation"),
        ("tune: {args.aa: ['${concurrency}']}", "list plain values"),
        ("tune: {args.aa: [1]}\nmatrix: {args.aa: [2]}", "is in `tune` or `matrix` already"),
        ("tune: {args.kv_cache_dtype: [fp8]}", "can change the model's answers; add an `eval`"),
        ("tune: auto\nsearch: frontier", "looks for one best point"),
    ],
)
def test_what_is_wrong_is_refused_by_its_line(project, text, said):
    with pytest.raises(InputError, match=r"r\.yaml:7: ") as raised:
        planned(project, text)
    assert said in str(raised.value)


def test_auto_needs_an_engine_that_it_knows(project):
    with pytest.raises(InputError, match="only the flags of vllm and sglang"):
        planned(project, "tune: auto", set={"engine": "trtllm"})


def test_each_listed_value_is_linted(project):
    findings = planned(project, "tune: {args.max-model-len: [16, 4096]}").findings
    assert [(each.line, each.rule) for each in findings if each.severity == "error"] == [
        (7, "context-short")
    ]


def test_a_flag_that_can_change_answers_takes_a_floor_and_a_twin_that_runs(project):
    assert "args.kv-cache-dtype" not in knobs(project, "tune: auto")
    assert knobs(project, FLOOR + "tune: auto")["args.kv-cache-dtype"] == ("fp8",)
    assert "args.kv-cache-dtype" not in knobs(project, FLOOR + "tune: auto", kind="benchmark")


def test_auto_keeps_to_the_release_the_load_and_the_other_flags(project):
    found = knobs(project, "tune: auto\nengine_version: 0.10.0\nargs: {max-num-batched-tokens: 32}")
    assert found == {
        "args.max-num-seqs": ("32",),
        "args.gpu-memory-utilization": ("0.95",),
        "args.api-server-count": ("4", "8"),
        "args.max-num-batched-tokens": (),
    }


def test_auto_leaves_a_cache_alone_that_another_flag_sizes(project):
    found = knobs(project, "tune: auto\nargs: {kv-cache-memory-bytes: 1G}")
    assert found["args.gpu-memory-utilization"] == ()
    said = planned(project, "tune: auto\nargs: {max-num-seqs: 4}").preview().to_text()
    assert "; the recipe decides args.max-num-seqs" in said


def test_each_role_has_flags_of_its_own(project):
    found = knobs(project, "tune: auto\nrouter: dynamo", set={"topologies.0.shape": "1p1d"})
    assert {"roles.prefill.args.max-num-batched-tokens", "roles.decode.args.max-num-seqs"} < {
        *found
    }
    assert not any("api-server-count" in key or "decode.args.max-num-b" in key for key in found)
