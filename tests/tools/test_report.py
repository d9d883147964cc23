"""The report, in a real browser with no network."""

import json
import shutil

import pytest
from playwright.sync_api import sync_playwright

from support.project import CORPUS, ROOT, needs_corpus

TRACES = "document.getElementById('pareto').data"


@pytest.fixture
def visit():
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

        def opened(path, width=1200):
            page = browser.new_page(viewport={"width": width, "height": 900}, offline=True)
            page.on("pageerror", lambda error: problems.append(error))
            page.on("request", lambda r: r.url.startswith("http") and problems.append(r.url))
            page.goto(path.as_uri())
            page.wait_for_selector("#pareto .point")
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            return page

        yield opened
    assert problems == []


@needs_corpus
@pytest.mark.parametrize("width", [1200, 380])
def test_the_published_rows(project, visit, width):
    source = CORPUS / "results/benchmarks.json"
    project.cli("report", source, "--out", "report.html")
    page = visit(project.folder / "report.html", width)
    page.select_option("#view", "dsr1, 8192/1024")
    rows = [
        r["metrics"] for r in json.loads(source.read_text()) if (r["isl"], r["osl"]) == (8192, 1024)
    ]
    points = [(m["median_intvty"], m["tput_per_gpu"]) for m in rows]
    best = {p for p in points if not any(q != p and q[0] >= p[0] and q[1] >= p[1] for q in points)}
    *curves, frontier = page.evaluate(f"{TRACES}.map(t => t.x.map((x, i) => [x, t.y[i]]))")
    assert (sum(map(len, curves)), set(map(tuple, frontier))) == (len(rows), best)

    page.fill("#target", "0.5")
    quickest = max(m["tput_per_gpu"] for m in rows if m["median_ttft"] <= 0.5)
    assert f"Best: {float(f'{quickest:.4g}'):,g} tokens" in page.inner_text("#answer")
    page.select_option("#x", "p99_ttft")
    assert "p99 time to first token (s)" in page.inner_text("#pareto")


def test_real_runs_overlaid_with_a_failure_whose_text_stays_text(project, visit):
    markup = "</script><img src=x onerror=alert(1)><b>bold</b>"
    shutil.copytree(ROOT / "tests/formats/v1", project.folder / "old")
    project.recipe({"crash-at-start": True, "last-words": markup})
    project.run(status=1)
    assert (project.latest / "report.html").is_file()
    project.cli("report", "old", "runs/latest", "--out", "report.html")
    page = visit(project.folder / "report.html")
    assert markup in page.inner_text("#failures")
    assert page.locator("img, b").count() == 0
    assert page.locator("#twins .errorbar").count() == 1
    assert page.locator("#time .bars .point").count() == 6

    box = page.locator("#pareto .point").first
    box.scroll_into_view_if_needed()
    box.hover(force=True)
    box.click(force=True)
    page.wait_for_function(
        "document.getElementById('picked').textContent.includes('transformers serve')"
    )
