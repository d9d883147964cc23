"""Real vLLM in a container, from its check to its export."""

import subprocess

import pytest

from support import engines, images
from support.engines import VLLM

pytestmark = pytest.mark.full_range


@pytest.fixture
def image(site):
    site.configure(client_python=None)
    return images.build_locally(site, "1")[0]


def test_it_is_checked_measured_profiled_and_exported(project, site, image):
    load = {"type": "fixed", "isl": 160, "osl": 32, "duration": 20}
    keys = {"image": image, "workloads": {"short": load}, "setup": "test -e /only-in-the-image"}
    engines.recipe(site, VLLM, {}, {"max-num-sqs": 8}, **keys)
    assert "has no flag `--max-num-sqs`" in project.finish(project.start_run(), status=2).stderr
    engines.recipe(site, VLLM, {}, **keys)
    (winner,) = project.run()
    assert engines.tools(project)["engine"] == "vllm 0.31.0+cpu"
    (trace,) = engines.traces_of(project.cli("profile", "runs/latest", "best", "--steps", 3))
    assert "aten::embedding" in engines.operations_in(trace)

    script = project.write("serve.sh", project.cli("export", "--port", 31500).stdout)
    recipe = {"version": 1, "name": "again", "model": str(engines.HOME / "tiny")}
    recipe |= {"endpoint": "http://127.0.0.1:31500", "timeouts": {"startup": 300}}
    recipe |= {"workloads": {"short": load}, "topologies": [{"shape": "agg", "concurrency": 2}]}
    project.write("recipe.yaml", recipe)
    with subprocess.Popen(["bash", script], env=project.env, stdout=subprocess.DEVNULL) as served:
        try:
            (again,) = project.run()
        finally:
            served.terminate()
    figures = [row["metrics"]["total_tput"] for row in (winner, again)]
    print(figures)
    assert figures[1] == pytest.approx(figures[0], rel=0.15)


def test_kv_moves_between_containers_behind_dynamo(project, site, image):
    engines.recipe(site, VLLM, {"shape": "1p1d"}, router="dynamo", image=image)
    (row,) = project.run()
    assert "could not check" not in project.output.stderr
    assert row["metrics"]["kv_transfer_rate"] > 0.7
    site.assert_nothing_left()
