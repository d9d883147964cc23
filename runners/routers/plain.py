"""No router, or one of the user's own."""

from infersweep.runners import flags
from infersweep.runners.launch import OWN_HEALTH, Deployment, Front, Program
from infersweep.runners.routers import replicas


def direct(deployment: Deployment) -> Front:
    first, *others = deployment.workers
    return Front(None if others else first.url)


def command(deployment: Deployment) -> Front:
    routing = deployment.routing
    argv = (*routing.command, *flags.render(routing.args))
    program = Program(argv, routing.env, OWN_HEALTH, routing.cwd)
    return replicas.front(deployment, program)
