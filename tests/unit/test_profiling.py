"""Profiles, as they are planned and as they are kept from every answer."""

import json
import shlex

import pytest

import infersweep
from infersweep.orchestrator.control.creation import create_profiler_run
from infersweep.orchestrator.control.snapshot import Snapshot
from infersweep.orchestrator.history.nights import nights_in
from infersweep.orchestrator.history.reuse import find_reusable
from infersweep.orchestrator.inputs.errors import InputError
from infersweep.orchestrator.model.plan import Profiling, StepRange
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.orchestrator.planning.profilers import wrapper
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.reporting.commands import lines_of_job
from infersweep.orchestrator.results.lookup import find_point
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.runs import storage
from support.project import SHARING_TRACE, TINY, plan, point_ids
from support.runs import write_run

CLUSTER = load_cluster(None)
SRT = """\
name: job
model: {path: hf:org/model, container: "example.com#engine:1.2", precision: fp8}
resources: {prefill_nodes: 1, prefill_workers: 1, decode_nodes: 1, decode_workers: 1}
backend: {type: sglang, sglang_config: {prefill: {tp-size: 4}, decode: {tp-size: 4}}}
benchmark: {type: sa-bench, isl: 1024, osl: 1024, concurrencies: "4x8"}
"""


def recipe(project, engine="vllm", **keys):
    own = {"engine": engine, "command": None, "args": None, "image": "engine:1.0"}
    return project.recipe(concurrency=[1, 2], **{**own, **keys})


def measured(project, path):
    def measure(job, point):
        return {"tput_per_gpu": point.concurrency, "median_intvty": 1}

    return write_run(project.folder / "runs", CLUSTER, plan(path), measure)


def found(run, typed):
    return find_point(run, read_rows(run), typed)


def profiler_run(run, typed):
    state, row = Snapshot(run).find(typed)
    (point,) = (point for point in state.job.points if point.id == row.id)
    return create_profiler_run(run, state.job, point, Profiling())


def test_each_point_of_a_profiled_recipe_has_a_server_and_an_id_of_its_own(project):
    plain = point_ids(plan(recipe(project)))
    jobs = plan(recipe(project, profiling="torch", repeats=3, target="p99_ttft<1s"))
    assert [(len(job.points), job.stop) for job in jobs] == [(1, None)] * 2
    assert not {*point_ids(jobs)} & {*plain}
    path = recipe(project, profiling=True)
    assert point_ids(plan(path)) == point_ids(jobs)
    assert [point_ids(plan(path, f"profiling={off}")) for off in ("none", "off")] == [plain] * 2


def test_the_plan_shows_each_engines_profiler(project):
    def command(engine, **profiling):
        job = plan(recipe(project, engine, profiling={"start_step": 5, "steps": 9, **profiling}))[0]
        return job, shlex.split(next(x for x in lines_of_job(job, CLUSTER) if "--port" in x))

    _, words = command("vllm")
    config = json.loads(words[words.index("--profiler-config") + 1])
    assert config["torch_profiler_dir"] == "${scratch}/traces/agg-0"
    assert (config["delay_iterations"], config["max_iterations"]) == (5, 9)
    job, words = command("trtllm", tool="nsys", nsys_args="--sample=none")
    assert "TLLM_PROFILE_START_STOP=6-15" in words
    assert words.index("nsys") < words.index("--sample=none") < words.index("trtllm-serve")
    guarded = wrapper(job, job.server.processes[0], has_secrets=True)
    assert {*guarded} - {*words} == {"--discard-environment=true"}


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"engine": "transformers"}, "`transformers` has no profiler"),
        ({"search": "best"}, "gives a `search` no figures"),
        ({"profiling": "nsight"}, "nsys"),
    ],
)
def test_what_cannot_be_profiled_is_refused_at_its_line(project, keys, said):
    path = recipe(project, **{"profiling": "torch", **keys})
    line = 1 + next(n for n, x in enumerate(path.read_text().splitlines()) if "profiling:" in x)
    with pytest.raises(InputError, match=f"recipe.yaml:{line}: .*{said}"):
        plan(path)


def test_srt_slurms_profiling_is_honoured(project):
    phases = "prefill: {start_step: 0, stop_step: 20}, decode: {start_step: 100, stop_step: 130}"
    path = project.write("r.yaml", SRT + f"profiling: {{type: nsys, {phases}}}\n")
    windows = {"prefill": StepRange(0, 20), "decode": StepRange(100, 30)}
    assert [job.profiling for job in plan(path)] == [Profiling("nsys", windows=windows)] * 2
    assert not [each for each in infersweep.plan(path).findings if "profiling" in each.message]
    project.cli("import", path, "--out", "native")
    assert point_ids(plan(project.folder / "native/job.yaml")) == point_ids(plan(path))

    off = project.write("off.yaml", SRT + f"profiling: {{type: none, {phases}}}\n")
    assert point_ids(plan(off)) == point_ids(plan(project.write("plain.yaml", SRT)))
    with pytest.raises(InputError, match=r"bad.yaml:6: `stop_step` is not after"):
        plan(project.write("bad.yaml", path.read_text().replace("130", "100")))


def test_a_profile_repeats_the_runs_own_trace_and_is_no_night(project):
    trace = project.write("t.jsonl", SHARING_TRACE)
    run = measured(
        project, recipe(project, workloads={"w": {"type": "replay", "trace": "t.jsonl"}})
    )
    trace.unlink()
    repeat = profiler_run(run, "w at 2")
    (point,) = repeat.manifest.jobs[0].points
    kept = point.load.files.given_in
    assert (point.concurrency, kept(repeat.path).read_text()) == (2, kept(run.path).read_text())
    assert project.latest.resolve() == run.path
    assert [night.run for night in nights_in(project.folder / "runs")] == [run.path.name]


def test_a_profiled_point_is_in_no_answer_no_gate_and_no_reuse(project):
    base = measured(project, recipe(project))
    run = measured(project, path := recipe(project, profiling="torch"))
    for job in run.manifest.jobs:
        result = Result(job.points[0].id, traces=("traces/agg-0/t.json",), method=METHOD)
        storage.write(run.attempt(job.id, 1).result(result.point), result)
    opened = infersweep.open_run(run.path)
    assert opened.ok
    assert {(r["status"], r["pareto"], r["best"]) for r in opened.rows()} == {("profiled", 0, 0)}
    assert project.cli("results", run.path, "--format", "inferencex").stdout.strip() == "[]"
    with pytest.raises(InputError, match="no ok point in common"):
        infersweep.compare(base.path, run.path)
    assert find_reusable(project.folder / "runs", CLUSTER, run.manifest.jobs) == {}
    refusal = project.cli("run", path, "--baseline", base.path, "--no-check", status=2)
    assert "no figures to gate" in refusal.stderr


def test_a_point_is_named_by_its_words_or_its_id(project):
    topologies = [{"shape": "agg", "tp": tp, "concurrency": [1, 2]} for tp in (1, 2)]
    path = project.recipe(topologies=topologies, workloads={"chat": TINY}, repeats=2)
    run = measured(project, path)
    row = found(run, "TP2, chat at 1")
    assert (row.gpus, row.concurrency) == (2, 1)
    assert found(run, row.id[:7]) == row
    assert found(run, "best").best
    with pytest.raises(InputError, match=r"2 points fit `tp2`; .*\(agg tp2, chat at 1\)"):
        found(run, "tp2")
    with pytest.raises(InputError, match="has no point `tp4`"):
        found(run, "tp4")
    with pytest.raises(InputError, match="`command` has no profiler"):
        profiler_run(run, "best")
