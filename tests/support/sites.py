"""The places where jobs run in the cluster suites, behind one face."""

import json
import os
import subprocess
from pathlib import Path

from support.project import ROOT

TESTBEDS = Path(os.environ.get("TESTBED_DIR", "/tmp/testbed"))
TOOLS = ROOT / ".venv/tools/bin"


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
