"""A run's jobs are measured with the same files, and on the same kind of GPU."""

import pytest

pytestmark = pytest.mark.stand_in


def test_a_file_that_changes_between_two_jobs_stops_the_second(project):
    template = project.write("chat.jinja", "old")
    project.recipe({"served": str(template)}, concurrency=[1, 2])  # which the load changes
    first, second = project.run("--isolate", status=1)
    assert (first["status"], second["fault"]) == ("ok", "changed")
    assert str(template) in second["message"]
    assert len(project.server_pids()) == 1


def test_a_job_that_gets_another_kind_of_gpu_measures_nothing(project, nvml):
    project.use_stand_in(gpus_per_node=1, env=nvml)
    kinds = {"when": {"concurrency": 2}, "env": {"KIND_OF_GPU": "A100"}}
    project.recipe({"start-after": 1}, concurrency=[1, 2], overrides=[kinds])
    first, second = project.run(status=1)
    assert (first["status"], second["fault"]) == ("ok", "other_gpu")
    assert second["message"] == "it got A100, and other points had H100"
