"""`compare`, `accept` and a run's own verdict, on folders with no process behind them."""

import json
import math
import shutil
import subprocess

import pandas
import pytest

import infersweep
from infersweep.orchestrator.cli.views.results import conclude
from infersweep.orchestrator.control import creation, nightly
from infersweep.orchestrator.control.creation import baseline_for
from infersweep.orchestrator.control.supervision import session
from infersweep.orchestrator.history.nights import lineage
from infersweep.orchestrator.planning.options import SweepOptions
from infersweep.orchestrator.planning.sweep import plan_sweep
from infersweep.orchestrator.reporting import verdict
from infersweep.orchestrator.results import inferencex
from infersweep.orchestrator.results.run_rows import read_rows
from infersweep.orchestrator.results.sources import load_rows
from infersweep.orchestrator.runs.folder import point_link
from support.project import TINY
from support.runs import write_run

GOOD = {"tput_per_gpu": 100, "median_intvty": 10, "median_ttft": 0.2, "p99_ttft": 0.5}
RECIPE = {"version": 1, "name": "r", "model": "a/b", "command": "serve", "workloads": {"w": TINY}}
RECIPE["topologies"] = [{"shape": "agg", "tp": 8, "concurrency": [1, 2]}]


def night(project, metrics=GOOD, gated=False, **keys):
    sweep, runs = plan_sweep(SweepOptions([RECIPE | keys])), project.folder / "runs"
    measure = metrics if callable(metrics) else lambda *_: metrics
    run = write_run(runs, sweep.cluster, sweep.jobs, measure)
    if gated:
        baseline_for(sweep, runs / "baseline", nightly=True).freeze_in(run)
    session.record(run)
    if infersweep.open_run(run.path).ok:
        point_link(runs / "baseline", run.path)
    return run


@pytest.fixture
def rows(project):
    run = night(project)
    return inferencex.export(run.manifest, read_rows(run))


@pytest.mark.parametrize("metric", ["tput_per_gpu", "median_intvty", "median_ttft"])
@pytest.mark.parametrize("value", [0, None, math.nan, "n/a", ...])
def test_a_figure_that_has_gone_is_a_loss(project, rows, metric, value):
    rows[1]["metrics"] = {k: v for k, v in {**GOOD, metric: value}.items() if v is not ...}
    found = infersweep.compare(project.latest, project.write("new.json", json.dumps(rows)))
    assert found.failed
    assert f"at 2: {metric} is " in str(*found.lost)


def test_a_tail_that_has_gone_leaves_a_note(project, rows):
    del rows[0]["metrics"]["p99_ttft"]
    found = infersweep.compare(project.latest, project.write("new.json", json.dumps(rows)))
    assert (found.failed, "p99_ttft is not compared" in found.notes[0]) == (False, True)


def as_text(rows):
    plain = (bool, int, float)
    return [{k: str(v).lower() if isinstance(v, plain) else v for k, v in r.items()} for r in rows]


def as_frame(rows):
    frame = pandas.DataFrame(rows).assign(task=None, date=lambda x: pandas.to_datetime(x.date))
    return frame.astype(dict.fromkeys(frame.select_dtypes("number"), float))


@pytest.mark.filterwarnings("ignore:.*epoch")
@pytest.mark.parametrize(
    "write",
    [
        lambda rows: json.dumps(as_text(rows)),
        lambda rows: json.dumps([r | {"metrics": as_text([r["metrics"]])[0]} for r in rows]),
        lambda rows: as_frame(rows).to_json(orient="records", date_format="epoch"),
        lambda rows: as_frame(rows).to_json(orient="records", date_format="iso", lines=True),
        lambda rows: json.dumps([row | {"task": math.nan, "speed": math.nan} for row in rows]),
        lambda rows: pandas.json_normalize(rows).to_json(orient="records"),
        lambda rows: json.dumps([row | {"model": f" {row['model']} "} for row in rows]),
    ],
)
def test_published_rows_as_pandas_writes_them(project, rows, write):
    rows = [{k: v for k, v in row.items() if k != "coordinates"} for row in rows]
    clean = load_rows(project.write("a/x.json", json.dumps(rows)))
    assert load_rows(project.write("b/x.json", write(rows))) == clean


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ({"decode_tp": 8.5}, "`decode_tp` is 8.5"),
        ({"disagg": "perhaps"}, "`disagg` is 'perhaps'"),
        ({"model": ["a"]}, "`model` is ['a']"),
        ({"conc": None}, "`conc` is missing"),
        ({"metrics": 3}, "`metrics` is to be"),
    ],
)
def test_a_field_that_cannot_be_read_is_named(project, rows, change, said):
    path = project.write("x.json", f"[{json.dumps(rows[0])},\n{json.dumps(rows[1] | change)}]")
    with pytest.raises(infersweep.InputError, match=r"x\.json:2: row 2 is not") as error:
        load_rows(path)
    assert said in str(error.value)


def test_a_failed_night_says_so_until_it_is_accepted_and_history_outlives_clean(project):
    good = [night(project, gated=n > 0, image="i:1") for n in range(4)]
    bad = night(project, {**GOOD, "p99_ttft": 30}, gated=True, image="i:2")
    assert (project.folder / "runs/baseline").resolve() == good[-1].path
    assert "p99_ttft +5900.0%" in project.cli("results").stdout
    assert project.cli("status").stdout.endswith("2 points compared: worse than the baseline\n")
    project.cli("report", "runs/latest")
    assert "worse than the baseline" in (project.folder / "report.html").read_text()

    assert "--reason" in project.cli("accept", "--reason", " ", status=2).stderr
    project.cli("accept", "--reason", "a longer queue")
    assert project.cli("status").stdout.endswith("baseline, and accepted: a longer queue\n")
    verdicts = [each["verdict"] for each in json.loads(project.cli("ls", "--json").stdout)]
    assert verdicts == [None, "passed", "passed", "passed", "accepted"]
    last = night(project, {**GOOD, "p99_ttft": 30}, gated=True, image="i:2")
    assert (project.folder / "runs/baseline").resolve() == last.path

    project.cli("clean", "--keep", "1")
    names = [run.path.name for run in (last, bad, *reversed(good))]
    assert [each.run for each in lineage(project.folder / "runs/baseline")] == names
    said = project.cli("trend", *(project.folder / "runs").iterdir()).stdout
    assert f"({bad.path.name})" in said
    assert "image: i:1 -> i:2\n  accepted: a longer queue\n1 change(s) in 1 curve(s) over 6" in said


def test_the_nights_of_an_earlier_release_are_summarised_once(project):
    runs = [night(project, gated=n > 0) for n in range(3)]
    kept = [run.summary.read_bytes() for run in runs]
    for run in runs:
        for later in (run.summary, run.comparison, run.expected):
            later.unlink(missing_ok=True)
    nightly.summarise_old_nights(project.folder / "runs")
    assert [run.summary.read_bytes() for run in runs] == kept


def test_a_baseline_with_nothing_in_common_is_refused_before_anything_is_submitted(project):
    other = night(project, name="other", model="c/d")
    with pytest.raises(infersweep.InputError, match="no ok point in common with this sweep"):
        baseline_for(plan_sweep(SweepOptions([RECIPE])), other.path, nightly=False)
    assert not infersweep.open_run(night(project, gated=True).path).ok


def test_a_run_records_its_recipes_commit(project):
    def git(*words):
        who = ("-c", "user.name=test", "-c", "user.email=test@example.com")
        return subprocess.check_output(["git", *who, *words], cwd=project.folder, text=True).strip()

    def origin():
        sweep, runs = plan_sweep(SweepOptions([str(recipe)])), project.folder / "runs"
        row = load_rows(creation.create_run(sweep, runs, check=False, warn=list).path)[0]
        return {name: value for name, value in row.settings.items() if name == "recipe commit"}

    recipe = project.recipe()
    assert origin() == {}
    for words in (
        ("init", "-q"),
        ("add", "recipe.yaml"),
        ("commit", "-qm", "a"),
        ("tag", "-am", "v", "v"),
    ):
        git(*words)
    assert origin() == {"recipe commit": git("rev-parse", "HEAD")}
    project.recipe(concurrency=2)
    assert origin() == {"recipe commit": git("rev-parse", "HEAD") + "-dirty"}


def test_markdown_has_both_values_the_interval_and_what_differs(project):
    base = night(project, args={"note": "a"})
    night(project, {**GOOD, "tput_per_gpu": 80}, args={"note": "<b>|@all"})
    said = project.cli(
        "compare", base.path, project.latest, "--format", "markdown", status=1
    ).stdout
    assert said.startswith("### 2 points compared: worse than the baseline\n")
    assert "at 1 | tput\\_per\\_gpu | 100 | 80 | -20.0% | -24.6% to -15.2% |" in said
    assert "- agg --note\\: a -\\> \\<b\\>\\|\\@all\n" in said
    long = infersweep.Comparison(0, (), (), (), ("é" * 99,) * 999, (), ())
    assert 59_000 < len(verdict.as_markdown(long).encode()) < 65_536


def test_two_values_of_a_matrix_key_within_one_run(project):
    def metrics(job, point):
        at = point.coordinates[0]
        slow = at.matrix_values == {"tp": 4, "args.x": 1} and at.topology.startswith("b")
        return {**GOOD, "tput_per_gpu": (1000 if at.topology.startswith("a") else 100) / (1 + slow)}

    topologies = [{"name": x, "shape": "agg", "args": {"y": x}, "concurrency": 1} for x in "ab"]
    run = night(project, metrics, topologies=topologies, matrix={"tp": [1, 2, 4], "args.x": [1, 2]})

    def compare(*options, status):
        done = project.cli("compare", run.path, "--json", *options, status=status)
        return json.loads(done.stdout) if status < 2 else done.stderr

    found = compare("--key", "tp", "--values", "2,4", status=1)
    assert (found["matched"], found["changed"][0]) == (4, "tp: 2 -> 4")
    assert [(x["what"][-15:], x["base"], x["new"]) for x in found["regressions"]] == [
        ("b tp=4 x=1 at 1", pytest.approx(100), pytest.approx(50))
    ]
    assert compare("--key", "args.x", status=0)["matched"] == 6
    assert "the baseline first: 1, 2, 4" in compare("--key", "tp", status=2)
    assert "did you mean `args.x`" in compare("--key", "arg.x", status=2)
    assert "name two runs" in compare(status=2)


def test_accepting_a_night_does_not_accept_what_it_never_measured(project):
    """Fail-fast has cancelled `b`, twice."""
    topologies = [{"name": x, "shape": "agg", "args": {"x": x}, "concurrency": 1} for x in "ab"]
    for number in range(3):
        night(project, gated=number > 0, topologies=topologies)
    for left in (50, 25):
        sweep = plan_sweep(SweepOptions([RECIPE | {"topologies": topologies}]))
        red = write_run(
            project.latest.parent,
            sweep.cluster,
            sweep.jobs,
            lambda *_, x=left: GOOD | {"tput_per_gpu": x},
        )
        shutil.rmtree(red.path / "jobs" / sweep.jobs[1].id)
        red.cancelled.write_text("regression")
        baseline_for(sweep, project.folder / "runs/baseline", nightly=True).freeze_in(red)
        session.record(red)
        infersweep.open_run(red.path).accept("a is known to be slower")
    after = night(project, GOOD | {"tput_per_gpu": 25}, gated=True, topologies=topologies)
    found = infersweep.open_run(after.path).comparison
    assert {(c.what[-6:], round(c.base), round(c.new)) for c in found.regressions} == {
        ("b at 1", 100, 25)
    }
    assert found.baseline == red.path.name


def test_a_red_night_opens_with_its_losses(project, capsys):
    good = night(project, image="i:1")
    bad = night(project, GOOD | {"tput_per_gpu": 50}, gated=True, image="i:2")
    assert conclude(bad.path, unattended=True) == 1
    assert capsys.readouterr().out.splitlines()[:8] == [
        f"{bad.path.name} is worse than its baseline {good.path.name}",
        "regressions:",
        "  - a/b, cpu command, w (16/4), r, agg tp8: "
        "tput_per_gpu -50.0% over 2 points, from 100 to 50",
        "changed:",
        "  - image: i:1 -> i:2",
        "next:",
        f"  - infersweep trend {bad.path.parent}",
        f"  - infersweep accept {bad.path} --reason 'why this is fine'",
    ]


def test_published_rows_that_the_run_never_asked_for_are_left_out(project, rows):
    theirs = [{k: v for k, v in row.items() if k != "coordinates"} for row in rows]
    theirs += [row | {"conc": 64} for row in theirs] + [row | {"model": "other"} for row in theirs]
    found = infersweep.compare(project.write("theirs.json", json.dumps(theirs)), project.latest)
    assert (found.matched, found.missing, found.other_start) == (2, (), ())


def test_what_one_measurement_cannot_tell_is_unsure_and_comes_with_its_command(project):
    """Single points of two runs with no change between them differ by this much."""
    twice = {1: (2728, 2963), 8: (19032, 19678), 64: (69178, 70199), 256: (69469, 60286)}
    topologies = [{"shape": "agg", "concurrency": list(twice)}]
    base, new = (
        night(
            project,
            lambda _, p, n=n: GOOD | {"tput_per_gpu": twice[p.concurrency][n]},
            topologies=topologies,
        )
        for n in (0, 1)
    )
    said = project.cli("compare", base.path, new.path).stdout
    assert "at 256: tput_per_gpu -13.2%, from 69,469 to 60,286" in said
    assert f"  - infersweep resume {new.path} --baseline {base.path}\n" in said
    assert said.splitlines()[-1].startswith("4 points compared: unsure")
