"""Images' names, and what is concluded from the words of those who fetch them."""

import base64
import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from infersweep.backends.images import is_mutable, is_refusal
from infersweep.backends.slurm import containers
from infersweep.backends.slurm.profile import SlurmProfile
from infersweep.orchestrator.checking.digests import pinned
from infersweep.orchestrator.recipe.cluster import load_cluster
from support.project import plan

MOVING = (
    "latest",
    "latest-gb200",
    "nightly",
    "dev-cu13",
    "cu130-nightly",
    "latest-rocm7.0",
    "main",
)
STAYING = (
    "v0.19.1",
    "1",
    "v0.5.8-cu130-gb200",
    "nightly-5e35a6f",
    "nightly-dev-20260101",
    "25.06-py3",
)
LOGIN = base64.b64encode(b"$oauthtoken:hunter2").decode()
DIGEST = "sha256:" + "403a" * 16


def test_which_tags_move():
    tags = (*MOVING, "minimax-m3", *STAYING, f"latest@{DIGEST}")
    assert [tag for tag in tags if is_mutable(f"example.com:5000/a:{tag}")] == [
        *MOVING,
        "minimax-m3",
    ]


@pytest.mark.parametrize(
    ("said", "final"),
    [
        ("URL https://example.com/v2/a/manifests/1 returned error code: 404 Not Found", True),
        ("MANIFEST_UNKNOWN: manifest unknown", True),
        ("requested access to the resource is denied", True),
        ('failed to resolve reference "example.com/a:1": example.com/a:1: not found', True),
        ("mkdir: cannot create directory '/run/enroot': Permission denied", False),
        (f"curl: (18) transfer closed while fetching {DIGEST}", False),
        ("curl: (56) CONNECT tunnel failed, response 403", False),
        ("Command not found: mksquashfs", False),
    ],
)
def test_only_a_registrys_own_no_is_final(said, final):
    assert is_refusal(said) is final


def test_an_import_is_kept_for_as_long_as_it_is_the_same_image():
    def file(image, **keys):
        return containers.image_file(
            SlurmProfile(gpus_per_node=8, container="pyxis", **keys), image
        )

    known = [{"digests": {"a:nightly": f"sha256:{digit * 64}"}} for digit in "12"]
    assert file("a:nightly", **known[0]) != file("a:nightly", **known[1])
    assert file("a:nightly", **known[0]) == file("a:nightly", **known[0], image_edition="x")
    assert file("a:nightly", image_edition="x") != file("a:nightly", image_edition="y")
    assert file("a:1.2", image_edition="x") == file("a:1.2")


def test_apptainer_gets_a_digest_alone_and_its_own_name_of_the_architecture():
    profile = SlurmProfile(gpus_per_node=8, container="apptainer", arch="aarch64")
    argv = containers.import_command(profile, f"example.com/a:1@{DIGEST}", "/x")
    assert argv == [
        "apptainer",
        "pull",
        "--arch",
        "arm64",
        "/x",
        f"docker://example.com/a@{DIGEST}",
    ]


class Registry(BaseHTTPRequestHandler):
    """It gives a token for one login, as the large registries do. tests/cluster has a real one."""

    def do_HEAD(self):
        let_in = self.headers["Authorization"] == "Bearer granted"
        self.send_response(200 if let_in else 401)
        realm = f"http://{self.headers['Host']}/token"
        self.send_header("WWW-Authenticate", f'Bearer realm="{realm}",scope="repository:a:pull,x"')
        self.send_header("Docker-Content-Digest", DIGEST)
        self.end_headers()

    def do_GET(self):
        known = self.headers["Authorization"] == f"Basic {LOGIN}" and "pull%2Cx" in self.path
        self.send_response(200 if known else 403)
        self.end_headers()
        self.wfile.write(b'{"token": "granted"}')


@pytest.fixture
def host(project, monkeypatch):
    monkeypatch.setenv("HOME", str(project.folder))
    for name in ("XDG_CONFIG_HOME", "ENROOT_CONFIG_PATH", "DOCKER_CONFIG"):
        monkeypatch.delenv(name, raising=False)
    with HTTPServer(("127.0.0.1", 0), Registry) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def pin(project, image, profile):
    project.recipe(image=image)
    project.write("c.yaml", {"gpus_per_node": 8, **profile})
    cluster = load_cluster(str(project.folder / "c.yaml"))
    return pinned(cluster, plan(project.folder / "recipe.yaml", cluster=project.folder / "c.yaml"))


@pytest.mark.parametrize(
    ("file", "text"),
    [
        (".docker/config.json", json.dumps({"auths": {"https://HOST/v1/": {"auth": LOGIN}}})),
        (".config/enroot/.credentials", "machine HOST login $oauthtoken password hunter2\n"),
        (
            ".config/enroot/.credentials",
            "machine HOST login $oauthtoken password $(echo hunter2)\n",
        ),
    ],
)
def test_the_container_tools_login_opens_the_registry(project, host, file, text):
    project.write(file, text.replace("HOST", host))
    cluster, notes = pin(project, f"{host}/a:nightly", {"backend": "slurm", "container": "pyxis"})
    assert (cluster.digests, notes) == ({f"{host}/a:nightly": DIGEST}, [])


def test_a_moving_tag_with_no_digest_is_fetched_again_and_leaves_a_note(project, host):
    slurm = {"backend": "slurm", "container": "pyxis"}
    first, (note,) = pin(project, f"{host}/a:nightly", slurm)
    assert note.message.endswith("a:nightly is not known: its registry answers 403")
    assert first.image_edition != pin(project, f"{host}/a:nightly", slurm)[0].image_edition
    pods = {"backend": "kubernetes", "runner_image": "r:1", "storage": {"claim": "c"}}
    assert pin(project, f"{host}/a:nightly", pods)[0].image_pull_policy == "Always"
    assert pin(project, f"{host}/a:1.2", pods)[0].image_pull_policy == "IfNotPresent"
