"""The engine treats built-ins as it treats plugins: it never asks which one it has."""

import ast
import shutil
import subprocess
import sys

import pytest
from support.plugin_rig import ROOT, source_files

from ksi.plugins.registry import Registry

SOURCE = ROOT / "src/ksi"
# Here the word is a value of `eval.feedback`, a reasoning effort or a network mode.
OTHER_MEANINGS = {
    ("tasks", "none"),
    ("llm", "none"),
    ("llm/embedded", "none"),
    ("benchmarks/swebench_pro", "none"),
}


def texts_in(node):
    if isinstance(node, ast.Tuple | ast.List | ast.Set):
        return [text for each in node.elts for text in texts_in(each)]
    return [node.value] if isinstance(node, ast.Constant) and isinstance(node.value, str) else []


def compared_texts(code):
    """The texts in comparisons, `match` cases and prefix tests, also by way of a constant."""
    tree = ast.parse(code)
    assignments = [node for node in tree.body if isinstance(node, ast.Assign)]
    constants = {getattr(node.targets[0], "id", ""): texts_in(node.value) for node in assignments}
    operands = []
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left, _, rights):
                operands += [left, *rights]
            case ast.MatchValue(value):
                operands.append(value)
            case ast.Call(ast.Attribute(attr="startswith" | "endswith"), arguments):
                operands += arguments
    return {t for n in operands for t in texts_in(n) or constants.get(getattr(n, "id", 0), ())}


@pytest.mark.parametrize(
    "code",
    [
        "name == 'arc'",
        "name not in ('x', 'arc')",
        "NAMES = {'arc'}\nname in NAMES",
        "name.startswith('arc')",
        "match name:\n case 'x' | 'arc': pass",
    ],
)
def test_the_search_finds_each_way_to_branch(code):
    assert "arc" in compared_texts(code)


def own_folder(spec):
    """A benchmark's package, or the demo's, may know its own names."""
    target = getattr(getattr(spec, "factory", None) or spec.loader, "target", "")
    return target.partition(":")[0].removeprefix("ksi.").rpartition(".")[0].replace(".", "/")


def test_no_registered_name_is_compared_against_outside_its_own_package():
    specs = [pair for registry in Registry.all for pair in registry.by_name.items()]
    names = {name for name, _ in specs}
    allowed = OTHER_MEANINGS | {(own_folder(spec), name) for name, spec in specs}
    allowed -= {("", name) for name in names}
    found = [
        (file, name)
        for file, text in source_files().items()
        if any(f'"{name}"' in text for name in names)
        for name in compared_texts(text) & names
        if (file.rpartition("/")[0], name) not in allowed
    ]
    assert found == []


def test_the_product_works_without_the_benchmarks_package(tmp_path):
    left_out = shutil.ignore_patterns("benchmarks")
    shutil.copytree(SOURCE, tmp_path / "ksi", ignore=left_out)
    code = """if True:
        import ksi, ksi.testing
        ksi.testing.check_strategy("knowledge")
        print(*ksi.tasks.SUPPORTED_TASK_SOURCES)"""
    names = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "custom" in names
    assert "arc" not in names
