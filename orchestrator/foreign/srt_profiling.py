"""The `profiling` of an srt-slurm recipe."""

from typing import Any

from infersweep.orchestrator.foreign.reader import Reader, located
from infersweep.orchestrator.inputs.errors import refuse
from infersweep.orchestrator.model.profiling import Window
from infersweep.runners.profilers import NSYS, TOOLS

_BY_TIME = "nsys-time"


def of_recipe(reader: Reader) -> Any:
    """As a native recipe's `profiling`."""
    where, tool = reader.where("profiling.type"), reader.text("profiling.type", "none").lower()
    if tool == "none":
        reader.take("profiling")
        return None
    if tool not in (*TOOLS, _BY_TIME):
        raise refuse(where, f"`{tool}` is no profiler; write none, {' or '.join(TOOLS)}")
    native = {
        "tool": NSYS if tool == _BY_TIME else tool,
        **(_steps(reader, "aggregated") or {}),
        "prefill": _steps(reader, "prefill"),
        "decode": _steps(reader, "decode"),
        "nsys_args": reader.items("profiling.extra_nsys_args") or None,
    }
    return located(native, where)


def _steps(reader: Reader, role: str) -> dict[str, int] | None:
    if not reader.peek(path := f"profiling.{role}"):
        return None
    start = reader.number(f"{path}.start_step")
    stop = reader.number(f"{path}.stop_step", start + Window().steps)
    if stop <= start:
        message = f"`stop_step` is not after `start_step`; raise it above {start}"
        raise refuse(reader.where(f"{path}.stop_step"), message)
    return {"start_step": start, "steps": stop - start}
