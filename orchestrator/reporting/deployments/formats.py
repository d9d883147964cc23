"""The formats of a deployment, and what none of them can be made of."""

from collections.abc import Iterator

from infersweep.backends.images import Reference
from infersweep.orchestrator.inputs.errors import InputError, Problem, Where, suggest
from infersweep.orchestrator.reporting.deployments import clusters, machines
from infersweep.orchestrator.reporting.deployments.blueprint import Blueprint
from infersweep.orchestrator.results.lookup import name_of

FORMATS = {
    "shell": machines.as_shell,
    "compose": machines.as_compose,
    "kubernetes": clusters.as_kubernetes,
    "dynamo": clusters.as_dynamo,
}


def deployment(plan: Blueprint, format: str) -> str:
    if problems := list(_problems(plan, format)):
        raise InputError(*problems)
    return FORMATS[format](plan)


def _problems(plan: Blueprint, format: str) -> Iterator[Problem]:
    point = Where(name_of(plan.point))
    if not plan.job.server.processes:
        yield Problem(point, "is of an endpoint, whose command is not known; measure a recipe")
    elif plan.point.is_twin:
        yield Problem(point, "is an accuracy twin; name a load point")
    elif plan.point.simulated:
        yield Problem(point, "is simulated; measure it with a real engine")
    if format not in FORMATS:
        yield Problem(Where("--format"), f"`{format}` is no format; {suggest(format, FORMATS)}")
    if not 0 < plan.port < 2**16:
        yield Problem(Where("--port"), f"{plan.port} is no port; give one from 1 to 65535")
    if plan.max_context is not None and plan.max_context < 1:
        yield Problem(Where("--max-context"), "is not above zero; give a number of tokens")
    if plan.image is not None and not Reference.parse(plan.image):
        yield Problem(Where("--image"), "is not an image's name; write it like owner/name:tag")
