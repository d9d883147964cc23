"""Whether every planned worker is known to the router: before the load, and all through it."""

import threading
from collections import Counter
from collections.abc import Sequence

from infersweep.backends.errors import swallowing
from infersweep.orchestrator.model.plan import Job
from infersweep.runners.routers import ROUTERS
from infersweep.runners.server.errors import NotReady
from infersweep.runners.server.openai import Api

INTERVAL_SECONDS = 2.0


class Roster:
    def __init__(self, job: Job, api: Api, urls: Sequence[str]) -> None:
        self._job, self._api, self._urls = job, api, urls
        roles = (process.role for process in job.server.processes if process.registers)
        self._planned = Counter("prefill" if role == "prefill" else "decode" for role in roles)
        self.lost: str | None = None

    def require(self) -> None:
        if missing := self._missing():
            raise NotReady(missing)

    def recount(self) -> None:
        # A router too busy to answer has lost nobody.
        with swallowing(NotReady, doing="counting the workers"):
            self.lost = self.lost or self._missing()

    def follow(self) -> None:
        """Watches the router in a thread, because under load it may be slow to answer."""

        def loop() -> None:
            pause = threading.Event()
            while not self.lost and not pause.wait(INTERVAL_SECONDS):
                self.recount()

        if self._urls:
            threading.Thread(target=loop, daemon=True).start()

    def _missing(self) -> str | None:
        registered = ROUTERS[self._job.router].registered
        for url in self._urls:
            found = registered(self._api, url, self._job.server.served_name) if registered else {}
            for role, planned in self._planned.items():
                if found.get(role, 0) < planned:
                    name = role if role in self._job.pools else "agg"
                    return f"the router has {found.get(role, 0)} of {planned} {name} workers"
        return None
