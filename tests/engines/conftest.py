import pytest
from cluster.conftest import pytest_runtest_makereport  # noqa: F401

from support import sites


@pytest.fixture
def site(project):
    site = sites.Local(project)
    yield site
    project.close()
    site.close()
