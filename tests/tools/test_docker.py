"""Docker's own client and Compose read what we write. No Docker engine runs."""

import json
import os
import socketserver
import subprocess
import tempfile
import threading
from http.server import BaseHTTPRequestHandler

import pytest

from infersweep.backends.base import Command, JobRequest, Slot
from infersweep.backends.local.containers import Containers
from infersweep.backends.local.profile import LocalProfile
from infersweep.backends.local.runtime import Runtime
from support.exports import DIGEST, IMAGE, ONE_BOX, PINNED, measured
from support.project import ROOT

TOOLS = ROOT / ".venv/workflows"
AWKWARD = "a 'b' \"c\" $(touch pwned) `id`, $HOME\nnext"


@pytest.fixture
def created(project):
    """Runs a command, and gives the container that its client asks a stand-in engine to make."""
    asked = []

    class Engine(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response_only(200)
            self.end_headers()

        def do_POST(self):
            asked.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response_only(500)
            self.end_headers()

    def created(argv, **env):
        env |= {"PATH": f"{TOOLS}/bin:{os.defpath}", "DOCKER_HOST": f"unix://{folder}/engine"}
        done = subprocess.run(argv, env=env, input="", capture_output=True, text=True)
        assert asked, done.stderr
        return asked.pop()

    with (
        tempfile.TemporaryDirectory() as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/engine", Engine) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield created
        server.shutdown()


def test_docker_takes_a_jobs_command_as_it_is_meant(project, created):
    profile, slot = LocalProfile(digests={IMAGE: DIGEST}), Slot("agg-0", 0, (1,), (), IMAGE)
    request = JobRequest("job", "", "", (slot,), 0, paths=('/models/a,b: "c"',))
    job = Containers(Runtime("docker"), profile, request, project.folder, ["6", "4"], ["/kept"])
    env = {"NOTE": AWKWARD, "A_TOKEN": "hunter2-hunter2"}
    client = job.command(slot, Command(("serve", AWKWARD), env), ["6"])
    assert "hunter2" not in str(client.argv)
    asked = created(client.argv, **client.env)
    host = asked["HostConfig"]
    assert (asked["Image"], asked["Entrypoint"]) == (f"example.com/engine@{DIGEST}", ["sh"])
    assert asked["Cmd"][-2:] == ["serve", AWKWARD]
    assert {f"{k}={v}" for k, v in env.items()} | {"CUDA_VISIBLE_DEVICES=1"} <= set(asked["Env"])
    assert [each["DeviceIDs"] for each in host["DeviceRequests"]] == [["6", "4"]]
    assert {each["Source"]: each.get("ReadOnly", False) for each in host["Mounts"]} == {
        "/kept": False,
        request.paths[0]: True,
        str(project.folder): False,
    }
    assert (host["NetworkMode"], host["IpcMode"], host["PidsLimit"]) == ("host", "host", -1)
    # With these, the container ends and goes once its client has.
    assert (asked["StdinOnce"], host["AutoRemove"], host["Init"]) == (True, True, True)


def test_docker_takes_an_exported_script(project, created):
    script = measured(project, {"tp": 2}, args={"note": AWKWARD}).export()
    asked = created(["bash", project.write("serve.sh", script)], HF_TOKEN="hf_1")
    assert (asked["Image"], asked["Entrypoint"], asked["Cmd"][0]) == (PINNED, ["vllm"], "serve")
    assert (AWKWARD in asked["Cmd"], "HF_TOKEN=hf_1" in asked["Env"]) == (True, True)
    assert asked["HostConfig"]["DeviceRequests"][0]["DeviceIDs"] == ["0", "1"]


@pytest.mark.parametrize(
    ("topology", "hardware", "keys", "services"),
    [
        ({"tp": 2}, "mi355x", {}, 4),
        ({"shape": "1p2d"}, "h100", {"engine": "trtllm", "router": "dynamo"}, 8),
        ({"shape": "2agg"}, "h100", {"router": {"type": "vllm", "replicas": 2}}, 20),
    ],
)
def test_compose_takes_an_exported_file(project, topology, hardware, keys, services):
    cluster = {**ONE_BOX, "hardware": hardware}
    run = measured(project, topology, cluster, env={"NOTE": AWKWARD}, model="/models/b", **keys)
    file = project.write("compose.yaml", run.export(format="compose", rate=200))
    compose = next(path for path in TOOLS.rglob("docker-compose") if path.is_file())
    done = subprocess.run(
        [compose, "--file", file, "config", "--format=json"], env={}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    read = json.loads(done.stdout)["services"]
    notes = {each["environment"].get("NOTE") for each in read.values()} - {None}
    assert (len(read), notes) == (services, {AWKWARD.replace("$", "$$")})
