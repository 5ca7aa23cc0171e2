"""Full disks, lost stores and killed runs."""

import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from support.checkouts import commit, git
from support.loop_rig import STORE, Runtime, run_loop, stored, tasks_named
from support.sandboxes import eventually, factory_for, needs_bubblewrap

import ksi
from ksi.errors import StoreError
from ksi.memory import database
from ksi.memory.store import Store, default_store_path
from ksi.workspace import temporary
from ksi.workspace.forks import fork
from ksi.workspace.temporary import temporary_workspace
from ksi.workspace.trees import BlobsInMemory

ONCE = {"num_generations": 1, "no_memory": True, "max_concurrent_tasks": 1}


def test_a_disk_that_was_full_only_for_a_while_still_voids_the_result(monkeypatch):
    looks = []
    with pytest.raises(StoreError, match="is full"), fork({}, BlobsInMemory()):
        with monkeypatch.context() as patch:
            patch.setattr(temporary, "_is_full", lambda: not looks.append(1))
            eventually(lambda: looks)
        temporary.require_room()


def test_a_store_that_is_removed_is_saved_again_and_the_run_stops_at_once():
    def remove_the_store(task, generation, memory):
        if task.id == "id-b":
            shutil.rmtree("state")
        return "an answer"

    tasks, settings = tasks_named(*"abcd"), {**ONCE, "knowledge_db_path": "state/store.sqlite"}
    first, second = Runtime(remove_the_store), Runtime()
    with pytest.raises(StoreError, match="saved again"):
        run_loop(tasks, runtime=first, **settings)
    assert len(run_loop(tasks, runtime=second, resume=True, **settings)) == 4
    assert [[task for _, task in it.seeds] for it in (first, second)] == [
        ["id-a", "id-b"],
        ["id-c", "id-d"],
    ]


def test_git_does_not_see_the_default_store():
    commit(".", {"a": ""})
    with Store(default_store_path("run")):
        assert git(".", "status", "--short") == ""


def test_reading_lessons_inside_a_run_keeps_sqlites_locks():
    def back_up(task, generation, memory):
        ksi.load_knowledge(STORE)
        # Without our locks, another process takes itself for the last user and removes the log.
        script = f"import sqlite3; c = sqlite3.connect('{STORE}'); c.execute('VACUUM INTO \"c\"')"
        subprocess.run([sys.executable, "-S", "-c", f"{script}; c.close()"], check=True)
        return str(Path(f"{STORE}-wal").exists())

    [trace] = run_loop(tasks_named("a"), runtime=Runtime(back_up), **ONCE)
    assert trace.model_output == "True"


def test_a_store_on_a_network_file_system_does_without_shared_memory(monkeypatch, tmp_path):
    Path("mounts").write_text(f"/dev/sda / ext4 rw 0 0\nhost:/x {tmp_path}/my\\040home nfs4 rw 0 0")
    monkeypatch.setattr(database, "MOUNTS", Path("mounts"))
    for path, mode in (("my home/store", "delete"), ("store", "wal")):
        run_loop(tasks_named("a"), knowledge_db_path=path, **ONCE)
        with stored(path) as experiment, closing(sqlite3.connect(path)) as connection:
            assert experiment.state == "finished"
            assert connection.execute("PRAGMA journal_mode").fetchone() == (mode,)


def test_a_later_run_removes_the_folders_of_dead_processes_only(tmp_path):
    script = "from ksi.workspace.temporary import *; print(make_temporary_folder(), flush=True)"
    command = [sys.executable, "-c", f"{script}; input()"]

    def start():
        env = os.environ | {"TMPDIR": str(tmp_path)}
        process = subprocess.Popen(command, stdin=-1, stdout=-1, text=True, env=env)
        return process, Path(process.stdout.readline().strip())

    (killed, abandoned), (live, in_use) = start(), start()
    killed.kill()
    killed.communicate()
    assert abandoned.exists()
    start()[0].communicate("\n")
    assert list(tmp_path.iterdir()) == [in_use]
    live.communicate("\n")
    assert not in_use.exists()


@needs_bubblewrap
def test_what_a_command_writes_under_bubblewrap_goes_to_the_disk():
    with temporary_workspace() as workspace, factory_for("bubblewrap")(workspace) as sandbox:
        places = ". /tmp /var/tmp /dev/shm ~ /"
        devices = sandbox.run(f"stat -c %d {places}; touch /dev/x", timeout_sec=60)
    assert len(set(devices.stdout.split())) == 1
    assert "Read-only" in devices.stderr
