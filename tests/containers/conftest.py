import pytest
from cluster.conftest import pytest_runtest_makereport  # noqa: F401

from support import images, sites


@pytest.fixture
def site(project):
    site = sites.Local(project)
    project.env["HF_HUB_CACHE"] = str(project.folder / "hub")
    images.use_podman(site, **project.stand_in())
    yield site
    project.close()
    site.close()
    assert not images.containers_of(site)
