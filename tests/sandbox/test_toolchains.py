import os
import venv
from pathlib import Path

import pytest
from support.sandboxes import factory_for, needs_bubblewrap

from ksi.errors import InputError
from ksi.sandbox.base import SandboxSpec
from ksi.sandbox.toolchains import with_toolchains


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = tmp_path / "home"
    scripts = {
        ".cargo/bin/rustup": f"echo {home}/.rustup/toolchains/stable/bin/$2",
        ".rustup/toolchains/stable/bin/cargo": 'cat "$(dirname "$0")/../lib/version"',
    }
    for name, text in scripts.items():
        (home / name).parent.mkdir(parents=True)
        (home / name).write_text(f"#!/bin/sh\n{text}\n")
        (home / name).chmod(0o755)
    (home / ".cargo/bin/cargo").symlink_to("rustup")
    (home / ".cargo/credentials.toml").write_text("zq-secret")
    (home / ".rustup/toolchains/stable/lib").mkdir()
    (home / ".rustup/toolchains/stable/lib/version").write_text("cargo 1")
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", f"{home}/.cargo/bin:{os.environ['PATH']}")
    return home


def output_of(command, toolchain, workspace):
    spec = with_toolchains(SandboxSpec(), [toolchain], mounted=True)
    with factory_for("bubblewrap")(workspace, spec) as sandbox:
        return sandbox.run(command, timeout_sec=60).stdout.strip()


@needs_bubblewrap
@pytest.mark.parametrize("name", ["cargo", "~/.cargo"])
def test_a_toolchain_comes_read_only_and_without_the_rest_of_the_home(name, home, workspace):
    command = f'cargo; grep -r zq- {home}; touch "$(command -v cargo)" && echo writable'
    assert output_of(command, name, workspace) == "cargo 1"


@needs_bubblewrap
def test_a_virtual_environment_becomes_the_sandboxs_python(workspace):
    venv.create(".venv", symlinks=True)
    next(Path(".venv").glob("lib/*/site-packages")).joinpath("mine.py").write_text("print(42)")
    assert output_of("python -m mine", ".venv", workspace) == "42"


@pytest.mark.parametrize(("name", "words"), [("~", "would show all"), ("absent-tool", "neither")])
def test_what_is_no_toolchain_is_refused(name, words, home):
    with pytest.raises(InputError, match=words):
        with_toolchains(SandboxSpec(), [name], mounted=True)


def test_mavens_own_settings_are_not_shown(tmp_path):
    for name in ("bin/mvn", "conf/settings.xml", "conf/logging/simple.properties"):
        (tmp_path / "maven" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "maven" / name).touch()
    spec = with_toolchains(SandboxSpec(), [str(tmp_path / "maven")], mounted=True)
    shown = [each.source.removeprefix(f"{tmp_path}/maven/") for each in spec.mounts]
    assert shown == ["bin", "conf/logging"]
