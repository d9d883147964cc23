"""How well the requests of a window tell its figures."""

import numpy as np
import pytest

from infersweep.runners.drivers.precision import PrecisionJudge

USERS, TOKENS = 8, 100


def rounds(paces, ttft=0.1):
    """Of staggered users. The server has one of `paces` in each round."""
    tpot = np.repeat(paces, USERS)
    ttft = np.broadcast_to(ttft, tpot.shape)
    e2el = ttft + (TOKENS - 1) * tpot
    tokens = np.full(tpot.shape, 2 * TOKENS)
    return {
        "start": e2el.cumsum() / USERS,
        "tokens": tokens,
        "ttft": ttft,
        "tpot": tpot,
        "e2el": e2el,
    }


def test_steady_figures_are_precise_and_scattered_ones_are_not():
    judge = PrecisionJudge(users=USERS, precision=0.03)
    assert judge.is_precise(rounds([0.01] * 2))
    assert not judge.is_precise(rounds([0.007, 0.01, 0.013] * 3))


def test_a_drifting_server_is_never_precise():
    judge = PrecisionJudge(users=USERS, precision=0.02, strict=True)
    drifting = 0.01 * 1.02 ** np.arange(40) * np.random.default_rng(0).uniform(0.99, 1.01, 40)
    assert not any(judge.is_precise(rounds(drifting[:n])) for n in range(4, 40))


@pytest.mark.parametrize("name", ["tput_per_gpu", "median_intvty", "median_ttft", "p90_ttft"])
def test_the_true_figure_is_within_the_margin_about_as_often_as_it_says(name):
    draw, judge = np.random.default_rng(1), PrecisionJudge(users=USERS)

    def estimate(count):
        requests = rounds(draw.normal(0.01, 0.0005, count), draw.lognormal(-2, 0.3, count * USERS))
        return judge.estimate(name, requests)

    true, trials = estimate(20_000).value, [estimate(8) for _ in range(200)]
    assert np.mean([each.low <= true <= each.high for each in trials]) >= 0.9
    assert np.median([each.margin for each in trials]) < 0.25


@pytest.mark.parametrize(("limit", "is_decided"), [(1, True), (0.135, False), (0.01, True)])
def test_a_target_is_known_well_enough_when_it_is_clearly_met_or_missed(limit, is_decided):
    requests = rounds([0.1] * 4, np.random.default_rng(0).lognormal(-2, 0.5, 4 * USERS))
    judge = PrecisionJudge(users=USERS, precision=0.03, targets={"median_ttft": [limit]})
    assert judge.is_precise(requests) == is_decided


@pytest.mark.parametrize(("count", "is_decided"), [(37, False), (38, True)])
def test_a_tail_is_not_known_from_few_requests_however_good_they_are(count, is_decided):
    judge = PrecisionJudge(users=USERS, precision=0.03, targets={"p99_ttft": [0.25]})
    ttfts = np.random.default_rng(0).uniform(0.1, 0.2, count * USERS)
    assert judge.is_precise(rounds([0.1] * count, ttfts)) == is_decided


def test_only_a_slow_beginning_is_left_out():
    judge = PrecisionJudge(users=USERS, precision=0.03)
    assert judge.unsettled(rounds([0.03, 0.02, 0.01, 0.01, 0.01])) == 2 * USERS
    for paces in ([0.01, 0.01, 0.03, 0.01, 0.01], [0.01, 0.01, 0.02, 0.03], [0.011, 0.01] * 3):
        assert judge.unsettled(rounds(paces)) == 0
