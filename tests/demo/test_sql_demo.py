import itertools
import json
import re
from argparse import Namespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ksi.config.settings import GenerationConfig
from ksi.demo import RUN_DEFAULTS
from ksi.demo.questions import HOLDOUT_IDS
from ksi.errors import InputError
from ksi.eval.registry import get_evaluator_spec
from ksi.models import TaskSpec
from ksi.plugins.calling import call_accepting
from ksi.tasks.registry import get_task_source_spec

SOURCE = get_task_source_spec("sql_demo")
EVALUATOR = get_evaluator_spec(SOURCE.default_evaluator).factory(Namespace())


def load(seed):
    return {task.id: task for task in call_accepting(SOURCE.loader, None, seed=seed, other=1)}


def names(task):
    return re.findall(r"\w+_\d+", task.metadata["schema"])


def grade(answer, task_id="ships-4"):
    task = load(0)[task_id]
    answer = answer.format_map(
        dict(zip(["table", "name", "port", "length"], names(task), strict=True))
    )
    return EVALUATOR.evaluate(task=task, model_output=answer)


def test_the_defaults_are_valid_flags():
    assert GenerationConfig.from_flags(RUN_DEFAULTS).options == {}


@given(st.integers())
def test_every_seed_gives_the_same_questions_and_no_prompt_holds_a_name(seed):
    tasks = load(seed)
    assert (len(tasks), len(tasks.keys() & set(HOLDOUT_IDS))) == (18, 12)
    shown = SOURCE.distill_domain_hint + " ".join(task.prompt for task in tasks.values())
    assert not any(name in shown for task in tasks.values() for name in names(task))


def test_the_seed_decides_the_names():
    assert load(1) == load(1)
    assert names(load(1)["ships-1"]) != names(load(2)["ships-1"])


def test_a_reference_query_answers_its_own_question_alone_also_after_storage():
    tasks = [TaskSpec(**json.loads(json.dumps(vars(task)))) for task in load(0).values()]
    for task, other in itertools.product(tasks, tasks):
        if names(task) == names(other) and (task.id in HOLDOUT_IDS or task is other):
            result = EVALUATOR.evaluate(task=task, model_output=other.metadata["reference_query"])
            assert result["resolved"] == (task is other), (task.id, other.id)


@pytest.mark.parametrize(
    "answer",
    [
        "select max({length}) from {table}",
        "We select the largest:\n```sql\nSELECT MAX({length})\n\nFROM {table};\n```\nDone.",
        "Run `SELECT MAX({length}) * 1.0 FROM {table}` to see it.",
        "SELECT {length} FROM {table} WHERE {name} != ';' ORDER BY 1 DESC LIMIT 1\n\nThat is all.",
        "WITH t AS (SELECT * FROM `{table}`) SELECT MAX({length}) FROM t; DROP TABLE {table}",
    ],
)
def test_a_right_query_passes_however_it_is_written(answer):
    assert grade(answer)["native_score"] == 1


@pytest.mark.parametrize(
    ("task_id", "answer"),
    [
        ("ships-4", "SELECT 600"),
        ("ships-4", "SELECT MAX({length}) FROM {table} WHERE {port} = 'Oslo'"),
        ("ships-6", "SELECT COUNT(*) FROM {table} WHERE {length} >= 300"),
        ("ships-6", "SELECT COUNT(*) FROM {table} WHERE {length} <= 300"),
    ],
)
def test_a_nearly_right_query_fails(task_id, answer):
    assert "rows are wrong" in grade(answer, task_id)["feedback"]


def test_feedback_is_the_error_and_the_schema_alone():
    schema = load(0)["ships-4"].metadata["schema"]
    assert grade("SELECT * FROM ships")["feedback"] == f"Error: no such table: ships\n{schema}"


COUNTING = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) "


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ("", "no SELECT"),
        ("ATTACH 'other.db' AS other", "no SELECT"),
        ("WITH t AS (SELECT 1) DELETE FROM {table}", "not authorized"),
        ("SELECT load_extension('x')", "not authorized"),
        ("SELECT '\ud800'", "surrogates"),
        ("SELECT zeroblob(1e9)", "too big"),
        (COUNTING + "SELECT i FROM n", "more than 1000 rows"),
        (COUNTING + "SELECT randomblob(3000) FROM n ORDER BY 1", "out of memory"),
        (COUNTING + "SELECT MAX(i) FROM n", "interrupted"),
    ],
)
def test_a_query_that_writes_or_runs_away_fails_with_its_cause(answer, error, tmp_path):
    result = grade(answer)
    assert result["native_score"] == 0
    assert error in result["feedback"]
    assert not list(tmp_path.iterdir())


def test_a_task_from_another_source_is_refused():
    with pytest.raises(InputError, match="only sql_demo tasks"):
        EVALUATOR.evaluate(task=TaskSpec("other"), model_output="SELECT 1")
