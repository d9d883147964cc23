"""Starts a job's server, and knows when it is ready and when it is idle."""

import itertools
import time
from collections.abc import Callable, Mapping
from functools import partial

import tenacity

from infersweep.backends.base import Address, Allocation, Command
from infersweep.orchestrator.faults import Failure, Fault
from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.roster import Roster
from infersweep.orchestrator.monitor.watch import JobFailed
from infersweep.orchestrator.planning.plan import Process
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.logs import tail
from infersweep.runners.errors import NotReady, Refused
from infersweep.runners.loads import Target
from infersweep.runners.openai import Api

POLL_SECONDS = 0.2
DRAIN_SECONDS = 60.0


class Serving:
    def __init__(self, context: Context, allocation: Allocation) -> None:
        self._context, self._allocation = context, allocation
        self._watch, self._job = context.watch, context.job
        self._queued_for = ""
        self.addresses = allocation.reserve(self._queue)
        context.report("loading", allocated=time.time())
        self._names = self._name(self.addresses)
        server = self._job.server
        self.target = Target(
            url=self._fill(server.entry or ""),
            model=server.served_name,
            tokenizer=server.tokenizer,
            trust_remote_code=server.trust_remote_code,
            request_timeout=self._job.deadlines.request,
            key_variable=server.key_variable,
            power_urls=self._power_urls(),
            session_header=server.session_header,
            metrics_urls=tuple(map(self._fill, server.metrics_urls)),
        )
        self.api = Api(self.target)
        self.roster = Roster(self._job, self.api, list(map(self._fill, server.rosters)))

    def start(self) -> None:
        """Ready means that all processes are healthy and registered, and a completion came back."""
        deadline = time.monotonic() + self._job.deadlines.startup
        for _, group in itertools.groupby(self._job.server.processes, lambda p: p.stage):
            stage = list(group)
            for process in stage:
                if process not in self._job.server.mpi_group(process)[1:]:
                    self._launch(process)
            for process in stage:
                if process.health:
                    self._context.report(f"waiting for {process.name}")
                    check = partial(self.api.check_health, self._fill(process.health))
                    self._await(check, deadline, process.name)
        if self._job.server.rosters:
            self._await(self._roll_call, deadline)
        self._context.report("waiting for a completion")
        patience = self._job.deadlines.stall
        self._await(
            lambda: self.api.complete(max(1, min(patience, deadline - time.monotonic()))), deadline
        )
        self.roster.follow()

    def check_roster(self) -> None:
        if self.roster.lost:
            raise self._watch.fail(
                Failure(Fault.CRASHED, f"a worker disappeared: {self.roster.lost}")
            )

    def answers(self) -> bool:
        try:
            self._watch.call(partial(self.api.complete, self._job.deadlines.stall))
        except (NotReady, Refused):
            return False
        return True

    def drain(self) -> bool:
        """Wait until the last point's requests have left. False if some never do."""
        deadline = time.monotonic() + min(DRAIN_SECONDS, self._job.deadlines.stall)
        while busy := self._watch.call(self.api.requests_in_flight):
            if time.monotonic() > deadline:
                return False
            self._watch.pause(POLL_SECONDS)
        if path := self._job.server.reset_path:
            self._watch.call(partial(self.api.reset_cache, path))
        # With no gauge to read, a request of our own queues behind whatever is left.
        return busy is not None or self.answers()

    def _roll_call(self) -> None:
        try:
            self.roster.require()
        except NotReady as missing:
            if (activity := f"waiting: {missing}") != self._context.progress.activity:
                self._context.report(activity)
            raise

    def _power_urls(self) -> tuple[str, ...]:
        port = self._context.assignment.cluster.dcgm_port
        workers = (self.addresses[p.name] for p in self._job.server.processes if p.gpus and port)
        return tuple(sorted({f"http://{a.node_host or a.host}:{port}/metrics" for a in workers}))

    def _queue(self, seconds: float, reason: str = "") -> None:
        limit = self._job.deadlines.queue
        if reason and reason != self._queued_for:
            self._queued_for = reason
            self._context.report(f"queued: {reason}")
        if reason and time.time() - self._context.progress.started > limit:
            raise JobFailed(
                Failure(Fault.QUEUE_TIMEOUT, f"not started within {limit:g} s: {reason}")
            )
        self._watch.pause(seconds)

    def _name(self, addresses: Mapping[str, Address]) -> dict[str, str]:
        names = {"scratch": str(self._context.folder.scratch), "tmp": str(self._context.tmp)}
        names["job"] = self._context.assignment.request.name
        for process, address in addresses.items():
            names[f"{process}.host"] = address.host
            names.update({f"{process}.{label}": str(n) for label, n in address.ports.items()})
        return names

    def _fill(self, text: str) -> str:
        return templates.fill(text, self._names.__getitem__, last=True)

    def _launch(self, process: Process) -> None:
        self._names["python"] = self.addresses[process.name].python
        for name, text in process.files.items():
            storage.write_bytes(self._context.folder.scratch / name, self._fill(text).encode())
        env = {key: self._fill(value) for key, value in process.env.items()}
        program, *arguments = map(self._fill, process.argv)
        program = self._context.assignment.cluster.programs.get(program, program)
        argv = (program, *arguments)
        if process.setup:
            argv = ("sh", "-ec", "\n".join([*process.setup, 'exec "$@"']), "setup", *argv)
        command = Command(argv, env, process.cwd)
        self._context.record(process.name, command)
        slot = next(s for s in self._context.assignment.request.slots if s.name == process.name)
        log = self._context.folder.log(process.name)
        self._watch.processes[process.name] = self._allocation.start(slot, command, log)
        self._watch.diagnosis.follow(process.name, log)

    def _await(self, check: Callable[[], object], deadline: float, name: str = "") -> None:
        deadlines = self._job.deadlines
        silence = deadlines.silence or 3 * deadlines.stall

        def pause(seconds: float) -> None:
            self._watch.pause(seconds)
            if (
                self._watch.processes
                and time.monotonic() - self._watch.diagnosis.last_output > silence
            ):
                raise self._hung(f"start-up has been silent for {silence:g} s", name)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(NotReady),
            wait=tenacity.wait_fixed(POLL_SECONDS),
            stop=lambda _: time.monotonic() > deadline,
            sleep=pause,
            reraise=True,
        )
        try:
            retrying(self._watch.call, check)
        except Refused as error:
            raise JobFailed(Failure(Fault.REQUEST_ERRORS, str(error))) from error
        except NotReady as error:
            raise self._hung(f"not ready within {deadlines.startup:g} s: {error}", name) from error

    def _hung(self, message: str, name: str) -> JobFailed:
        evidence = tail(self._context.folder.log(name)) if name else ()
        return self._watch.fail(Failure(Fault.HUNG, message, evidence))
