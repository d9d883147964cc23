"""Benchmark sweeps for LLM serving, from one short recipe.

    run = infersweep.plan("sweep.yaml", cluster="h100").submit()
    run.wait(on_event=print).rows()

Nothing here prints or touches a signal handler, so it works in a thread and in a notebook.
Diagnostics go to the `infersweep` logger.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from infersweep.orchestrator.control.acceptance import AcceptanceTable as AcceptanceTable
    from infersweep.orchestrator.control.analyses import Report as Report
    from infersweep.orchestrator.control.analyses import Trend as Trend
    from infersweep.orchestrator.control.analyses import backtest as backtest
    from infersweep.orchestrator.control.analyses import compare as compare
    from infersweep.orchestrator.control.analyses import report as report
    from infersweep.orchestrator.control.analyses import trend as trend
    from infersweep.orchestrator.control.bisection import Bisection as Bisection
    from infersweep.orchestrator.control.cluster_checks import Checkup as Checkup
    from infersweep.orchestrator.control.cluster_checks import doctor as doctor
    from infersweep.orchestrator.control.cluster_checks import rbac as rbac
    from infersweep.orchestrator.control.housekeeping import clean as clean
    from infersweep.orchestrator.control.housekeeping import list_runs as list_runs
    from infersweep.orchestrator.control.imports import import_recipes as import_recipes
    from infersweep.orchestrator.control.plans import Plan as Plan
    from infersweep.orchestrator.control.plans import plan as plan
    from infersweep.orchestrator.control.proposals import init as init
    from infersweep.orchestrator.control.runs import Run as Run
    from infersweep.orchestrator.control.runs import open_run as open_run
    from infersweep.orchestrator.control.supervision.events import Event as Event
    from infersweep.orchestrator.history.backtest import Backtest as Backtest
    from infersweep.orchestrator.history.estimate import Estimate as Estimate
    from infersweep.orchestrator.history.regression.comparison import Comparison as Comparison
    from infersweep.orchestrator.inputs.errors import InputError as InputError
    from infersweep.orchestrator.lint.linter import Finding as Finding
    from infersweep.orchestrator.lint.linter import LintError as LintError
    from infersweep.orchestrator.recipe.json_schema import recipe_schema as recipe_schema
    from infersweep.orchestrator.reporting.preview import Preview as Preview

# The API by its modules, in the order of docs/reference/python.md.
_MODULES = {
    "control.proposals": ("init",),
    "control.plans": ("plan", "Plan"),
    "reporting.preview": ("Preview",),
    "control.runs": ("open_run", "Run"),
    "control.analyses": ("compare", "report", "Report", "trend", "Trend", "backtest"),
    "history.regression.comparison": ("Comparison",),
    "history.backtest": ("Backtest",),
    "control.bisection": ("Bisection",),
    "control.acceptance": ("AcceptanceTable",),
    "control.housekeeping": ("list_runs", "clean"),
    "control.cluster_checks": ("doctor", "Checkup", "rbac"),
    "control.imports": ("import_recipes",),
    "recipe.json_schema": ("recipe_schema",),
    "history.estimate": ("Estimate",),
    "control.supervision.events": ("Event",),
    "lint.linter": ("Finding", "LintError"),
    "inputs.errors": ("InputError",),
}

if not TYPE_CHECKING:
    _HOMES = {name: module for module, names in _MODULES.items() for name in names}
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        """Loaded on first use, since `--help` and every process of a job import this package."""
        if name not in _HOMES:
            raise AttributeError(f"module 'infersweep' has no attribute {name!r}")
        from importlib import import_module

        return getattr(import_module(f"infersweep.orchestrator.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
