"""Lets a test register and install plugins, and forgets them afterwards."""

import shutil
import sys
from pathlib import Path
from textwrap import dedent

import pytest

import ksi
from ksi.cli import main
from ksi.plugins import loading
from ksi.plugins.registry import Registry
from support.loop_rig import Evaluator, Runtime
from support.served_loop import results, write_tasks

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def own_registries(monkeypatch, tmp_path_factory):
    loading.load_installed()
    before = [(each.by_name, dict(each.by_name)) for each in Registry.all]
    modules = set(sys.modules)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield
    for specs, original in before:
        specs.clear()
        specs.update(original)
    temporary = str(tmp_path_factory.getbasetemp())
    for name in sys.modules.keys() - modules:
        if str(getattr(sys.modules[name], "__dict__", {}).get("__file__")).startswith(temporary):
            del sys.modules[name]


def hide_engines(monkeypatch):
    """`ksi doctor` then leaves the developer's own Docker and Podman alone."""
    which, engines = shutil.which, ("docker", "podman")
    monkeypatch.setattr(shutil, "which", lambda n, **k: None if n in engines else which(n, **k))


def source_files():
    """The text of each module, by its path inside the package."""
    package = ROOT / "src/ksi"
    return {p.relative_to(package).as_posix(): p.read_text("utf-8") for p in package.rglob("*.py")}


def write(path, text):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(dedent(text), encoding="utf-8")
    return str(path)


def install(monkeypatch, package, code, target=""):
    """Lay a one-module package out as pip does, and have KSI look for plugins again."""
    module = package.replace("-", "_")
    record = f"site/{module}-1.0.dist-info"
    write(f"site/{module}.py", code)
    write(f"{record}/METADATA", f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
    write(f"{record}/entry_points.txt", f"[ksi.plugins]\n{module} = {module}{target}\n")
    monkeypatch.syspath_prepend(Path("site").absolute())
    monkeypatch.setattr(loading, "_installed", None)


def register_bare_parts(runtime=None, evaluator=None):
    """Registers a runtime and an evaluator as `bare`, and returns the runtime."""
    runtime, evaluator = runtime or Runtime(), evaluator or Evaluator()
    ksi.register_runtime(ksi.RuntimeSpec("bare", lambda args, env: runtime), replace=True)
    ksi.register_evaluator(ksi.EvaluatorSpec("bare", lambda args: evaluator), replace=True)
    return runtime


def bare_flags(*names):
    """A command line that needs no model. Later flags override these."""
    if not ksi.runtime.registry.resolve_runtime("bare"):
        register_bare_parts()
    tasks = [{"task_id": name, "prompt": f"problem {name}"} for name in names or ["a"]]
    parts = ["--runtime", "bare", "--evaluator", "bare", "--improvement-strategy", "retry"]
    return [*write_tasks(tasks), *parts, "--generations", "1", "--output-json", "results.json"]


def run_bare(*flags, tasks=()):
    """Run the command line, and return its result file."""
    assert main([*bare_flags(*tasks), *flags]) == 0
    return results()
