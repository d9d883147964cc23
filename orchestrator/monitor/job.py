"""One job from start to end."""

import signal
import time
from dataclasses import replace

from infersweep.backends.base import Allocation, BackendError
from infersweep.orchestrator.monitor.clients import Clients
from infersweep.orchestrator.monitor.context import Context
from infersweep.orchestrator.monitor.measuring import measure
from infersweep.orchestrator.monitor.serving import Serving
from infersweep.orchestrator.monitor.watch import Exited, JobFailed, Stopped, stop_all
from infersweep.orchestrator.runs import storage
from infersweep.orchestrator.runs.logs import tail
from infersweep.orchestrator.runs.records import Ending, Failure, fault_of
from infersweep.orchestrator.versions import tool_versions


def run_job(context: Context, allocation: Allocation) -> Ending:
    clients = Clients(context)
    try:
        ending = _attempt(context, allocation, clients)
        if ending.failure:
            ending = replace(ending, failure=context.secrets.mask_failure(ending.failure))
        storage.write(context.folder.outcome, ending)
    finally:
        clients.close()
        stop_all(context.watch.processes.values())
        allocation.close()
        context.secrets.scrub(context.folder.logs)
        for point in context.job.points:
            if not context.folder.result(point.id).exists():
                context.secrets.scrub(context.folder.artifacts(point.id))
    return ending


def _attempt(context: Context, allocation: Allocation, clients: Clients) -> Ending:
    try:
        _serve_and_measure(context, allocation, clients)
    except Stopped:
        return Ending(time.time(), cancelled=True)
    except JobFailed as error:
        return Ending(time.time(), error.failure)
    except Exited as error:
        code = error.exit.code
        how = f"exited with status {code}" if code >= 0 else f"died: {signal.strsignal(-code)}"
        message, evidence = (
            f"{error.name} {error.exit.detail or how}",
            tail(context.folder.log(error.name)),
        )
        return Ending(time.time(), Failure(fault_of(error.exit.cause), message, evidence))
    except BackendError as error:
        return Ending(time.time(), Failure(fault_of(error.cause), str(error)))
    return Ending(time.time())


def _serve_and_measure(context: Context, allocation: Allocation, clients: Clients) -> None:
    context.report("starting")
    clients.prepare()
    serving = Serving(context, allocation)
    serving.start()
    context.report("waiting for the clients")
    deadline = time.monotonic() + context.job.deadlines.startup
    while not clients.ready and time.monotonic() < deadline:
        context.watch.pause()
    server = context.watch.call(serving.api.version)
    storage.write(context.folder.tools, tool_versions() | ({"server": server} if server else {}))
    for index, point in enumerate(context.job.points):
        drained = index == 0 or serving.drain()
        context.report(f"measuring {point.workload} at {point.concurrency}", point.id)
        started = time.time()
        result = measure(context, serving, clients, point)
        result = replace(
            result,
            failure=result.failure and context.secrets.mask_failure(result.failure),
            notes=result.notes + (() if drained else ("the server was not idle at the start",)),
            started=started,
            finished=time.time(),
        )
        storage.write(context.folder.result(point.id), result)
