import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ksi.errors import InputError, WorkspaceError
from ksi.workspace import scanning
from ksi.workspace.scanning import snapshot
from ksi.workspace.temporary import temporary_workspace
from ksi.workspace.trees import LINK, REGULAR, BlobsInMemory, Entry, apply, diff, files_of, tree_of
from ksi.workspace.writing import materialise, overlay


@pytest.fixture
def blobs():
    return BlobsInMemory()


@pytest.fixture
def repo(tmp_path):
    (tmp_path / "repo").mkdir()
    return tmp_path / "repo"


def test_special_files_git_and_caches_are_left_out(repo, blobs):
    names = [".git/config", "sub/.git", "sub/__pycache__/a.pyc", ".gitignore"]
    overlay(dict.fromkeys(names, ""), repo)
    os.mkfifo(repo / "pipe")
    dropped = {}
    assert list(snapshot(repo, blobs, dropped)) == [".gitignore", "sub"]
    assert sorted(dropped) == [".git", "pipe", "sub/.git", "sub/__pycache__"]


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
        assert snapshot(workspace / "repo", blobs)["a/b/c"].digest == tree["a/b/c"].digest
    assert not workspace.parent.exists()


def test_runaway_nesting_is_left_out_and_removed(blobs, monkeypatch, tmp_path):
    dropped = {}
    with temporary_workspace() as workspace:
        (workspace / "repo/kept").touch()
        monkeypatch.chdir(workspace / "repo")
        for _ in range(1500):
            os.mkdir("deep")  # noqa: PTH102
            os.chdir("deep")
        os.chdir(tmp_path)
        assert list(files_of(snapshot(workspace / "repo", blobs, dropped))) == ["kept"]
    assert list(dropped.values()) == [scanning.TOO_DEEP]
    assert not workspace.exists()


@pytest.mark.skipif(sys.platform != "linux", reason="the file system may insist on UTF-8")
def test_a_name_that_is_not_utf8_survives(repo, tmp_path, blobs):
    name = os.fsdecode(b"caf\xe9")
    (repo / name).write_text("text")
    materialise(snapshot(repo, blobs), tmp_path / "copy", blobs)
    assert (tmp_path / "copy" / name).read_text() == "text"


@pytest.mark.parametrize(
    ("count", "size", "cause"),
    [
        (1, 2**40, "'0' is larger"),
        (9, scanning.MAX_FILE_BYTES, "together"),
        (21, 0, "more than 20"),
    ],
)
def test_limits_are_enforced_before_anything_is_read(repo, monkeypatch, count, size, cause):
    monkeypatch.setattr(scanning, "MAX_FILES", 20)
    for number in range(count):
        with (repo / str(number)).open("wb") as file:
            file.truncate(size)
    with pytest.raises(WorkspaceError, match=cause):
        snapshot(repo, blobs=None)


@pytest.mark.parametrize(
    "paths", [["/a"], ["a/../../b"], [""], ["."], ["a\0"], ["\ud800"], ["a", "a/b"], ["a", "./a"]]
)
def test_unusable_paths_are_bad_input(blobs, paths):
    with pytest.raises(InputError):
        tree_of(dict.fromkeys(paths, ""), blobs)


def test_nothing_is_written_through_a_link_or_outside_the_folder(repo, tmp_path, blobs):
    (tmp_path / "victim").write_text("safe")
    (repo / "folder").symlink_to(tmp_path)
    (repo / "victim").symlink_to(tmp_path / "victim")
    overlay({"folder/victim": "new", "victim": "new"}, repo)
    (entry,) = tree_of({"victim": "new"}, blobs).values()
    with pytest.raises(WorkspaceError, match="not empty"):
        materialise({"victim": entry}, repo, blobs)
    for path in ("../victim", str(tmp_path / "victim")):
        with pytest.raises(InputError):
            materialise({path: entry}, tmp_path / "new", blobs)
    materialise({"out": Entry(LINK, blobs.put(b".."))}, tmp_path / "new", blobs)
    assert not (tmp_path / "new/out").is_symlink()
    assert (tmp_path / "victim").read_text() == "safe"


paths = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map("/".join)
entries = st.builds(Entry, st.just(REGULAR), st.sampled_from("xy"))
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
