import gzip
import json
from pathlib import Path

import pytest

import ksi
from ksi.errors import InputError
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tasks.selection import select_tasks
from ksi.testing.scripted import ScriptedModel

CLEAN = 'id,question,answer\n007,"Lost, my card",card\n008,Rate?,rate\n'
ROWS = [
    {"id": "007", "question": "Lost, my card", "answer": "card"},
    {"id": "008", "question": "Rate?", "answer": "rate"},
]
QUEUES = "text,queue\n" + "".join(f"m{n},{'ab'[n % 2]}_q\n" for n in range(8)) + "m8,c_q\n"


def load(content, **options):
    Path("rows").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load_tasks_for_source(task_source="table", tasks_path="rows", **options)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        gzip.compress(CLEAN.encode()),
        "Question\n\n ID ;Question;ANSWER;\n;;;\n007;Lost, my card;card;\n\n008;Rate?; rate;",
        "[Export], of today\nid\tquestion\tanswer\n007\tLost, my card\tcard\n008\tRate?\trate",
        json.dumps(ROWS),
        json.dumps({"canary": "x", "examples": ROWS}, indent=2),
        "\n".join(map(json.dumps, ROWS)),
    ],
    ids=["utf-16", "gzip", "semicolons", "tabs", "array", "wrapped", "lines"],
)
def test_any_way_of_saving_gives_the_same_tasks(content):
    tasks = load(content)

    assert tasks == load(CLEAN)
    assert [(t.id, t.prompt, t.metadata["answer"]) for t in tasks] == [
        tuple(row.values()) for row in ROWS
    ]


def test_parquet_gives_the_same_tasks():
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    parquet.write_table(pyarrow.Table.from_pylist(ROWS), "rows.parquet")

    assert load(Path("rows.parquet").read_bytes()) == load(CLEAN)


def test_a_template_fills_in_cells_and_labels_and_leaves_other_braces():
    template = '{Text} is one of {labels}. Reply {"a": {"b": 1}} or {{text}}'

    tasks = load(QUEUES.replace("m0", "{queue}"), prompt_template=template, answer_column="Queue")

    assert tasks[0].prompt == '{queue} is one of a_q, b_q, c_q. Reply {"a": {"b": 1}} or {text}'


@pytest.mark.parametrize(
    ("answers", "match"),
    [('1 -2.5 "1,000" $4', "number"), ("007 008 1 2", "text"), ("a b A b", "label")],
)
def test_the_answer_column_decides_how_replies_are_compared(answers, match):
    tasks = load("question,answer\n" + "".join(f"q,{each}\n" for each in answers.split()))

    assert {task.metadata["answer_match"] for task in tasks} == {match}


def test_a_sample_of_some_answers_depends_on_the_seed_alone():
    def ids(seed):
        options = {"only_answers": ["A q", "b_q"], "sample_rows": 4, "holdout_seed": seed}
        return [task.id for task in load(QUEUES, answer_column="queue", **options)]

    assert len(ids(0)) == 4
    assert ids(0) == ids(0) != ids(1)
    assert not any("row-9" in ids(seed) for seed in range(5))


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("Title\n" + QUEUES, {"answer_column": "que"}, "'que'.*columns are 'text', 'queue'"),
        ("Title\na;b\n1,2,3;4", {}, "--answer-column.*columns are 'a', 'b'"),
        ("text,input,answer\na,b,c", {}, "--prompt-column, or just one"),
        (CLEAN, {"prompt_template": "{query}"}, "'query', for --prompt-template"),
        (CLEAN, {"prompt_template": "Hello"}, "a {column} in --prompt-template"),
        (CLEAN, {"prompt_template": "{question} {answer}"}, "would show the answer"),
        (CLEAN, {"prompt_template": "{question} {labels}"}, "needs --answer-match label"),
        (CLEAN, {"only_answers": ["card", "rat"]}, "no row has the answer 'rat'"),
        (CLEAN, {"answer_match": "number"}, "line 2: the answer 'card' is not a plain number"),
        (CLEAN + "009,Why?,\n", {}, "line 4: has no answer"),
        (CLEAN + "009,,card\n", {}, "line 4: has no question"),
        (CLEAN + "007,Why?,card\n", {}, "line 4: the id '007' is also at rows, line 2"),
        ("question;answer\na;2\nb;3,5", {}, "line 3: .*decimal point"),
        ("question,answer\na,1\nb,n/a\nc,2", {}, "line 3: the answer 'n/a' is not a plain"),
        ("question,answer\na,(4)", {"answer_match": "number"}, "line 2: .*not a plain number"),
        ("question,answer\n", {}, "holds no rows"),
        pytest.param(gzip.compress(CLEAN.encode())[:-9], {}, "not a whole gzip", id="cut gzip"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(content, options, message):
    with pytest.raises(InputError, match=message):
        load(content, **options)


def test_no_row_of_the_holdout_file_ever_trains():
    Path("test.csv").write_text("question,answer\nx,1\ny,2\n")
    tasks = load("question,answer\nq,3\n", holdout_path="test.csv")

    selection = select_tasks(tasks, ksi.GenerationConfig(holdout_task_ids=["holdout-2"]))

    assert [task.id for task in selection.tasks] == ["row-1", "holdout-2"]
    for flags in ({"task_ids": ["holdout-1"]}, {"holdout_fraction": 0.5}):
        with pytest.raises(InputError, match=r"held out|not both"):
            select_tasks(tasks, ksi.GenerationConfig(**flags))


def test_the_model_reads_the_answers_of_training_rows_and_never_those_of_holdouts():
    Path("test.csv").write_text("question,answer,why\nCapital of Peru?,Lima,On the coast\n")
    training = "question,answer,why\nCapital of Chile?,Santiago,In the valley\n"
    tasks = load(training, holdout_path="test.csv", explanation_column="why")
    model = ScriptedModel()
    config = ksi.GenerationConfig(num_generations=2, task_source="table")

    traces = ksi.run(config, tasks, llm=model)

    assert [trace.native_score for trace in traces] == [0.0] * 4
    read = "".join(prompt.text for prompt in model.prompts)
    assert "Santiago" in read and "In the valley" in read
    assert "Lima" not in read and "On the coast" not in read
