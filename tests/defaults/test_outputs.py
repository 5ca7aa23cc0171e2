import json
import os
import shutil
import stat
from pathlib import Path

import pytest
from support.loop_rig import STORE, Evaluator, Runtime, run_loop, tasks_named
from support.report_rig import ksi_on, run_story

import ksi
from ksi.errors import InputError


@pytest.fixture(scope="module")
def story(tmp_path_factory):
    path = tmp_path_factory.mktemp("story") / STORE
    run_story(knowledge_db_path=path)
    return path


@pytest.fixture
def export(story):
    shutil.copy(story, STORE)
    return lambda *flags: ksi_on(STORE, "export", *flags)


def files_here():
    found = (each for each in Path().rglob("*") if each.is_file())
    return {str(each): each.read_bytes() for each in found if STORE not in each.name}


@pytest.mark.parametrize(
    ("flag", "target", "touched"),
    [
        ("--solutions", "out", "out/link-1/files/notes.txt"),
        ("--solutions", "out", "out/link-1/files/mine.txt"),
        ("--solutions", "out", "out/solutions.json"),
        ("--skill", "lore", "lore/SKILL.md"),
        ("--agents-md", "AGENTS.md", "AGENTS.md"),
    ],
)
def test_a_second_export_stops_at_the_users_work(export, capsys, flag, target, touched):
    assert export(flag, target) == export(flag, target) == 0
    first, path = files_here(), Path(touched)
    old = first.get(touched, b"")
    path.write_bytes(old.replace(b"linker", b"loader") if b"linker" in old else old + b"mine")
    edited = files_here()

    assert export(flag, target) == 2
    assert touched in capsys.readouterr().err
    assert files_here() == edited
    assert export(flag, target, "--force") == 0
    assert files_here() == edited | first


def test_a_folder_loses_only_the_stale_files_that_ksi_wrote(export):
    assert export("--solutions", "out") == 0
    Path("out/notes.md").write_text("mine")
    Path("outside").write_text("mine")
    manifest = json.loads(Path("out/.ksi-export.json").read_text())
    manifest["files"]["../outside"] = "0"
    Path("out/.ksi-export.json").write_text(json.dumps(manifest))
    run_loop(tasks_named("a"), no_memory=True, num_generations=1)

    assert export("--solutions", "out", "--force") == 0
    names = {each.name for each in Path("out").iterdir()}
    assert names == {".ksi-export.json", "id-a", "notes.md", "solutions.json"}
    assert Path("outside").exists()


def test_a_solution_with_a_database_and_a_read_only_file_can_be_exported_twice():
    class Writing:
        def run_task(self, *, workspace, **kwargs):
            path = Path(workspace, "repo", "data.db")
            path.write_bytes(b"SQLite format 3\0")
            path.chmod(0o444)
            return ""

    run_loop(tasks_named("a"), runtime=Writing(), no_memory=True, num_generations=1)
    assert [ksi_on(STORE, "export", "--solutions", "out") for _ in range(2)] == [0, 0]
    assert Path("out/id-a/files/data.db").exists()


@pytest.mark.parametrize("flag", ["--bundle", "--csv", "--agents-md", "-o"])
def test_no_output_replaces_an_input_a_store_or_a_read_only_file(story, capsys, flag):
    Path("ids.txt").write_text("id-a\n")
    run_loop(tasks_named("a"), task_ids_file="ids.txt", num_generations=1)
    shutil.copy(story, "other")
    Path("locked").write_text("mine")
    Path("locked").chmod(0o444)
    Path("link").symlink_to("ids.txt")
    before = files_here()

    for target in ("ids.txt", "link", "other", "other-wal", "locked"):
        assert ksi_on(STORE, "report" if flag == "-o" else "export", flag, target, "--force") == 2
        assert target in capsys.readouterr().err
    assert files_here() == before


@pytest.mark.parametrize("flag", ["--bundle", "--csv"])
def test_another_file_of_the_users_is_replaced_only_by_force(export, flag):
    Path("mine").write_text("a,b\n")
    assert export(flag, "mine") == 2
    assert export(flag, "mine", "--force") == export(flag, "mine") == 0


@pytest.mark.parametrize("target", ["ksi.toml", "project/package.json", "expected.json"])
def test_results_replace_neither_the_config_nor_a_tasks_file(target):
    Path("project").mkdir()
    Path(target).write_text("{}")
    files = {"repo_path": str(Path("project").absolute()), "hidden": {"expected.json": "{}"}}
    task = ksi.TaskSpec("a", prompt="p", metadata=files)
    with pytest.raises(InputError, match="would overwrite"):
        run_loop([task], output_json=target)


def test_a_comparisons_results_replace_only_results(capsys):
    Path("tasks.json").write_text('[{"task_id": "a", "prompt": "p"}]')
    for name in "ab":
        run_loop(tasks_named("a"), experiment_name=name, tasks_path="tasks.json", no_memory=True)

    assert ksi_on(STORE, "compare", "a", "b", "--output-json", "out") == 0
    assert ksi_on(STORE, "compare", "a", "b", "--output-json", "out") == 0
    assert ksi_on(STORE, "compare", "a", "b", "--output-json", "tasks.json") == 2
    assert (
        ksi_on(STORE, "compare", "--tasks-path", "tasks.json", "--output-json", "tasks.json") == 2
    )
    assert capsys.readouterr().err.count("would overwrite what --tasks-path names") == 2


def test_stores_and_results_are_their_owners_alone():
    class Looking:
        def on_task_trace(self, trace):
            modes.update({e.name: stat.S_IMODE(e.stat().st_mode) for e in Path().iterdir()})

    modes, umask = {}, os.umask(0o022)
    try:
        run_loop(tasks_named("a"), output_json="results.json", persistence=Looking())
    finally:
        os.umask(umask)
    assert {modes[each] for each in (STORE, f"{STORE}-wal", "results.json")} == {0o600}


def test_a_python_run_keeps_its_store_and_can_be_resumed():
    runtime, config = Runtime(), {"no_memory": True, "experiment_name": "mine"}
    for more in ({"num_generations": 1}, {"num_generations": 2, "resume": True}):
        runtime.seeds.clear()
        given = {"runtime": runtime, "evaluator": Evaluator(), "working_dir": "there"}
        ksi.run(ksi.GenerationConfig(**config, **more), tasks_named("a"), **given)

    assert list(runtime.seeds) == [(2, "id-a")]
    assert Path("there/runtime_state/knowledge/mine/mine_knowledge.sqlite").exists()
