"""How long a report of 20,000 points takes to write, to open, and to answer a click."""

import datetime
import json
import random
import time

import pytest

from support.browsing import browser as browser
from support.browsing import visit as visit

POINTS = 20_000
# The seconds from when the page was asked for until its next frame has been drawn.
PAINTED = """new Promise(done => requestAnimationFrame(
    () => requestAnimationFrame(() => done(performance.now() / 1000))))"""
ROLES, SIZES = ("prefill", "decode"), ("{}_tp", "num_{}_gpu")
LEVELS = ("mean", "median", "p90", "p95", "p99", "p99.9", "std")


def row_of(number, days, chance):
    rest, day = divmod(number, days)
    configuration, rung = divmod(rest, 10)
    speed = (1 + configuration * 0.618 % 1) * chance.gauss(1, 0.01) * (1 - 0.1 * (day > days / 2))
    tpot = (0.01 + 0.0002 * 2**rung) / speed
    kinds = {"ttft": 20 * tpot, "tpot": tpot, "itl": tpot, "e2el": 1044 * tpot, "intvty": 1 / tpot}
    metrics = {
        f"{level}_{kind}": x * chance.gauss(1, 0.01)
        for kind, x in kinds.items()
        for level in LEVELS
    }
    return {
        **{"model": "m", "isl": 1024, "osl": 1024, "conc": 2**rung, "precision": "fp8"},
        **{"hardware": f"gpu{configuration % 9}", "framework": f"engine{configuration % 4}"},
        **{"disagg": False, "spec_method": "none"},
        **{f"{role}_{size}": 1 for role in ROLES for size in ("ep", "num_workers")},
        **{f"{role}_dp_attention": False for role in ROLES},
        **{name.format(role): 1 + configuration // 36 for role in ROLES for name in SIZES},
        "date": str(datetime.date(2026, 1, 1) + datetime.timedelta(day)),
        "metrics": {**metrics, "tput_per_gpu": 2**rung / tpot / (1 + configuration % 7)},
    }


@pytest.mark.parametrize("days", [1, 100], ids=["all in one chart", "100 days"])
def bench_report(project, visit, figure, days):
    chance = random.Random(0)
    project.write("rows.json", json.dumps([row_of(n, days, chance) for n in range(POINTS)]))
    began = time.monotonic()
    project.cli("report", "rows.json", "--out", "report.html")
    figure(f"{POINTS} points of {days} day(s): written in", time.monotonic() - began, "s")
    figure("  the file", (project.folder / "report.html").stat().st_size / 2**20, "MB")
    report = visit(project.folder / "report.html")
    figure("  drawn in", report.page.evaluate(PAINTED), "s")
    assert f"{POINTS // days:,} points" in report.text("#caption")
    began = report.page.evaluate(PAINTED)
    report.tick("engine1")
    figure("  a filter takes", report.page.evaluate(PAINTED) - began, "s")
