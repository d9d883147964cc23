"""When a curve moved, and by how much: on made-up nights, and on published ones."""

import json
import math
from collections import defaultdict
from dataclasses import replace
from statistics import geometric_mean

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import infersweep
from infersweep.orchestrator.history.regression.trend import changes_of, lines_of
from infersweep.orchestrator.history.summaries import by_day
from infersweep.orchestrator.results.sources import load_rows
from support.nights import SHAPE, day, rows_of, summary_of
from support.project import CORPUS, needs_corpus

HISTORY, LATEST = (CORPUS / f"results/benchmarks{end}.json" for end in ("-history", ""))


def turns(shape, seed=1, deviation=0.01, dips=0.03):
    """Of nights whose first curve has this shape. Some points dip far, for a night."""
    chance, size = np.random.default_rng(seed), (len(shape), *SHAPE)
    logs = chance.normal(0, deviation, size) - 0.3 * (chance.random(size) < dips)
    logs[:, 0] += np.reshape(shape, (len(shape), -1))
    return changes_of(list(lines_of([summary_of(x, n) for n, x in enumerate(logs)])))


@pytest.mark.parametrize("seed", range(5))
def test_trend_tells_steps_from_drifts_and_both_from_dips(seed):
    assert turns(np.where(np.arange(100) == 50, -0.4, 0), seed) == []
    shape = np.interp(np.arange(120), [29, 30, 60, 90], [0, -0.08, -0.08, -0.2])
    step, drift = turns(shape, seed)
    assert (step.kind, step.date, step.worse, step.curve[-2:]) == ("step", day(30), True, "t0")
    assert (drift.kind, day(55) < drift.date < day(66)) == ("drift", True)
    assert [step.change, drift.change] == pytest.approx([-0.077, -0.113], abs=0.015)


def test_trend_finds_a_short_spell_in_a_year_and_a_point_that_leaves_its_curve():
    down, up = turns(np.where(abs(np.arange(365) - 202) <= 2, -0.1, 0))
    assert (down.date, down.worse, up.date, up.worse) == (day(200), True, day(205), False)
    shape = np.zeros((40, 6))
    shape[25:, 5] = -0.2
    assert [(turn.date, turn.pace) for turn in turns(shape, dips=0)] == [(day(25), "32")]


@pytest.mark.parametrize(
    ("shape", "kind", "first"),
    [
        ([0, -0.2], "step", 1),
        ([0, 0, -0.2], "step", 2),
        ([0, -0.2, -0.2, -0.2, -0.2, -0.2], "step", 1),
        ([0] * 10 + [-0.05] * 10, "step", 10),
        ([-0.005 * n for n in range(30)], "drift", 1),
        ([-0.03 * n for n in range(8)], "drift", 1),
    ],
)
def test_trend_with_few_nights_or_no_noise(shape, kind, first):
    assert [(t.kind, t.date) for t in turns(shape, deviation=0, dips=0)] == [(kind, day(first))]


def test_trend_of_published_rows_names_the_image_and_draws_a_chart(project):
    row = dict.fromkeys(("decode_tp", "decode_ep", "num_decode_gpu", "conc", "isl", "osl"), 1)
    row |= {"model": "<b>$m$", "hardware": "h", "framework": "f", "disagg": False}
    row |= {"decode_dp_attention": False, "prefill_num_workers": 0, "decode_num_workers": 0}
    rows = [
        row | {"date": day(n), "image": f"i:{n // 6}", "metrics": {"median_ttft": 1 + n // 6}}
        for n in range(12)
    ]
    project.write("a.json", json.dumps(rows[::-1]))
    (change,) = json.loads(project.cli("trend", "a.json", "a.json", "--json").stdout)["changes"]
    wanted = {"kind": "step", "date": day(6), "metric": "median_ttft", "change": pytest.approx(1)}
    assert change == change | wanted | {"changed": ["image: i:0 -> i:1"], "worse": True}
    said = project.cli("trend", "a.json", "--out", "t.html").stdout
    assert f"+100.0% (worse), from 1 on {day(5)} to 2, at 1\n  changed image: i:0 -> i:1\n" in said
    page = (project.folder / "t.html").read_text()
    assert "step +100.0%" in page and "<b>" not in page
    assert "no `ttft`" in project.cli("trend", "a.json", "--metric", "ttft", status=2).stderr
    project.write("a.json", json.dumps([{**rows[0], "date": None}]))
    assert "a row has no `date`" in project.cli("trend", "a.json", status=2).stderr
    with pytest.raises(infersweep.InputError, match="the `date` 2026-13-01"):
        infersweep.trend(project.write("a.json", json.dumps([{**rows[0], "date": "2026-13-01"}])))


def changes_in(nights, images=None, twice=()):
    """Each night has the throughput of some concurrencies."""
    rows = []
    for number, night in enumerate(nights):
        (row,) = rows_of(np.zeros((1, 1)), number)
        row = replace(row, settings={"image": images[number] if images else "a"})
        for users, value in night.items():
            metrics = {"tput_per_gpu": value}
            first = metrics if number in twice else {}
            rows.append(replace(row, concurrency=users, metrics=metrics, first_metrics=first))
    return changes_of(list(lines_of(by_day(rows))))


PACES = st.sets(st.sampled_from([1, 4, 16, 64, 256]), min_size=1)


@given(st.lists(PACES, min_size=2, max_size=30), st.integers(0, 99))
def test_adding_or_dropping_paces_never_makes_a_change(nights, seed):
    chance = np.random.default_rng(seed)
    values = ({n: 50 * n * chance.uniform(0.995, 1.005) for n in paces} for paces in nights)
    assert changes_in(list(values)) == []


@given(st.lists(PACES, max_size=8), st.lists(PACES, max_size=8), st.sampled_from([0.7, 1.4]))
def test_nor_does_it_hide_or_resize_one(before, after, factor):
    nights = [{n: 50.0 * n for n in paces} for paces in (*before, {4}, {4, 16})]
    nights += [{n: 50.0 * n * factor for n in paces} for paces in ({4, 64}, {4}, *after)]
    first, *later = changes_in(nights)
    assert (first.date, first.kind) == (day(len(before) + 2), "step")
    assert first.change == pytest.approx(factor - 1) == first.new / first.base - 1
    for change in later:  # A point that is measured late shows the step late.
        assert {round(p.new / p.base, 6) for p in change.points} - {1} == {factor}


@pytest.mark.parametrize("broken", [38, 46])
@pytest.mark.parametrize("known", [{"images": "aabab"}, {"twice": (2, 4)}])
def test_a_break_its_revert_and_its_return_are_three_steps(broken, known):
    found = changes_in([{1: value} for value in (50, 50, broken, 50, broken)], **known)
    assert [(c.date, c.worse, round(c.base), round(c.new)) for c in found] == [
        (day(2), True, 50, broken),
        (day(3), False, broken, 50),
        (day(4), True, 50, broken),
    ]
    if "images" in known:
        assert [c.changed for c in found if c.worse] == [("image: a -> b",)] * 2


def test_a_step_whose_first_night_dips_further_has_its_lasting_size():
    (step,) = changes_in([{1: value} for value in (*[50] * 8, 20, *[40] * 8)])
    assert (step.date, step.base, step.new) == (day(8), pytest.approx(50), pytest.approx(40))


@pytest.mark.parametrize("tail", [(38,), (30,), (38, 38, 38), (30, 30, 30)])
def test_a_good_night_between_two_bad_ones_is_never_blamed(tail):
    found = changes_in([{1: value} for value in (50, 50, 38, 50, *tail)])
    losses = {change.date for change in found if change.worse}
    assert day(4) in losses and losses <= {day(2), day(4)}


@needs_corpus
def test_every_published_step_is_borne_out_by_the_same_points_and_few_are_missed():
    last, ratios = {}, defaultdict(dict)
    for row in sorted(load_rows(HISTORY), key=lambda row: row.date):
        if row.key in last:
            ratios[row.curve, row.date][row.place] = row.metrics["tput_per_gpu"] / last[row.key]
        last[row.key] = row.metrics["tput_per_gpu"]
    changes = infersweep.trend(HISTORY, "tput_per_gpu").changes
    for step in changes:
        recount = geometric_mean(ratios[step.curve, step.date][p.pace] for p in step.points)
        assert (recount < 1) == step.worse
        # A step's values are medians of a week, and the recount is of two nights.
        assert recount == pytest.approx(1 + step.change, rel=0.08)
    large = {
        key for key, own in ratios.items() if abs(math.log(geometric_mean(own.values()))) > 0.1
    }
    assert len(large - {(step.curve, step.date) for step in changes}) <= 0.05 * len(large)


@needs_corpus
def test_rows_that_two_files_share_count_once(tmp_path):
    (copy := tmp_path / "copy.json").write_text(HISTORY.read_text())
    assert infersweep.trend([HISTORY, copy]) == infersweep.trend(HISTORY)
    rows = infersweep.report([HISTORY, LATEST])._rows
    assert len(rows) == len({(row.key, row.date) for row in rows}) == 1462 + 435 - 230
