"""The report in a real browser with no network, as a reader handles it."""

import csv
import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import sync_playwright

_TRACES = """([id, meta]) => document.getElementById(id).data
    .filter(trace => !meta || trace.meta === meta)
    .map(({name, x, y, marker}) => ({name, x, y, marker}))"""
_ROWS = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"


class Report:
    def __init__(self, page):
        self.page = page

    def text(self, selector):
        return self.page.inner_text(selector)

    def choose(self, menu, label):
        self.page.select_option(f"#{menu}", label=label)

    def chosen(self, menu):
        return self.page.locator(f"#{menu} option:checked").text_content()

    def choices(self, menu):
        return self.page.locator(f"#{menu} option").all_text_contents()

    def tick(self, *values):
        for value in values:
            self.page.locator("#filters").get_by_label(value, exact=True).click()

    def add_target(self, label, typed):
        self.page.click("#add-target")
        row = self.page.locator(".target").last
        row.get_by_label("metric").select_option(label=label)
        before = self.page.url
        row.get_by_label("limit").fill(typed)
        self.page.wait_for_function("before => location.href !== before", arg=before)

    def traces(self, chart, meta=None):
        return self.page.evaluate(_TRACES, [chart, meta])

    def places(self, chart, meta=None):
        """By the name of the trace, without the gaps between its lines."""
        return {
            each["name"]: sorted(p for p in zip(each["x"], each["y"], strict=True) if None not in p)
            for each in self.traces(chart, meta)
        }

    def rows(self, selector):
        """Of a table, in full, as dicts by its headings."""
        table = self.page.locator(selector)
        while (more := table.get_by_text("Show more").locator("visible=true")).count():
            more.click()
        headings, *rows = table.locator("tr").evaluate_all(_ROWS)
        return [dict(zip(headings, row, strict=True)) for row in rows]

    def best(self):
        """Its throughput per GPU, or None."""
        found = re.match(r"[\d,.]+", self.text("#answer .headline"))
        return found and float(found[0].replace(",", ""))

    def download(self, selector):
        with self.page.expect_download() as started:
            self.page.click(selector)
        return Path(started.value.path())

    def csv(self):
        with self.download("#csv").open(newline="") as file:
            return list(csv.DictReader(file))

    def click_mark(self, chart):
        mark = self.page.locator(f"#{chart} .scatterlayer .point").last
        mark.scroll_into_view_if_needed()
        mark.hover(force=True)
        self.page.wait_for_selector(f"#{chart} .hovertext")
        hovered = self.page.text_content(f"#{chart} .hovertext")
        mark.click(force=True)
        self.page.wait_for_selector("#picked h2")
        return hovered


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def visit(browser):
    problems, pages = [], []

    def opened(path, width=1400, scheme="light"):
        page = browser.new_page(
            viewport={"width": width, "height": 900},
            color_scheme=scheme,
            offline=True,
            permissions=["clipboard-read"],
        )
        pages.append(page)
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: problems.append(error.stack))
        page.on("request", lambda r: r.url.startswith("http") and problems.append(r.url))
        page.goto(path if isinstance(path, str) else path.as_uri())
        assert problems == []
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        return Report(page)

    yield opened
    for page in pages:
        page.close()
    assert problems == []
