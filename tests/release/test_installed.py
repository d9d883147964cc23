"""The package works away from its checkout."""

import json
import os
import subprocess
import sys
import sysconfig

import pytest

from support.project import ROOT


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_runs_a_sweep(project, tmp_path_factory, source):
    work = tmp_path_factory.mktemp("install")

    def sh(*argv, cwd=work):
        done = subprocess.run(argv, cwd=cwd, env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    env = {name: value for name, value in project.env.items() if not name.startswith("GIT_")}
    git = ("git", f"--git-dir={work}/repo.git", f"--work-tree={ROOT}")
    sh("git", "init", "--bare", "repo.git")
    sh(*git, "add", "--all", cwd=ROOT)
    sh(*git, "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "all")
    pip = (sys.executable, "-m", "pip")
    offline = ("--no-deps", "--no-build-isolation", "--no-index")
    wanted = f"git+file://{work}/repo.git"
    if source == "wheel":
        sh(*pip, "wheel", *offline, wanted)
        (wanted,) = work.glob("*.whl")
    sh(sys.executable, "-m", "venv", "--without-pip", "env")
    (site,) = work.glob("env/lib/*/site-packages")
    # The dependencies are borrowed. The checkout is not: its hook is in a .pth of that folder.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    sh(*pip, "--python", "env/bin/python", "install", *offline, "--ignore-installed", wanted)

    cli = os.fspath(work / "env/bin/infersweep")
    (job, *_) = json.loads(sh(cli, "plan", "quickstart", "--json"))["jobs"]
    assert job["source"].startswith(str(site))
    python = os.fspath(work / "env/bin/python")
    said = sh(python, "-c", "import infersweep as i; print(i.__file__, i.plan('quickstart'))")
    assert said == f"{site}/infersweep/__init__.py <Plan of 5 point(s) in 2 job(s)>\n"
    assert sh(python, "-m", "infersweep", "--version").startswith("infersweep 0.")
    assert (site / "infersweep/py.typed").is_file()
    project.recipe(eval={"tasks": project.sums_task()})
    sh(
        cli,
        "run",
        "recipe.yaml",
        "--twins-only" if source == "git" else "--no-twins",
        cwd=project.folder,
    )
    assert [row["status"] for row in project.results()] == ["ok"]
    assert str(site) in "".join(
        f.read_text() for f in project.latest.glob("jobs/*/1/commands.jsonl")
    )
