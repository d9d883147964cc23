"""`ls`, `clean` and `plan --reuse`."""

import json
import time

from infersweep.backends.locks import try_lock
from infersweep.orchestrator.history.listing import Entry, sort_out
from infersweep.orchestrator.history.reuse import find_reusable
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.runs.folder import RunFolder, point_link
from support.project import plan
from support.runs import write_run


def test_what_a_kept_run_needs_is_kept_in_turn():
    entries = [
        Entry("a", "done", 1),
        Entry("b", "done", 2, reuses=("a",)),
        Entry("c", "done", 3),
        Entry("d", "cancelled", 4, reuses=("c",)),
        Entry("e", "done", 5, reuses=("b", "gone")),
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
