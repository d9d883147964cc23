"""Dynamo's mocker: real routing and scheduling around a model that is not there."""

from infersweep.runners import flags
from infersweep.runners.engines.base import Engine
from infersweep.runners.launch import Deployment, Program, Seat, Worker
from infersweep.runners.routers import dynamo


def program(deployment: Deployment, worker: Worker, seat: Seat) -> Program:
    if seat.rank:  # One mocker stands for the whole worker. Its other nodes are only held.
        return Program(("${python}", "-c", "import signal; signal.pause()"))
    args = {**worker.args, "model-path": deployment.model, "model-name": deployment.served_name}
    if worker.parallelism.dp > 1:
        args["data-parallel-size"] = worker.parallelism.dp
    args |= dynamo.role_flags(deployment.routing, worker.role)
    return Program(("${python}", "-m", "dynamo.mocker", *flags.render(args)), registers=True)


ENGINE = Engine(
    program,
    routers=("dynamo",),
    derived={
        "model-path": "`model`",
        "model-name": "`model`",
        "disaggregation-mode": "the topology's shape",
        "data-parallel-size": "the topology's dp",
    },
    simulated=True,
    package="ai-dynamo",
)
