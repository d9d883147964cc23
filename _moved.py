"""Keeps every released module path and name importable, wherever it now lives."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

_ORCHESTRATOR = {
    "cli.app": tuple(
        f"cli.commands.{x}" for x in ("sweeps", "runs", "answers", "files", "parameters")
    ),
    "cli.checking": ("checking.sweeps",),
    "cli.closing": ("history.samples",),
    "cli.inspecting": ("cli.watching",),
    "cli.reporting": ("cli.comparing",),
    "cli.sweep": ("planning.sweep",),
    "cluster": ("recipe.cluster",),
    "estimate": ("history.estimate",),
    "faults": ("model.faults",),
    "foreign.folding": ("planning.folding",),
    "history.gate": ("history.significance", "history.shifts", "history.expected"),
    "history.samples": ("history.merging",),
    "inputs.targets": ("model.targets",),
    "lint.launching": ("lint.secrets",),
    "locking": ("control.locking", "runs.looking"),
    "monitor.serving": ("monitor.queueing",),
    "planning.identity": ("model.identity",),
    "planning.plan": ("model.plan",),
    "recipe.workloads": ("recipe.evals",),
    "reporting.gate": ("history.gate",),
    "reporting.report": ("reporting.picture", "reporting.names"),
    "reporting.samples": ("history.samples", "history.merging"),
    "retries": ("runs.retries",),
    "reuse": ("history.reuse",),
    "runs.records": ("model.results",),
    "runs.repeats": ("model.repeats",),
    "runs.results": ("runs.ranking",),
    "runs.skipping": ("search.skipping",),
    "secrets": ("runs.secrets",),
    "submission": ("checking.preflight", "monitor.request"),
    "supervisor": ("control.supervisor",),
    "versions": ("runs.versions",),
}
_RUNNERS = {
    "aiperf": ("clients.aiperf",),
    "aiperf_output": ("clients.aiperf_output",),
    "aiperf_power": ("clients.aiperf_power",),
    "aiperf_records": ("clients.aiperf_records",),
    "client": ("clients.client",),
    "lm_eval": ("clients.lm_eval",),
    "traces": ("clients.traces",),
}
# For a module that is gone or has lost names, the modules that have them now.
MOVED = {
    f"infersweep.{package}.{old}": tuple(f"infersweep.{package}.{home}" for home in homes)
    for package, table in (("orchestrator", _ORCHESTRATOR), ("runners", _RUNNERS))
    for old, homes in table.items()
} | {"infersweep.runners.releases": ("infersweep.backends.images",)}


def install() -> None:
    sys.meta_path.insert(0, _Finder())


class _Finder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = _Loader(name, spec.origin or "")
        return spec


class _Loader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        homes = MOVED[self.name]
        if self.path:
            super().exec_module(module)
        elif len(homes) == 1:  # The very same module, so that patching either changes both.
            sys.modules[self.name] = import_module(homes[0])
        vars(module)["__getattr__"] = partial(_look_up, self.name)


def _look_up(old: str, name: str) -> object:
    if not name.startswith("__"):
        for home in map(import_module, MOVED[old]):
            if hasattr(home, name):
                return getattr(home, name)
    raise AttributeError(f"module {old!r} has no attribute {name!r}")
