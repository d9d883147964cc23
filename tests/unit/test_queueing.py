from hypothesis import given
from hypothesis import strategies as st

from infersweep.backends.kubernetes.allocation import longest_backoff
from infersweep.orchestrator.monitor.server.server import QueueClock


def first_expiry(limit, sibling_until, times):
    now = 0
    clock = QueueClock(limit, now, lambda: now < sibling_until)
    for now in times:
        if clock.expired(now):
            return now
    return None


def test_a_job_that_waits_for_others_expires_at_its_limit():
    assert first_expiry(16, 0, range(100)) == 17


def test_a_pause_across_the_end_of_the_runs_own_job_is_not_counted():
    assert first_expiry(16, 31, [5, 10, 26, *range(44, 100)]) == 61


@given(st.integers(4, 100), st.integers(30, 300), st.data())
def test_a_job_has_its_whole_limit_once_the_runs_own_job_has_ended(limit, sibling_until, data):
    pause = data.draw(st.floats(0.25, longest_backoff(100, limit)))
    expiry = first_expiry(limit, sibling_until, (pause * n for n in range(4000)))
    assert sibling_until + limit <= expiry <= sibling_until + 2 * limit


def test_a_backoff_grows_and_leaves_time_for_more_tries():
    assert [longest_backoff(tries, 14400) for tries in (1, 2, 50)] == [4, 8, 30]
    assert longest_backoff(50, 16) == 4
