import sys

import pytest

from support.project import SERVER


@pytest.fixture
def sweep(project):
    """Runs workloads or twins against one start of the flawed server, and gives the rows."""
    project.env["HF_HUB_OFFLINE"] = "1"
    server = [sys.executable, str(SERVER.with_name("flawed_server.py")), "${port}"]

    def run(*options, status=0, **keys):
        project.recipe(command=[*server, str(project.folder / "journal")], args=None, **keys)
        return project.run(*options, status=status)

    return run
