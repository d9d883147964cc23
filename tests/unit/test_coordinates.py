"""Points are labelled and matched by what the user declared."""

import csv
import io
import json
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import infersweep
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.reporting import exports
from infersweep.orchestrator.results import inferencex
from infersweep.orchestrator.results.points import curve_names
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.results.sources import load_rows
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.folder import RunFolder
from support.project import ROUTER, TINY
from support.runs import write_run


def recipe(topologies, **keys):
    listed = [{"shape": "agg", "concurrency": 1, **each} for each in topologies]
    head = {"version": 1, "name": "r", "model": "a/b", "command": "serve", "router": ROUTER}
    return {**head, "workloads": {"w": TINY}, "topologies": listed, **keys}


def labels(recipes, **options):
    jobs = infersweep.plan(recipes, **options).jobs
    return [at.topology for job in jobs for point in job.points for at in point.coordinates]


def by_seed(job, point):
    """Each seed is half as fast again as the one before."""
    worker = job.server.processes[0].flags()
    speed = 1.5 ** int(worker.get("--seed", 0))
    return {"tput_per_gpu": 100 * speed * point.concurrency, "median_intvty": 50}


def run_of(runs, recipes, measure=by_seed, cluster=None, old=False, **options):
    jobs = infersweep.plan(recipes, cluster=cluster, **options).jobs
    if old:  # as a release that knew no coordinates planned it
        jobs = [
            replace(
                job,
                topology=job.topology.partition(" seed")[0],
                points=tuple(replace(point, coordinates=()) for point in job.points),
            )
            for job in jobs
        ]
    run = write_run(runs, load_cluster(cluster), jobs, measure)
    if old:
        storage.write(run.plan, replace(run.manifest, version=1))
    return RunFolder.open(run.path)


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ({"name": "a"}, {"name": "b", "args": {"x": 1}}, ["a", "b"]),
        ({"args": {"x": 1}}, {"args": {"--x": 2}}, ["agg tp1 x=1", "agg tp1 x=2"]),
        ({}, {"args": {"enforce_eager": True}}, ["agg tp1", "agg tp1 enforce-eager"]),
        ({"args": {"x": 1, "y": 1}}, {"args": {"x": 2, "y": 2}}, ["agg tp1 x=1", "agg tp1 x=2"]),
        ({"env": {"A": 1}}, {"env": {"A": 0}}, ["agg tp1 env.A=1", "agg tp1 env.A=0"]),
        ({"name": "a", "tp": 2}, {"name": "a", "tp": 4}, ["a tp=2", "a tp=4"]),
        (
            {"args": {"c": {"k": 1}}},
            {"args": {"c": '{"k": 2}'}},
            ["agg tp1 c.k=1", "agg tp1 c.k=2"],
        ),
        ({"tp": 1}, {"shape": "Aggregated", "concurrency": 2}, ["agg tp1", "agg tp1"]),
        (
            {"shape": "1p1d"},
            {"shape": "1p1d", "decode": {"args": {"x": 1}}},
            ["1p1d tp1 / tp1", "1p1d tp1 / tp1 decode.x=1"],
        ),
    ],
)
def test_a_topology_is_labelled_by_its_name_or_else_by_what_differs(first, second, expected):
    assert labels(recipe([first, second])) == expected
    assert labels(recipe([second, first])) == expected[::-1]


def test_no_label_holds_a_secret_or_a_long_value_and_no_filter_changes_one():
    values = ["hf_" + "a" * 30, "hf_" + "b" * 30, "x" * 99, "x" * 98]
    topologies = [{"env": {"K": v}, "concurrency": n + 1} for n, v in enumerate(values)]
    found = labels(recipe(topologies))
    assert (len(set(found)), {len(label) for label in found}) == (4, {len("agg tp1 env.K=#123456")})
    assert labels(recipe(topologies), only_concurrency=[2]) == found[1:2]


def test_recipes_of_one_name_are_told_apart_too():
    recipes = [recipe([{}], image=f"i:{n}") for n in (1, 2)]
    assert labels(recipes) == ["agg tp1 image=i:1", "agg tp1 image=i:2"]


def test_two_names_that_launch_alike_are_measured_once_and_keep_both(tmp_path):
    topologies = [{"name": "a", "concurrency": [1, 2]}, {"name": "b", "concurrency": [2, 4]}]
    run = run_of(tmp_path, recipe(topologies))
    (job,) = run.manifest.jobs
    assert (job.label, len(job.points)) == ("a, b", 3)
    rows = {(row.topology, row.concurrency): row for row in read_rows(run)}
    assert sorted(rows) == [("a", 1), ("a", 2), ("b", 2), ("b", 4)]
    assert rows["b", 2] == replace(rows["a", 2], topology="b", server="b", number=3)
    assert infersweep.compare(run.path, run_of(tmp_path, recipe(topologies[1:])).path).matched == 2


SEEDS = st.lists(st.integers(0, 5), min_size=1, max_size=4, unique=True)


@given(
    before=SEEDS,
    after=SEEDS,
    named=st.booleans(),
    change=st.sampled_from(["nothing", "image", "names", "recipe", "recipe and image", "workload"]),
    slower=st.integers(0, 5),
    some=st.booleans(),
    old=st.booleans(),
)
def test_a_reordered_renamed_or_partly_run_recipe_compares_as_it_should(
    before, after, named, change, slower, some, old
):
    """The topologies have equal sizes and very different speeds, so any wrong pair would show."""
    if not named and "image" in change:  # Then only the label is left, which takes a sibling.
        before, after = [*before, 6], [7, *after]

    def topologies(seeds, prefix):
        names = ({"name": f"{prefix}{seed}"} if named else {} for seed in seeds)
        own = zip(seeds, names, strict=True)
        return [{**name, "args": {"seed": seed}, "concurrency": [1, 2]} for seed, name in own]

    def measure(job, point):
        loss = 0.5 if job.server.processes[0].flags()["--seed"] == str(slower) else 1
        return {name: x * loss for name, x in by_seed(job, point).items()}

    changed = recipe(
        topologies(after, "u" if change == "names" else "t"),
        name="other" if "recipe" in change else "r",
        image="i:2" if "image" in change else "i:1",
        workloads={"v" if change == "workload" else "w": TINY},
    )
    with tempfile.TemporaryDirectory() as tmp:
        base = run_of(Path(tmp), recipe(topologies(before, "t"), image="i:1"), old=old)
        new = run_of(Path(tmp), changed, measure, only_concurrency=[2] if some else None)
        common, each = set(before) & set(after), 1 if some else 2
        if not common:
            # A lone topology with no name is the same question, with a new flag.
            if named or len(before) > 1 or len(after) > 1:
                with pytest.raises(infersweep.InputError, match="no ok point in common"):
                    infersweep.compare(base.path, new.path)
            return
        found = infersweep.compare(base.path, new.path)
    assert (found.matched, found.improvements) == (each * len(common), ())
    assert len(found.missing) == 2 * len(before) - found.matched
    assert len(found.added) == each * len(after) - found.matched
    points = [change for change in found.regressions if change.points == 1]
    assert [c.change for c in points] == pytest.approx([-0.5] * 2 * each * (slower in common))
    assert found.failed == (slower in common)


def test_a_name_is_the_question_even_if_it_takes_anothers_flags(tmp_path):
    def run(fast):
        seeds = {"slow": 0, "fast": fast}
        return run_of(
            tmp_path, recipe([{"name": k, "args": {"seed": n}} for k, n in seeds.items()])
        )

    found = infersweep.compare(run(2).path, run(0).path)
    assert [change.what.rpartition(", ")[2] for change in found.regressions[:1]] == ["fast at 1"]
    assert found.changed == ("agg --seed: 2 -> 0",)


def test_a_twin_matches_when_the_highest_concurrency_changes(tmp_path):
    def run(concurrency, score):
        twinned = recipe([{"concurrency": concurrency}], eval={"tasks": "gsm8k"})
        metrics = {"score": score, "stderr": 0.01, "samples": 1319}
        return run_of(tmp_path, twinned, lambda *_: metrics, kind="eval").path

    (change,) = infersweep.compare(run("1..8", 0.95), run("1..64", 0.4)).regressions
    assert (change.metric, change.change) == ("score", pytest.approx(-0.55))


def test_the_mocker_is_never_compared_with_an_engine(tmp_path):
    real = recipe([{"name": "a"}])
    mocked = {**real, "engine": "mocker", "command": None, "router": None}
    with pytest.raises(infersweep.InputError, match="no ok point in common"):
        infersweep.compare(run_of(tmp_path, real).path, run_of(tmp_path, mocked).path)


def test_the_report_and_the_export_keep_the_names(tmp_path):
    topologies = [{"name": f"t{n}", "args": {"seed": n}} for n in (2, 5, 0, 4, 1, 3)]
    run, backwards = (
        run_of(tmp_path, recipe(topologies)),
        run_of(tmp_path, recipe(topologies[::-1])),
    )
    exported = inferencex.export(run.manifest, read_rows(run))
    (file := tmp_path / "out.json").write_text(json.dumps(exported))
    for source in (run.path, file):
        (best,) = infersweep.report(source).best("median_intvty>1").values()
        assert (best["topology"], len(set(curve_names(load_rows(source))))) == ("t5", 6)
        found = infersweep.compare(source, backwards.path)
        assert (found.matched, found.failed) == (6, False)


def test_a_published_row_lines_up_by_its_sizes_and_lengths(tmp_path):
    run = run_of(tmp_path, recipe([{"name": "a", "tp": 2}, {"name": "b", "tp": 4}]))
    rows = inferencex.export(run.manifest, read_rows(run))
    for row in rows:
        del row["coordinates"]
    rows[1]["metrics"]["tput_per_gpu"] *= 2
    (file := tmp_path / "published.json").write_text(json.dumps(rows))
    found = infersweep.compare(file, run.path)
    assert (found.matched, found.regressions[0].what[-6:]) == (2, "b at 1")
    assert list(infersweep.report([file, run.path]).best()) == ["a/b, w (16/4)"]


def test_rows_say_where_they_came_from(tmp_path):
    digest = "sha256:" + "ab" * 32
    cluster = {"backend": "slurm", "gpus_per_node": 8, "partition": "gpu", "container": "pyxis"}
    topology = {"shape": "1p2d", "prefill": {"tp": 2}, "decode": {"dp": 4, "ep": True}}
    keys = {"image": f"i@{digest}", "labels": {"team": "=a"}}
    run = run_of(tmp_path, recipe([topology], **keys), cluster=cluster)
    assert run.manifest.cluster.hardware == "slurm gpu gpu"  # as it is in the ids
    expected = {
        "run": run.path.name,
        "finished": "1970-01-02T00:00:00+00:00",
        "hardware": "slurm gpu",
        "image": keys["image"],
        "image_digest": digest,
        "nodes": 2,
        "isl": 16,
        "osl": 4,
    }
    sizes = {"prefill_workers": 1, "prefill_tp": 2, "decode_workers": 2, "decode_ep": 4}
    opened = infersweep.open_run(run.path)
    (row,) = opened.rows()
    assert row.items() >= {**expected, "labels": {"team": "=a"}}.items()
    assert row["sizes"].items() >= sizes.items()
    (line,) = csv.DictReader(io.StringIO(exports.as_csv(read_rows(run))))
    assert line.items() >= {k: str(v) for k, v in (expected | sizes).items()}.items()
    assert (line["labels.team"], load_rows(run.path)[0].system) == ("'=a", "slurm gpu command")
    (frame,) = opened.to_pandas().to_dict("records")
    assert frame.items() >= {**expected, **sizes, "labels.team": "=a", "tput_per_gpu": 100}.items()
