"""Checks a document against a pydantic model, and words what is wrong for whoever typed it."""

from typing import Any, ClassVar, TypeVar

from pydantic import BaseModel, ValidationError, model_validator
from pydantic_core import ErrorDetails

from infersweep.orchestrator.inputs.document import Table, locate
from infersweep.orchestrator.inputs.errors import InputError, Problem, suggest

_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "string": "one value, not a list or a mapping",
    "dict": "a mapping, like {key: value}",
    "model": "a mapping, like {key: value}",
    "list": "a list, like [a, b]",
    "tuple": "a list, like [a, b]",
}


class BadKey(ValueError):
    """A complaint about one key of the section that is being checked."""

    def __init__(self, key: str, message: str) -> None:
        super().__init__(message)
        self.key = key


class Section(BaseModel, frozen=True, allow_inf_nan=False, defer_build=True):
    """A mapping with known keys, where null means unset."""

    # The key that a lone value stands for: `model: NAME` is `model: {id: NAME}`.
    shorthand: ClassVar[str | None] = None

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if isinstance(data, str) and cls.shorthand:
            return {cls.shorthand: data}
        if not isinstance(data, dict):
            return data
        if isinstance(data, Table):  # What we wrote ourselves may be from a later release.
            known = [each.alias or name for name, each in cls.model_fields.items()]
            for key in data:
                if key not in known:
                    raise BadKey(key, f"unknown key `{key}`; {suggest(key, known)}")
        return {key: value for key, value in data.items() if value is not None}


M = TypeVar("M", bound=BaseModel)


def validate(model: type[M], document: Table) -> M:
    try:
        return model.model_validate(document)
    except ValidationError as error:
        details = error.errors()
        # pydantic also calls a list too short when its only entries were wrong.
        details = [d for d in details if d["type"] != "too_short" or not d["input"]] or details
        raise InputError(*(_problem(document, detail) for detail in details[:20])) from error


def _problem(document: Table, detail: ErrorDetails) -> Problem:
    path, typed = detail["loc"], detail["input"]
    name = next((step for step in reversed(path) if isinstance(step, str) and step != "[key]"), "")
    cause = detail.get("ctx", {}).get("error")
    if isinstance(cause, BadKey):
        return Problem(locate(document, (*path, cause.key)), str(cause))
    if cause:
        message = f"`{name}`: {cause}"
    elif detail["type"] == "missing":
        message = f"`{name}` is missing; add it"
    elif detail["type"] == "extra_forbidden":
        message = f"unknown key `{name}`; check its spelling"
    elif detail["type"] == "too_short":
        message = f"`{name}` is empty; give at least one"
    else:
        expected = _EXPECTED.get(detail["type"].partition("_")[0])
        fix = f"write {expected}" if expected else detail["msg"].replace("Input should", "it must")
        found = f"`{typed[:60]}`" if isinstance(typed, str) else "that"
        message = f"`{name}` cannot be {found}; {fix}"
    return Problem(locate(document, path), message)
