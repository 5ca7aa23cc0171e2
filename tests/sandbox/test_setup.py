"""A task's `setup`, on every back end."""

import logging
import subprocess
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from support.sandboxes import ENGINES, needs_bubblewrap, options_for

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.sandbox.backends import sandbox_factory
from ksi.sandbox.base import Mount, SandboxSpec
from ksi.workspace.forks import fork
from ksi.workspace.trees import BlobsInMemory, edited_paths, tree_of

INSTALL = (
    "mkdir -p ~/.local/bin deps && cp wanted.txt ~/.local/bin/tool && cp wanted.txt deps/lib "
    "&& ln -s lib deps/link && tail -n +2 /proc/net/route >deps/routes"
)


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache/ksi/setup"


def new_factory(backend):
    return sandbox_factory(GenerationConfig(**options_for(backend)))


def test_it_runs_once_with_the_network_and_each_sandbox_gets_a_pristine_copy(
    backend, workspace, cache, caplog, request, tmp_path
):
    def remove_image():
        images = [f"localhost/ksi-setup:{each.stem}" for each in cache.glob("*.lock")]
        subprocess.run([backend, "rmi", *images], capture_output=True, check=False)

    if backend in ENGINES:
        request.addfinalizer(remove_image)
    spec = SandboxSpec(setup=f"{INSTALL} # {tmp_path}", setup_files={"wanted.txt": "v1 "})
    for _ in range(2):
        with new_factory(backend)(workspace, spec) as sandbox:
            look = "cat ~/.local/bin/tool deps/link; test -s deps/routes && echo was online"
            assert sandbox.run(look, timeout_sec=60).output == "v1 v1 was online"
            if backend != "local":
                assert not sandbox.run("tail -n +2 /proc/net/route", timeout_sec=60).output
            sandbox.run("echo spoilt | tee ~/.local/bin/tool deps/lib deps/own", timeout_sec=60)
        assert [path.name for path in (workspace / "repo").rglob("*")] == ["deps", "own"]
    assert caplog.text.count("running the setup") == 1


def test_runs_that_start_together_share_it_and_other_files_need_another(caplog):
    spec = SandboxSpec(setup="true", setup_files={"a": "1"})
    with ThreadPoolExecutor() as pool:
        [*pool.map(lambda _: new_factory("local").check(spec), range(4))]
    assert caplog.text.count("running the setup") == 1
    new_factory("local").check(replace(spec, setup_files={"a": "2"}))
    assert caplog.text.count("running the setup") == 2


def test_a_failure_is_reported_and_not_kept(tmp_path):
    factory, spec = new_factory("local"), SandboxSpec(setup=f"cat {tmp_path}/wanted")
    with pytest.raises(InputError, match=r"(?s)exit code 1.*No such file"):
        factory.check(spec)
    (tmp_path / "wanted").touch()
    factory.check(spec)


def test_a_link_left_by_the_agent_leads_nothing_out_of_the_workspace(workspace, tmp_path):
    (tmp_path / "lib").write_text("host")
    spec = SandboxSpec(setup="mkdir deps && echo new >deps/lib")
    for _ in range(2):
        with new_factory("local")(workspace, spec) as sandbox:
            sandbox.run(f"rm -r deps && ln -s {tmp_path} deps", timeout_sec=60)
    assert (tmp_path / "lib").read_text() == "host"


@pytest.mark.parametrize("backend", [pytest.param("bubblewrap", marks=needs_bubblewrap), "local"])
def test_its_edits_folders_and_paths_hold_in_each_sandbox_and_are_no_part_of_the_change(backend):
    files, blobs = {"a": "raw", "b": "raw", "gone": ""}, BlobsInMemory()
    setup = "echo set | tee a b made; rm gone; mkdir build; echo $PWD/b >~/editable.pth"
    start, spec = tree_of(files, blobs), SandboxSpec(setup=setup, setup_files=files)
    look = "cat a $(cat ~/editable.pth); ls"
    with fork(start, blobs) as attempt:
        with new_factory(backend)(attempt.path, spec) as sandbox:
            sandbox.run("echo agent | tee -a b made", timeout_sec=60)
        change, dropped = attempt.changes()
    assert (edited_paths(start, change), list(dropped)) == (["b"], ["made"])
    with fork(start, blobs, change) as grading, new_factory(backend)(grading.path, spec) as sandbox:
        seen = sandbox.run(look, timeout_sec=60).output.split()
    assert seen == ["set", "set", "agent", "a", "b", "build", "made"]


@needs_bubblewrap
def test_it_runs_again_when_a_mount_has_changed(workspace, tmp_path):
    (tmp_path / "data").mkdir()
    spec = SandboxSpec(setup="cp /data/a .", mounts=(Mount(str(tmp_path / "data"), "/data"),))
    for content in ("one", "two"):
        (tmp_path / "data/a").write_text(content)
        with new_factory("bubblewrap")(workspace, spec) as sandbox:
            assert sandbox.run("cat a", timeout_sec=60).output == content
