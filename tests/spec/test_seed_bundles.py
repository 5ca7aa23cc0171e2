"""`--seed-bundle-path` and `--seed-per-task-bundles-path`."""

import json
from pathlib import Path

import pytest
from support.loop_rig import Runtime, run_loop, stored, tasks_named

from ksi.errors import InputError
from ksi.knowledge.formats import read_seeds
from ksi.knowledge.formats.bundle import read_per_task_bundles

ITEM = {
    "text": "Größe first",
    "applies_when": "grids differ",
    "does_not_apply_when": "they are equal",
    "confidence": "high",
    "evidence": [{"post_id": 7, "task_id": "x", "quote": "a quotation"}],
}
KINDS = "transferable_insights confirmed_constraints rejected_hypotheses pitfalls checks next_steps"


def saved(document, name="bundle.json", encoding="utf-8"):
    text = document if isinstance(document, str) else json.dumps(document, ensure_ascii=False)
    Path(name).write_text(text, encoding=encoding)
    return name


def checks(*items):
    return {"cross_task": {"checks": items}}


def test_imported_lessons_reach_their_tasks_and_last_the_whole_run():
    bundle = {kind: [f"one of the {kind}"] for kind in KINDS.split()}
    bundle |= {"pitfalls": [ITEM], "evidence_post_ids": [7]}
    entries = [
        {"task_id": "id-a", "per_task_bundle": {"checks": ["only for a"]}},
        {"task_id": "id-b", "distilled_knowledge": {"checks": ["only for b"]}},
        {"task_id": "not in this run", "per_task_bundle": {"checks": ["for nobody"]}},
    ]
    runtime = Runtime()

    run_loop(
        tasks_named("a", "b"),
        runtime=runtime,
        num_generations=3,
        seed_bundle_path=saved({"cross_task": bundle, "meta": {"from": "elsewhere"}}),
        seed_per_task_bundles_path=saved({"bundles": entries}, "tasks.json"),
    )

    given = runtime.seeds[1, "id-a"]["cross_task_bundle"]
    assert given.keys() == bundle.keys()
    assert given["evidence_post_ids"] == [7]
    assert ITEM["evidence"][0].items() <= given["pitfalls"][0]["evidence"][0].items()
    for (_, task_id), package in runtime.seeds.items():
        memory = package["memory_md"]
        assert all(text in memory for text in ("Größe first", "grids differ", "the next_steps"))
        assert (memory.count("only for"), "for nobody" in memory) == (1, False)
        assert f"only for {task_id[-1]}" in memory


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_any_usual_encoding_is_read(encoding):
    path = saved({"cross_task": {"checks": [ITEM]}}, encoding=encoding)
    assert [lesson.text for lesson in read_seeds(path)] == ["Größe first"]


@pytest.mark.parametrize(
    "document",
    [
        {"Cross_Task": {"CHECKS": ["look"], "pitfalls": None}},
        {"cross_task": {"checks": ["look", "", "look"], "insights": [], "raw": "text"}},
        {"cross_task": {"checks": [{"text": "look", "confidence": " High", "evidence": None}]}},
    ],
)
def test_a_loosely_written_bundle_is_read(document):
    (lesson,) = read_seeds(saved(document))
    assert (lesson.kind, lesson.text) == ("checks", "look")


def test_a_file_may_hold_task_bundles_too_unless_another_file_gives_them():
    bundle = {"per_task_bundle": {"checks": ["x"]}}
    path = saved({"cross_task": {"checks": ["all"]}, "bundles": [{"task_id": "a", **bundle}]})
    other = saved({"bundles": [{"task_id": 12, **bundle}]}, "other.json")
    assert [lesson.task_id for lesson in read_seeds(path)] == [None, "a"]
    assert [lesson.task_id for lesson in read_seeds(path, other)] == [None, "12"]


def test_a_bundle_has_the_hash_that_the_first_release_stored_for_it():
    run_loop(
        tasks_named("a"),
        num_generations=1,
        seed_bundle_path=saved({"cross_task": {"checks": [ITEM, "look"]}}),
    )
    with stored() as experiment:
        assert experiment.settings["seed_lessons"] == "283b94522dae"


@pytest.mark.parametrize(
    ("read", "document", "message"),
    [
        (read_seeds, "{", "bundle.json"),
        (read_seeds, {"bundles": []}, '"cross_task"'),
        (read_seeds, {"cross_task": {"pitfall": ["x"]}}, "did you mean 'pitfalls'"),
        (read_seeds, {"cross_task": {"checks": [{"advice": "x"}]}}, "item 1.*text"),
        (read_seeds, checks({"text": "x", "confidence": "sure"}), "confidence"),
        (read_seeds, {"checks": ["a bare bundle"]}, '"cross_task"'),
        (read_seeds, {"cross_task": {"checks": [], "insights": ["x"]}}, "'insights'"),
        (read_seeds, checks({"text": "x", "status": "retired"}), "item 1.*retired"),
        (read_seeds, checks({"text": "x", "active": False}), "item 1.*active"),
        (read_seeds, checks({"id": 1, "text": "x"}, {"id": 1, "text": "y"}), "id '1'"),
        (read_per_task_bundles, {"bundles": [{"task_id": "a", "checks": ["x"]}]}, "'checks'"),
        (read_per_task_bundles, {"cross_task": {}}, '"bundles"'),
        (read_per_task_bundles, {"bundles": [{"per_task_bundle": {}}]}, "bundle 1: task_id"),
    ],
)
def test_a_bad_bundle_is_refused_with_its_place(read, document, message):
    with pytest.raises(InputError, match=message):
        read(saved(document))
