"""Lets a monitor end the measured load early. aiperf then awaits the answers, and reports."""

import asyncio
import os
from pathlib import Path
from typing import Any

import standby

LOOK_SECONDS = 0.1


def patches() -> list[tuple[Any, str, Any]]:
    from aiperf.timing.phase.runner import PhaseRunner

    wait = PhaseRunner._wait_for_sending_complete

    async def wait_for_sending(self: Any, strategy: Any) -> None:
        watcher = None
        if standby.MAY_STOP in os.environ and self.phase == "profiling":
            watcher = asyncio.create_task(_stop_when_told(self))
        await wait(self, strategy)
        if watcher:
            watcher.cancel()

    return [(PhaseRunner, "_wait_for_sending_complete", wait_for_sending)]


async def _stop_when_told(runner: Any) -> None:
    while not Path(standby.ENOUGH).exists():
        await asyncio.sleep(LOOK_SECONDS)
    Path(standby.STOPPED).touch()
    runner._credit_issuer.mark_sending_complete()
    runner._execution_task.cancel()  # or an open loop would go on counting requests as due
