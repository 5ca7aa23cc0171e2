"""Finds the functions in a source file, and removes their bodies."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ast_grep_py import SgNode


@dataclass(frozen=True)
class _Language:
    """`functions` and `scopes` are kinds of tree-sitter nodes. `stub` stands in for a body."""

    name: str
    functions: tuple[str, ...]
    scopes: tuple[str, ...]
    stub: str


def _javascript(name: str) -> _Language:
    functions = ("function_declaration", "generator_function_declaration", "method_definition")
    return _Language(
        name,
        (*functions, "function_expression", "arrow_function"),
        ("class_declaration", "class"),
        'throw new Error("not implemented");',
    )


_LANGUAGES = {
    ".py": _Language(
        "python", ("function_definition",), ("class_definition",), "raise NotImplementedError"
    ),
    **dict.fromkeys((".js", ".mjs", ".cjs", ".jsx"), _javascript("javascript")),
    **dict.fromkeys((".ts", ".mts", ".cts"), _javascript("typescript")),
    ".tsx": _javascript("tsx"),
    ".go": _Language(
        "go", ("function_declaration", "method_declaration"), (), 'panic("not implemented")'
    ),
    ".rs": _Language(
        "rust", ("function_item",), ("impl_item", "trait_item", "mod_item"), "todo!()"
    ),
    ".java": _Language(
        "java",
        ("method_declaration",),
        ("class_declaration", "interface_declaration", "enum_declaration", "record_declaration"),
        'throw new UnsupportedOperationException("not implemented");',
    ),
}
# Where a function without a name of its own gets one: `const f = ...`, `a.f = ...`, `{f: ...}`.
_NAMING_FIELDS = {"variable_declarator": "name", "assignment_expression": "left", "pair": "key"}


@dataclass(frozen=True)
class Function:
    """`start` and `end` bound its `body`, which has neither the braces nor the docstring.

    `id` is unique in a repository, and does not change when lines move.
    """

    id: str
    path: str
    name: str
    line: int
    text: str
    start: int
    end: int
    body: str
    is_test: bool


def stub_for(path: str) -> str:
    return _LANGUAGES[PurePosixPath(path).suffix].stub


def functions_in(path: str, source: str) -> list[Function]:
    """The named functions that have a body, each before those inside it."""
    if not (language := _LANGUAGES.get(PurePosixPath(path).suffix)):
        return []
    from ast_grep_py import SgRoot

    root = SgRoot(source, language.name).root()
    seen, found = Counter[str](), []
    for node in root.find_all(any=[{"kind": kind} for kind in language.functions]):
        statements = _statements(node)
        if not (statements and _own_name(node)):
            continue
        name = ".".join(_qualified_name(node, language))
        seen[name] += 1
        start, end = statements[0].range().start.index, statements[-1].range().end.index
        key = f"{path}::{name}" + (f"#{seen[name]}" if seen[name] > 1 else "")
        line = node.range().start.line + 1
        body, is_test = source[start:end], _is_test(node, language)
        found.append(Function(key, path, name, line, node.text(), start, end, body, is_test))
    return found


def without_bodies(source: str, functions: Iterable[Function]) -> str:
    """The source with a stub for each of these functions, none of which may hold another."""
    for function in sorted(functions, key=lambda it: it.start, reverse=True):
        source = source[: function.start] + stub_for(function.path) + source[function.end :]
    return source


def changed_functions(path: str, before: str, after: str) -> set[str]:
    """The ids of the functions that only one version has, or that differ between the two."""
    old, new = ({(it.id, it.text) for it in functions_in(path, text)} for text in (before, after))
    return {key for key, _ in old ^ new}


def _statements(function: SgNode) -> list[SgNode]:
    """With the comments among them, which would give the code away."""
    body = function.field("body")
    if not body or body.kind() not in ("block", "statement_block"):
        return []
    parts = body.named_children()
    if function.kind() != "function_definition":
        return [it for part in parts for it in _go_statements(part)]
    if parts and [it.kind() for it in parts[0].children()] == ["string"]:
        return parts[1:]
    # In this grammar, the comments that open a body stand beside it, like the signature's own.
    signature_end = next(it for it in function.children() if it.kind() == ":").range().end.line
    comments = [it for it in function.children() if it.kind() == "comment"]
    return [it for it in comments if it.range().start.line > signature_end] + parts


def _go_statements(part: SgNode) -> list[SgNode]:
    return part.named_children() if part.kind() == "statement_list" else [part]


def _own_name(node: SgNode) -> str:
    name, parent = node.field("name") or node.field("type"), node.parent()
    if not name and parent and parent.kind() in _NAMING_FIELDS:
        name = parent.field(_NAMING_FIELDS[parent.kind()])
    return name.text() if name else ""


def _qualified_name(node: SgNode, language: _Language) -> Iterator[str]:
    kinds = (*language.scopes, *language.functions)
    yield from filter(None, (_own_name(it) for it in node.ancestors()[::-1] if it.kind() in kinds))
    if (receiver := node.field("receiver")) and (owner := receiver.find(kind="type_identifier")):
        yield owner.text()
    yield _own_name(node)


def _is_test(node: SgNode, language: _Language) -> bool:
    if language.name == "rust":
        return _is_rust_test(node)
    if language.name == "java":
        return node.has(kind="modifiers", regex="@Test")
    return _own_name(node).startswith({"python": "test_", "go": "Test"}.get(language.name, ()))


def _is_rust_test(node: SgNode) -> bool:
    """Whether `#[test]`, `#[cfg(test)]` or the like stands before it, or before its module."""
    for item in (node, *node.ancestors()):
        before = item.prev()
        while before and before.kind() in ("attribute_item", "line_comment"):
            if before.find(kind="identifier", regex="^(test|bench)$"):
                return True
            before = before.prev()
    return False
