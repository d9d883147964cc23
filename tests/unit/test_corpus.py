"""The 469 real recipes and two master configs, against what their own tools make of them."""

import json
from collections import Counter

import pytest

from infersweep.orchestrator.lint.linter import lint
from infersweep.orchestrator.planning.drafts import make_drafts
from infersweep.orchestrator.planning.planner import make_plan
from infersweep.orchestrator.recipe.cluster import load_cluster
from infersweep.orchestrator.recipe.loader import load_recipes
from support.launches import INFERENCEX, differences, expected_launches
from support.project import needs_corpus, plan, point_ids

pytestmark = needs_corpus
RECIPES = INFERENCEX / "recipes"
GB300 = RECIPES / "vllm/minimax-m3/agentic/gb300-fp4"
MASTERS = [INFERENCEX / f"{vendor}-master.yaml" for vendor in ("nvidia", "amd")]


def linted(path):
    files, cluster = load_recipes([str(path)]), load_cluster(None)
    return lint(files, cluster, make_drafts(files, cluster))


def test_every_recipe_launches_as_srt_slurm_launches_it():
    files, cluster = load_recipes([str(RECIPES)]), load_cluster(None)
    jobs = {
        (job.source, job.recipe): job for file in files for job in make_plan([file], cluster).jobs
    }
    assert (len({file.source for file in files}), len(files)) == (469, len(expected_launches()))
    different = set()
    for row in (row for row in expected_launches() if "rejected" not in row):
        job = jobs[str(RECIPES / row["file"]), row["name"]]
        assert sorted(row["concurrencies"]) in ([], [point.concurrency for point in job.points])
        if found := differences(job, row):
            assert "placement" not in found
            different.add(row["file"].rpartition("/")[2])
    # docs/migration.md explains these.
    assert different == {
        "agg-h200-tp8dp4ep32-balanced-agentic.yaml",
        "agg-h200-tp8dp4ep32-vllm-simple-agentic.yaml",
    }


def test_the_master_configs_expand_to_the_matrix():
    expected = Counter()
    for line in (INFERENCEX / "expected-matrix.jsonl").read_text().splitlines():
        row = json.loads(line)
        for concurrency in row["conc"] if isinstance(row["conc"], list) else [row["conc"]]:
            labels = (row["runner"], row["framework"], row["model-prefix"])
            expected[*labels, row.get("isl"), concurrency] += 1
    files = load_recipes(list(map(str, MASTERS)))
    jobs = [job for job in make_plan(files, load_cluster(None)).jobs if job.kind == "benchmark"]
    found = Counter(
        (
            *map(job.labels.get, ("runner", "framework", "model-prefix")),
            getattr(p.load, "isl", None),
            p.concurrency,
        )
        for job in jobs
        for p in job.points
    )
    assert found.total() == 2078
    assert found == expected


@pytest.mark.parametrize("source", [RECIPES, *MASTERS], ids=lambda path: path.name)
def test_imported_recipes_plan_to_the_same_points(project, source):
    project.cli("import", source, "--out", "native")
    assert set(point_ids(plan(project.folder / "native"))) == set(point_ids(plan(source)))


def test_ten_files_fold_into_five_topologies_and_their_twins(project):
    (name,) = project.cli("import", GB300, "--out", "native").stdout.split()
    (file,) = load_recipes([str(project.folder / name)])
    assert [topology.kinds for topology in file.recipe.topologies] == [("benchmark", "eval")] * 5


def test_lint_catches_the_files_as_first_submitted():
    errors = [f for f in linted(INFERENCEX / "before-review") if f.severity == "error"]
    assert len({finding.file for finding in errors}) == 10
    thinking = {finding.file for finding in errors if "thinking" in finding.message}
    assert (len(thinking), [file for file in thinking if "-eval-" in file]) == (5, [])
    assert [finding for finding in linted(GB300) if finding.severity == "error"] == []


def test_what_lint_says_of_the_whole_corpus():
    findings = linted(RECIPES)
    assert len({finding.file for finding in findings if finding.rule == "repeated-key"}) == 7
    errors = {(f.file.rpartition("/")[2], f.rule) for f in findings if f.severity == "error"}
    assert errors == {("disagg-h200-2p2d-pcp8-tp8-dp8-mtp.yaml", "dynamo-parsers")}
