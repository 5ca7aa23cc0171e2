import hashlib
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ksi.errors import InputError, WorkspaceError
from ksi.sandbox import files
from ksi.sandbox.files import (
    EXECUTABLE,
    LINK,
    Entry,
    apply,
    diff,
    materialise,
    snapshot,
    temporary_workspace,
    tree_of,
)


class MemoryBlobs(dict):
    def put(self, data):
        digest = hashlib.sha256(data).hexdigest()
        self[digest] = data
        return digest


@pytest.fixture
def blobs():
    return MemoryBlobs()


@pytest.fixture
def repo(workspace):
    return workspace / "repo"


def test_a_solution_of_200_files_with_binaries_modes_and_deletions_is_rebuilt(
    repo, tmp_path, blobs
):
    start = tree_of({"old.txt": "old", "run.sh": "true"}, blobs)
    materialise(start, repo, blobs)
    (repo / "old.txt").unlink()
    (repo / "run.sh").chmod(0o755)
    (repo / "link").symlink_to("run.sh")
    for number in range(200):
        (repo / f"{number}.bin").write_bytes(bytes([0, number]))
    end = snapshot(repo, blobs)
    materialise(apply(start, diff(start, end)), tmp_path / "copy", blobs)
    assert snapshot(tmp_path / "copy", blobs) == end
    assert (len(end), end["run.sh"].mode, end["link"].mode) == (202, EXECUTABLE, LINK)


def test_special_files_git_and_caches_are_left_out(repo, blobs):
    names = [".git/config", "sub/.git", "sub/__pycache__/a.pyc", ".gitignore"]
    materialise(tree_of(dict.fromkeys(names, ""), blobs), repo, blobs)
    os.mkfifo(repo / "pipe")
    assert list(snapshot(repo, blobs)) == [".gitignore"]


def test_links_that_escape_are_left_out_also_through_chains(repo, blobs):
    inside = {"here": ".", "dangling": "gone"}
    escaping = {"root": "/", "up": "..", "sly": "here/..", "via": "up/repo", "loop": "loop"}
    for name, target in (inside | escaping).items():
        (repo / name).symlink_to(target)
    assert snapshot(repo, blobs).keys() == inside.keys()


def test_a_removed_or_replaced_folder_is_empty(repo, tmp_path, blobs):
    (tmp_path / "secret").touch()
    repo.rmdir()
    assert snapshot(repo, blobs) == {}
    repo.symlink_to(tmp_path)
    assert snapshot(repo, blobs) == {}
    repo.unlink()
    os.mkfifo(repo)
    assert snapshot(repo, blobs) == {}


def test_locked_files_are_read_and_removed(blobs):
    tree = tree_of({"a/b/c": "text"}, blobs)
    with temporary_workspace() as workspace:
        materialise(tree, workspace / "repo", blobs)
        for path in ("repo/a/b/c", "repo/a/b", "repo/a", "repo", "."):
            (workspace / path).chmod(0)
        assert snapshot(workspace / "repo", blobs) == tree
    assert not workspace.parent.exists()


def test_runaway_nesting_is_left_out_and_removed(blobs, monkeypatch, tmp_path, caplog):
    with temporary_workspace() as workspace:
        (workspace / "repo/kept").touch()
        monkeypatch.chdir(workspace / "repo")
        for _ in range(1500):
            os.mkdir("deep")  # noqa: PTH102
            os.chdir("deep")
        os.chdir(tmp_path)
        assert list(snapshot(workspace / "repo", blobs)) == ["kept"]
    assert "nested" in caplog.text
    assert not workspace.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the file system may insist on UTF-8")
def test_a_name_that_is_not_utf8_survives(repo, tmp_path, blobs):
    name = os.fsdecode(b"caf\xe9")
    (repo / name).write_text("text")
    materialise(snapshot(repo, blobs), tmp_path / "copy", blobs)
    assert (tmp_path / "copy" / name).read_text() == "text"


@pytest.mark.parametrize(
    ("count", "size", "cause"),
    [(1, 2**40, "'0' is larger"), (9, files.MAX_FILE_BYTES, "together"), (21, 0, "more than 20")],
)
def test_limits_are_enforced_before_anything_is_read(repo, blobs, monkeypatch, count, size, cause):
    monkeypatch.setattr(files, "MAX_FILES", 20)
    for number in range(count):
        with (repo / str(number)).open("wb") as file:
            file.truncate(size)
    with pytest.raises(WorkspaceError, match=cause):
        snapshot(repo, blobs)
    assert not blobs


@pytest.mark.parametrize(
    "paths", [["/a"], ["a/../../b"], [""], ["."], ["a\0"], ["\ud800"], ["a", "a/b"], ["a", "./a"]]
)
def test_unusable_paths_are_bad_input(blobs, paths):
    with pytest.raises(InputError):
        tree_of(dict.fromkeys(paths, ""), blobs)


def test_materialising_never_writes_through_a_link(repo, tmp_path, blobs):
    (tmp_path / "victim").write_text("safe")
    (repo / "folder").symlink_to(tmp_path)
    (repo / "victim").symlink_to(tmp_path / "victim")
    tree = tree_of({"folder/victim": "new", "victim": "new"}, blobs)
    materialise(tree | {"out": Entry(LINK, blobs.put(b"../.."))}, repo, blobs)
    assert (tmp_path / "victim").read_text() == "safe"
    assert snapshot(repo, blobs) == tree
    assert not (repo / "out").is_symlink()
    with pytest.raises(InputError):
        materialise({"../victim": tree["victim"]}, repo, blobs)


paths = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)
entries = st.builds(Entry, st.just(files.REGULAR), st.sampled_from("xy"))
trees = st.dictionaries(paths, entries).map(
    lambda tree: {
        path: entry
        for path, entry in tree.items()
        if not any(other.startswith(f"{path}/") for other in tree)
    }
)


@given(trees, trees)
def test_applying_a_diff_gives_the_later_tree(before, after):
    assert apply(before, diff(before, after)) == after


@given(trees, trees)
def test_a_file_and_a_folder_never_share_a_name(tree, change):
    result = apply(tree, change)
    assert change.items() <= result.items()
    assert not any(one.startswith(f"{other}/") for one in result for other in result)
