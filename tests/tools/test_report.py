"""The report of published results, against what the test works out from their JSON."""

import csv
import json
import re
from collections import defaultdict
from functools import cache

import pytest

import infersweep
from support.project import CORPUS, needs_corpus

pytestmark = needs_corpus

PUBLISHED, HISTORY, GRIDS, SCORES = (
    CORPUS / f"results/{name}.json"
    for name in ("benchmarks", "benchmarks-history", "grids-2025-10", "evaluations")
)
THROUGHPUT, INTERACTIVITY = "Throughput (tok/s/GPU)", "Median interactivity (tok/s/user)"
TTFT = "p99 time to first token (s)"
PRICE = 2


@pytest.fixture(scope="module")
def report_of(tmp_path_factory):
    @cache
    def written(*sources, targets=()):
        out = tmp_path_factory.mktemp("report") / "report.html"
        infersweep.report(sources, price=PRICE).write(out, targets)
        return out

    return written


def rows_of(source, model="dsr1", isl=8192, osl=1024, **wanted):
    rows = json.loads(source.read_text())
    own = (r for r in rows if (r["model"], r["isl"], r["osl"]) == (model, isl, osl))
    return [r for r in own if all(r[name] in values for name, values in wanted.items())]


def latest(rows, until="9999"):
    """One for each configuration and concurrency."""
    found = {}
    for row in sorted((r for r in rows if r["date"] <= until), key=lambda r: r["date"]):
        same = ("hardware", "framework", "precision", "spec_method", "disagg", "conc", "task")
        found[tuple(v for k, v in sorted(row.items()) if k in same or is_a_size(k))] = row
    return list(found.values())


def is_a_size(key):
    return bool(re.match(r"(num_)?(prefill|decode)_", key))


def places_of(rows, x="median_intvty", y="tput_per_gpu"):
    return sorted((row["metrics"][x], row["metrics"][y]) for row in rows)


def frontier_of(places, x=1, y=1):
    """`x` and `y` are the signs of the better directions."""

    def beats(q, p):
        return q != p and x * q[0] >= x * p[0] and y * q[1] >= y * p[1]

    return [p for p in places if not any(beats(q, p) for q in places)]


def by(field, rows):
    groups = defaultdict(list)
    for row in rows:
        groups[row[field]].append(row)
    return groups


def most(rows, meets=lambda metrics: True):
    return round(max(r["metrics"]["tput_per_gpu"] for r in rows if meets(r["metrics"])), 1)


@pytest.mark.parametrize(("width", "scheme"), [(1400, "light"), (380, "dark")])
def test_it_opens_with_the_best_point_and_its_cost(report_of, visit, width, scheme):
    report = visit(report_of(PUBLISHED, targets=("median_intvty>50",)), width, scheme)
    best = most(rows_of(PUBLISHED, isl=1024), lambda m: m["median_intvty"] >= 50)
    cost = PRICE / 3600 / best * 1e6
    assert report.text(".headline") == f"{best:,} tok/s/GPU at ${cost:.3f} a million tokens"
    assert report.page.locator(".headline").bounding_box()["y"] < 300
    paper = report.page.evaluate("document.getElementById('pareto').layout.paper_bgcolor")
    assert (paper == "#ffffff") == (scheme == "light")


def test_each_colour_has_its_own_frontier_of_what_is_shown(report_of, visit):
    report = visit(report_of(PUBLISHED))
    report.choose("view", "dsr1, 8192/1024")
    groups = by("hardware", rows_of(PUBLISHED))
    assert report.places("pareto", "points") == {k: places_of(own) for k, own in groups.items()}
    frontiers = {k: frontier_of(places_of(own)) for k, own in groups.items()}
    assert report.places("pareto", "frontier") == frontiers
    colours = {each["marker"]["color"] for each in report.traces("pareto", "frontier")}
    assert len(colours) == len(groups)
    assert {*groups} < {*report.page.locator("#pareto .legendtext").all_text_contents()}

    report.tick("b200", "h200")
    report.choose("colour", "Framework")
    rows = rows_of(PUBLISHED, hardware=("b200", "h200"))
    frontiers = {k: frontier_of(places_of(own)) for k, own in by("framework", rows).items()}
    assert report.places("pareto", "frontier") == frontiers
    assert report.places("pareto", "overall") == {"Frontier of all": frontier_of(places_of(rows))}
    assert report.best() == most(rows)

    report.page.locator("#pareto .traces", has_text="dynamo-trt").locator(".legendtoggle").click()
    report.page.wait_for_url(re.compile("only.framework"))
    rows = [row for row in rows if row["framework"] != "dynamo-trt"]
    assert report.places("pareto", "overall") == {"Frontier of all": frontier_of(places_of(rows))}


def test_the_frontier_knows_each_metrics_direction(report_of, visit):
    report = visit(report_of(PUBLISHED))
    report.choose("view", "dsr1, 8192/1024")
    report.choose("x", TTFT)
    places = places_of(rows_of(PUBLISHED), "p99_ttft")
    assert report.places("pareto", "overall") == {"Frontier of all": frontier_of(places, x=-1)}
    report.page.check("#log-x")
    axes = report.page.evaluate("['xaxis', 'yaxis'].map(name => pareto.layout[name].type)")
    assert axes == ["log", "linear"]
    report.choose("x", "Std interactivity (tok/s/user)")
    assert report.places("pareto", "frontier") == report.places("pareto", "overall") == {}
    assert "There is no frontier" in report.text("#caption")


def test_targets_are_in_each_metrics_own_unit_and_direction(report_of, visit):
    report, rows = visit(report_of(GRIDS)), rows_of(GRIDS, "gptoss")
    report.choose("view", "gptoss, 8192/1024")
    report.add_target(INTERACTIVITY, "150")
    assert report.best() == most(rows, lambda m: m["median_intvty"] >= 150) < most(rows)
    report.add_target(TTFT, "500ms")
    best = most(rows, lambda m: m["median_intvty"] >= 150 and m["p99_ttft"] <= 0.5)
    assert report.best() == best
    assert "p99 time to first token at most 0.5 s" in report.text("#answer")
    report.add_target("Cost ($/Mtok)", "5ms")
    assert (report.best(), "Not applied" in report.text("#targets")) == (best, True)
    report.add_target(THROUGHPUT, "1,000,000")
    assert report.text(".headline") == "No point meets the targets."
    assert report.page.evaluate("document.activeElement.value") == "1,000,000"
    report.page.locator(".target").last.get_by_text("Remove").click()
    assert report.best() == best


def test_only_the_latest_result_of_a_point_is_drawn_and_quoted(report_of, visit, capsys):
    report, rows = visit(report_of(HISTORY)), rows_of(HISTORY)
    report.choose("view", "dsr1, 8192/1024")
    drawn = sorted(p for own in report.places("pareto", "points").values() for p in own)
    assert drawn == places_of(latest(rows))
    assert len(drawn) < len(rows) / 2

    name, own = next(x for x in by("hardware", rows).items() if most(latest(x[1])) < most(x[1]))
    report.tick(name)
    winner = max(latest(own), key=lambda row: row["metrics"]["tput_per_gpu"])
    assert report.best() == most([winner])
    assert winner["date"] in report.text("#answer")
    day = max(own, key=lambda row: row["metrics"]["tput_per_gpu"])["date"]
    report.choose("until", day)
    assert report.best() == most(latest(own, day)) == most(own)


def test_the_trend_marks_the_steps_that_the_cli_finds(report_of, visit, project):
    changes = json.loads(project.cli("trend", HISTORY, "--json").stdout)["changes"]
    own = [c for c in changes if c["metric"] == "tput_per_gpu" and "8192/1024" in c["curve"]]
    report = visit(report_of(HISTORY))
    report.choose("view", "dsr1, 8192/1024")
    marked = [day for marks in report.traces("trend", "turns") for day in marks["x"]]
    assert own
    assert sorted(marked) == sorted(each["date"] for each in own)
    listed = [
        (row["Date"], *row["Change"].replace(",", "").split()[:2]) for row in report.rows("#turns")
    ]
    assert sorted(listed) == sorted((c["date"], c["kind"], f"{c['change']:+.1%}") for c in own)

    report.tick("mi355x")
    assert [*report.places("trend", "curves")] == ["mi355x"]
    assert len(report.rows("#turns")) == sum("mi355x" in each["curve"] for each in own)


def test_scores_follow_the_filters_and_say_whose_they_are(report_of, visit):
    report = visit(report_of(PUBLISHED, SCORES))
    report.tick("b200", "fp4")
    rows = [
        row
        for row in json.loads(SCORES.read_text())
        if (row["model"], row["hardware"], row["precision"], row["spec_method"])
        == ("dsr1", "b200", "fp4", "none")
    ]
    expected = [
        (
            f"b200 {row['framework']} fp4",
            str(row["conc"]),
            f"{row['metrics']['em_strict']:.3f}",
            f"± {row['metrics']['em_strict_se']:.3f}",
        )
        for row in latest(rows)
    ]
    shown = [
        (
            " ".join(r["Configuration"].split()[:3]),
            r["Concurrency"],
            r["Score"],
            r["Standard error"],
        )
        for r in report.rows("#twins")
    ]
    assert expected
    assert sorted(shown) == sorted(expected)
    with report.download("#scores-csv").open() as file:
        saved = sorted(f"{float(row['score']):.3f}" for row in csv.DictReader(file))
    assert saved == sorted(score for _, _, score, _ in expected)
    report.page.get_by_text("Show all").click()
    report.choose("view", "minimaxm3, gsm8k")
    assert "of minimaxm3" in report.text("#twins")
    assert report.page.locator("#frontier-section").is_hidden()


def test_the_table_sorts_and_its_csv_has_every_figure(report_of, visit):
    report, rows = visit(report_of(GRIDS)), rows_of(GRIDS, "gptoss", hardware=("h100", "h200"))
    report.choose("view", "gptoss, 8192/1024")
    report.tick("h100", "h200")
    report.page.click("#sort-median_intvty")
    shown = [float(row[INTERACTIVITY]) for row in report.rows("#points")]
    assert shown == pytest.approx([x for x, _ in places_of(rows)], rel=1e-3)
    report.page.click("#sort-median_intvty")
    saved = [(float(row["median_intvty"]), float(row["tput_per_gpu"])) for row in report.csv()]
    assert saved == places_of(rows)[::-1]


def test_the_link_holds_the_view_and_back_restores_it(report_of, visit):
    def state(report):
        menus = [report.chosen(menu) for menu in ("view", "colour", "x", "y")]
        ticked = report.page.locator("input:checked").evaluate_all("all => all.map(box => box.id)")
        return menus, ticked, report.places("pareto"), report.text("#answer")

    report = visit(report_of(PUBLISHED))
    first = state(report)
    report.choose("view", "dsr1, 8192/1024")
    report.tick("gb200", "gb300")
    report.page.check("#log-y")
    report.add_target(INTERACTIVITY, "30")
    middle, link = state(report), report.page.url
    report.choose("x", TTFT)
    assert state(report) != middle != first
    report.page.go_back()
    assert state(report) == middle == state(visit(link))
    assert state(visit(link.partition("#")[0] + "#view=gone&x=nope&point=1e9&only.run=x")) == first


def test_menus_axes_hovers_and_a_saved_picture_are_in_words(report_of, visit):
    report = visit(report_of(PUBLISHED))
    offered = [label for menu in ("x", "y", "latency", "colour") for label in report.choices(menu)]
    assert not [label for label in offered if "_" in label]
    report.tick("h100")
    metrics = {
        name for row in rows_of(PUBLISHED, isl=1024, hardware=["h100"]) for name in row["metrics"]
    }
    keys = report.page.locator("#x option").evaluate_all("all => all.map(each => each.value)")
    assert {key for key in keys if not key.startswith("cost_")} == metrics
    assert report.page.locator("#filters").get_by_label("atom").count() == 0

    report.tick("h200")
    picture = report.page.evaluate("Plotly.toImage(pareto, {format: 'svg', imageDataOnly: true})")
    words = re.findall(r">([^<]+)</text>", picture)
    title = "dsr1, 1024/1024, h100 or h200: throughput against median interactivity"
    assert {title, "Hardware", "h100", "h200", THROUGHPUT, INTERACTIVITY} <= {*words}
    report.page.hover("#pareto")
    saved = report.download("#pareto .modebar-btn[data-title*='Download']")
    assert saved.read_bytes().startswith(b"\x89PNG")

    hovered = report.click_mark("pareto")
    assert (THROUGHPUT in hovered, INTERACTIVITY in hovered) == (True, True)
    assert report.text("#picked h2") in hovered
    report.choose("view", "dsr1, 8192/1024")
    assert report.page.locator("#picked").is_hidden()


def test_another_workload_opens_as_its_row_says_with_the_date_and_the_filters(report_of, visit):
    report = visit(report_of(HISTORY))
    report.tick("h100")
    report.choose("until", report.choices("until")[5])
    day = report.chosen("until")
    report.page.click("#elsewhere summary")
    for row in report.rows("#elsewhere"):
        report.choose("view", row["Model and workload"])
        said = row[THROUGHPUT] and pytest.approx(float(row[THROUGHPUT].replace(",", "")), rel=1e-3)
        assert (report.best() or "", report.chosen("until")) == (said, day)


def test_hiding_one_hardware_keeps_the_scores_of_every_other(report_of, visit):
    def scored():
        return {row["Configuration"].split()[0] for row in report.rows("#twins")}

    report = visit(report_of(GRIDS, SCORES))
    report.choose("view", "dsr1, 8192/1024")
    before, drawn = scored(), set(report.places("pareto", "points"))
    assert before - drawn
    report.page.locator("#pareto .traces", has_text="h200").locator(".legendtoggle").click()
    report.page.wait_for_url(re.compile("only.hardware"))
    assert scored() == before - {"h200"}


def test_output_is_on_all_gpus_and_a_cost_target_names_what_has_no_price(tmp_path, visit):
    out = infersweep.report(PUBLISHED, price={"b200": PRICE}).write(tmp_path / "report.html")
    report = visit(out)
    for row in report.csv():
        if row["output_tput_per_gpu"]:
            half = float(row["tput_per_gpu"]) / 2
            assert float(row["output_tput_per_gpu"]) == pytest.approx(half, rel=0.05)
    report.add_target("Cost ($/Mtok)", "1")
    unpriced = sorted({row["hardware"] for row in rows_of(PUBLISHED, isl=1024)} - {"b200"})
    assert f"on {', '.join(unpriced)}, with no price" in report.text("#answer")
