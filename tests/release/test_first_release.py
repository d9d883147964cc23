"""A run that the first release itself makes, from this repository's history."""

import json
import subprocess
import sys

import pytest

from support.project import ROOT, plan, point_ids, wait_for

FIRST = "f1fe364"
# An editable install's finder would come before the old checkout's namespace package.
OLD_CLI = """
import runpy, sys, types
package = sys.modules["infersweep"] = types.ModuleType("infersweep")
package.__path__ = [sys.argv.pop(1)]
runpy.run_module("infersweep.orchestrator", run_name="__main__")
"""


def test_its_run_opens_resumes_and_reports_with_the_same_ids(project):
    archive = subprocess.run(["git", "archive", FIRST], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks the commit {FIRST}")
    (old := project.folder / "old").mkdir()
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=old, check=True)
    topologies = [{"shape": "agg", "args": {"ttft": t}, "concurrency": 1} for t in (0.01, 0.02)]
    file = project.recipe(topologies=topologies)
    profile = project.write("c.yaml", {"backend": "local", "max_jobs": 1})
    argv = [sys.executable, "-c", OLD_CLI, old, "run", file, "--cluster", profile]
    with subprocess.Popen(argv, cwd=project.folder, env=project.env, stderr=subprocess.PIPE) as cli:
        next(line for line in cli.stderr if b"submitted as" in line)
        cli.kill()
    assert "coordinates" not in (project.latest / "plan.json").read_text()
    assert project.results()[1]["status"] == "pending"

    project.cli("resume")
    rows = project.results()
    assert [(row["topology"], row["status"], row["attempts"]) for row in rows] == [
        ("agg tp1 ttft=0.01", "ok", 1),
        ("agg tp1 ttft=0.02", "ok", 1),
    ]
    assert {row["start"] for row in rows} == {"together"}
    assert len(project.load_requests()) == 4
    together = "workloads.tiny.start=together"
    assert [row["id"] for row in rows] == point_ids(plan(file, together, cluster=profile))
    assert json.dumps("agg tp1 ttft=0.02") in (project.latest / "report.html").read_text()
    wait_for(lambda: not project.leftovers(), "every process to end")
