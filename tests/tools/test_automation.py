"""The GitHub Action, the workflows and the nightly."""

import itertools
import json
import re
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml

from infersweep.backends.locks import try_lock
from support.project import ROOT, TINY, noted, wait_for

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


class Runner:
    """Runs the action's own shell steps as GitHub's runner would. The upload needs GitHub."""

    def __init__(self, project, **inputs):
        self.project, self.action = project, ROOT
        inputs = {"environment": sys.prefix, **inputs}
        self.values = {
            f"inputs.{k}": inputs.get(k, v.get("default")) for k, v in ACTION["inputs"].items()
        }
        self.summary = project.write("summary", "")

    def start(self, index):
        step = ACTION["runs"]["steps"][index]
        env = {k: self.values.get(v.strip("${} "), "") for k, v in step["env"].items()}
        env |= {
            "GITHUB_ACTIONS": "true",
            "GITHUB_STEP_SUMMARY": self.summary,
            "GITHUB_ACTION_PATH": self.action,
        }
        env["GITHUB_OUTPUT"] = self.project.write(f"output-{index}", "")
        argv = ["bash", "--noprofile", "--norc", "-eo", "pipefail", "-c", step["run"]]
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(
            argv, cwd=self.project.folder, env=self.project.env | env, **options
        )

    def finish(self, index, process, status=0):
        done = self.project.finish(process, status)
        text, name = (
            (self.project.folder / f"output-{index}").read_text(),
            ACTION["runs"]["steps"][index].get("id"),
        )
        blocks = re.findall(r"(?ms)^(\w+)<<(\w+)\n(.*?)\n\2$", text)
        pairs = [*re.findall(r"(?m)^(\w+)=(.*)", text), *((k, v) for k, _, v in blocks)]
        self.values |= {f"steps.{name}.outputs.{key}": value for key, value in pairs}
        return done

    def step(self, index, status=0):
        return self.finish(index, self.start(index), status)

    def outputs(self):
        return {
            name: self.values[output["value"].strip("${} ")]
            for name, output in ACTION["outputs"].items()
        }


def test_actionlint_passes(project):
    """The examples are checked against the action's own inputs and outputs."""
    project.write("action.yml", (ROOT / "action.yml").read_text())
    for path in (*ROOT.glob("docs/examples/*.yml"), *ROOT.glob(".github/workflows/*.yml")):
        project.write(
            f".github/workflows/{path.name}",
            path.read_text().replace("YOUR-ORG/infersweep@main", "./"),
        )
    subprocess.run(["git", "init", "-q"], cwd=project.folder, check=True)
    done = subprocess.run(
        [ROOT / ".venv/workflows/bin/actionlint"], cwd=project.folder, capture_output=True
    )
    assert (done.returncode, done.stdout + done.stderr) == (0, b"")


def test_the_action_runs_a_sweep(project):
    flawed = {**TINY, "osl": 40, "body": {"flaw": {"max_output": 9}}}
    project.recipe(workloads={"fine": TINY, "::stop|<b>": flawed}).rename(
        project.folder / "a $(b).yaml"
    )
    runner = Runner(project, recipes="a $(b).yaml\n", **{"fail-fast": "true"})
    runner.step(0)
    assert "::error title=length_mismatch::scripted" in runner.step(1, status=1).stdout
    runner.step(2)
    run = str(project.latest.resolve())
    assert runner.outputs() == {
        "run": run,
        "report": f"{run}/report.html",
        "ok": "1",
        "failed": "1",
        "regressions": "0",
        "comparison": "",
    }
    assert "| \\:\\:stop\\|\\<b\\> |" in runner.summary.read_text()


def test_a_cancelled_workflow_cancels_the_jobs(project):
    project.recipe({"never-completes": True})
    runner = Runner(project, recipes="recipe.yaml")
    runner.step(0)
    sweep = runner.start(1)
    project.await_log("holding a request")
    sweep.kill()  # as the runner does to a step that is slow to stop
    runner.finish(1, sweep, status=-9)
    assert runner.step(2).stdout == "1 cancelled\n"
    wait_for(lambda: not project.leftovers(), "the job to go")


@pytest.fixture
def listener():
    """A webhook, and a DCGM exporter of two GPUs that draw 500 W each."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.do_GET()

        def do_GET(self):
            sampled = time.monotonic() // server.interval * server.interval
            values = {"POWER_USAGE": 500, "TOTAL_ENERGY_CONSUMPTION": 500_000 * sampled}
            self.send_response(200)
            self.end_headers()
            for (name, value), n in itertools.product(values.items(), range(2)):
                labels = f'{{gpu="{n}",UUID="GPU-{n}",modelName="H100",Hostname="h"}}'
                self.wfile.write(f"DCGM_FI_DEV_{name}{labels} {value}\n".encode())

        def do_HEAD(self):
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.interval = [], 0.01
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def test_nights_with_a_slow_start_and_a_lasting_loss(project, listener):
    def write(ttft, image, repeats=1):
        server = {"ttft": ttft, "tpot": ttft / 20, "slow-start": 2}
        topologies = [{"shape": "agg", "concurrency": [1, 2]}]
        project.recipe(server, topologies=topologies, repeats=repeats, image=image)

    def night(status=0):
        options = ("--webhook-env", "HOOK", *project.options)
        done = project.cli("nightly", "recipe.yaml", *options, status=status)
        return done.stdout + done.stderr, project.latest.resolve(), len(project.server_pids())

    project.use_stand_in(container="none")
    project.env["HOOK"] = f"http://127.0.0.1:{listener.server_port}/s3cret"
    baseline = project.folder / "runs/baseline"
    # A night that is to pass is quicker than the last, so that a busy host cannot fail it.
    write(0.3, "engine:1", repeats=2)
    assert night()[::2] == ("", 1)
    prompts = [str(request["messages"]) for request in project.load_requests()]
    assert len(set(prompts)) == len(prompts) >= 12

    write(0.2, "engine:1")
    said, good, starts = night()
    assert (said, starts, baseline.resolve(), listener.posts) == ("", 3, good, [])
    for row in project.results():
        assert row["first_metrics"]["median_ttft"] > 1 > row["metrics"]["median_ttft"]

    write(1.0, "engine:2")
    said, bad, starts = night(status=1)
    assert all(x in said for x in ("regressions:", "--ttft: 0.2 -> 1.0", "engine:1 -> engine:2"))
    assert (starts, baseline.resolve()) == (5, good)
    opening = f"{bad.name} is worse than its baseline {good.name}\nregressions:\n"
    assert said.startswith(opening)
    assert listener.posts[0]["text"].startswith(f"infersweep nightly failed (exit 1)\n{opening}")
    assert project.cli("status").stdout.endswith("worse than the baseline\n")
    assert "worse than the baseline" in (bad / "report.html").read_text()

    changes = json.loads(project.cli("trend", "runs", "--json").stdout)["changes"]
    (step,) = (
        each for each in changes if each["metric"] == "tput_per_gpu" and each["change"] < -0.5
    )
    assert (step["kind"], step["run"]) == ("step", bad.name)
    assert "image: engine:1 -> engine:2" in "".join(step["changed"])

    values = ["0.201", "0.202", "0.203", "0.204", "0.205", "1.001", "1.002", "1.003"]
    write(0.2, "engine:1")
    options = ("--key", "args.ttft", "--values", ",".join(values), "--json", *project.options)
    bisected = project.cli("bisect", "recipe.yaml", *options)
    found = json.loads(bisected.stdout)
    assert (found["last_good"], found["first_bad"]) == ("0.205", "1.001")
    probes = len(project.server_pids()) - starts
    assert (probes, "at 1" in bisected.stderr, "at 2" in bisected.stderr) == (3, True, False)

    project.cli("accept", "--reason", "the new engine checks more")
    write(0.8, "engine:2")
    assert night()[0] == ""
    assert "accepted: the new engine checks more" in project.cli("trend").stdout


def test_a_night_that_is_skipped_or_that_breaks_is_posted(project, listener):
    project.env["HOOK"] = f"http://127.0.0.1:{listener.server_port}/s3cret"
    nightly = ("nightly", "recipe.yaml", "--webhook-env", "HOOK")
    project.recipe()
    (project.folder / "runs").mkdir()
    with try_lock(project.folder / "runs/nightly.lock"):
        assert "still running" in project.cli(*nightly, status=1).stderr
    assert "so this one is skipped" in listener.posts[0]["text"]

    broken = (
        "import os; from infersweep.orchestrator.cli import main\n"
        "from infersweep.orchestrator.control import creation\n"
        "url = os.environ['HOOK']\n"
        "def create(*_, **__): print(os.environ.get('HOOK', 'so far')); raise KeyError(url)\n"
        "creation.create_run = create; main()"
    )
    options = {"cwd": project.folder, "env": project.env, "capture_output": True, "text": True}
    done = subprocess.run([sys.executable, "-c", broken, *nightly], **options)
    said = "so far\nthe nightly ended unexpectedly: KeyError: '***'\n"
    assert (done.returncode, done.stdout) == (1, said)
    assert "s3cret" not in done.stderr
    assert listener.posts[1] == {"text": f"infersweep nightly failed (exit 1)\n{said}", "status": 1}


def test_the_action_runs_nights_and_gives_the_comparison(project):
    runner = Runner(
        project, recipes="recipe.yaml", nightly="true", cluster=str(project.use_stand_in())
    )
    runner.step(0)
    for ttft, status in ((0.3, 0), (1.2, 1)):
        project.recipe({"ttft": ttft, "tpot": 0.02})
        said = runner.step(1, status).stdout
    assert "::error title=regression::" in said
    comparison = runner.outputs()["comparison"]
    assert comparison.startswith("### 1 point compared: worse than the baseline")
    assert "| median\\_ttft | 0.3" in comparison
    assert comparison in runner.summary.read_text()


def test_power_comes_through_aiperf(project, listener):
    project.write("c.yaml", {"backend": "local", "dcgm_port": listener.server_port})
    workloads, topology = {"w": {**TINY, "requests_per_user": 6}}, {"shape": "agg", "tp": 2}
    project.recipe({"ttft": 1}, workloads=workloads, topologies=[{**topology, "concurrency": 1}])
    (row,) = project.run("--cluster", "c.yaml")
    metrics = row["metrics"]
    assert metrics["avg_power_w"] == pytest.approx(500, rel=0.3)
    assert metrics["total_power_w"] == 2 * metrics["avg_power_w"]
    assert metrics["joules_per_output_token"] == pytest.approx(
        1000 / metrics["output_tput"], rel=0.3
    )
    assert not noted(row, "power")
    assert ":9400" not in project.logs("client-*")


def test_a_kept_environment_follows_the_action(project):
    """Its pip only keeps count, since a real installation takes minutes."""
    for name in ("__init__.py", "pyproject.toml", "constraints.txt"):
        project.write(f"action/{name}", "")
    for name in ("backends", "orchestrator", "recipes", "runners"):
        source = project.write(f"action/{name}/a.py", "")
    calls = project.write("calls", "")
    project.write("venv/bin/pip", f'#!/bin/sh\necho "$1" >> {calls}\n').chmod(0o755)
    runner = Runner(project, environment=str(project.folder / "venv"))
    runner.action = project.folder / "action"
    for text, installs in (("", 1), ("", 1), ("a later commit", 2)):
        source.write_text(text)
        runner.step(0)
        assert calls.read_text().split() == ["install"] * installs


def test_the_upload_leaves_out_aiperfs_prompts_and_a_pull_requests_sweep_is_bounded():
    assert ACTION["runs"]["steps"][-1]["with"]["path"].endswith("/artifacts/*/inputs.json\n")
    example = yaml.safe_load((ROOT / "docs/examples/pull-request.yml").read_text())
    job = example["jobs"]["sweep"]
    assert ("concurrency" in example, "concurrency" in job) == (False, True)
    assert job["timeout-minutes"] > 360  # GitHub's default, which a long sweep would meet
    assert "github.event.label.name == 'sweep'" in job["if"]
