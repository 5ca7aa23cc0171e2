import sys

import pytest

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, SandboxUnavailable
from ksi.sandbox import bubblewrap
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import Mount, SandboxSpec


def factory(name):
    return sandbox_factory(GenerationConfig(sandbox=name))


@pytest.mark.parametrize(("platform", "remedy"), [("linux", "apt install"), ("darwin", "Lima")])
def test_auto_says_how_to_get_isolation_and_never_runs_without(
    monkeypatch, tmp_path, platform, remedy
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "platform", platform)
    auto = factory("auto")
    with pytest.raises(SandboxUnavailable, match=remedy):
        auto.check(SandboxSpec())
    with pytest.raises(SandboxUnavailable, match="--sandbox local"):
        auto(tmp_path)


@pytest.mark.parametrize(("switch", "remedy"), [("1", "AppArmor"), ("0", "max_user_namespaces")])
def test_a_refused_bubblewrap_is_probed_once_and_explained(monkeypatch, tmp_path, switch, remedy):
    program, calls = tmp_path / "bwrap", tmp_path / "calls"
    program.write_text(f"#!/bin/sh\necho >>{calls}\necho 'uid map: denied' >&2\nexit 1\n")
    program.chmod(0o755)
    (tmp_path / "switch").write_text(switch)
    monkeypatch.setattr(bubblewrap, "_APPARMOR_SWITCH", tmp_path / "switch")
    monkeypatch.setattr(sys, "platform", "linux")
    monkeypatch.setenv("PATH", str(tmp_path))
    auto = factory("auto")
    assert not calls.exists()
    for _ in range(2):
        with pytest.raises(SandboxUnavailable, match=f"(?s)uid map: denied.*{remedy}"):
            auto.check(SandboxSpec())
    assert calls.read_text() == "\n"


def test_local_warns_once(caplog, workspace):
    local = factory("local")
    assert not caplog.records
    local.check(SandboxSpec())
    local(workspace).close()
    assert caplog.text.count("promises no isolation") == 1


def test_local_refuses_mounts(tmp_path):
    with pytest.raises(SandboxUnavailable, match="/data"):
        factory("local").check(SandboxSpec(mounts=(Mount(str(tmp_path), "/data"),)))


def test_a_missing_mount_is_bad_input(tmp_path):
    with pytest.raises(InputError, match="gone"):
        factory("auto").check(SandboxSpec(mounts=(Mount(str(tmp_path / "gone"), "/data"),)))


def test_an_unknown_name_lists_the_choices():
    with pytest.raises(InputError, match="bubblewrap"):
        factory("chroot")
