"""Prints the public names of the checkouts that it is given, for tests/formats/names.txt.

A line is a module, or `module:name(parameters)`. An optional parameter ends in `=`.
"""

import ast
import sys
from pathlib import Path


def parameters(function):
    found = function.args
    positional = [each.arg for each in (*found.posonlyargs, *found.args)]
    required = len(positional) - len(found.defaults)
    words = [name + "=" * (n >= required) for n, name in enumerate(positional)]
    words += ["*"] * bool(found.kwonlyargs)
    words += [
        a.arg + "=" * bool(d) for a, d in zip(found.kwonlyargs, found.kw_defaults, strict=True)
    ]
    return words


def fields(kind):
    """Those of a dataclass that has no base."""
    marks = [ast.unparse(each) for each in kind.decorator_list]
    if kind.bases or not any(mark.startswith("dataclass") for mark in marks):
        return None
    declared = (each for each in kind.body if isinstance(each, ast.AnnAssign))
    by_name = ["*"] * any("kw_only" in mark for mark in marks)
    return [*by_name, *(each.target.id + "=" * bool(each.value) for each in declared)]


def names(body, prefix=""):
    for node in body:
        if not isinstance(node, ast.FunctionDef | ast.ClassDef):
            continue
        if node.name.startswith("_") and node.name != "__init__":
            continue
        if isinstance(node, ast.ClassDef):
            words = fields(node)
            yield from names(node.body, f"{node.name}.")
        else:
            words = None if node.decorator_list else parameters(node)
        yield prefix + node.name + (f"({','.join(words)})" if words else "")


def lines(root):
    for folder in ("backends", "orchestrator", "runners"):
        for path in (root / folder).rglob("*.py"):
            parts = path.relative_to(root).with_suffix("").parts
            # A driver is a script, and so is the orchestrator's __main__.
            if "drivers" not in parts and parts != ("orchestrator", "__main__"):
                module = ".".join(parts).removesuffix(".__init__")
                yield module
                yield from (f"{module}:{name}" for name in names(ast.parse(path.read_text()).body))


if __name__ == "__main__":
    print(*sorted({line for root in sys.argv[1:] for line in lines(Path(root))}), sep="\n")
