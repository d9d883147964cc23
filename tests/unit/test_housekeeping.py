"""`ls`, `clean`, `plan --reuse`, and whatever else deletes, overwrites or locks."""

import errno
import itertools
import json
import time
import uuid

import pytest

import infersweep
from infersweep import InputError
from infersweep.backends.locks import is_locked, try_lock
from infersweep.orchestrator.control.housekeeping import delete
from infersweep.orchestrator.history.listing import RunInfo, sort_out
from infersweep.orchestrator.history.reuse import find_reusable
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.runs import folder, live_state, storage
from infersweep.orchestrator.runs.folder import RunFolder, point_link
from support.project import plan
from support.runs import write_run


def test_what_a_kept_run_needs_is_kept_in_turn():
    entries = [
        RunInfo("a", "done", 1),
        RunInfo("b", "done", 2, reuses=("a",)),
        RunInfo("c", "done", 3),
        RunInfo("d", "cancelled", 4, reuses=("c",)),
        RunInfo("e", "done", 5, reuses=("b", "gone")),
    ]
    for keep, before in ((1, 9), (0, 5)):
        assert [e.run for e, why in sort_out(entries, keep, before) if not why] == ["c", "d"]
    assert list(sort_out(entries, 9, 9)) == []


def test_ls_clean_and_plan_with_reuse(project, monkeypatch):
    runs, cluster, jobs = project.folder / "runs", load_cluster(None), plan(project.recipe())

    def finished():
        return write_run(runs, cluster, jobs, lambda *_: {"tput_per_gpu": 1, "mean_osl": 4})

    clock = iter(range(10**6, 10**7))
    with monkeypatch.context() as long_ago:
        long_ago.setattr(time, "time", lambda: next(clock))
        useless, baseline, supervised, damaged, source = (finished() for _ in range(5))
    damaged.plan.write_text("{")
    point_link(runs / "baseline", baseline.path)
    latest = RunFolder.create(runs, cluster, jobs, reused=find_reusable(runs, cluster, jobs))

    with try_lock(supervised.lock):
        listed = {each["run"]: each for each in json.loads(project.cli("ls", "--json").stdout)}
        assert [listed[run.path.name]["state"] for run in (baseline, supervised, damaged)] == [
            "done",
            "running",
            "unreadable",
        ]
        assert (
            listed[latest.path.name].items() >= {"links": ["latest"], "points": {"ok": 1}}.items()
        )
        assert project.cli("clean", "--dry-run").stdout == f"runs/{useless.path.name}\n"
        assert useless.path.exists()
        said = project.cli("clean", "--keep", "0")
    assert said.stdout == f"runs/{useless.path.name}\n"
    assert f"keeping {source.path.name}: {latest.path.name} reuses its points" in said.stderr
    assert len(list(runs.glob("*/plan.json"))) == 5 + 2  # with the two links
    assert useless.path.name not in project.cli("ls").stdout

    shown = project.cli("plan", "recipe.yaml", "--reuse", "--concurrency", "1,2").stdout
    assert shown.startswith("2 points in 1 job of up to 1 GPU, on this machine")
    assert "1 point would be reused" in shown
    assert "tiny at concurrency 1 (reused), 2" in shown
    everything = json.loads(project.cli("plan", "recipe.yaml", "--reuse", "--json").stdout)
    assert everything["estimate"]["server_starts"] == 0


@pytest.fixture
def old_run(project):
    """It is neither the latest nor pointed at."""
    arguments = project.folder / "runs", load_cluster(None), plan(project.recipe())
    old, _ = (write_run(*arguments, lambda *_: {"tput_per_gpu": 1}) for _ in range(2))
    return old


def clean(run, older_than=None):
    infersweep.clean(run.path.parent, older_than=older_than, keep=None if older_than else 0)


@pytest.mark.parametrize("age", ["30", "3M", "3m", "1d 6m"])
def test_an_age_that_can_be_read_in_two_ways_is_refused(old_run, age):
    with pytest.raises(InputError, match="several ways"):
        clean(old_run, age)


def test_a_run_is_spared_while_a_profile_runs_in_it_or_a_link_leads_into_it(old_run):
    inner = RunFolder.create(old_run.profiled, load_cluster(None), old_run.manifest.jobs)
    with try_lock(inner.lock):
        clean(old_run)
    (link := old_run.path.parent / "quoted").symlink_to(old_run.plan)
    clean(old_run)
    assert old_run.plan.exists()
    link.unlink()
    (left := old_run.path.with_name(".deleting-20200101-000000-dead")).mkdir()
    clean(old_run)
    assert (old_run.path.exists(), left.exists()) == (False, False)


def test_a_full_disk_is_freed_and_the_summary_is_still_kept(old_run, monkeypatch):
    log, write = old_run.attempts(old_run.manifest.jobs[0].id)[0].log("agg-0"), storage.write
    log.write_text("all of the room")

    def write_if_there_is_room(*arguments, **options):
        if log.exists():
            raise OSError(errno.ENOSPC, "No space left on device")
        write(*arguments, **options)

    monkeypatch.setattr(storage, "write", write_if_there_is_room)
    delete(old_run, keep_summary=True)
    assert not old_run.path.exists()
    assert (old_run.path.parent / f"history/{old_run.path.name}.json").exists()


def test_nothing_of_the_users_is_overwritten(project, old_run):
    page = project.write("report.html", "<title>Coverage</title>")
    assert "another program's page" in project.cli("report", "runs", status=2).stderr
    assert page.read_text() == "<title>Coverage</title>"
    notes = project.write("mine/latest", "notes")
    with pytest.raises(InputError, match="move it away"):
        RunFolder.create(notes.parent, load_cluster(None), old_run.manifest.jobs)


def test_a_run_is_not_seen_before_it_has_its_baseline(old_run):
    runs, seen = old_run.path.parent, []
    parts = [lambda run: seen.append((run.plan.exists(), (runs / "latest").resolve() == run.path))]
    RunFolder.create(runs, load_cluster(None), old_run.manifest.jobs, parts)
    assert seen == [(False, False)]


def test_a_reader_leaves_the_supervisors_lock_alone(start, monkeypatch):
    run, was_free = start()[0].run, []
    monkeypatch.setattr(live_state, "_look", lambda *_: was_free.append(not is_locked(run.lock)))
    live_state.current_states(run)
    assert was_free == [True]


def test_two_runs_that_draw_the_same_name_each_get_a_folder(tmp_path, monkeypatch):
    draws = itertools.count()
    monkeypatch.setattr(folder.time, "strftime", lambda _: "20260101-000000")
    monkeypatch.setattr(folder.uuid, "uuid4", lambda: uuid.UUID(int=next(draws) // 5 << 112))
    made = [folder.RunFolder.create(tmp_path, load_cluster("local"), []) for _ in range(2)]
    assert [run.path.name[-4:] for run in made] == ["0000", "0001"]
