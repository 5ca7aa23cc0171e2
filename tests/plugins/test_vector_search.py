"""`--require-vector`, on the real embedding model."""

import json
import sys

import pytest
from support.loop_rig import Runtime, run_loop
from support.plugin_rig import bare_flags, register_bare_parts, write

import ksi
from ksi.cli import main
from ksi.memory.search import index_builder

TEXTS = ["Knead dough before baking bread.", "", "Automobiles need fresh motor oil.", "Cats purr."]


@pytest.fixture
def build_index():
    vectors = pytest.importorskip("ksi.memory.vectors")
    from huggingface_hub import try_to_load_from_cache

    if not isinstance(try_to_load_from_cache(vectors.MODEL, "onnx/model_quantized.onnx"), str):
        pytest.skip(f"{vectors.MODEL} is not cached: a run with --require-vector fetches it")
    return index_builder(require_vector=True)


def test_it_finds_by_meaning_what_shares_no_word(build_index):
    query = "servicing a car engine"
    assert index_builder(require_vector=False)(TEXTS).search(query, 1) == []
    assert build_index(TEXTS).search(query, 1) == [2]


def test_empty_huge_and_malformed_texts_are_no_trouble(build_index):
    assert build_index([]).search("anything", 5) == []
    assert build_index(TEXTS).search(" ", 5) == []
    assert build_index(["\ud800\0", " ".join(TEXTS[2:]) * 10_000]).search(
        "motor oil \udfff", 1
    ) == [1]


@pytest.mark.parametrize(("require_vector", "first"), [(True, "Automobiles"), (False, "bread")])
def test_the_flag_decides_which_lessons_come_first(build_index, require_vector, first):
    lessons = ["Servicing bread: knead it.", "Automobiles need fresh motor oil."]
    bundle = write("bundle.json", json.dumps({"cross_task": {"checks": lessons}}))
    runtime = Runtime()
    tasks = [ksi.TaskSpec("t", prompt="servicing a car engine")]
    run_loop(
        tasks,
        runtime=runtime,
        num_generations=1,
        seed_bundle_path=bundle,
        require_vector=require_vector,
        most_lessons=1,
    )
    assert first in runtime.seeds[1, "t"]["cross_task_bundle"]["checks"][0]["text"]


def test_without_the_extra_a_run_fails_before_any_attempt(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "ksi.memory.vectors", None)
    runtime = register_bare_parts()
    assert main([*bare_flags(), "--require-vector"]) == 2
    assert "-m pip install 'huggingface-hub>=" in capsys.readouterr().err
    assert runtime.seeds == {}
