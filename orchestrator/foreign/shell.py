"""The commands of a shell script, with its variables filled in. Nothing is run.

A variable has only the value that the script itself gives it, and never one of our environment.
"""

import codecs
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from infersweep.orchestrator.inputs import templates
from infersweep.orchestrator.inputs.errors import InputError, Where, refuse

# While a word is put together, these mark where it splits, that it was quoted and so stays even if
# empty, and the two ends of a part that has no value.
_SPLIT, _QUOTED, _UNKNOWN = "\x1f", "\x1e", "\x00"
_EXPANSIONS = ("simple_expansion", "expansion", "command_substitution", "arithmetic_expansion")
_VARIABLE = re.compile(r"\$\{?(\w+)(\[[@*]\])?(?:(:?[-=+?]).*)?\}?", re.S)
_BRANCHING = (
    *("if_statement", "case_statement", "while_statement", "for_statement"),
    *("c_style_for_statement", "function_definition"),
)
_QUOTED_TEXTS = ("raw_string", "ansi_c_string", "string", "heredoc_body")
_ALTERNATIVES = ("elif_clause", "else_clause", "case_item")
# What pasting from a page or a terminal does to a command. No change moves a line.
_PASTED = (
    (r"\u00a0", " "),
    (r"(?m)^ *(?:```.*|\$ )", ""),
    (r"(?m)\\[ \t]+(?:#.*)?$(?=(?:\n[ \t]*(?:#.*)?)*\n[ \t]*-)", "\\"),
    (r"(?m)\\[ \t]+$", "\\"),
)
_INTERRUPTION = r"(?<=\\\n)(?:[ \t]*(?:#.*)?\n)+(?=[ \t]*-)"


@dataclass(frozen=True)
class Word:
    """`unknown` is the first part of it that has no value. `text` has that part as it was typed."""

    text: str
    where: Where
    unknown: str = ""


@dataclass(frozen=True)
class ShellCommand:
    """`env` has the variables that the script exports to it."""

    words: Sequence[Word]
    env: Mapping[str, Word]


@dataclass
class Script:
    """`files` are those that it writes from here-documents, and `unreadable` its broken lines."""

    commands: list[ShellCommand] = field(default_factory=list)
    files: dict[str, Word] = field(default_factory=dict)
    unreadable: list[Where] = field(default_factory=list)


def read_script(text: str, start: Where, env: Mapping[str, Word] | None = None) -> Script:
    """The text begins at the line `start`, with the variables in `env` exported to it."""
    if found := re.search(f"[{_SPLIT}{_QUOTED}{_UNKNOWN}]", text):
        where = Where(start.file, start.line + text.count("\n", 0, found.start()))
        raise refuse(where, "a control character; remove it")
    text = re.sub(r"\r\n?", "\n", text)
    for pattern, clean in _PASTED:
        text = _outside_quotes(pattern, clean, text)
    # A flag that is commented out ends the command for a shell, which is never what was meant.
    text = _outside_quotes(_INTERRUPTION, lambda lines: "\\\n" * lines.count("\n"), text)
    reader = _ScriptReader(f"{text}\n".encode(), start, env or {})
    reader.walk(_parsed(reader.source))
    return reader.script


def _parsed(source: bytes) -> Node:
    return Parser(Language(tree_sitter_bash.language())).parse(source).root_node


def _outside_quotes(pattern: str, clean: str | Callable[[str], str], text: str) -> str:
    """Replaces each match, but for those in a quoted text, which is the user's own."""
    root = _parsed(text.encode())

    def replacement(found: re.Match[str]) -> str:
        at = len(text[: found.start()].encode())
        node = root.descendant_for_byte_range(at, at + 1)
        while node and node.type not in _QUOTED_TEXTS:
            node = node.parent
        return found[0] if node else clean if isinstance(clean, str) else clean(found[0])

    return re.sub(pattern, replacement, text)


def _unknown(typed: str) -> str:
    return f"{_UNKNOWN}{typed}{_UNKNOWN}"


class _ScriptReader:
    def __init__(self, source: bytes, start: Where, env: Mapping[str, Word]) -> None:
        self.source, self._start, self.script = source, start, Script()
        # A variable that is no array has one item.
        self._values = {n: [_unknown(w.text) if w.unknown else w.text] for n, w in env.items()}
        self._values.setdefault("HOME", [str(Path.home())])
        self._exported = {name: word.where for name, word in env.items()}

    def walk(self, node: Node) -> None:
        if node.is_error or node.is_missing:
            self.script.unreadable.append(self._where(node))
        if node.type == "command":
            self._command(node)
        elif node.type == "redirected_statement":
            self._redirected(node)
        elif node.type == "variable_assignment":
            self._assign(node)
        elif node.type in ("declaration_command", "unset_command"):
            self._declare(node)
        elif node.type == "subshell":
            values, exported = dict(self._values), dict(self._exported)
            self._walk_all(node.children)
            self._values, self._exported = values, exported
        elif node.type in _BRANCHING or self._is_a_test(node):
            self._branches(node)
        else:
            self._walk_all(node.children)

    def _walk_all(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            self.walk(node)

    def _is_a_test(self, node: Node) -> bool:
        return node.type == "list" and self._text(node).startswith(("[", "test "))

    def _branches(self, node: Node) -> None:
        others = [child for child in node.children if child.type in _ALTERNATIVES]
        first = [child for child in node.children if child not in others]
        for branch in (first, *([child] for child in others)):
            with self._maybe():
                self._walk_all(branch)

    @contextmanager
    def _maybe(self) -> Iterator[None]:
        """What is set here has no value afterwards, since it may not have run."""
        before = dict(self._values)
        yield
        for name, items in self._values.items():
            if items != (old := before.get(name, [])):
                kept = old if items[: len(old)] == old else []
                self._values[name] = [*kept, _unknown(f"${name}, which a branch sets")]

    def _assign(self, node: Node) -> str:
        name, operator, *value = node.children
        key = self._text(name)
        if value and value[0].type == "array":
            items = [item for item, _ in self._fields(value[0].named_children)]
        else:
            items = ["".join(self._value(part, quoted=True) for part in value).replace(_SPLIT, " ")]
        if operator.type == "+=":
            old = self._values.get(key, [])
            is_array = value and value[0].type == "array"
            items = [*old, *items] if is_array else ["".join((*old, *items))]
        self._values[key] = items
        return key

    def _declare(self, node: Node) -> None:
        keyword, *parts = node.children
        exports = keyword.type == "export" or "-x" in map(self._text, parts)
        for part in parts:
            name = self._assign(part) if part.type == "variable_assignment" else self._text(part)
            if keyword.type == "unset":
                self._values.pop(name, None)
                self._exported.pop(name, None)
            elif exports and name.isidentifier():
                self._exported[name] = self._where(part)

    def _command(self, node: Node, more: Sequence[Node] = ()) -> None:
        if node.has_error:
            self.script.unreadable.append(self._where(node))
        own = [child for child in node.children if child.type == "variable_assignment"]
        parts = [c for c in node.children if c not in own and not c.type.endswith("redirect")]
        words = [self._word(text, where) for text, where in self._fields([*parts, *more])]
        values = dict(self._values)
        exported = self._exported | {self._assign(each): self._where(each) for each in own}
        env = {
            name: self._word(" ".join(self._values.get(name, [_unknown(f"${name}")])), where)
            for name, where in exported.items()
        }
        self._values = values
        if words:
            self.script.commands.append(ShellCommand(words, env))

    def _redirected(self, node: Node) -> None:
        body, *redirects = node.children
        parts = [part for redirect in redirects for part in (redirect, *redirect.children)]
        files = [
            p.children_by_field_name("destination") for p in parts if p.type == "file_redirect"
        ]
        if body.type != "command":
            self.walk(body)
            return
        # The parser takes the words after a redirection for more of its targets.
        self._command(body, [word for targets in files for word in targets[1:]])
        text = next((part for part in parts if part.type == "heredoc_body"), None)
        if text and files and files[0] and self._text(body) == "cat":
            is_literal = any(
                p.type == "heredoc_start" and not self._text(p).isalnum() for p in parts
            )
            name = self._word(self._value(files[0][0], quoted=True), self._start).text
            content = self._text(text) if is_literal else self._within(text, 0, r"[$`\\]")
            if any(part.type == "file_redirect" and ">>" in self._text(part) for part in parts):
                before = self.script.files.get(name, Word("", self._start))
                content = _unknown(f"what is added to {name}") + before.text + content
            self.script.files[name] = self._word(content, self._where(text))

    def _fields(self, nodes: Sequence[Node]) -> Iterator[tuple[str, Where]]:
        """The words that those nodes come to. Nodes that touch are one word."""
        groups: list[list[Node]] = []
        for node in (node for node in nodes if node.type != "comment"):
            if groups and groups[-1][-1].end_byte == node.start_byte:
                groups[-1].append(node)
            else:
                groups.append([node])
        for group in groups:
            text = "".join(self._value(node, quoted=False) for node in group)
            yield from ((part, self._where(group[0])) for part in text.split(_SPLIT) if part)

    def _value(self, node: Node, *, quoted: bool) -> str:
        text = self._text(node)
        if node.type == "raw_string":
            return _QUOTED + text[1:-1]
        if node.type == "ansi_c_string":
            return _QUOTED + codecs.escape_decode(text[2:-1].encode())[0].decode(errors="replace")
        if node.type == "string":
            is_an_array = re.fullmatch(r'"\$\{\w+\[@\].*\}"', text)  # which may have no item
            return _QUOTED * (not is_an_array) + self._within(node, 1, r'[$`"\\]')
        if node.type in _EXPANSIONS:
            value = self._expansion(node)
            return value if quoted else _split(value)
        if node.named_children:
            return "".join(self._value(child, quoted=quoted) for child in node.children)
        text = re.sub(r"^~(?=/|$)", lambda _: str(Path.home()), text)
        return _unescaped(text, ".")

    def _within(self, node: Node, quotes: int, special: str) -> str:
        """A string or a here-document, whose ends are so many `quotes`."""
        parts, at = [], node.start_byte + quotes
        for child in (child for child in node.children if child.type in _EXPANSIONS):
            typed = child.text or b""
            start = child.end_byte - len(typed.lstrip())  # Its node may begin with a space.
            parts += [_unescaped(self.source[at:start].decode(), special), self._expansion(child)]
            at = child.end_byte
        rest = self.source[at : node.end_byte - quotes].decode()
        return "".join((*parts, _unescaped(rest, special)))

    def _expansion(self, node: Node) -> str:
        typed = self._text(node).strip()
        if node.type == "arithmetic_expansion":
            return self._sum(typed)
        if node.type == "command_substitution" and typed[1:].lstrip().startswith("#"):
            return ""
        if not (found := _VARIABLE.fullmatch(typed)):
            return _unknown(typed)
        name, every, operator = found.groups()
        items = self._values.get(name)
        if operator and operator[-1] != "?":
            is_set = items is not None and (operator[0] != ":" or any(map(_plain, items)))
            others = (c for c in node.named_children[1:])
            other = "".join(self._value(child, quoted=True) for child in others)
            if operator[-1] == "+" and items is not None:
                return other if is_set else ""
            if operator[-1] != "+" and not is_set:
                self._values |= {name: [other]} if operator[-1] == "=" else {}
                return other
        if items is None:
            return _unknown(f"${name}")
        if every:
            return (_SPLIT if "@" in every else " ").join(_QUOTED + item for item in items)
        return "".join(items[:1]).replace(_QUOTED, "")

    def _sum(self, typed: str) -> str:
        numbers = ((name, _plain("".join(items))) for name, items in self._values.items())
        names = {name: int(text) for name, text in numbers if text.isdecimal()}
        with suppress(InputError):
            return str(templates.expand("${" + re.sub(r"[${}]", "", typed) + "}", names))
        return _unknown(typed)

    def _word(self, marked: str, where: Where) -> Word:
        _, *unknown = marked.split(_UNKNOWN)
        return Word(_plain(marked).replace(_UNKNOWN, ""), where, unknown[0] if unknown else "")

    def _text(self, node: Node) -> str:
        return self.source[node.start_byte : node.end_byte].decode()

    def _where(self, node: Node) -> Where:
        return Where(self._start.file, self._start.line + node.start_point.row)


def _plain(marked: str) -> str:
    return marked.replace(_QUOTED, "")


def _split(value: str) -> str:
    """As a shell splits a value that is not in quotes, but never within a part that is unknown."""
    parts = value.split(_UNKNOWN)
    parts[::2] = (re.sub(r"[ \t\n]+", _SPLIT, part) for part in parts[::2])
    return _UNKNOWN.join(parts)


def _unescaped(text: str, special: str) -> str:
    return re.sub(rf"\\(?:\n|({special}))", lambda found: found[1] or "", text)
