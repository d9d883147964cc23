"""A search and points that size themselves, with the real aiperf and lm_eval."""

from support.project import noted
from support.traffic import SLOTS

LOAD = {"type": "fixed", "isl": 16, "osl": 8, "requests_per_user": 4, "warmup_per_user": 0}


def test_a_search_finds_a_concurrency_between_the_rungs_and_confirms_it(project):
    """A token takes 40 ms for each user, so 6 users have 4.2 a second, and 7 have 3.6."""
    project.recipe(
        {"tpot-each": 0.04, "ttft": 0.5},
        concurrency="4..8",
        workloads={"w": {**LOAD, "requests_per_user": 2}},
        target="median_intvty>3.85",
        eval={"tasks": project.sums_task(), "min_score": 0.9},
    )
    rows = project.run("--search")
    (best,) = (row for row in rows if row["best"])
    assert (best["concurrency"], best["search"]) == (6, "best")
    assert [(r["status"], r["concurrency"]) for r in rows if r["kind"] == "eval"] == [("ok", 8)]
    prompts = [str(request["messages"]) for request in project.load_requests()]
    assert len(set(prompts)) == len(prompts)
    assert "best for w: agg tp1 at 6" in project.output.stdout
    assert "w at concurrency 6\n" in project.cli("plan", project.latest / "best.yaml").stdout
    assert "measuring w at 6" in project.cli("logs", "runs/latest", best["id"]).stdout


def test_a_hopeless_point_is_stopped_and_the_next_is_sound(project):
    """With two users, a request waits for the other's end."""
    load = {**LOAD, "osl": 4, "requests_per_user": 12}
    server = SLOTS | {"slots": 1}
    project.recipe(server, concurrency="1..2", workloads={"w": load}, target="p90_ttft<350ms")
    *fine, stopped = project.run("--search")
    assert [(row["concurrency"], row["status"]) for row in fine] == [(1, "ok"), (1, "ok")]
    assert (stopped["status"], stopped["metrics"]) == ("skipped", {})
    assert stopped["predicted"]["p90_ttft"] > 0.35
    assert 2 * 12 < len(project.load_requests()) < 2 * 12 + 24
    assert not project.leftovers()


def test_a_point_ends_once_its_figures_are_precise(project):
    load = {"type": "fixed", "isl": 16, "osl": 4, "precision": "20%"}
    workloads = {"counted": {**load, "requests": 2000}, "timed": {**load, "duration": "10m"}}
    topologies = [
        {"shape": "agg", "concurrency": 4, "workloads": ["counted"]},
        {"shape": "agg", "request_rate": 20, "workloads": ["timed"]},
    ]
    project.recipe({"ttft": 0.05, "tpot": 0.05}, workloads=workloads, topologies=topologies)
    for row in project.run():
        assert (row["status"], noted(row, "it ended early", "20%")) == ("ok", True)
        assert 50 <= row["metrics"]["requests"] < 2000
        assert 0.8 < row["metrics"]["median_tpot"] / 0.05 < 1.2
