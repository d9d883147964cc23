"""The nightly's gate, on made-up nights."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from infersweep.orchestrator.control.bisection import narrowed
from infersweep.orchestrator.history.regression import gate
from infersweep.orchestrator.history.regression.noise import expect, learn_noise
from infersweep.orchestrator.history.summaries import summarise
from infersweep.orchestrator.model.targets import parse_target
from support.nights import SHAPE, Nightly, day, rows_of, summary_of

FIRST_CURVE = np.array([[1], [0], [0]])
LEVEL = np.zeros(SHAPE)


def after(nights, deviation=0.005, seed=1, metric="tput_per_gpu"):
    """A nightly after so many quiet nights, and what takes it through one more."""
    chance, nightly = np.random.default_rng(seed), Nightly(metric)

    def night(change=0):
        return nightly.night(*(change + chance.normal(0, deviation, SHAPE) for _ in range(2)))

    alarms = sum(bool((verdict := night()) and verdict.failed) for _ in range(nights))
    return nightly, night, alarms


def test_noise_is_learned_for_each_curve_and_neither_real_changes_nor_reuse_move_it():
    logs = np.random.default_rng(1).normal(size=(40, *SHAPE)) * [[0.005], [0.02], [0.05]]
    logs[20:, 0] -= 0.3
    logs[::9, 0, 0] -= 0.5
    nights = [summary_of(each, number) for number, each in enumerate(logs)]
    copies = [replace(nights[-1], state=["reused"] * 18)] * 20
    learned = learn_noise(nights)
    assert learned == learn_noise([*nights, *copies])
    noises = [learned[curve.series]["tput_per_gpu"] for curve in nights[0].curves]
    deviations = [(each.own + each.shared) ** 0.5 for each in noises]
    assert deviations == pytest.approx([0.005, 0.02, 0.05], abs=0.006)


def test_three_percent_of_noise_is_no_reason_for_alarm():
    assert sum(after(40, 0.03, seed)[2] for seed in range(3)) <= 2


@pytest.mark.parametrize("nights", [1, 3, 20])
def test_a_lasting_loss_fails_every_night_and_teaches_nothing(nights):
    nightly, night, _ = after(nights)
    assert all(night(-0.1 * FIRST_CURVE).failed for _ in range(12))
    assert (len(nightly.good), night().failed) == (nights, False)


def test_a_drift_fails_from_its_anchor_even_after_a_gain():
    _, night, _ = after(10)
    assert not any(night(0.2).failed for _ in range(10))
    verdicts = [night(0.2 - 0.002 * n * FIRST_CURVE) for n in range(25)]
    lost, verdict = next((0.002 * n, each) for n, each in enumerate(verdicts) if each.failed)
    assert 0.03 <= lost <= 0.045
    assert {(", t0" in each.what, each.since) for each in verdict.regressions} == {
        (True, "night-10")
    }


def test_one_point_that_stays_down_is_caught():
    _, night, _ = after(20)
    alone = LEVEL.copy()
    alone[1, 4] = -0.12
    (change,) = night(alone).regressions
    assert change.what.endswith("t1 at 16")


def test_a_tail_is_gated():
    _, night, _ = after(5, metric="p99_ttft")
    assert {change.metric for change in night(np.log(3) * FIRST_CURVE).regressions} == {"p99_ttft"}


def test_an_accepted_curve_starts_afresh_and_the_others_keep_their_anchors():
    nightly, night, _ = after(12)
    night(-0.2 * FIRST_CURVE)
    bad = nightly.all[-1]
    nightly.good.append(replace(bad, passed=False, unsound=[bad.curves[0].series]))
    assert not night(-0.2 * FIRST_CURVE).failed
    levels = expect(nightly.good).levels
    since = [levels[curve.series]["1"]["tput_per_gpu"].since for curve in bad.curves]
    assert since == ["night-12", "night-0", "night-0"]
    assert night(-0.35 * FIRST_CURVE).failed


def test_a_point_at_the_edge_of_a_target_may_come_and_go_once_it_has():
    def night(ttft, number):
        own = {"metrics": {"tput_per_gpu": 1, "p99_ttft": ttft}}
        own["targets"] = (parse_target("p99_ttft<2s"),)
        low, high = (replace(s, **own) for s in rows_of(np.zeros((1, 2)), number))
        rows = [low, high if ttft <= 2 else replace(high, status="skipped", metrics={})]
        return rows, summarise(rows, str(number), number, day(number))

    (_, missed), (base, met), (new, _) = night(2.01, 0), night(1.99, 1), night(2.01, 2)
    lost = gate.compare(base, new, expected=expect([met])).lost
    assert [loss.reason for loss in lost] == [
        "p99_ttft now misses the target of 2 (1.99 -> 2.01)",
        "was ok, and is now skipped",
    ]
    excused = gate.compare(base, new, expected=expect([missed, met]))
    assert (excused.failed, len(excused.notes)) == (False, 2)


def test_a_nightly_has_to_keep_every_point():
    base, expected = rows_of(LEVEL), expect([summary_of(LEVEL, 0)])
    (loss,) = gate.compare(base, base[2:], expected=expected).lost
    assert str(loss).endswith("t0 at 1, 2: was ok, and is no longer in the sweep")
    others = [replace(sample, workload="other") for sample in base]
    assert "no ok point in common" in str(gate.compare(base, others, expected=expected).lost[-1])


@given(first=st.floats(-1, 1), second=st.floats(-1, 1))
def test_two_measurements_fail_only_if_each_would(first, second):
    base, a, b = (rows_of(LEVEL + x) for x in (0, first, second))
    both = [replace(y, first_metrics=x.metrics) for x, y in zip(a, b, strict=True)]
    assert gate.compare(base, both).failed == all(gate.compare(base, x).failed for x in (a, b))


@given(st.integers(2, 40).flatmap(lambda n: st.tuples(st.just(n), st.integers(0, n))), st.data())
def test_bisection_brackets_the_first_bad_value(case, data):
    count, first = case
    broken, known = data.draw(st.sets(st.integers(0, count - 1), max_size=3)), {}
    while (bounds := narrowed(count, known)).next is not None:
        known[bounds.next] = None if bounds.next in broken else bounds.next >= first
    assert bounds.good < first <= bounds.bad
    assert set(range(bounds.good + 1, bounds.bad)) <= broken
    assert broken or len(known) <= count.bit_length()
