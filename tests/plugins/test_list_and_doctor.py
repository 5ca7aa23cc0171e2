"""`ksi list` and `ksi doctor`."""

import sys
import tomllib

import pytest
from support.plugin_rig import ROOT, hide_engines, install, write
from support.sandboxes import needs_bubblewrap

from ksi.cli import doctor, main

PLUGIN = "import ksi; ksi.register_strategy(ksi.StrategySpec('mine', print, ('m',), 'my own'))"


def rows(capsys):
    return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]


def test_the_list_shows_each_name_under_its_seam_with_its_package(monkeypatch, capsys):
    install(monkeypatch, "their-plugin", PLUGIN)
    assert main(["list"]) == 0
    shown = rows(capsys)
    assert [row for row in shown if row.endswith(":")] == [
        "task source:",
        "evaluator:",
        "runtime:",
        "strategy:",
    ]
    assert "raw_attempts ksi no memory at all (also raw)" in shown
    assert shown[-1] == "mine their_plugin my own (also m)"


@pytest.fixture
def isolation(monkeypatch):
    """What each back end reports. Asking the real container engines takes seconds."""
    problems = {"bubblewrap": None, "docker": "Docker is not running. Run: systemctl start docker"}
    monkeypatch.setattr(doctor, "backend_problems", lambda: problems)
    return problems


@pytest.fixture
def key(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "sk-ant-0123456789")


@needs_bubblewrap
def test_a_machine_with_isolation_and_a_key_is_ready(key, monkeypatch, capsys):
    hide_engines(monkeypatch)
    assert doctor.main([]) == 0
    out = capsys.readouterr().out
    assert "isolation: bubblewrap" in out
    assert "0123456789" not in out
    assert out.endswith("Ready.\n")


def test_one_working_back_end_is_enough_and_none_is_a_problem(isolation, key, capsys):
    assert main(["doctor"]) == 0
    assert f"optional docker: {isolation['docker']}" in rows(capsys)
    isolation["bubblewrap"] = "Run: apt-get install bubblewrap"
    assert main(["doctor"]) == 1
    assert rows(capsys)[-1] == "Not ready: isolation."


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ([], "export ANTHROPIC_API_KEY="),
        (["--model", "openai/gpt-5"], "set OPENAI_API_KEY"),
        (["--provider-profile", "gone.env"], "gone.env"),
    ],
)
def test_a_missing_key_comes_with_its_remedy(isolation, flags, remedy, capsys):
    assert main(["doctor", *flags]) == 1
    assert any(row.startswith("PROBLEM model") and remedy in row for row in rows(capsys))


def test_a_missing_extra_comes_with_its_command_and_bars_nothing(
    isolation, key, monkeypatch, capsys
):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    assert main(["doctor"]) == 0
    assert any(
        row.startswith("optional extra vector") and "[vector]" in row for row in rows(capsys)
    )


def test_the_doctor_knows_every_extra():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert doctor.EXTRAS.keys() == project["optional-dependencies"].keys() - {"dev"}


def test_plugins_are_checked(isolation, key, monkeypatch, capsys):
    install(monkeypatch, "ksi-broken", "1 / 0")
    assert main(["doctor", "--plugin", write("mine.py", PLUGIN)]) == 1
    shown = rows(capsys)
    assert "PROBLEM plugin ksi-broken: ZeroDivisionError: division by zero" in shown
    assert "Mend it, or run: pip uninstall ksi-broken" in shown
    assert any(row.startswith("ok plugin") and row.endswith("mine.py") for row in shown)
