import os
import shutil

import pytest
from huggingface_hub import hf_hub_download

from support import sites

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
SITES = {
    "local": sites.Local,
    "slurm": lambda project: sites.Slurm(project, accounting=True),
    "slurm-no-sacct": lambda project: sites.Slurm(project, accounting=False),
    "kubernetes": sites.Kubernetes,
}


def pytest_generate_tests(metafunc):
    """A test runs on the sites that its `on` mark names, or else on all.

    CI has no time for the mark's `also`, where the same code runs again. EVERY_SITE adds those.
    """
    if "site" in metafunc.fixturenames:
        mark = metafunc.definition.get_closest_marker("on") or pytest.mark.on(*SITES).mark
        also = mark.kwargs.get("also", ()) if os.environ.get("EVERY_SITE") else ()
        metafunc.parametrize("site", [*mark.args, *also], indirect=True)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"a skip is a failure here: {report.longrepr}"
    return report


@pytest.fixture
def site(request, project):
    site = SITES[request.param](project)
    if not request.node.get_closest_marker("real_client"):
        site.configure(**project.stand_in())
    yield site
    project.close()
    site.close()


@pytest.fixture(scope="session")
def smol(tmp_path_factory):
    """A real tokenizer for Dynamo, staged because nodes have no route out."""
    folder = tmp_path_factory.mktemp("smol")
    for name in (
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ):
        shutil.copyfile(hf_hub_download(MODEL, name), folder / name)
    return {MODEL: str(folder)}
