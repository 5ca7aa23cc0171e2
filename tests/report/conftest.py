import shutil

import pytest
from support.report_rig import run_story


@pytest.fixture(scope="session")
def story_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("story") / "store.sqlite"
    run_story(knowledge_db_path=path)
    return path


@pytest.fixture
def store(story_store, tmp_path):
    """A copy that a test may change."""
    return shutil.copy(story_store, tmp_path / "store.sqlite")


@pytest.fixture(scope="session")
def comparison_store(tmp_path_factory):
    path = tmp_path_factory.mktemp("comparison") / "store.sqlite"
    for seed in (0, 1):
        for arm in ("knowledge", "retry"):
            config = {"improvement_strategy": arm, "seed": seed, "knowledge_db_path": path}
            run_story(experiment_name=f"trial.{arm}.seed{seed}", **config)
    return path
