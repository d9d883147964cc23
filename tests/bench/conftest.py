"""Benchmarks check that the work was done, and report how long it took. None fails on a time."""

import pytest
from cluster.conftest import pytest_generate_tests, site, smol  # noqa: F401

FIGURES = []


@pytest.fixture
def figure():
    def record(name, value, unit):
        FIGURES.append(f"{value:10.2f} {unit:<3} {name}")

    return record


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("figures")
    terminalreporter.line("\n".join(FIGURES))
