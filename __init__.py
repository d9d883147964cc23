"""Benchmark sweeps for LLM serving, from one short recipe.

    run = infersweep.plan("sweep.yaml", cluster="h100").submit()
    run.wait(on_event=print).rows()

Nothing here prints or touches a signal handler, so it works in a thread and in a notebook.
Diagnostics go to the `infersweep` logger.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from infersweep.orchestrator.control.api import compare, open_run, plan

__all__ = [
    "Comparison",
    "Estimate",
    "Event",
    "Finding",
    "InputError",
    "LintError",
    "Plan",
    "Run",
    "compare",
    "open_run",
    "plan",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Loaded on first use, since `--help` and every process of a job import this package."""
        if name not in __all__:
            raise AttributeError(f"module 'infersweep' has no attribute {name!r}")
        from infersweep.orchestrator.control import api

        return getattr(api, name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
