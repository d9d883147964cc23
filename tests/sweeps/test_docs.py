"""The manual's recipes plan, its programs run, and its commands and links exist."""

import re
import runpy
import shlex
import subprocess
import sys
import textwrap

import pytest
import yaml
from typer.testing import CliRunner

import infersweep
from infersweep.orchestrator.cli.app import app
from infersweep.orchestrator.model.notes import NoteCode
from infersweep.orchestrator.recipe.cluster import load_cluster
from support.project import ROOT, TINY
from support.traffic import lines, stamped

PAGES = sorted((*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")))
# What a few lines of a recipe are added to.
BASE = {"version": 1, "name": "base", "model": "a/b", "engine": "vllm", "workloads": {"w": TINY}}
BASE |= {"topologies": [{"shape": "agg", "concurrency": 1}]}


def blocks(page, language):
    found = re.findall(rf"^ *```{language}\n(.*?)^ *```", page.read_text(), re.M | re.S)
    return list(map(textwrap.dedent, found))


@pytest.mark.parametrize("page", [p for p in PAGES if blocks(p, "yaml")], ids=lambda p: p.stem)
def test_every_recipe_plans_with_no_lint_error_and_every_profile_loads(project, page, monkeypatch):
    monkeypatch.chdir(project.folder)
    project.write("prod.jsonl", stamped(0, 1))
    project.write("prompts.jsonl", lines({"prompt": "Hello"}))
    for text in blocks(page, "yaml"):
        name, keys = re.match(r"(?:# (\S+)\n)?", text)[1], yaml.safe_load(text)
        file = project.write(name or "part.yaml", text)
        if "backend" in keys:
            assert load_cluster(str(file)).backend == keys["backend"]
            continue
        plan = infersweep.plan(file if name else BASE | keys, cluster="h100")
        assert [job.blockers for job in plan.jobs if job.blockers] == []
        assert [finding for finding in plan.findings if finding.severity == "error"] == []


def test_the_python_examples_run(project):
    project.recipe({"ttft": 0.05, "tpot": 0.02}).rename(project.folder / "sweep.yaml")
    program = "\n".join(blocks(ROOT / "docs/how-to/python.md", "python"))
    options = {"cwd": project.folder, "env": project.env, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", program], **options)
    assert (done.returncode, done.stderr) == (0, "")
    assert len(re.findall(r"agg tp1 +[12] +ok +\d", done.stdout)) == 2
    assert re.search(r"^count +[24]\.0", done.stdout, re.M)
    assert re.search(r"tiny \(16/4\): [\d.]+ tok/s/GPU at \$", done.stdout)
    assert done.stdout.splitlines()[-2:] == [
        "2 points compared",
        "['agg tp4 max-num-seqs=64', 'agg tp4 max-num-seqs=256']",
    ]
    assert len(project.server_pids()) == 1


def test_every_command_and_option_exists():
    shown = (text for page in PAGES for kind in ("sh", "console") for text in blocks(page, kind))
    typed = re.findall(r"^(?:\$ )?infersweep ([^|#\n]*)", "".join(shown), re.M)
    assert typed
    for command, *words in map(shlex.split, typed):
        usage = CliRunner().invoke(app, [command, "--help"])
        assert usage.exit_code == 0, command
        assert {word for word in words if word.startswith("--")} <= set(
            re.findall(r"--[\w-]+", usage.stdout)
        )


def test_every_link_leads_somewhere():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
        return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}

    for page in PAGES:
        for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / path if path else page
            assert target.exists(), (page, path)
            assert not anchor or anchor in anchors(target), (page, path, anchor)


def test_the_references_are_as_the_code_has_them():
    pages = runpy.run_path(str(ROOT / "docs/generate.py"))["pages"]()
    assert [path.name for path, text in pages.items() if path.read_text() != text] == []


def test_every_note_is_explained():
    page = (ROOT / "docs/results.md").read_text()
    assert [code for code in NoteCode if f"`{code}`" not in page] == []
