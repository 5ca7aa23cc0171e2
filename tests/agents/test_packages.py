"""Installing an agent into the cache, and finding one under --agent-path."""

import sys
from pathlib import Path

import pytest

from ksi.errors import InputError
from ksi.runtime.agents import PipPackage
from ksi.runtime.agents.built_in import Codex

VENDOR = "@openai/codex-linux-x64/vendor/musl"


class Local(PipPackage):
    """Its installer is a shell command, which fails for version 9.9."""

    def install_command(self, version, folder):
        fail = "[ $0 != 9.9 ] || { echo No such version; exit 1; }"
        return ["sh", "-c", f"echo $0 >> {Path.cwd()}/installed; mkdir tool; {fail}", version]


@pytest.fixture(autouse=True)
def own_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def test_each_version_is_installed_once_and_a_failed_one_leaves_nothing():
    package = Local("tool", "1.0", "tool")
    assert package.get() == package.get("v1.0") != package.get("2.0")
    with pytest.raises(InputError, match="No such version"):
        package.get("9.9")
    assert Path("installed").read_text().split() == ["1.0", "2.0", "9.9"]
    assert len([path for path in Path("cache/ksi/agents/tool").iterdir() if path.is_dir()]) == 2


@pytest.mark.parametrize("version", ["latest", "../1.0", "1.0 --foo", "^1.0", "file:x"])
def test_only_an_exact_version_is_taken(version):
    with pytest.raises(InputError, match="exact version"):
        Local("tool", "1.0", "tool").get(version)


@pytest.mark.parametrize("beside", ["node_modules", "node_modules/@openai/codex/node_modules"])
@pytest.mark.parametrize("given", ["launcher", "node_modules/@openai/codex", "program"])
def test_npms_launcher_leads_to_the_native_program_and_its_folder_alone(beside, given):
    program, script = Path(beside, VENDOR, "bin/codex"), Path("node_modules/@openai/codex/bin/c.js")
    for path, content in ((program, b"\x7fELF"), (script, b"#!/usr/bin/env node")):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    Path("launcher").symlink_to(script)
    Path("program").symlink_to(program)
    found = Codex.package.get(path=given)
    assert (found.path, found.folder) == (program.resolve(), Path(beside, VENDOR).resolve())


@pytest.mark.parametrize("given", ["venv", "venv/bin/tool"])
def test_a_virtual_environment_leads_to_its_packages(given):
    packages = Path("venv/lib/python{}.{}/site-packages".format(*sys.version_info))
    (packages / "tool").mkdir(parents=True)
    Path("venv/bin").mkdir()
    Path("venv/bin/tool").touch()
    assert Local("tool", "1.0", "tool").get(path=given).folder == packages.resolve()
