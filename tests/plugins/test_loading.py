"""`--plugin` and the entry-point group `ksi.plugins`."""

import sys
from importlib import import_module
from pathlib import Path

import pytest
from support.plugin_rig import bare_flags, install, run_bare, write
from support.served_loop import results

import ksi
from ksi.cli import main
from ksi.eval.registry import EVALUATORS, resolve_evaluator, supported_evaluators

PLUGIN = """
import ksi

class Half:
    def evaluate(self, **kwargs):
        return {"native_score": 0.5}

def register():
    ksi.register_evaluator(ksi.EvaluatorSpec("half", lambda args: Half()))
"""
ON_IMPORT = PLUGIN + "register()\n"


def score_with_half(*flags):
    return run_bare("--evaluator", "half", *flags)["traces"][-1]["native_score"]


@pytest.mark.parametrize(
    ("file", "argument"),
    [
        ("mine.py", "mine.py"),
        ("mine.py", "mine"),
        ("some folder/my-plugin.v2.py", "some folder/my-plugin.v2.py"),
        ("json.py", "json.py"),
        ("mine/__init__.py", "mine"),
        ("mine/__init__.py", "./mine/"),
        ("mine/part.py", "mine.part"),
    ],
)
def test_a_plugin_is_a_file_a_module_or_a_package(file, argument):
    write(file, ON_IMPORT)
    assert score_with_half("--plugin", argument) == 0.5


def test_a_module_on_the_import_path_loads(monkeypatch):
    write("library/mine.py", ON_IMPORT)
    monkeypatch.syspath_prepend(Path("library").absolute())
    assert score_with_half("--plugin=mine") == 0.5


def test_a_plugin_imports_its_neighbours_and_each_loads_once():
    write("code/base.py", ON_IMPORT)
    write("code/top.py", "import base")
    flags = ["--plugin", "code/top.py", "--plugin", "code/base.py", "--plugin", "./code/base.py"]
    assert score_with_half(*flags) == 0.5


def test_its_names_appear_in_the_help(capsys):
    assert main(["--help", "--plugin", write("mine.py", ON_IMPORT)]) == 0
    assert "half" in capsys.readouterr().out.split()


def test_a_forgotten_flag_is_suggested(capsys):
    assert main([*bare_flags(), "--evaluator", "half"]) == 2
    assert "pass --plugin FILE" in capsys.readouterr().err


def test_a_resumed_run_loads_the_plugins_that_it_ran_with():
    write("mine.py", ON_IMPORT)
    score_with_half("--plugin", "mine.py")
    del EVALUATORS.by_name["half"], sys.modules["mine"]

    assert main(["--resume", "--generations", "2", "--output-json", "results.json"]) == 0
    assert [trace["native_score"] for trace in results()["traces"]] == [0.5, 0.5]


def test_python_callers_name_plugins_too():
    evaluator = ksi.build_evaluator("half", plugin=write("mine.py", ON_IMPORT))
    assert evaluator.evaluate() == {"native_score": 0.5}


@pytest.mark.parametrize(
    ("code", "argument", "cause"),
    [
        ("", "gone.py", "there is no file"),
        ("", "gone", "No module named 'gone'"),
        ("import a_missing_library", "mine.py", "a_missing_library"),
        ("def (", "mine.py", "SyntaxError"),
        ("raise SystemExit(0)", "mine.py", "SystemExit"),
        ("import ksi; ksi.register_evaluator(ksi.EvaluatorSpec('none', 0))", "mine.py", "'none'"),
    ],
)
def test_a_plugin_that_cannot_load_is_named_with_the_cause(code, argument, cause, capsys):
    write("mine.py", code)
    assert main([*bare_flags(), "--plugin", argument]) == 2
    error = capsys.readouterr().err
    assert f"the plugin {argument} failed to load" in error
    assert cause in error


@pytest.mark.parametrize(("code", "target"), [(ON_IMPORT, ""), (PLUGIN, ":register")])
def test_an_installed_plugin_needs_no_flag_and_no_import(code, target, monkeypatch):
    install(monkeypatch, "ksi-half", code, target)
    assert "half" in supported_evaluators()
    assert score_with_half() == 0.5


def test_a_program_may_import_an_installed_plugin_before_ksi_looks_for_it(monkeypatch):
    install(monkeypatch, "ksi-half", ON_IMPORT)
    module = import_module("ksi_half")
    assert isinstance(resolve_evaluator("half").factory(None), module.Half)


@pytest.mark.parametrize(
    ("code", "target", "cause"),
    [("1 / 0", "", "ZeroDivisionError"), ("SPEC = 1", ":SPEC", "expected a module or a function")],
)
def test_a_broken_installed_plugin_stops_only_runs_that_need_it(
    code, target, cause, monkeypatch, capsys
):
    flags = bare_flags()
    install(monkeypatch, "ksi-broken", code, target)
    install(monkeypatch, "ksi-half", ON_IMPORT)

    assert main([*flags, "--evaluator", "half"]) == 0
    assert "the plugin ksi-broken failed to load" in capsys.readouterr().err
    assert main([*flags, "--evaluator", "its_evaluator"]) == 2
    error = capsys.readouterr().err
    assert "ksi-broken" in error
    assert cause in error
