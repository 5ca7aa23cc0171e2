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
