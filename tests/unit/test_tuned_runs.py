"""A tuning under a real supervisor, with servers that are formulas."""

import json
from dataclasses import replace

import pytest
import yaml

import infersweep
from infersweep.orchestrator.control.snapshot import Snapshot
from infersweep.orchestrator.model.faults import Failure, Fault
from infersweep.orchestrator.model.results import METHOD, Result
from infersweep.orchestrator.model.timeline import Timeline, Track, Usage
from infersweep.orchestrator.reporting.answers import search_lines
from infersweep.orchestrator.runs.knowledge import spent_by
from infersweep.orchestrator.runs.state import read_states
from support.searched_runs import FAST, Searched, recipe
from support.tuning import faster

# What each value does to a server's speed.
SPEEDS = {("aa", "2"): 1.3, ("aa", "3"): 1.1, ("bb", "2"): 0.8, ("cc", "x"): 1.15, ("cc", "y"): 1.0}
TUNE = {"args.aa": [1, 2, 3], "args.bb": [2, 3], "args.cc": ["x", "y"], "args.idle": [1, 2]}
SMALL = {"args.aa": [2], "args.cc": ["x"]}
CRASH = Failure(Fault.CRASHED, "it gave up")
EVAL = {"tasks": "inferencex-gsm8k", "min_score": 0.5}


def flags_of(job):
    return {flag[2:]: value for flag, value in job.server.processes[0].flags().items()}


def by_its_flags(job, point):
    if job.kind == "eval":
        return Result(point.id, None, {"score": 1, "samples": 20}, method=METHOD)
    model = FAST
    for tweak in flags_of(job).items():
        model = faster(model, SPEEDS.get(tweak, 1))
    metrics = model.at(point.concurrency)
    return Result(point.id, None, metrics, method=METHOD)


def tuned_recipe(**keys):
    plain = {"topologies": [{"shape": "agg", "concurrency": "1..256"}], "search": None}
    return recipe(**{**plain, "args": {"aa": 1}, "tune": TUNE, **keys})


def tuning(runs, keys=(), measure=by_its_flags, loads=lambda job: True, **options):
    return Searched(runs, tuned_recipe(**dict(keys)), measure, loads=loads, **options)


def outcome(search):
    (found,) = search.run.read_answers()["r"].tunings
    return found


def changes(search):
    return [kept.change for kept in outcome(search).kept]


def said(search):
    return "\n".join(search_lines(search.run, read_states(search.run)))


def started(search):
    return [flags_of(s.job) for s in read_states(search.run) for _ in s.attempts]


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    search = tuning(
        tmp_path_factory.mktemp("runs"),
        loads=lambda job: flags_of(job).get("bb") != "3",
        unloaded=CRASH,
    )
    return search, search.finish()


def test_it_keeps_what_gains_and_says_by_how_much(finished):
    search, rows = finished
    (best,) = (row for row in rows if row.best)
    assert (best.topology, best.matrix) == ("agg tp1 aa=2 cc=x", {"args.aa": 2, "args.cc": "x"})
    assert best.concurrency in (72, 73, 74)
    found = outcome(search)
    assert [(kept.change, kept.gain) for kept in found.kept] == [
        ("args.aa: 2", pytest.approx(0.3, abs=0.03)),
        ("args.cc: x", pytest.approx(0.15, abs=0.03)),
    ]
    assert found.after == best.metrics["tput_per_gpu"]
    assert found.before == pytest.approx(FAST.at(49)["tput_per_gpu"])
    assert f"which is {found.after / found.before - 1:.1%} more than" in said(search)
    assert "- args.aa: 2 gives" in said(search)


def test_it_starts_from_the_recipe_and_with_few_of_the_combinations(finished):
    search, _ = finished
    assert started(search)[0].keys() & {"bb", "cc", "idle"} == set()
    assert len(started(search)) == outcome(search).starts <= 13  # of 81


def test_a_crash_is_evidence_and_is_not_repeated(finished):
    search, rows = finished
    assert 1 <= sum(flags.get("bb") == "3" for flags in started(search)) <= 2
    assert {row.attempts for row in rows if row.fault} == {1}
    assert Snapshot(search.run).ok
    assert "failed, and may have" not in said(search)


def test_the_best_recipe_and_the_export_have_the_winner(finished):
    search, rows = finished
    (best,) = (row for row in rows if row.best)
    written = yaml.safe_load((search.run.path / "best.yaml").read_text())
    assert (written["args"], "tune" in written) == ({"aa": 2, "cc": "x"}, False)
    cluster = {"backend": "local", "container": "none", "gpus_per_node": 8}
    (job,) = infersweep.plan(search.run.path / "best.yaml", cluster=cluster).jobs
    assert job.points[0].id == best.experiment
    run = infersweep.open_run(search.run.path)
    assert "--cc x" in run.export()
    assert best.matrix in [row.get("matrix") for row in json.loads(run.results("inferencex"))]


def test_a_supervisor_that_is_killed_at_every_step_takes_the_same_way(tmp_path, finished):
    search = tuning(tmp_path, loads=finished[0].loads, unloaded=CRASH)
    while not search.supervisor.finished:
        search.supervisor.step()
        search.restart()
        for request in search.backend.live:
            search.monitor(request)
    assert [point.id for _, point in search.measured] == [p.id for _, p in finished[0].measured]
    assert outcome(search) == outcome(finished[0])


def test_a_cancelled_tuning_goes_on_though_the_users_files_are_gone(tmp_path, project):
    trace = project.write(
        "t.jsonl", '{"timestamp": 0, "input_length": 9, "output_length": 4}\n' * 9
    )
    keys = {"workloads": {"w": {"type": "replay", "trace": str(trace)}}}
    search = tuning(
        tmp_path / "runs",
        keys | {"tune": SMALL, "eval": {"tasks": str(project.folder / project.sums_task())}},
    )
    trace.unlink()
    (project.folder / "tasks/sums.yaml").unlink()
    while not search.run.additions():
        for request in search.backend.live:
            search.monitor(request)
        search.supervisor.step()
    search.supervisor.cancel()
    search.supervisor.step()
    search.restart()
    search.supervisor.reopen(failed=False)
    rows = search.finish()
    assert changes(search) == ["args.aa: 2", "args.cc: x"]
    assert len({row.measure for row in rows if not row.is_twin}) == 1
    assert [row.accuracy for row in rows if row.best] == ["passed"]


def test_several_servers_run_at_once(tmp_path):
    search, most = tuning(tmp_path, max_jobs=3), 0
    while not search.supervisor.finished:
        search.supervisor.step()
        most = max(most, len(search.backend.live))
        for request in search.backend.live[:1]:
            search.monitor(request)
    assert (most, changes(search)) == (3, ["args.aa: 2", "args.cc: x"])


@pytest.mark.parametrize("hours", [0.15, 0.5])
def test_a_budget_holds_and_leaves_a_confirmed_answer(tmp_path, hours):
    search = tuning(tmp_path, {"search": {"budget": hours}})
    (best,) = (row for row in search.finish() if row.best)
    assert spent_by(read_states(search.run)) <= 3600 * hours + 60
    assert "the budget ran out" in said(search)
    assert best.metrics["tput_per_gpu"] == outcome(search).after >= outcome(search).before
    assert bool(best.matrix) == (hours > 0.15)


def test_a_topology_that_wins_only_once_it_is_tuned_is_found(tmp_path):
    def measure(job, point):
        flags = flags_of(job)
        speed = {"p": 1, "q": 1.6 if flags.get("cc") == "x" else 0.95}[flags["kind"]]
        return Result(point.id, None, faster(FAST, speed).at(point.concurrency), method=METHOD)

    keys = {"matrix": {"args.kind": ["p", "q"]}, "tune": {"args.cc": ["x", "y"]}}
    (best,) = (row for row in tuning(tmp_path, keys, measure).finish() if row.best)
    assert (best.topology, best.matrix) == (
        "agg tp1 kind=q cc=x",
        {"args.kind": "q", "args.cc": "x"},
    )


def test_each_workload_has_its_own_tuning(tmp_path):
    def measure(job, point):
        gains = flags_of(job).get("cc") == {"w": "x", "v": "y"}[point.workload]
        return Result(point.id, None, faster(FAST, 1 + gains).at(point.concurrency), method=METHOD)

    loads = {
        name: {"type": "fixed", "isl": isl, "osl": 256} for name, isl in (("w", 1024), ("v", 512))
    }
    search = tuning(tmp_path, {"workloads": loads, "tune": {"args.cc": ["x", "y"]}}, measure)
    best = {row.workload: row.matrix for row in search.finish() if row.best}
    assert best == {"w": {"args.cc": "x"}, "v": {"args.cc": "y"}}
    assert yaml.safe_load((search.run.path / "best-2-v.yaml").read_text())["args"]["cc"] == "y"


def test_sizes_are_tuned_and_labelled_and_never_tried_twice(tmp_path):
    def measure(job, point):
        metrics = faster(FAST, {1: 1, 2: 3, 4: 4}[job.gpus]).at(point.concurrency)
        metrics["tput_per_gpu"] /= job.gpus
        return Result(point.id, None, metrics, method=METHOD)

    search = tuning(tmp_path, {"tune": {"tp": [1, 2, 4]}}, measure)
    assert [(row.topology, row.gpus) for row in search.finish() if row.best] == [("agg tp2", 2)]


def test_a_rate_is_tuned_too(tmp_path):
    def measure(job, point):
        rate, most = point.request_rate, 20 if flags_of(job).get("cc") == "x" else 10
        metrics = {"tput_per_gpu": 1280 * rate, "median_intvty": 80 / (1 + rate / most)}
        return Result(point.id, None, metrics, method=METHOD, overloaded=rate > 1.5 * most)

    keys = {
        "topologies": [{"shape": "agg", "request_rate": "1..64"}],
        "tune": {"args.cc": ["x", "y"]},
    }
    (best,) = (row for row in tuning(tmp_path, keys, measure).finish() if row.best)
    assert (best.matrix, best.request_rate) == ({"args.cc": "x"}, pytest.approx(19.5, abs=0.5))


@pytest.mark.parametrize("pace", [{"request_rate": "1..64"}, {"concurrency": "1..64"}])
def test_a_server_that_leaves_no_figures_at_the_leaders_pace_is_tried_lower(tmp_path, pace):
    """It is overloaded there, or is stopped early with no throughput, as under a trace."""

    def measure(job, point):
        flags, level = flags_of(job), point.pace.level
        most = 10 * (1 + 2 * ("cc" in flags)) * (1 + ("bb" in flags))
        if level <= most or point.request_rate:
            metrics = {"tput_per_gpu": 100 * level, "median_intvty": 50}
            return Result(point.id, None, metrics, method=METHOD, overloaded=level > most)
        return Result(point.id, Failure(Fault.HOPELESS, "stopped"), {"median_intvty": 5})

    keys = {"topologies": [{"shape": "agg", **pace}], "tune": {"args.cc": ["x"], "args.bb": [2]}}
    search = tuning(tmp_path, keys, measure)
    search.finish()
    assert [(kept.change, 1 + kept.gain) for kept in outcome(search).kept] == [
        ("args.cc: x", pytest.approx(3, rel=0.12)),
        ("args.bb: 2", pytest.approx(2, rel=0.12)),
    ]


def test_a_model_that_always_misses_the_floor_gets_few_twins(tmp_path):
    def measure(job, point):
        wrong = Result(point.id, Failure(Fault.ACCURACY, "too low"), {"score": 0.1})
        return wrong if job.kind == "eval" else by_its_flags(job, point)

    rows = tuning(tmp_path, {"eval": EVAL, "tune": SMALL}, measure).finish()
    assert (sum(row.attempts for row in rows if row.is_twin), any(r.best for r in rows)) == (
        3,
        False,
    )


def test_a_winner_that_misses_the_floor_gives_up_the_flag_that_can_change_answers(tmp_path):
    def measure(job, point):
        is_lossy = "kv-cache-dtype" in flags_of(job)
        if job.kind == "eval" and is_lossy:
            return Result(point.id, Failure(Fault.ACCURACY, "too low"), {"score": 0.1})
        found = by_its_flags(job, point)
        if not is_lossy:
            return found
        speed = 1.5 * SPEEDS.get(("cc", flags_of(job).get("cc")), 1)
        return replace(found, metrics=faster(FAST, speed).at(point.concurrency))

    tune = {"args.kv-cache-dtype": ["fp8"], "args.cc": ["x", "y"]}
    search = tuning(tmp_path, {"tune": tune, "eval": EVAL}, measure)
    rows = search.finish()
    assert [(r.matrix, r.accuracy) for r in rows if r.best] == [({"args.cc": "x"}, "passed")]
    assert sorted(row.status for row in rows if row.is_twin and row.attempts) == ["failed", "ok"]
    assert Snapshot(search.run).ok


def test_a_recipe_that_runs_out_of_memory_is_rescued(tmp_path):
    tune = {"args.share": [0.8, 0.9], "args.cc": ["x"]}
    search = tuning(tmp_path, {"tune": tune}, loads=lambda job: flags_of(job).get("share") == "0.8")
    search.finish()
    assert changes(search) == ["args.share: 0.8", "args.cc: x"]
    assert "args.share: 0.8 is needed" in said(search)


@pytest.mark.parametrize(("loads", "starts"), [("aa", 1), ("cc", 2)])
def test_a_failure_that_no_flag_causes_ends_the_tuning(tmp_path, loads, starts):
    gone = Failure(Fault.MODEL_MISSING, "no such model")
    search = tuning(
        tmp_path,
        {"tune": {"args.cc": ["x", "y", "z"]}},
        loads=lambda job: loads not in flags_of(job),
        unloaded=gone,
    )
    search.finish()
    assert (len(started(search)), Snapshot(search.run).ok) == (starts, False)


def test_a_second_run_reuses_the_listed_points_and_is_gated_by_the_first(tmp_path):
    keys = {"tune": {"args.cc": ["x"]}, "topologies": [{"shape": "agg", "concurrency": "1..32"}]}
    first = tuning(tmp_path, keys)
    first.finish()
    second = tuning(tmp_path, keys, reuse=True, baseline=first.run.path)
    assert [row.matrix for row in second.finish() if row.best] == [{"args.cc": "x"}]
    assert Snapshot(second.run).comparison.verdict == "passed"


class Engine:
    """vLLM with few sequences, a small cache and one API server, unless its flags say more."""

    def limits(self, job):
        flags = flags_of(job)
        return {
            "sequences": int(flags.get("max-num-seqs", 8)),
            "cache": 60 if "gpu-memory-utilization" in flags else 20,
            "frontend": 30 * int(flags.get("api-server-count", 1)),
        }

    def measure(self, job, point):
        model = replace(FAST, slots=min(self.limits(job).values()))
        return Result(
            point.id, None, model.at(point.concurrency) | {"gpu_busy": 0.5}, method=METHOD
        )

    def timeline(self, job, point):
        limits = self.limits(job)
        limit = min(limits, key=limits.get)
        running = min(point.concurrency, limits[limit])
        limit = limit if running < point.concurrency else None
        waiting = 0 if limit == "frontend" else point.concurrency - running
        used = 0.99 if limit == "cache" else 0.1
        track = Track("agg", *([x] * 5 for x in (waiting, running, used, None, 0)), running, True)
        usage = Usage("agg", [1] * 5, [0.99 if limit == "frontend" else 0.2] * 5, [0.5] * 5)
        return Timeline(0, 1, {}, {"agg-0": track}, {"agg-0": usage})


def automatic(runs, **args):
    keys = {"engine": "vllm", "command": None, "tune": "auto", "labels": {"hardware": "x"}}
    engine, keys = Engine(), keys | {"args": {"enable-prefix-caching": False, **args}}
    profile = {"programs": {"vllm": "true"}}
    search = tuning(runs, keys, engine.measure, timeline=engine.timeline, profile=profile)
    search.finish()
    return search


def test_each_diagnosis_chooses_the_next_server(tmp_path):
    search = automatic(tmp_path)
    mends = [dict(each.variant.setup.tweaks) for each in search.run.additions()[:3]]
    assert [list(each) for each in mends] == [
        ["args.max-num-seqs"],
        ["args.gpu-memory-utilization", "args.max-num-seqs"],
        ["args.api-server-count", "args.gpu-memory-utilization", "args.max-num-seqs"],
    ]
    evidence = {kept.change.partition(":")[0]: kept.evidence for kept in outcome(search).kept}
    assert len(evidence) == 3
    assert "No more than 32 ever ran at once" in evidence["args.max-num-seqs"]
    assert "Bound by the KV cache" in evidence["args.gpu-memory-utilization"]
    assert "Bound by the frontend" in evidence["args.api-server-count"]
    assert outcome(search).after == pytest.approx(FAST.at(49)["tput_per_gpu"], rel=0.02)
    assert not any("kv-cache-dtype" in flags for flags in started(search))


def test_auto_leaves_alone_what_the_recipe_sets_and_says_so(tmp_path):
    search = automatic(tmp_path, max_num_seqs=8)
    assert {flags["max-num-seqs"] for flags in started(search)} == {"8"}
    assert "keeps no change" in said(search)
    assert "another `args.max-num-seqs` may gain" in said(search)


def test_a_mix_of_every_kind_of_load_is_tuned_for_a_target_on_one_class(project):
    """A variant's load comes from the run's files, and must have the id of the listed one."""

    def measure(job, point):
        found = by_its_flags(job, point)
        return replace(found, metrics={**found.metrics, "talk.median_ttft": point.concurrency / 9})

    lengths = {"isl": "10..30", "osl": {4: 1, 8: 3}, "turns": 2, "think_time": 1, "adapters": "a"}
    workloads = {
        "talk": {"type": "fixed", **lengths},
        "bell": {
            "type": "fixed",
            "isl": {"mean": 99, "stddev": 9},
            "osl": {"median": 9, "p99": 99},
        },
        "own": {"type": "prompts", "file": str(project.write("p.jsonl", '{"prompt": "x"}'))},
        "prod": {"type": "mix", "of": {"talk": 2, "bell": 1, "own": 1}},
    }
    topologies = [{"shape": "agg", "concurrency": "1..64", "workloads": ["prod"]}]
    keys = {"workloads": workloads, "topologies": topologies, "target": "talk.median_ttft<1s"}
    search = tuning(project.folder / "runs", keys | {"tune": {"args.aa": [2]}}, measure)
    (best,) = (row for row in search.finish() if row.best)
    assert (best.matrix, best.concurrency in (8, 9)) == ({"args.aa": 2}, True)
