"""What every back end promises of files."""

import os

import pytest

from ksi.errors import SandboxFileError
from ksi.workspace.scanning import MAX_FILE_BYTES


@pytest.mark.parametrize("data", [b"", b"-n", bytes(range(256)) * 5000], ids=len)
def test_what_is_written_can_be_read(sandbox, repo, data):
    path = "-new/it's $(a) é\n.bin"
    sandbox.write(path, data)
    assert (repo / path).read_bytes() == data
    assert sandbox.read(f"{sandbox.workdir}/{path}", max_bytes=len(data)) == data


def test_a_file_fault_names_its_cause_and_spares_the_sandbox(sandbox):
    sandbox.run("mkfifo pipe; mkdir folder; printf 12345 >five", timeout_sec=30)
    causes = {"gone": "no such", "pipe": "regular", "folder": "regular", "five": "larger"}
    for path, cause in (causes | {"a\0b": "No file"}).items():
        with pytest.raises(SandboxFileError, match=cause):
            sandbox.read(path, max_bytes=4)
    for path in ("pipe", "folder", "five/below"):
        with pytest.raises(SandboxFileError, match=path):
            sandbox.write(path, b"x" * 200_000)
    assert sandbox.read("five", max_bytes=5) == b"12345"


def test_a_folder_of_200_files_goes_in_and_comes_out(sandbox, tmp_path):
    source, copy = tmp_path / "source", tmp_path / "copy"
    (source / "deep").mkdir(parents=True)
    contents = {f"deep/{number}": bytes([number]) * number for number in range(200)}
    for path, data in contents.items():
        (source / path).write_bytes(data)
    (source / "deep/1").chmod(0o755)
    (source / "link").symlink_to("deep/2")
    sandbox.copy_in(source, "new/place")
    sandbox.run("ln new/place/deep/3 new/place/hard", timeout_sec=30)
    sandbox.copy_out("new/place", copy)
    assert {path: (copy / path).read_bytes() for path in contents} == contents
    assert sorted(path.name for path in copy.iterdir()) == ["deep", "hard", "link"]
    assert (copy / "hard").read_bytes() == contents["deep/3"]
    assert os.access(copy / "deep/1", os.X_OK)
    assert (copy / "link").is_symlink()


def test_copying_out_leaves_behind_what_could_harm_the_host(sandbox, tmp_path):
    setup = "ln -s /etc out; ln -s .. up; mkfifo pipe; mkdir .git; touch .git/config kept"
    sandbox.run(setup, timeout_sec=30)
    sandbox.copy_out(".", tmp_path / "copy")
    assert [path.name for path in (tmp_path / "copy").iterdir()] == ["kept"]


def test_copying_a_huge_file_or_a_missing_folder_is_an_error(sandbox, tmp_path):
    sandbox.run(f'python -c \'open("huge", "w").truncate({MAX_FILE_BYTES + 1})\'', timeout_sec=30)
    with pytest.raises(SandboxFileError, match="too large"):
        sandbox.copy_out(".", tmp_path / "copy")
    with pytest.raises(SandboxFileError, match="gone"):
        sandbox.copy_out("gone", tmp_path / "copy")
    with pytest.raises(SandboxFileError, match="gone"):
        sandbox.copy_in(tmp_path / "gone", ".")
