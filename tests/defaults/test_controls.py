import json
import shutil
from pathlib import Path

import pytest
from support.loop_rig import STORE, Runtime, run_loop, stored, tasks_named
from support.report_rig import ksi_on, run_story

import ksi
from ksi.errors import InputError
from ksi.tasks.loaders import load_tasks_for_source


def custom_tasks(*records):
    Path("tasks.json").write_text(json.dumps(records))
    return load_tasks_for_source(task_source="custom", tasks_path="tasks.json")


def test_no_export_is_among_the_starting_files_under_any_name():
    class Looking:
        def run_task(self, *, workspace, **kwargs):
            repo = Path(workspace, "repo")
            found = (
                each for each in repo.rglob("*") if each.is_file() and ".git" not in each.parts
            )
            seen.update({str(each.relative_to(repo)): each.read_text() for each in found})
            return ""

    seen, mine = {}, {"docs/GEMINI.md": "Mine.\n", "skill/mine.py": "pass\n"}
    for name, text in mine.items():
        Path("repo", name).parent.mkdir(parents=True)
        Path("repo", name).write_text(text)
    run_story(output_json="repo/a")
    formats = {
        "bundle": "b",
        "csv": "c",
        "solutions": "d",
        "skill": "skill",
        "lessons": "lessons",
        "agents-md": "docs/GEMINI.md",
    }
    assert ksi_on(STORE, "export", *(f"--{k}=repo/{v}" for k, v in formats.items())) == 0
    assert ksi_on(STORE, "report", "-o", "repo/e") == 0
    Path("repo/lessons/by-hand.md").write_text("Bow first.")
    shutil.copy(STORE, "repo/f")
    shutil.copy("repo/skill/SKILL.md", "repo/g")

    tasks = custom_tasks({"task_id": "a", "prompt": "p", "workspace_dir": "repo"})
    run_loop(tasks, runtime=Looking(), no_memory=True, num_generations=1)
    assert seen == mine


def test_a_training_task_that_equals_a_hold_out_is_left_out_and_named(caplog):
    same = {"prompt": "Fix it.", "files": {"a.py": "x = 1"}}
    tasks = custom_tasks(
        {"task_id": "twin", **same, "prompt": " fix  it.\n", "eval": {"command": "check twin"}},
        {"task_id": "other-files", **same, "files": {"a.py": "x = 2"}},
        {"task_id": "held", **same, "eval": {"command": "check held"}},
    )
    runtime, config = Runtime(), {"holdout_task_ids": ["held"], "no_memory": True}
    run_loop(tasks, runtime=runtime, num_generations=1, **config)
    run_loop(tasks, runtime=runtime, resume=True, **config)

    assert {task_id for _, task_id in runtime.seeds} == {"other-files", "held"}
    assert "twin (= held)" in caplog.text
    with pytest.raises(InputError, match="equals a hold-out"):
        run_loop(tasks, task_ids=["twin"], **config)


def test_tasks_that_differ_in_their_metadata_are_no_twins():
    tasks = [
        ksi.TaskSpec(name, prompt="Answer.", metadata={"q": len(name)}) for name in ("a", "bb")
    ]
    assert len(run_loop(tasks, holdout_task_ids=["a"], no_memory=True, num_generations=1)) == 2


@pytest.mark.parametrize(
    ("holdout", "recorded", "is_kept"),
    [
        (ksi.TaskSpec("id-a", prompt="problem a"), True, False),
        (ksi.TaskSpec("id-a", prompt="problem a"), False, False),
        (ksi.TaskSpec("renamed", prompt="problem a"), True, False),
        (ksi.TaskSpec("id-a", prompt="another problem"), True, True),
    ],
)
def test_a_seeded_lesson_from_a_hold_out_is_left_out_and_named(caplog, holdout, recorded, is_kept):
    run_loop(tasks_named("a"), num_generations=2)
    ksi_on(STORE, "export", "--bundle", "seeds.json")
    bundle = json.loads(Path("seeds.json").read_text())
    lesson = bundle["cross_task"]["transferable_insights"][0]
    if not recorded:
        Path("seeds.json").write_text(json.dumps({"cross_task": bundle["cross_task"]}))

    config = {"seed_bundle_path": "seeds.json", "holdout_task_ids": [holdout.id]}
    run_loop([*tasks_named("b"), holdout], num_generations=1, **config)
    with stored() as experiment:
        assert (lesson["id"] in experiment.lessons.latest()) == is_kept
    assert (lesson["id"] in caplog.text) != is_kept
