import json
from argparse import Namespace
from pathlib import Path

import pytest

from ksi.config.options import Option
from ksi.errors import InputError, PluginError
from ksi.models import TaskSpec
from ksi.report.compare.slices import slices_of
from ksi.tasks import registry
from ksi.tasks.loaders import load_tasks_for_source

TASK = {"task_id": "a", "prompt": "Do it."}


def load(*records):
    path = Path("suite/tasks.jsonl")
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(json.dumps, records)))
    return load_tasks_for_source(task_source="custom", tasks_path=path)


def test_tags_slice_the_tasks():
    tasks = load(TASK | {"tags": {"Kind": ["join", "date"]}}, TASK | {"task_id": "b"})
    slices = {"kind = (none)": {"b"}, "kind = date": {"a"}, "kind = join": {"a"}}
    assert slices_of(tasks, ["kind"]) == slices


def test_a_loosely_written_task_loads():
    (task,) = load(
        {
            " Task ID": 7,
            "PROMPT": "Do it.",
            "files": {"./src/Main.py": "x"},
            "workspace_dir": None,
            "answer-only": "true",
            "eval": {"Command": "true", "timeout_sec": None, "feedback": "None"},
        }
    )
    assert (task.id, task.prompt) == ("7", "Do it.")
    assert Path(task.metadata["repo_path"], "src/Main.py").read_text() == "x"
    assert task.metadata == {
        "task_source": "custom",
        "repo_path": task.metadata["repo_path"],
        "files": {"src/Main.py": "x"},
        "answer_only": True,
        "eval_command": "true",
        "eval_timeout_sec": 300,
        "eval_feedback": "none",
    }
    environment = registry.source_of(task).environment(task, None)
    assert environment.starting_files() == {"src/Main.py": "x"}


def test_workspace_dir_is_relative_to_the_task_file(tmp_path):
    (tmp_path / "suite/start").mkdir(parents=True)
    (task,) = load({**TASK, "workspace_dir": "start"})
    assert task.metadata["repo_path"] == str(tmp_path.resolve() / "suite/start")


def test_hidden_files_may_be_a_folder_that_no_task_shows():
    Path("suite/all/hidden").mkdir(parents=True)
    Path("suite/all/hidden/test.py").write_text("x")
    graded = {**TASK, "eval": {"command": "true", "hidden_files": "all/hidden"}}
    (task,) = load(graded)
    assert task.metadata["eval_hidden_files"] == {"test.py": "x"}
    with pytest.raises(InputError, match=r"line 2: .*holds the hidden_files of line 1"):
        load(graded, {**TASK, "task_id": "b", "workspace_dir": "all"})


def test_a_mount_must_not_hold_the_store():
    Path("suite/data").mkdir(parents=True)
    (task,) = load({**TASK, "mounts": ["data:/data"]})
    args = Namespace(knowledge_db_path="suite/data/store.sqlite")
    with pytest.raises(InputError, match="holds --knowledge-db-path"):
        registry.source_of(task).environment(task, args).check(None)


@pytest.mark.parametrize(
    ("setup", "sees_files"),
    [
        ("apt-get update && pip install -q numpy 'scipy>=1.1'", False),
        ("pip install -r requirements.txt", True),
        ("pip install .", True),
        ("pip install numpy && make", True),
    ],
)
def test_a_setup_sees_the_starting_files_unless_it_only_names_packages(setup, sees_files):
    (task,) = load({**TASK, "files": {"a": ""}, "setup": setup})
    spec = registry.source_of(task).environment(task, None).sandbox_spec()
    assert (spec.setup, bool(spec.setup_files)) == (setup, sees_files)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"promt": "x"}, "unknown key 'promt'; did you mean 'prompt'"),
        ({"eval": {"command": "x", "timeout": 1}}, "did you mean 'timeout_sec'"),
        ({"Prompt": "x"}, "are the same key"),
        ({"prompt": None}, "prompt: Field required"),
        ({"prompt": " "}, "prompt: must not be empty"),
        ({"task_id": True}, "must be text or a whole number"),
        ({"task_id": "first"}, "also on line 1"),
        ({"eval": "pytest"}, "eval: must be an object"),
        ({"eval": {"command": "x", "timeout_sec": 0}}, "greater than 0"),
        ({"eval": {"command": "x", "timeout_sec": True}}, "number of seconds"),
        ({"files": {"../x": ""}}, "must be relative"),
        ({"files": {"x": "", "./x": ""}}, "given twice"),
        ({"files": {"x": "", "x/y": ""}}, "both a file and a folder"),
        ({"files": {"x": ""}, "workspace_dir": "x"}, "not both"),
        ({"workspace_dir": "absent"}, "there is no folder"),
        ({"workspace_dir": "."}, "holds the task file itself"),
        ({"workspace_dir": ".."}, "holds the task file itself"),
        ({"mounts": [".:/data"]}, "holds the task file itself"),
        ({"mounts": ["absent:/data"]}, "there is no file or folder"),
        ({"mounts": ["/usr:/data:rw"]}, "always read-only"),
        ({"mounts": ["/usr:/a", "/usr:/a/"]}, "given twice"),
        ({"mounts": [{"source": "/usr", "target": "data"}]}, "must be an absolute path"),
        ({"mounts": ["/usr:/workspace/repo"]}, "outside /workspace"),
        ({"mounts": {"/usr": "/data"}}, "must be a list"),
        ({"image": "./Dockerfile"}, "a path goes in `dockerfile`"),
        ({"image": "a", "dockerfile": "b"}, "not both"),
        ({"dockerfile": "absent"}, "there is no file"),
        ({"network": "perhaps"}, "network: .*boolean"),
        ({"reference": {"a": 1}}, "or the name of a folder"),
        ({"reference": "."}, "without the task file"),
        ({"eval": {"command": "x", "hidden_files": {"../x": ""}}}, "must be relative"),
        ({"eval": {"command": "x", "protected": ["!x"]}}, "without '..' or '!'"),
    ],
)
def test_a_bad_task_is_refused_with_its_line(change, message):
    with pytest.raises(InputError, match=f"tasks.jsonl, line 2: .*{message}"):
        load({**TASK, "task_id": "first"}, {**TASK, **change})


@pytest.fixture
def load_plugin(monkeypatch):
    monkeypatch.setattr(registry.TASK_SOURCES, "by_name", {})

    def load_plugin(loader, tasks_path="tasks", options=None, **hooks):
        declared = (Option("level", 3), Option("size", 1))
        spec = registry.TaskSourceSpec("mine", loader=loader, options=declared, **hooks)
        registry.register_task_source(spec)
        return load_tasks_for_source(task_source="Mine", tasks_path=tasks_path, **options or {})

    return load_plugin


def test_a_loader_gets_the_options_that_it_takes(load_plugin):
    def loader(path, *, task_source, evals_path, arc_max_trials, level, size):
        return [TaskSpec(f"{path} {task_source} {evals_path} {arc_max_trials} {level} {size}")]

    (task,) = load_plugin(loader, None, {"size": 9, "other": 1}, needs_tasks_path=False)
    assert task.id == "None mine None 2 3 9"
    assert task.metadata == {"task_source": "mine"}


@pytest.mark.parametrize(
    ("loader", "kind", "message"),
    [
        (None, PluginError, "no loader"),
        (lambda path: None, PluginError, "must return a list"),
        (lambda path: [{"id": "a"}], PluginError, "in place of a TaskSpec"),
        (lambda path: [TaskSpec(1)], PluginError, "id is not text"),
        (lambda path: path.read_text(), PluginError, "FileNotFoundError"),
        (lambda path: [], InputError, "no tasks"),
        (lambda path: [TaskSpec("a")] * 2, InputError, "repeated task id: 'a'"),
    ],
)
def test_a_faulty_loader_is_named(load_plugin, loader, kind, message):
    with pytest.raises(kind, match=f"'mine'.*{message}"):
        load_plugin(loader)


def test_a_source_may_refuse_the_path(load_plugin):
    with pytest.raises(InputError, match="tasks is no good"):
        load_plugin(list, validate_tasks_path=lambda path, *, evals_path: f"{path} is no good")


def test_a_missing_path_names_the_flag():
    with pytest.raises(InputError, match="needs --tasks-path"):
        load_tasks_for_source(task_source="custom", tasks_path=None)
