"""What only Docker and Podman promise."""

import logging
import os
import secrets
import subprocess
from pathlib import Path

import pytest
from support.sandboxes import CONTAINER_BACKENDS, TEST_IMAGE, factory_for, options_for

from ksi.config.settings import GenerationConfig
from ksi.errors import SandboxError, SandboxUnavailable
from ksi.sandbox import containers
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import SandboxSpec
from ksi.sandbox.engines import Engine, Images


@pytest.fixture(params=CONTAINER_BACKENDS)
def backend(request):
    return request.param


def run(sandbox, command):
    return sandbox.run(command, timeout_sec=60)


def owners(folder):
    return {path.lstat().st_uid for path in [folder, *folder.rglob("*")]}


def test_memory_processes_and_processors_are_limited(backend, workspace):
    if unenforced := Engine(backend).unenforced_limits():
        pytest.skip(f"{backend} cannot limit {unenforced} here")
    limits = {"container_memory_mb": 64, "container_pids": 32, "container_cpus": 0.9}
    forks = "import os, time\nfor _ in range(64): os.fork() or (time.sleep(9), os._exit(0))"
    with sandbox_factory(GenerationConfig(**options_for(backend), **limits))(workspace) as sandbox:
        assert run(sandbox, "python -c 'b\"x\" * 200_000_000'").exit_code == 137
        quota = run(sandbox, "cd /sys/fs/cgroup; cat cpu.max cpu/cpu.cfs_quota_us").stdout
        assert quota.split()[0] == "90000"
        assert "BlockingIOError" in run(sandbox, f"python -c '{forks}'").stderr


def test_any_user_can_work_and_the_files_come_back_to_the_host_user(backend, workspace):
    with factory_for(backend)(workspace, SandboxSpec(user="nobody")) as sandbox:
        assert run(sandbox, "id -un && mkdir -m 700 mine && touch mine/a").output == "nobody"
        with sandbox.as_user(None) as root:
            assert run(root, "id -un && mkdir -m 700 roots && touch roots/b").output == "root"
        assert run(sandbox, "ls").stdout.split() == ["mine", "roots"]
    assert owners(workspace) == {os.getuid()}
    assert (workspace / "repo/roots/b").exists()


def test_the_network_is_given_on_request_but_no_proxy_password(backend, workspace, monkeypatch):
    monkeypatch.setenv("ftp_proxy", "http://me:host-secret@127.0.0.1:9")
    with factory_for(backend)(workspace, SandboxSpec(network=True)) as sandbox:
        assert run(sandbox, "tail -n +2 /proc/net/route").stdout
        assert "host-secret" not in run(sandbox, "env; cat /proc/1/environ").stdout


def test_a_busybox_image_is_built_once_for_each_content(backend, workspace, tmp_path, caplog):
    """Its own /workspace stays in sight, and its entry point is not run."""
    caplog.set_level(logging.INFO)
    mark = secrets.token_hex(8)
    (tmp_path / "note").write_text(mark)
    (tmp_path / "Dockerfile").write_text(
        f"FROM {TEST_IMAGE}\nCOPY note /workspace/note\n"
        "RUN mkdir /bb && busybox --install -s /bb && ln -sf /bin/busybox /bin/sh\n"
        'ENV PATH=/bb\nWORKDIR /workspace\nENTRYPOINT ["false"]\n'
    )
    spec = SandboxSpec(
        dockerfile=str(tmp_path / "Dockerfile"), use_image_workdir=True, workspace_target="/ksi"
    )
    try:
        for _ in range(2):
            with sandbox_factory(GenerationConfig(sandbox=backend))(workspace, spec) as sandbox:
                assert run(sandbox, "cat note; ls /ksi; command -v bash").stdout == f"{mark}repo\n"
                assert sandbox.run("sleep 300", timeout_sec=0.1).timed_out
        assert caplog.text.count("building the image") == 1
        (tmp_path / "note").unlink()
        with pytest.raises(SandboxError, match="build` failed"):
            sandbox_factory(GenerationConfig(sandbox=backend))(workspace, spec)
    finally:
        built = [each.args[0] for each in caplog.records if "building" in each.message]
        subprocess.run([backend, "rmi", *built], capture_output=True, check=False)


def test_a_missing_image_is_named_and_the_tests_pull_nothing(backend):
    causes = {"localhost/absent": "holds no image localhost/absent", "a.invalid/b": "never pull"}
    for image, cause in causes.items():
        factory = sandbox_factory(GenerationConfig(sandbox=backend, container_image=image))
        with pytest.raises(SandboxUnavailable, match=cause):
            factory.check(SandboxSpec())


def test_a_temporary_folder_that_the_engine_cannot_share_fails_the_probe(monkeypatch, tmp_path):
    """As with Colima, whose virtual machine has an empty folder in that place."""
    if not TEST_IMAGE:
        pytest.skip("needs containers")
    monkeypatch.setattr(containers, "_mounts_work", set())
    bind = containers._bind
    monkeypatch.setattr(containers, "_bind", lambda source, target: bind(tmp_path, target))
    with pytest.raises(SandboxUnavailable, match="set TMPDIR"):
        sandbox_factory(GenerationConfig(**options_for("podman"))).check(SandboxSpec())


def test_mounts_are_quoted_only_where_they_must_be():
    assert containers._bind(Path("/a b"), "/c") == "--mount=type=bind,source=/a b,target=/c"
    assert containers._bind(Path("/a,b"), "/c") == '--mount=type=bind,"source=/a,b",target=/c'


def test_short_names_in_a_dockerfile_get_their_registry(tmp_path):
    class Recorder:
        def call(self, *words, **unused):
            if words[0] == "image":
                raise SandboxError("no such image")
            (file,) = (word for word in words if word.startswith("--file="))
            self.built = Path(file.removeprefix("--file=")).read_text()

    text = "FROM --platform=x {}golang:1 AS go\nFROM go\nFROM $BASE\nFROM quay.io/a\nFROM scratch\n"
    (tmp_path / "Dockerfile").write_text(text.format(""))
    engine = Recorder()
    Images(engine, None).of(SandboxSpec(dockerfile=str(tmp_path / "Dockerfile")))
    assert engine.built == text.format("docker.io/")
