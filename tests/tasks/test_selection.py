import hashlib
from pathlib import Path

import pytest

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.models import TaskSpec
from ksi.tasks.selection import read_id_file, select_tasks


def select(**settings):
    return select_tasks([TaskSpec(name) for name in "abcde"], GenerationConfig(**settings))


def saved(text, name="ids"):
    Path(name).write_text(text)
    return Path(name)


@pytest.mark.parametrize(
    ("settings", "training", "holdout"),
    [
        ({"max_tasks": 0}, "abcde", ""),
        ({"task_ids": "c,a"}, "ca", ""),
        ({"holdout_task_ids": "e,a", "max_tasks": 2}, "bc", "ea"),
        ({"task_ids": "b", "holdout_task_ids": "d"}, "b", "d"),
    ],
)
def test_tasks_are_split(settings, training, holdout):
    selection = select(**settings)
    assert [task.id for task in selection.training] == list(training)
    assert [task.id for task in selection.holdout] == list(holdout)
    assert selection.task_map is None


def test_selectors_join_in_order_and_a_map_keeps_its_provenance():
    task_map = saved('{"seed": 1, "tasks": [{"task_id": "b"}, {"task_id": "a"}]}', "map.json")
    selection = select(task_ids="e", task_ids_file=saved("c"), task_map_path=task_map, max_tasks=3)
    assert [task.id for task in selection.training] == ["e", "c", "b"]
    assert selection.task_map == {
        "seed": 1,
        "path": str(task_map.absolute()),
        "sha256": hashlib.sha256(task_map.read_bytes()).hexdigest(),
    }


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task_ids": "a,z"}, "--task-ids: unknown task id: 'z'"),
        ({"holdout_task_ids": "aa"}, "--holdout-task-ids: unknown .* did you mean 'a'"),
        ({"task_ids": "a,a"}, "repeated task id: 'a'"),
        ({"task_ids": "a", "task_ids_file": "ids"}, "'a' is also in --task-ids"),
        ({"task_ids": "a", "holdout_task_ids_file": "ids"}, "both selected .* 'a'"),
        ({"holdout_task_ids": "a,b,c,d,e"}, "every task is held out"),
    ],
)
def test_a_contradictory_selection_is_refused(settings, message):
    saved("a")
    with pytest.raises(InputError, match=message):
        select(**settings)


@pytest.mark.parametrize(
    "text",
    [
        '["../a", 2]',
        '{"Task_IDs": ["../a", "2"], "tasks": null}',
        '{"tasks": [{"task_id": "../a", "index": 1}, {"TASK_ID": 2.0}]}',
        "\ufeff ../a \r\n\r\n2\r\n",
    ],
)
def test_every_form_of_id_file_is_read(text):
    assert read_id_file(saved(text)) == ["../a", "2"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n", "no task ids"),
        ('["a", "b"', "not valid JSON"),
        ('{"task_ids": ["a"], "tasks": ["b"]}', "one list"),
        ('{"tasks": [{"name": "a"}]}', "entry 1: has no"),
        ("[1.5]", "whole number"),
    ],
)
def test_a_bad_id_file_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        read_id_file(saved(text))


def held_out(names, **settings):
    selection = select_tasks([TaskSpec(name) for name in names], GenerationConfig(**settings))
    assert sorted(task.id for task in selection.training + selection.holdout) == sorted(names)
    return {task.id for task in selection.holdout}


def test_a_holdout_fraction_depends_on_its_own_seed_and_not_on_order():
    names = [f"task-{number}" for number in range(40)]
    drawn = held_out(names, holdout_fraction=0.25)

    assert len(drawn) == 10
    assert held_out(names[::-1], holdout_fraction=0.25, seed=7) == drawn
    assert held_out(names, holdout_fraction=0.25, holdout_seed=1) != drawn


def test_a_holdout_fraction_splits_the_selected_tasks_and_holds_out_at_least_one():
    selection = select(task_ids="e,d,c,b", max_tasks=3, holdout_fraction=0.01)

    assert len(selection.holdout) == 1
    assert {task.id for task in selection.training + selection.holdout} == set("edc")


@pytest.mark.parametrize(
    ("settings", "problem"),
    [
        ({"holdout_fraction": 20}, "leaves none of the 5 tasks to train on"),
        ({"holdout_fraction": 1e308}, "leaves none of the 5 tasks to train on"),
        ({"holdout_fraction": 0.2, "holdout_task_ids": "a"}, "not both"),
    ],
)
def test_an_impossible_holdout_fraction_is_refused(settings, problem):
    with pytest.raises(InputError, match=problem):
        select(**settings)
