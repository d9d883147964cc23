"""What a matrix expands to, and what its points are called."""

import csv
import io
import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from unit.test_foreign import NESTED, SRT

import infersweep
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import plan_sweep
from infersweep.orchestrator.recipe.cluster import LocalCluster
from support.launches import flags_of
from support.project import TINY, plan, point_ids
from support.runs import write_run

AGG = {"shape": "agg", "concurrency": 1}
BASE = {"version": 1, "name": "m", "model": "a/b", "engine": "vllm", "router": "vllm"}
BASE |= {"workloads": {"w": TINY}, "topologies": [AGG]}
SEQS = "args.max-num-seqs"


def jobs_of(options=None, **keys):
    return infersweep.plan(BASE | keys, cluster="h100", **(options or {})).jobs


def labels(jobs, kind="benchmark"):
    own = (job for job in jobs if job.kind == kind)
    return [at.topology for job in own for point in job.points for at in point.coordinates]


def seqs(job):
    return flags_of(job.server.processes[0].argv).get("max-num-seqs")


def test_a_topologys_matrix_is_what_writing_it_out_gives():
    matrix = {
        "matrix": {"tp": [2, 4], SEQS: [64, 256]},
        "exclude": [{"tp": 2, "args.max_num_seqs": 256}],
    }
    jobs = jobs_of(topologies=[AGG | matrix])
    written = [
        AGG | {"tp": tp, "args": {"max-num-seqs": n}} for tp, n in [(2, 64), (4, 64), (4, 256)]
    ]
    assert point_ids(jobs) == point_ids(jobs_of(topologies=written))
    assert labels(jobs) == [f"agg tp{x} max-num-seqs={n}" for x, n in [(2, 64), (4, 64), (4, 256)]]
    assert jobs[0].points[0].coordinates[0].matrix_values == {"tp": 2, SEQS: 64}


@given(st.sets(st.tuples(st.sampled_from([1, 2, 4]), st.sampled_from([8, 9])), max_size=5))
def test_every_combination_is_run_once_unless_it_is_excluded(excluded):
    jobs = jobs_of(
        matrix={"tp": [1, 2, 4], SEQS: [8, 9]}, exclude=[{"tp": tp, SEQS: n} for tp, n in excluded]
    )
    kept = [pair for pair in itertools.product([1, 2, 4], [8, 9]) if pair not in excluded]
    assert [(job.gpus, seqs(job)) for job in jobs] == kept
    assert len(set(labels(jobs))) == len(kept)


def test_images_variables_and_shapes_vary_and_a_name_stays():
    matrix = {"image": ["a:1", "a:2"], "env.X": ["on"], "shape": ["agg", "1p1d"]}
    jobs = jobs_of(topologies=[{"name": "t", "concurrency": 1, "matrix": matrix}])
    assert [(job.image, job.shape) for job in jobs] == list(
        itertools.product(["a:1", "a:2"], ["agg", "1p1d"])
    )
    assert labels(jobs)[0] == "t image=a:1 env.X=on shape=agg"
    assert jobs[0].server.processes[0].env["X"] == "on"


def test_lengths_share_a_server_and_repeat_no_other_workload():
    matrix = {"workloads.w.isl, workloads.w.osl": [[16, 4], [64, 8]]}
    planned = plan_sweep(
        SweepOptions(
            [
                BASE
                | {
                    "matrix": matrix,
                    "args": {"max-model-len": 999},
                    "workloads": {"w": TINY, "v": TINY | {"isl": 9}},
                }
            ]
        )
    )
    (job,) = planned.jobs
    assert [(p.load.isl, p.load.osl) for p in job.points] == [(16, 4), (9, 4), (64, 8)]
    assert labels([job]) == ["agg tp1 w.isl=16 w.osl=4", "agg tp1", "agg tp1 w.isl=64 w.osl=8"]
    assert planned.repeats == 0


def test_a_key_of_one_topology_or_role_multiplies_no_other():
    topologies = [AGG, AGG | {"shape": "1p1d"}, AGG | {"shape": "2agg"}]
    jobs = jobs_of(
        topologies=topologies, matrix={"topologies.2.tp": [2, 4], "roles.decode.args.x": [1, 2]}
    )
    disaggregated = [f"1p1d tp1 / tp1 decode.x={x}" for x in (1, 2)]
    assert labels(jobs) == ["agg tp1", *disaggregated, "2agg tp2", "2agg tp4"]


def test_topologies_with_the_same_values_are_still_told_apart():
    jobs = jobs_of(topologies=[AGG | {"args": {"x": x}} for x in (1, 2)], matrix={SEQS: [8]})
    assert labels(jobs) == ["agg tp1 max-num-seqs=8 x=1", "agg tp1 max-num-seqs=8 x=2"]


@pytest.mark.parametrize(
    ("keys", "shapes"),
    [
        ({"shape": "*p*d", "tp": 4}, ["1p3d", "2p2d", "3p1d"]),
        ({"shape": "*p*d", "tp": 4, "exclude": [{"shape": "2p2d"}]}, ["1p3d", "3p1d"]),
        ({"shape": "*p*d", "prefill": {"tp": 2}, "decode": {"tp": 8}}, ["4p1d"]),
        ({"shape": "2p*d", "tp": 2}, ["2p6d"]),
        ({"matrix": {"shape": ["*agg", "*p*d"]}, "tp": 8}, ["2agg", "1p1d"]),
        ({"shape": "*p*d", "matrix": {"tp": [3, 8]}, "exclude": [{"tp": 3}]}, ["1p1d"]),
    ],
)
def test_a_star_is_every_split_of_the_gpus(keys, shapes):
    jobs = jobs_of(topologies=[{"concurrency": 1, "total_gpus": 16, **keys}])
    assert [(job.shape, job.gpus) for job in jobs] == [(shape, 16) for shape in shapes]


@pytest.mark.parametrize(
    ("asked", "twins"),
    [
        ({}, [(2, 8)]),
        ({"for_each": "tp"}, [(2, 8), (4, 8)]),
        ({"for_each": "all"}, [(2, 8), (2, 9), (4, 8), (4, 9)]),
    ],
)
def test_twins_multiply_only_as_they_are_asked_to(asked, twins):
    jobs = jobs_of(matrix={"tp": [2, 4], SEQS: [8, 9]}, eval={"tasks": ["gsm8k"], **asked})
    assert [(job.gpus, seqs(job)) for job in jobs if job.kind == "eval"] == twins


def test_the_command_line_adds_keys_replaces_values_and_pins_one(project):
    project.write(
        "r.yaml",
        BASE | {"topologies": [AGG | {"args": {"max-num-seqs": 1}, "matrix": {SEQS: [8, 9]}}]},
    )

    def planned(*options):
        jobs = json.loads(project.cli("plan", "r.yaml", "--json", *options).stdout)["jobs"]
        found = [
            (job["gpus"], flags_of(job["processes"][0]["argv"])["max-num-seqs"]) for job in jobs
        ]
        return found, jobs[-1]["points"][0]["matrix"]

    assert planned("--matrix", "tp=1..2", "--matrix", f"{SEQS}=5,6") == (
        [(1, 5), (2, 5), (1, 6), (2, 6)],
        {SEQS: 6, "tp": 2},
    )
    assert planned("--set", f"{SEQS}=7") == ([(1, 7)], {SEQS: 7})


def test_each_image_follows_its_own_release():
    sweep = plan_sweep(SweepOptions([BASE | {"matrix": {"image": ["a:x", "a:y"]}}]))
    again = sweep.replan({sweep.files[0].release_key: "0.9.0"})
    assert [file.recipe.engine_version for file in again.files] == ["0.9.0", None]


def test_a_rehearsal_keeps_only_the_sizes_of_a_matrix():
    recipe = BASE | {
        "matrix": {"tp": [1, 2], SEQS: [8, 9]},
        "topologies": [{"shape": "agg", "request_rate": 2}],
    }
    rehearsed = infersweep.plan(recipe, rehearse=True)
    assert labels(rehearsed.jobs) == ["agg tp1", "agg tp2"]
    assert [each for each in rehearsed.findings if each.severity == "error"] == []


def test_a_secret_in_a_matrix_is_in_no_label_or_value():
    (job,) = jobs_of(matrix={"env.HF_TOKEN": ["hf_" + "a" * 30]})
    assert "hf_a" not in repr(job.points)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("matrix: {max-num-seqs: [1]}", "write `args.max-num-seqs`"),
        ("matrix: {imgae: [a]}", "did you mean `image`?"),
        ("matrix: {concurrency: [1, 2]}", "cannot vary in a matrix"),
        ("matrix: {topologies.3.tp: [1]}", "no index"),
        ("matrix: {tp: []}", "has no values"),
        ("matrix: {tp: [1, two]}", "`tp` cannot be `two`"),
        ("matrix: [tp]", "is a mapping"),
        ('matrix: {"tp, dp": [1, 2]}', "a list of 2"),
        ("matrix: {tp: [1]}\nexclude: [{dp: 1}]", "no key of the matrix"),
        ("matrix: {tp: [1]}\nexclude: [{tp: 2}]", "is never 2"),
        ("matrix: {tp: [1]}\nexclude: [{tp: 1}]", "leaves no combination"),
        ("matrix: {tp: [1]}\neval: {tasks: gsm8k, for_each: dp}", "`dp` is not in this recipe"),
        ('matrix: {shape: ["*p*d"]}', "add `total_gpus`"),
        ('matrix: {shape: ["*p*d"], total_gpus: [1]}', "comes to 1"),
        ("matrix: {total_gpus: [8]}", "has 1 GPUs, and not 8"),
        ("matrix: {" + ", ".join(f"args.a{n}: [1, 2]" for n in range(40)) + "}", "at most 10,000"),
    ],
)
def test_a_bad_matrix_names_its_line_and_the_fix(project, text, said):
    whole = project.write("r.yaml", BASE).read_text() + text
    with pytest.raises(infersweep.InputError) as refusal:
        plan(project.write("r.yaml", whole))
    (problem,) = refusal.value.problems
    assert said in problem.message and problem.where.line == len(whole.splitlines())


def test_each_key_is_a_column_and_the_winner_is_named(project):
    jobs = jobs_of(matrix={"tp": [1, 2], SEQS: [8, 9]}, target="p99_ttft<2s")

    def measure(job, point):
        return {
            "tput_per_gpu": 100 * job.gpus + seqs(job),
            "p99_ttft": 1 + (seqs(job) == 9) * job.gpus**2 / 2,
        }

    run = write_run(project.folder / "runs", LocalCluster(), jobs, measure)
    assert [row["matrix"] for row in project.results() if row["best"]] == [{"tp": 2, SEQS: 8}]
    table = project.cli("results", run.path).stdout
    assert table.splitlines()[1].split()[:3] == ["topology", "tp", SEQS]
    assert "best for w: agg tp2 max-num-seqs=8 at 1, with 208.0 tok/s/GPU" in table
    assert "median TTFT ms  p99 TTFT ms" in table
    rows = csv.DictReader(io.StringIO(project.cli("results", "--format", "csv").stdout))
    assert [row[f"matrix.{SEQS}"] for row in rows] == ["8", "9", "8", "9"]
    assert f"| tp | {SEQS} |" in project.cli("results", "--format", "markdown").stdout
    exported = json.loads(project.cli("results", "--format", "inferencex").stdout)
    assert exported[1]["matrix"] == {"tp": 1, SEQS: 9}


SWEPT = (
    SRT.replace('"4x8"', '"{c}"')
    .replace("skip: false", 'mem: "{m}"')
    .replace("isl: 1024", 'isl: "{n}"')
)


@pytest.mark.parametrize(
    ("sweep", "matrix"),
    [
        ("{c: [1, 2], m: [0.85, 0.90], n: 1024}", "prefill.args.mem: [0.85, 0.90]"),
        ("{c: 4, m: [0.85, 0.90], n: [1024, 2048]}", "workloads.load.isl: [1024, 2048]"),
        ("{mode: zip, parameters: {c: [4, 4], m: [0.8, 0.9], n: [8, 9]}}", "- [8, 0.8]"),
        ("{mode: zip, parameters: {c: [1, 2], m: [0.8, 0.9], n: [8, 8]}}", None),
    ],
)
def test_an_srt_slurm_sweep_imports_as_a_matrix_of_the_same_points(project, sweep, matrix):
    source = project.write("r.yaml", f"{SWEPT}sweep: {sweep}\n")
    project.cli("import", source, "--out", "out")
    (written,) = (project.folder / "out").iterdir()
    assert sorted(point_ids(plan(written))) == sorted(point_ids(plan(source)))
    assert matrix in written.read_text() if matrix else "matrix" not in written.read_text()


def test_recipes_of_one_name_each_keep_all_their_combinations(project):
    more = "override_a: {name: x}\noverride_b: {name: x, benchmark: {concurrencies: 2}}\n"
    source = project.write("r.yaml", NESTED + more)
    jobs = infersweep.plan(source, matrix={"env.X": [1, 2]}).jobs
    assert sorted(point.concurrency for job in jobs for point in job.points) == [2, 2, 4, 4, 8, 8]


def test_recipes_that_share_a_point_each_have_their_own_best(project):
    def recipe(name, users, target):
        return BASE | {"name": name, "topologies": [AGG | {"concurrency": users}], "target": target}

    jobs = infersweep.plan(
        [recipe("a", [1, 2], "mean_ttft<9s"), recipe("b", [1, 2, 3], "mean_ttft<1s")]
    ).jobs

    def measured(job, point):
        return dict.fromkeys(("tput_per_gpu", "mean_ttft"), point.concurrency)

    write_run(project.folder / "runs", LocalCluster(), jobs, measured)
    best = [(row["recipe"], row["concurrency"]) for row in project.results() if row["best"]]
    assert best == [("a", 2), ("b", 1)]
