"""`${...}`: names and integer arithmetic. `$${` stands for the characters themselves."""

import ast
import operator
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

from infersweep.orchestrator.inputs.document import where_of
from infersweep.orchestrator.inputs.errors import Where, refuse, suggest

_TEMPLATE = re.compile(r"\$\$\{|\$\{([^}]*)(\}?)")
_MAX_LENGTH = 200
_OPERATORS: dict[type[ast.AST], Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.floordiv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_FUNCTIONS = {"min": min, "max": max}

# None marks a name that exists, but has no value for this point.
Names = Mapping[str, int | str | None]


def escape(text: str) -> str:
    return text.replace("${", "$${")


def expand(text: str, names: Names, later: Collection[str] = ()) -> str | int:
    """Fill in what the planner knows, leaving escapes and the names in `later` for `fill`.

    A text that is one expression and nothing else keeps the expression's type.
    """
    if "${" not in text:
        return text

    def value(match: re.Match[str]) -> str | int:
        if match[1] is None:
            return match[0]
        source = match[1].strip()
        try:
            if not match[2]:
                raise ValueError("it is never closed; add the `}`")
            return f"${{{source}}}" if _is_late(source, later) else _evaluate(source, names, later)
        except ValueError as error:
            raise refuse(where_of(text, Where("recipe")), f"`{match[0][:80]}`: {error}") from error

    if whole := _TEMPLATE.fullmatch(text):
        return value(whole)
    return _TEMPLATE.sub(lambda match: str(value(match)), text)


def expand_now(text: str) -> str:
    """Expands the variables of a text that nothing will fill in later."""
    return str(expand(text, {})).replace("$${", "${")


def fill(text: str, lookup: Callable[[str], str], *, last: bool = False) -> str:
    """Replace each name that is left. The last pass also undoes the escapes."""
    escaped = "${" if last else "$${"
    return _TEMPLATE.sub(lambda m: escaped if m[1] is None else lookup(m[1]), text)


def names_in(text: str) -> Iterator[str]:
    return (match[1] for match in _TEMPLATE.finditer(text) if match[1] is not None)


def _is_late(name: str, later: Collection[str]) -> bool:
    """Where there is a port to be had, any name that ends in `_port` is one more."""
    return name in later or ("port" in later and bool(re.fullmatch(r"[a-z0-9_]+_port", name)))


def _evaluate(source: str, names: Names, later: Collection[str]) -> str | int:
    def number(node: ast.expr) -> int:
        if not isinstance(result := walk(node), int):
            raise ValueError(f"`{ast.unparse(node)}` is text; use it on its own")
        return result

    def walk(node: ast.expr) -> Any:
        match node:
            case ast.Constant(value=constant) if type(constant) is int:
                return constant
            case ast.Name(id=name) if _is_late(name, later):
                raise ValueError(f"`{name}` is known only once the job starts; use it on its own")
            case ast.Name(id=name) if name not in names:
                hint = suggest(name, [*names, *later])
                raise ValueError(f"unknown name `{name}`; {hint} (`$${{` is a literal `${{`)")
            case ast.Name(id=name) if names[name] is None:
                raise ValueError(
                    f"`{name}` has no value here; set it in the workload or the cluster"
                )
            case ast.Name(id=name):
                return escape(value) if isinstance(value := names[name], str) else value
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -number(operand)
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](number(left), number(right))
            case ast.Call(func=ast.Name(id=name), args=[_, *_] as args, keywords=[]):
                if name in _FUNCTIONS:
                    return _FUNCTIONS[name](map(number, args))
        raise SyntaxError

    if len(source) > _MAX_LENGTH:
        raise ValueError(f"it is over the limit of {_MAX_LENGTH} characters; shorten it")
    try:
        result: str | int = walk(ast.parse(source, mode="eval").body)
    except SyntaxError as error:
        raise ValueError("use only names, whole numbers, + - * / %, min and max") from error
    except ZeroDivisionError as error:
        raise ValueError("it divides by zero; change the divisor") from error
    return result
