"""Writes down how aiperf itself fared during a load, of which it would only tell its log."""

import json
import time
from functools import cache
from pathlib import Path
from typing import Any

import standby


def patches() -> list[tuple[Any, str, Any]]:
    from aiperf.common.environment import Environment
    from aiperf.common.event_loop_monitor import EventLoopMonitor
    from aiperf.timing.phase.runner import PhaseRunner
    from aiperf.workers import worker_manager, worker_pod_manager

    start, run, update = (
        EventLoopMonitor.start,
        PhaseRunner.run,
        worker_manager.update_worker_status,
    )

    def start_watching(self: Any) -> None:
        async def note_stall(milliseconds: float) -> None:
            _note(loop=self._service_id, late=milliseconds / 1000)

        self.set_callback(note_stall)
        start(self)

    def update_status(info: Any, message: Any, **how: Any) -> None:
        if message.health.cpu_usage > Environment.WORKER.HIGH_LOAD_CPU_USAGE:
            _note(cpu=round(message.health.cpu_usage))
        update(info, message, **how)

    async def run_phase(self: Any, **how: Any) -> Any:
        stats = await run(self, **how)
        if self.phase == "profiling":
            _note(began=(stats.start_ns or 0) / 1e9, cancelled=stats.final_requests_cancelled or 0)
        return stats

    return [
        (EventLoopMonitor, "start", start_watching),
        (worker_manager, "update_worker_status", update_status),
        (worker_pod_manager, "update_worker_status", update_status),
        (PhaseRunner, "run", run_phase),
    ]


@cache
def note_judging() -> None:
    """Once in each process, to show that the streams do come by our patch."""
    _note(judged=True)


def _note(**entry: object) -> None:
    with Path(standby.STRAIN).open("a") as file:
        print(json.dumps({"time": time.time(), **entry}), file=file)
