"""A user's folder with a recipe in it, and the CLI as they would call it."""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
import yaml
from huggingface_hub.constants import HF_HOME

import infersweep
from infersweep.orchestrator.planning.planner import make_plan
from infersweep.orchestrator.planning.selection import parse_selection
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.recipe.loader import load_recipes

ROOT = Path(__file__).parents[2]
SERVER = Path(__file__).with_name("scripted_server.py")
CLI = [sys.executable, "-m", "infersweep.orchestrator"]
CORPUS = ROOT.parent / "shared/corpus"
needs_corpus = pytest.mark.skipif(not CORPUS.is_dir(), reason="../shared/corpus is absent")

_ROUTE = [sys.executable, str(SERVER.with_name("round_robin.py"))]
ROUTER = {"type": "command", "command": [*_ROUTE, "${host}", "${port}", "${workers}"]}
TINY = {"type": "fixed", "isl": 16, "osl": 4, "requests_per_user": 2, "warmup_per_user": 0}

# The first and the last request share five blocks of 512: 2,560 of 9,615 tokens.
_SHARING = {2700: [1, 2, 3, 4, 5, 6], 900: [7, 8], 2815: range(9, 15), 400: [15]}
SHARING_TRACE = "".join(
    json.dumps({"hash_ids": list(blocks), "input_length": length, "output_length": 4}) + "\n"
    for length, blocks in (*_SHARING.items(), (2800, [1, 2, 3, 4, 5, 16]))
)


def noted(row, *texts):
    return any(all(text in note for text in texts) for note in row["notes"])


def wait_for(condition, what="a condition", seconds=400):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.1)
    return value


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def plan(path, *settings, cluster=None, **selection):
    files = load_recipes([str(path)], settings)
    return make_plan(
        files, load_cluster(cluster and str(cluster)), parse_selection(**selection)
    ).jobs


def point_ids(jobs):
    return [point.id for job in jobs for point in job.points]


class Project:
    def __init__(self, folder, tokenizer):
        self.folder, self.tokenizer = folder, tokenizer
        self.env = {**os.environ, "HF_DATASETS_CACHE": str(folder / "datasets")}
        self.env["HF_HOME"] = HF_HOME  # which would follow the next
        self.env["XDG_CACHE_HOME"] = str(folder / "cache")
        self.env.pop("GITHUB_ACTIONS", None)
        self.options = []  # for every `run`, such as the cluster
        self.started = []

    @property
    def latest(self):
        return self.folder / "runs/latest"

    def write(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(
            content if isinstance(content, str) else yaml.safe_dump(content, sort_keys=False)
        )
        return path

    def stand_in(self):
        """A profile's key for a client that starts at once, where the load does not matter."""
        script = f'#!/bin/sh\nexec {sys.executable} {SERVER.with_name("stand_in_client.py")} "$@"\n'
        (path := self.write("stand-in", script)).chmod(0o755)
        return {"client_python": str(path)}

    def use_stand_in(self, **keys):
        """For every `run`, on this machine."""
        profile = self.write("stand-in.yaml", {"backend": "local", **self.stand_in(), **keys})
        self.options = ["--cluster", profile]
        return profile

    def recipe(self, server=None, concurrency=1, **keys):
        """A recipe for the scripted server, which gets `server` as its flags."""
        records = {"journal": str(self.folder / "journal"), "pids": str(self.folder / "pids")}
        recipe = {
            "version": 1,
            "name": "scripted",
            "model": {"id": "scripted/model", "tokenizer": str(self.tokenizer)},
            "engine": "command",
            "command": [sys.executable, str(SERVER), "--host", "${host}", "--port", "${port}"],
            "args": {**records, **(server or {})},
            "workloads": {"tiny": TINY},
            "topologies": [{"shape": "agg", "concurrency": concurrency}],
            "retries": 0,
            **keys,
        }
        return self.write("recipe.yaml", {k: v for k, v in recipe.items() if v is not None})

    def sums_task(self, questions=20, name="sums", **keys):
        rows = (
            {"question": f"What is {a} plus 1?", "answer": str(a + 1)} for a in range(questions)
        )
        self.write("tasks/data/sums.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
        task = {
            "task": name,
            "dataset_path": "json",
            "dataset_kwargs": {"data_files": {"test": "data/sums.jsonl"}},
            "test_split": "test",
            "output_type": "generate_until",
            "doc_to_text": "{{question}}",
            "doc_to_target": "{{answer}}",
            "generation_kwargs": {"until": ["Question:"], "max_gen_toks": 8},
            "metric_list": [{"metric": "exact_match", "aggregation": "mean"}],
        }
        self.write(f"tasks/{name}.yaml", task | keys)
        return f"tasks/{name}.yaml"

    def cache_dataset(self, name, config, **splits):
        """Put rows where a download from the hub would put them."""
        import datasets

        files = {
            split: str(self.write(f"rows/{split}.jsonl", "\n".join(map(json.dumps, rows))))
            for split, rows in splits.items()
        }
        builder = datasets.load_dataset_builder(
            "json", data_files=files, cache_dir=self.folder / "rows"
        )
        builder.download_and_prepare()
        cache = self.folder / "datasets" / name.replace("/", "___") / config / "0.0.0/0"
        shutil.copytree(builder.cache_dir, cache)
        for file in cache.glob("json-*.arrow"):
            file.rename(cache / file.name.replace("json", name.partition("/")[2]))
        info = cache / "dataset_info.json"
        info.write_text(json.dumps(json.loads(info.read_text()) | {"config_name": config}))
        self.env["HF_HUB_OFFLINE"] = "1"

    def cache_revision(self, model, commit):
        """As a download of the model would."""
        self.env["HF_HUB_CACHE"] = str(self.folder / "hub")
        self.write(f"hub/models--{model.replace('/', '--')}/refs/main", commit)

    def start(self, *args, **options):
        options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        process = subprocess.Popen(
            [*CLI, *map(str, args)], cwd=self.folder, env=self.env, text=True, **options
        )
        self.started.append(process)
        return process

    def finish(self, process, status=0, seconds=1200):
        out, err = process.communicate(timeout=seconds)
        assert process.returncode == status, f"exit {process.returncode}\n{out}\n{err}"
        assert "Traceback" not in "".join(x for x in err.splitlines() if not x.startswith("  |"))
        return subprocess.CompletedProcess(process.args, process.returncode, out, err)

    def cli(self, *args, status=0):
        return self.finish(self.start(*args), status)

    def start_run(self, *args):
        return self.start("run", "recipe.yaml", *self.options, *args)

    def run(self, *args, status=0):
        self.output = self.finish(self.start_run(*args), status)
        return infersweep.open_run(self.latest).rows()

    def results(self):
        return json.loads(self.cli("results", self.latest, "--format", "json").stdout)

    def requests(self):
        return [json.loads(line) for line in (self.folder / "journal").read_text().splitlines()]

    def load_requests(self):
        """aiperf's, without the monitor's probes."""
        return [request for request in self.requests() if request["load"]]

    def logs(self, pattern="*"):
        files = self.latest.glob(f"jobs/*/*/logs/{pattern}.log")
        return "".join(file.read_text(errors="replace") for file in files)

    def servers(self):
        """What each scripted server said of itself as it started."""
        logs = sorted(self.latest.glob("jobs/*/*/logs/*.log"))
        lines = ((log.stem, line) for log in logs for line in log.read_text().splitlines())
        return {name: json.loads(x[8:]) for name, x in lines if x.startswith("started: {")}

    def await_log(self, text):
        wait_for(lambda: text in self.logs(), repr(text))

    def server_pids(self):
        path = self.folder / "pids"
        return list(map(int, path.read_text().split())) if path.exists() else []

    def leftovers(self):
        """Live processes that work in this folder or name it."""
        found = []
        for process in psutil.process_iter(["cmdline", "status"]):
            places = list(process.info["cmdline"] or ())
            # A process that is exiting has lost its folder before psutil sees it as a zombie.
            with suppress(psutil.Error, FileNotFoundError):
                places.append(process.cwd())
            ours = any(f"{self.folder}/" in f"{place}/" for place in places)
            if ours and process.info["status"] != psutil.STATUS_ZOMBIE:
                found.append(process)
        return found

    def close(self):
        for process in self.started:
            if process.poll() is None:
                process.terminate()
                process.communicate(timeout=60)
