"""What a grader sees is what the agent left, and no attempt sees another's."""

import json
import os
import random
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import pytest
from support.checkouts import commit
from support.sandboxes import eventually

from ksi.workspace import forks
from ksi.workspace.forks import fork
from ksi.workspace.starting import starting_tree
from ksi.workspace.trees import BlobsInMemory, Origin, change_from, edited_paths, files_of, tree_of
from ksi.workspace.writing import overlay

FILES = {f"{folder}{name}": folder + name for folder in ("", "d/", "e/", "d/e/") for name in "abc"}
MEGABYTE = bytes(2**20)


@pytest.fixture
def blobs():
    yield BlobsInMemory()
    forks.remove_idle_templates()


def entries_in(folder):
    return sorted(it for it in folder.rglob("*") if ".git" not in it.relative_to(folder).parts)


def picture(folder):
    """Each entry's mode and content, and its rank by modification time."""
    paths = entries_in(folder)
    times = sorted({path.lstat().st_mtime_ns for path in paths})

    def content(path):
        return path.readlink() if path.is_symlink() else path.is_file() and path.read_bytes()

    return {
        str(path.relative_to(folder)): (
            oct(path.lstat().st_mode),
            content(path),
            times.index(path.lstat().st_mtime_ns),
        )
        for path in paths
    }


def remove(path):
    shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(missing_ok=True)


def change_at_random(repo, rng):
    real = [path for path in entries_in(repo) if not path.is_symlink()]
    folders = [repo, *(path for path in real if path.is_dir())]
    old, new = rng.choice(real or [repo / "a"]), rng.choice(folders) / rng.choice("abcdef")
    action = rng.choice(["write", "mkdir", "link", "remove", "chmod", "rename", "touch", "forge"])
    if action in ("write", "mkdir", "link"):
        remove(new)
        make = {"write": lambda: new.write_bytes(rng.randbytes(3)), "mkdir": new.mkdir}
        make.get(action, lambda: new.symlink_to(f"{rng.choice('ad')}.target"))()
    elif not old.exists():
        return
    elif action == "remove":
        remove(old)
    elif action == "chmod":
        old.chmod(rng.choice([0o700, 0o775] if old.is_dir() else [0o600, 0o755, 0o666]))
    elif action == "rename" and not (new.is_relative_to(old) or old.is_relative_to(new)):
        remove(new)
        old.rename(new)
    elif action == "touch":
        os.utime(old, (0, rng.choice([1e9, 1.7e9, 4e9])))
    elif action == "forge" and old.is_file():
        before = old.stat()
        old.write_bytes(rng.randbytes(before.st_size))
        os.utime(old, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize("kind", ["inline files", "a checkout"])
def test_the_grader_gets_the_agents_tree_and_the_next_attempt_gets_the_first(kind, blobs):
    if kind == "a checkout":
        commit("project", FILES)
    origin = Origin(Path("project")) if kind == "a checkout" else None
    start = starting_tree(origin, {} if origin else FILES, blobs)
    pictures = []
    for seed in range(25):
        rng = random.Random(seed)
        with fork(start, blobs) as attempt:
            pictures.append(picture(attempt.repo))
            assert attempt.changes() == ({}, {})
            for _ in range(rng.randint(1, 12)):
                change_at_random(attempt.repo, rng)
            left, (change, dropped) = picture(attempt.repo), attempt.changes()
        with fork(start, blobs, change_from(json.loads(json.dumps(change)))) as grading:
            assert (picture(grading.repo), dropped) == (left, {}), f"seed {seed}"
    assert all(each == pictures[0] for each in pictures)


@pytest.mark.parametrize("killed", [True, False])
def test_a_process_of_an_earlier_attempt_reaches_no_later_fork(killed, blobs):
    commit("project", FILES)
    start = starting_tree(Origin(Path("project")), {}, blobs)
    spoil = "exec 3>>d/a; while :; do echo x >&3; echo x >>b; sleep 0.01; done"
    with fork(start, blobs) as attempt:
        first = picture(attempt.repo)
        process = subprocess.Popen(["sh", "-c", spoil], cwd=attempt.repo, stderr=subprocess.DEVNULL)
        eventually(lambda: "x" in (attempt.repo / "b").read_text())
        if killed:
            process.kill()
            process.wait()
        left, change = picture(attempt.repo), attempt.changes().change
    try:
        with fork(start, blobs, change) as grading, fork(start, blobs) as later:
            assert edited_paths(start, change) == ["b", "d/a"]
            assert not killed or picture(grading.repo) == left
            assert grading.changes().change == {}
            assert picture(later.repo) == first
    finally:
        process.kill()
        process.wait()


def test_only_what_changed_is_read_even_if_size_and_time_were_kept(blobs, monkeypatch):
    start = tree_of({f"f{number}": "same size" for number in range(3000)}, blobs)
    with fork(start, blobs) as attempt:
        before = (attempt.repo / "f0").stat()
        (attempt.repo / "f0").write_text("SAME SIZE")
        os.utime(attempt.repo / "f0", ns=(before.st_atime_ns, before.st_mtime_ns))
        read = []
        monkeypatch.setattr("ksi.workspace.forks.digest_of", lambda data: read.append(data))
        assert b"SAME SIZE" in (attempt.changes() and read)
        assert len(read) < len(start)


def test_what_is_restored_is_newer_than_anything_of_the_agents(blobs):
    start = tree_of({"test.c": "checks"}, blobs)
    with fork(start, blobs) as attempt:
        overlay({"test.c": "gutted", "test": "built"}, attempt.repo)
        os.utime(attempt.repo / "test", (4e9, 4e9))
        change = attempt.changes().change
    with fork(start, blobs, change, undone=["test.c"]) as grading:
        overlay({"hidden.c": ""}, grading.repo)
        by_time = sorted(grading.repo.iterdir(), key=lambda path: path.stat().st_mtime_ns)
        assert [path.name for path in by_time] == ["test", "test.c", "hidden.c"]
        assert by_time[1].read_text() == "checks"


def test_in_a_change_stored_without_times_an_edited_source_is_newest(blobs):
    start = tree_of({"calc.c": "old"}, blobs)
    with fork(start, blobs, tree_of({"calc.c": "new", "calc.o": ""}, blobs)) as grading:
        assert (grading.repo / "calc.c").stat().st_mtime > (grading.repo / "calc.o").stat().st_mtime


def test_what_cannot_be_kept_is_named_and_no_folder_stays_locked(blobs):
    with fork(tree_of({"tests/a.py": ""}, blobs), blobs) as attempt:
        overlay({".git/HEAD": "", "venv/bin/activate": ""}, attempt.repo)
        (attempt.repo / "venv/bin/python").symlink_to("/usr/bin/python3")
        (attempt.repo / "tests").chmod(0)
        os.mkfifo(attempt.repo / "pipe")
        change, dropped = attempt.changes()
    assert sorted(dropped) == [".git", "pipe", "venv/bin/python"]
    assert "/usr/bin/python3" in dropped["venv/bin/python"]
    assert stat.S_IMODE(change["tests"].mode) == 0o500


@pytest.mark.parametrize(
    ("output", "named"),
    [
        ({"target/debug/app": MEGABYTE * 5}, "target/debug"),
        ({f"target/deps/{n}.o": MEGABYTE[:200_000] for n in range(30)}, "target/deps"),
        ({"sub/core.dump": MEGABYTE * 5}, "sub/core.dump"),
    ],
)
def test_large_ignored_output_is_dropped_and_small_output_is_kept(blobs, output, named):
    start = tree_of({".gitignore": "/target/\n*.cfg\n[\n!\n", "sub/.gitignore": "*.dump"}, blobs)
    small = {"target/result.txt": "42", "app.cfg": "", "data.bin": MEGABYTE * 5}
    with fork(start, blobs) as attempt:
        overlay(output | small, attempt.repo)
        change, dropped = attempt.changes()
    assert (files_of(change).keys(), list(dropped)) == (small.keys(), [named])


def test_temporary_disk_does_not_grow_with_the_number_of_tasks(blobs, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    for number in range(3 * forks.MAX_IDLE_TEMPLATES):
        with fork(tree_of({f"f{each}": str(number) for each in range(101)}, blobs), blobs):
            pass
    assert len(list(tmp_path.iterdir())) == forks.MAX_IDLE_TEMPLATES
    forks.remove_idle_templates()
    assert not list(tmp_path.iterdir())
