"""Images made on the spot, and a real registry for them on loopback."""

import hashlib
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import httpx

from support.project import ROOT, wait_for

_OCI = "application/vnd.oci.image"


def _build(site, text="inside the image", env=()):
    """BusyBox and one file, for this machine's libraries. Returns the layer and the config."""
    project = site.project
    root = project.folder / "rootfs"
    shutil.rmtree(root, ignore_errors=True)
    for name in ("bin", "usr", "tmp", "etc"):
        (root / name).mkdir(parents=True)
    shutil.copy(shutil.which("busybox"), root / "bin/busybox")
    for name, target in {"bin/sh": "busybox", "lib": "usr/lib", "lib64": "usr/lib64"}.items():
        (root / name).symlink_to(target)
    (root / "only-in-the-image").write_text(f"{text}\n")
    (root / "bashrc").write_text("export SHOW_BASH_ENV=read\n")
    site.sh("tar", "-C", root, "-cf", "layer.tar", ".", cwd=project.folder)
    layer = (project.folder / "layer.tar").read_bytes()
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/usr/bin:/bin", *env]},
    }
    config["rootfs"] = {"type": "layers", "diff_ids": [_digest(layer)]}
    return layer, project.write("config.json", json.dumps(config)).read_bytes()


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def use_apptainer(site, mounts):
    """Returns the name of an image that needs no registry, and that gets these `mounts`."""
    project = site.project
    _build(site)
    project.write("manifest.json", json.dumps([{"Config": "config.json", "Layers": ["layer.tar"]}]))
    site.sh(
        "tar", "-cf", "image.tar", "manifest.json", "config.json", "layer.tar", cwd=project.folder
    )
    project.env["APPTAINER_CACHEDIR"] = str(project.folder / "apptainer")
    project.env["APPTAINER_NO_HTTPS"] = "true"  # for the registry on loopback
    site.configure(
        container="apptainer",
        container_options=["--no-privs"],  # Root on a test machine may lack a capability.
        image_cache=str(project.folder / "images"),
        images={"example.com/server:1": f"docker-archive://{project.folder}/image.tar"},
        mounts=[f"{path}:ro" for path in ("/usr", *mounts)],
    )
    return "example.com/server:1"


def use_podman(site, **keys):
    """Its images get this machine's Python and this checkout."""
    assert "PODMAN_TESTBED" in os.environ, "use `make test-engines`"
    paths = dict.fromkeys(("/usr", sys.base_prefix, str(ROOT)))
    site.configure(container="podman", mounts=[f"{path}:ro" for path in paths], **keys)


def build_locally(site, tag, *env):
    """An image in podman alone, with an entry point that fails. Returns its name and its id."""
    _build(site, f"{site.project.folder} {tag}")
    name = f"{site.project.folder.name.lower().strip('_')}:{tag}"
    changes = ("ENTRYPOINT=/usr/bin/false", "ENV=PATH=/usr/bin:/bin", *(f"ENV={x}" for x in env))
    options = (f"--change={change}" for change in changes)
    built = site.sh("podman", "import", "-q", *options, site.project.folder / "layer.tar", name)
    return name, built.strip()


def containers_of(site):
    """Those of the project's runs and checks, running or not."""
    listed = json.loads(site.sh("podman", "ps", "--all", "--format=json"))
    return [x for x in listed if any(str(site.project.folder) in m for m in x["Mounts"] or ())]


@contextmanager
def registry(site, port=0):
    """Yields its address. On Kubernetes, the node's own loopback has it too."""
    project = site.project
    with socket.create_server(("127.0.0.1", port)) as free:
        host = f"127.0.0.1:{free.getsockname()[1]}"
    storage = {"filesystem": {"rootdirectory": str(project.folder / "registry")}}
    settings = {"version": 0.1, "http": {"addr": host}, "storage": storage}
    argv = ["/usr/bin/docker-registry", "serve", str(project.write("registry.yaml", settings))]
    if site.keys["backend"] == "kubernetes":
        _on_the_node(site, argv)
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_for(lambda: _answers(host), "the registry")
            yield host
        finally:
            process.kill()


def _answers(host):
    with suppress(httpx.TransportError):
        return httpx.get(f"http://{host}/v2/", trust_env=False).is_success


def _on_the_node(site, argv):
    paths = {"usr": "/usr", "project": str(site.project.folder)}
    container = {"name": "registry", "image": "localhost/base:1", "command": argv}
    container["volumeMounts"] = [{"name": name, "mountPath": path} for name, path in paths.items()]
    spec = {"containers": [container], "hostNetwork": True, "terminationGracePeriodSeconds": 0}
    spec["volumes"] = [{"name": name, "hostPath": {"path": path}} for name, path in paths.items()]
    site.apply({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "registry"}, "spec": spec})
    site.kubectl("wait", "--for=condition=Ready", "--timeout=300s", "pod/registry")


def push(site, host, name, text):
    """An image that sets BASH_ENV, as NGC's do. Returns its digest."""
    (path, tag), (layer, config) = name.split(":"), _build(site, text, ["BASH_ENV=/bashrc"])

    def described(data, kind):
        return {"mediaType": f"{_OCI}.{kind}", "size": len(data), "digest": _digest(data)}

    manifest = {"schemaVersion": 2, "mediaType": f"{_OCI}.manifest.v1+json"}
    manifest["config"] = described(config, "config.v1+json")
    manifest["layers"] = [described(layer, "layer.v1.tar")]
    body = json.dumps(manifest).encode()
    with httpx.Client(base_url=f"http://{host}/v2/{path}", trust_env=False, timeout=60) as client:
        for blob in (layer, config):
            place = client.post("/blobs/uploads/").headers["Location"]
            client.put(f"{place}&digest={_digest(blob)}", content=blob).raise_for_status()
        headers = {"Content-Type": manifest["mediaType"]}
        client.put(f"/manifests/{tag}", content=body, headers=headers).raise_for_status()
    return _digest(body)
