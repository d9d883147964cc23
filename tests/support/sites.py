"""The places where jobs run in the cluster suites, behind one face."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path

import yaml

from support.project import ROOT, wait_for

TESTBEDS = Path(os.environ.get("TESTBED_DIR", "/tmp/testbed"))
TOOLS = ROOT / ".venv/tools/bin"


def shim(project, name, script):
    """A command that misbehaves. `$real` is the true one."""
    real = shutil.which(name, path=project.env["PATH"])
    path = project.write(f"bin/{name}", f"#!/bin/sh\nreal={real}\n{script}\n")
    path.chmod(0o755)
    project.env["PATH"] = f"{path.parent}:{project.env['PATH']}"


class Local:
    def __init__(self, project):
        self.project = project
        project.env["PATH"] += f":{TOOLS}:/usr/sbin"
        project.options = ["--cluster", "cluster.yaml"]
        self.keys = {"backend": "local"}
        self.configure()

    def configure(self, **keys):
        self.keys |= keys
        self.project.write("cluster.yaml", self.keys)

    def sh(self, *argv, **options):
        done = subprocess.run(
            list(map(str, argv)), env=self.project.env, capture_output=True, text=True, **options
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def holding(self):
        """What of the project's runs the scheduler still has."""
        return []

    def assert_nothing_left(self):
        assert not self.holding()
        assert not self.project.leftovers()

    def run_ids(self):
        plans = self.project.folder.glob("**/[0-9]*/plan.json")
        return [json.loads(plan.read_text())["id"] for plan in plans]

    def close(self):
        for plan in self.project.folder.glob("**/[0-9]*/plan.json"):
            self.project.cli("cancel", plan.parent)


class Slurm(Local):
    """tests/cluster/run starts two clusters: one with accounting, and one without."""

    def __init__(self, project, accounting):
        super().__init__(project)
        home = TESTBEDS / ("with-sacct" if accounting else "without-sacct")
        project.env |= {
            "TESTBED_DIR": str(home),
            "SLURM_NET": "198.18.10" if accounting else "198.18.11",
            "SLURM_CONF": str(home / "slurm/etc/slurm.conf"),
        }
        assert Path(project.env["SLURM_CONF"]).exists(), "use `make test-slurm`"
        self.configure(backend="slurm", gpus_per_node=4, partition="gpu", poll_interval=0.5)

    def testbed(self, *argv):
        return self.sh(ROOT / "tests/testbeds/slurm.sh", *argv)

    def jobs(self, *options):
        """Id, state and nodes of each."""
        ids = self.run_ids()
        rows = (
            line.split("|") for line in self.sh("squeue", "-ho", "%i|%T|%N|%j", *options).split()
        )
        return [row[:3] for row in rows if any(id in row[3] for id in ids)]

    def holding(self):
        return self.jobs()


class Kubernetes(Local):
    """A namespace of its own, used with no more rights than `infersweep rbac` grants.

    The runner image is BusyBox, with this checkout and its interpreter mounted.
    """

    def __init__(self, project):
        super().__init__(project)
        self.admin = TESTBEDS / "kubernetes/run/conf/admin.kubeconfig"
        assert self.admin.exists(), "use `make test-kubernetes`"
        self.namespace = f"test-{uuid.uuid4().hex[:8]}"
        self.storage = Path(tempfile.mkdtemp(prefix="storage-", dir=project.folder.parent))
        self.kubectl("create", "namespace", self.namespace)
        paths = ("/usr", sys.base_prefix, ROOT, Path(sys.prefix).resolve())
        self.mounts = [f"{path}:ro" for path in dict.fromkeys(map(str, paths))]
        self.mounts.append(str(project.folder.parent))
        self.configure(
            backend="kubernetes",
            namespace=self.namespace,
            gpus_per_node=8,
            runner_image="localhost/base:1",
            image_pull_policy="Never",
            python=sys.executable,
            storage={"host_path": str(self.storage)},
            mounts=self.mounts,
            programs={"etcd": str(TOOLS / "etcd"), "nginx": "/usr/sbin/nginx"},
            poll_interval=0.5,
        )
        project.env["KUBECONFIG"] = str(project.folder / "kubeconfig")
        self.grant()
        self.sign_in()

    def configure(self, **keys):
        super().configure(**keys)
        if "secrets" in keys or "claim" in keys.get("storage", ()):
            self.grant()

    def grant(self):
        self.apply(self.project.cli("rbac", *self.project.options).stdout)

    def sign_in(self, *options):
        config = yaml.safe_load(self.admin.read_text())
        token = self.kubectl("create", "token", "infersweep-user", *options).strip()
        config["users"][0]["user"] = {"token": token}
        self.project.write("kubeconfig.new", config).replace(self.project.folder / "kubeconfig")

    def kubectl(self, *argv, **options):
        program = TESTBEDS / "kubernetes/bin/kubectl"
        common = ("--kubeconfig", self.admin, "--cache-dir", self.admin.parents[1] / "cache")
        return self.sh(program, *common, "-n", self.namespace, *argv, **options)

    def apply(self, manifest):
        text = manifest if isinstance(manifest, str) else json.dumps(manifest)
        self.kubectl("apply", "--validate=false", "-f", "-", input=text)

    def testbed(self, *argv):
        return self.sh(ROOT / "tests/testbeds/kubernetes.sh", *argv)

    def pods(self, selector="infersweep/run"):
        return json.loads(self.kubectl("get", "pods", "-l", selector, "-o", "json"))["items"]

    def holding(self):
        return [pod for pod in self.pods() if pod["status"]["phase"] in ("Pending", "Running")]

    def assert_nothing_left(self):
        super().assert_nothing_left()
        wait_for(
            lambda: not self.kubectl("get", "jobs,pods,secrets", "-o", "name"), "an empty namespace"
        )

    def close(self):
        super().close()
        self.kubectl("delete", "namespace", self.namespace, "--wait=false", "--ignore-not-found")
