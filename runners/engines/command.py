"""Any OpenAI-compatible server that answers `/health`."""

from infersweep.runners import flags
from infersweep.runners.engines.base import Engine
from infersweep.runners.launch import OWN_HEALTH, Deployment, Program, Seat, Worker


def program(deployment: Deployment, worker: Worker, seat: Seat) -> Program:
    health = OWN_HEALTH if seat.rank == 0 else None
    return Program((*worker.command, *flags.render(worker.args)), {}, health, deployment.cwd)


ENGINE = Engine(program)
