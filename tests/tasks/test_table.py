import gzip
import io
import json
import zipfile
from pathlib import Path

import pytest
from support.model_server import ModelServer

import ksi
from ksi.cli import main
from ksi.errors import InputError
from ksi.tasks import mathematics
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tasks.selection import select_tasks
from ksi.tasks.table import execution_prompt, preview
from ksi.testing import ScriptedModel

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
    [
        ('1 -2.5 "1,000" $4', "number"),
        ("310 042 517", "number"),
        (r"1 \frac{1}{2} x+7", "math"),
        ("2024-01-05 A+ C++", "text"),
        ("a b A b", "label"),
    ],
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
        ("Category,Question,Best Answer\na,b,c", {}, "in 'category' or 'best_answer'. Name"),
        ("input,output,expected_output\na,b,c", {}, "'output' or 'expected_output'"),
        ("passage,question,answer\na,b,c", {}, "'passage' may be part of the question"),
        ('{"question": "q", "answer": [3, 1]}', {}, "must be one answer, or a list of texts"),
        ('{"question": "q", "choices": [1, 0], "answer": 0}', {}, "--choices-by from-0 or text"),
        ('{"question": "q", "options": ["x", "y"], "answer": 1}', {}, "from-0 or from-1"),
        ('{"question": "q", "choices": ["x", "y"], "answer": "C"}', {}, "none of the choices"),
        ("question,choices,answer\nq,['x' 'y'],0", {}, "must list 2 to 26"),
        (b"PK\x03\x04cut", {}, "not a whole workbook"),
        ("question,answer\n", {}, "holds no rows"),
        pytest.param(gzip.compress(CLEAN.encode())[:-9], {}, "not a whole gzip", id="cut gzip"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(content, options, message):
    with pytest.raises(InputError, match=message):
        load(content, **options)


@pytest.mark.parametrize(
    "row",
    [
        {"choice_0": "x", "choice_1": "y", "answer": 0},
        {"choices": {"label": ["B", "A"], "text": ["x", "y"]}, "answer": "B"},
        {"choices": {"label": ["1", "2"], "text": ["x", "y"]}, "answerKey": "1"},
        {"endings": ["x", "y"], "label": 0},
    ],
)
def test_choices_keep_their_own_numbering_and_unused_columns_are_named(row):
    (task,) = load(json.dumps({"question": "q", "hint": "h"} | row))

    assert (task.prompt, task.metadata["answer"]) == ("q\n\nA. x\nB. y", "A")
    assert "unused: hint\n" in preview(task)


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


def passes(task, reply):
    return ksi.build_evaluator("exact").evaluate(task=task, model_output=reply)["resolved"]


@pytest.mark.parametrize(
    "content",
    [
        '{"question": "Peru?", "choices": ["Quito", "Lima", "Cali", "Rio"], "answer": 1}',
        '{"input": "Peru?", "choices": ["Quito", "Lima", "Cali", "Rio"], "target": "B"}',
        '{"question": "Peru?", "options": ["A) Quito", "B) Lima", "C) Cali", "D) Rio"], '
        '"answer": "Lima", "category": "maps"}',
        '{"question": "Peru?", "choices": {"text": ["Quito", "Lima", "Cali", "Rio"]}, '
        '"answerKey": "B"}',
        "question,choices,answer\nPeru?,\"['Quito', 'Lima', 'Cali', 'Rio']\",1",
        "Question,A,B,C,D,Answer\nPeru?,Quito,Lima,Cali,Rio,B",
        "question,option1,option2,option3,option4,answer\nPeru?,Quito,Lima,Cali,Rio,Lima",
        "Peru?,Quito,Lima,Cali,Rio,B",
    ],
)
def test_choices_are_shown_with_letters(content):
    (task,) = load(content)

    assert task.prompt == "Peru?\n\nA. Quito\nB. Lima\nC. Cali\nD. Rio"
    assert all(passes(task, reply) for reply in ("B", "Answer: B. Lima", "The answer is Lima."))
    assert not any(passes(task, reply) for reply in ("1", "A", "Quito", "Answer: A, B"))
    assert passes(task, "It is called B. Lima.") and not passes(task, "It is not B. Lima.")


def test_several_right_choices_must_all_be_named():
    (task,) = load('{"input": "Even?", "choices": [2, 3, 4], "target": ["A", "C"]}')

    assert passes(task, "Answer: C and A") and not passes(task, "Answer: A")


def test_chat_messages_are_a_conversation_and_any_listed_answer_is_right():
    turns = [
        ("system", "Be brief."),
        ("user", "Chile?"),
        ("assistant", "Santiago"),
        ("user", "Peru?"),
    ]
    messages = [{"role": role, "content": text} for role, text in turns]

    (task,) = load(json.dumps({"input": messages, "ideal": ["Lima", "Lima, Peru"]}))

    assert task.prompt == "System: Be brief.\n\nUser: Chile?\n\nAssistant: Santiago\n\nUser: Peru?"
    assert passes(task, "Lima") and passes(task, "Answer: Lima, Peru") and not passes(task, "Peru")


def test_a_conversation_that_ends_with_its_answer_is_refused():
    messages = [{"role": "user", "content": "Peru?"}, {"role": "assistant", "content": "Lima"}]

    with pytest.raises(InputError, match=r"line 1: the last message .* is the answer"):
        load(json.dumps({"messages": messages, "answer": "Lima"}))


def test_the_model_gets_a_conversation_as_its_turns():
    roles, texts = ("system", "user", "assistant", "user"), ("Be brief.", "Chile?", "Ica", "Peru?")
    messages = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)]
    Path("rows.jsonl").write_text(json.dumps({"input": messages, "ideal": "Lima"}))

    with ModelServer(lambda asked: "Answer: Lima") as server:
        assert main(["run", "rows.jsonl", "--instructions", "Think.", *server.flags()]) == 0

    asked = server.requests[0]
    first, *later = [(each.role, each.text) for each in asked.messages]
    assert asked.system.startswith("Be brief.")
    assert first[0] == "user" and "Think." in first[1] and first[1].endswith("Chile?")
    request = 'End your reply with "Answer:" and your final answer.'
    assert later == [("assistant", "Ica"), ("user", f"Peru?\n\n{request}")]


def workbook(**sheets):
    """An OpenDocument spreadsheet, which is the shortest kind to write."""

    def cell(value):
        if isinstance(value, str):
            return f'<table:table-cell office:value-type="string" office:string-value="{value}"/>'
        return f'<table:table-cell office:value-type="float" office:value="{value}"/>'

    def table(name, rows):
        lines = (f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in rows)
        return f'<table:table table:name="{name}">{"".join(lines)}</table:table>'

    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        archive.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        archive.writestr("META-INF/manifest.xml", "<manifest/>")
        tables = "".join(table(*each) for each in sheets.items())
        archive.writestr(
            "content.xml", f"<content>{tables}</content>".replace("/>", "></table:table-cell>")
        )
    return content.getvalue()


def test_a_workbook_gives_the_same_tasks_and_asks_which_of_two_sheets():
    rows = [["Title"], ["question", "answer"], ["a", 0.1 + 0.2], ["b", 7.0]]
    expected = load("question,answer\na,0.3\nb,7")

    assert load(workbook(Notes=[["Read me"]], Rows=rows)) == expected
    assert load(workbook(One=rows[:3], Two=rows), sheet="Two") == expected
    with pytest.raises(InputError, match=r"--sheet.*'One', 'Two'"):
        load(workbook(One=rows, Two=rows))


@pytest.mark.parametrize(
    ("options", "asks"),
    [
        ({}, True),
        ({"prompt_template": "Which queue? {question}"}, True),
        ({"prompt_template": "{question} Reply with the queue's name."}, False),
        ({"answer_pattern": "= (.+)"}, False),
        ({"evaluator": "judge"}, False),
    ],
)
def test_the_prompt_asks_for_a_marked_answer_unless_the_user_says_how(options, asks):
    assert ('"Answer:"' in execution_prompt(load(CLEAN, **options)[0])) is asks


def test_mathematics_without_the_extra_is_refused_with_the_command(monkeypatch):
    monkeypatch.setattr(mathematics, "is_installed", lambda: False)

    with pytest.raises(InputError, match=r"needs the extra \[math\].*pip install"):
        load("question,answer\na,x^2\nb,2")
