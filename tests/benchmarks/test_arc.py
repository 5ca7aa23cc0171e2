import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.model_server import Call, ModelServer, Say
from support.served_loop import results, with_citing_forums

import ksi
from ksi.benchmarks import ArcSessionEvaluator
from ksi.cli import main
from ksi.errors import InputError
from ksi.tasks.loaders import load_tasks_for_source
from ksi.tasks.registry import get_spec
from ksi.testing import Submission, check_evaluator, check_task_source

SOURCE = get_spec("arc")
EXAMPLE = {"input": [[1, 2], [0, 0]], "output": [[2, 1], [0, 0]]}
FIRST, SECOND, WRONG, DRAFT = [[4, 3], [9, 8]], [[7, 6, 5]], [[3, 3], [3, 3]], [[5], [5]]
TESTS = [{"input": [[3, 4], [8, 9]], "output": FIRST}, {"input": [[5, 6, 7]], "output": SECOND}]
BLIND = [{"input": pair["input"]} for pair in TESTS]


def write(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(json.dumps(data))
    return name


def load(path, **options):
    return load_tasks_for_source(task_source="arc", tasks_path=path, **options)


def task_file(tests=TESTS, example=EXAMPLE):
    return write("tasks/00576224.json", {"train": [example], "test": tests, "name": "mirror"})


def grade(message="", tests=TESTS, **meta):
    (task,) = load(task_file(tests))
    return ArcSessionEvaluator().evaluate(task=task, model_output=message, runtime_meta=meta)


def run_agent(turns, *flags, path=None):
    """Each turn is a list of calls. Returns the traces and every request."""

    def agent(asked):
        return Say(calls=tuple(turns[asked.step])) if asked.step < len(turns) else "It mirrors."

    with ModelServer(with_citing_forums(agent)) as server:
        common = ["--task-source", "arc2", "--sandbox", "local", "--output-json", "results.json"]
        assert main([*common, "--tasks-path", path or task_file(), *server.flags(), *flags]) == 0
    return results()["traces"], server.requests


def submit(test, grid):
    return Call("submit_grid", {"test": test, "grid": grid})


def replies(trace):
    return [step["tool_output"] for step in trace["tool_trace"] if step["type"] == "tool_call"]


def test_the_source_and_the_evaluator_keep_the_contracts():
    hidden = [json.dumps(FIRST), "4 3\n9 8", "43\n98"]
    (task,) = check_task_source("arc", task_file(), hidden=lambda task: hidden)
    reference = SOURCE.environment(task, None).reference()
    check_evaluator(
        "arc_session",
        right=Submission(task, files=reference.files),
        wrong=Submission(task, output=json.dumps(WRONG)),
        faults=[Submission(task)],
        hidden=hidden,
    )
    assert task.id == "00576224"


def test_an_agent_computes_its_answers_from_the_file_and_submits_them():
    program = (
        'import json; [json.dump([r[::-1] for r in t["input"]], open(f"{n}.json", "w")) '
        'for n, t in enumerate(json.load(open("task.json"))["test"], 1)]'
    )
    by_path = [Call("submit_grid", {"test": n, "path": f"{n}.json"}) for n in (1, 2)]
    turns = [[Call("bash", {"command": f"python3 -c '{program}'"})], [submit(1, WRONG), *by_path]]
    (trace,), _ = run_agent(turns)

    assert (trace["native_score"], trace["eval_result"]["resolved"]) == (1.0, True)
    assert main(["export", "--submission", "submission.json"]) == 0
    assert results("submission.json") == {
        "00576224": [
            {"attempt_1": WRONG, "attempt_2": FIRST},
            {"attempt_1": SECOND, "attempt_2": SECOND},
        ]
    }


def test_a_right_grid_and_a_wrong_one_get_the_same_reply():
    (right,), _ = run_agent([[submit(1, FIRST)]], "--generations", "1")
    (wrong,), _ = run_agent([[submit(1, WRONG)]], "--generations", "1")
    assert (right["native_score"], wrong["native_score"]) == (0.5, 0.0)
    assert replies(right) == replies(wrong)


def test_only_well_formed_new_grids_use_trials_and_no_model_ever_reads_a_test_output():
    faulty = [[[1, 2], [3]], [[10]], [[True]], [[1.0]], [[0] * 31]]
    calls = [*(submit(1, grid) for grid in faulty), submit(3, WRONG), submit(1, WRONG)]
    calls += [submit(1, WRONG), submit(1, DRAFT), Call("bash", {"command": "cat ../*.md *"})]
    traces, requests = run_agent([calls], "--generations", "2", "--arc-max-trials", "1")

    reasons = ["row 2 has 1", "holds 10", "type 'integer'", "type 'integer'", "at most 30"]
    reasons += ["from 1 to 2", "trial 1 of 1", "already", "no trials left", "ARC puzzle"]
    for reply, reason in zip(replies(traces[0]), reasons, strict=True):
        assert reason in reply
    everything = "\n".join(asked.text for asked in requests)
    assert "No well-formed grid was submitted for test 2" in everything
    assert not any(text in everything for text in (str(FIRST), "4 3\n9 8", "43\n98", "00576224"))


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (f"It is {FIRST}.", [FIRST]),
        ("```\n4 3\n9 8\n```", [FIRST]),
        ("Here:\r\n43\r\n98\r\nDone in 2 steps.", [FIRST]),
        ("[[4 3]\n [9 8]]", [FIRST]),
        (f"{FIRST}, since {EXAMPLE['input']} gives {EXAMPLE['output']}", [FIRST]),
        (f"Example 1 predicted output:\n{EXAMPLE['output']}", []),
        (f"My solution mirrors the test input:\n{TESTS[0]['input']}", []),
        (json.dumps(EXAMPLE), []),
        (json.dumps(EXAMPLE["output"]), [EXAMPLE["output"]]),
        (f"From the examples, the answer is {FIRST}. I ruled out {WRONG}.", [FIRST]),
        (f"Unlike example 2, the answer is {FIRST}", [FIRST]),
        (f"As in example 1, I get {FIRST}", [FIRST]),
        (f"It is {FIRST}. My first attempt gave {WRONG}", [FIRST, WRONG]),
        (f"{FIRST} or {DRAFT} or {WRONG}", [DRAFT, WRONG]),
        ("[[4, 3], [9]] or [[4.0, 3]] or [[43], [98]]", []),
    ],
)
def test_a_final_message_is_read_for_answers_and_not_for_quotations(message, expected):
    result = grade(message, TESTS[:1])
    assert result["submitted_grids"] == [expected]
    assert result["status"] == ("ok" if expected else "no_submission")


@pytest.mark.parametrize(
    "message",
    [
        f"{FIRST}\n{SECOND}",
        f"Answer for test 2:\n{SECOND}\n\nAnswer for test 1:\n{FIRST}",
        f"test 0: {FIRST}\ntest 1: {SECOND}",
        json.dumps([{"attempt_1": WRONG, "attempt_2": it} for it in (FIRST, SECOND)]),
    ],
)
def test_grids_go_to_test_inputs_by_label_or_by_order(message):
    assert grade(message)["native_score"] == 1.0


def test_the_tool_the_file_and_the_message_share_one_allowance():
    write("repo/submission.json", [{"attempt_1": DRAFT, "attempt_2": FIRST}, {"attempt_1": [[]]}])
    result = grade(f"{FIRST}\n{SECOND}", arc_trials=[[WRONG], []], host_workspace_repo_dir="repo")
    assert result["submitted_grids"] == [[WRONG, DRAFT], [SECOND]]
    assert (result["native_score"], result["resolved"]) == (0.5, False)


def test_no_text_breaks_the_evaluator_or_exceeds_the_trials():
    (task,) = load(task_file())
    pieces = ["[", "]", "[[1]]", "[[2]]", ",", " ", "\n", "\r", "7", "٣", "test ", "answer", "```"]

    @given(st.lists(st.sampled_from(pieces), max_size=60).map("".join))
    def check(text):
        result = ArcSessionEvaluator().evaluate(task=task, model_output=f"{text}.")
        assert result["native_score"] == 0.0
        assert all(len(trials) <= 2 for trials in result["submitted_grids"])

    check()


@pytest.mark.parametrize(
    ("outputs", "message", "status", "score"),
    [
        ([FIRST, SECOND], "I give up.", "no_submission", 0.0),
        ([FIRST, SECOND], "", "no_runtime_submission", None),
        (None, "[[1]]", "missing_reference", None),
        ([FIRST, None], "[[1]]", "missing_reference_output", None),
        ([FIRST, [[True]]], "[[1]]", "invalid_reference_output", None),
    ],
)
def test_only_a_real_verdict_is_a_score(outputs, message, status, score):
    (task,) = load(task_file())
    task.metadata["arc_test_outputs"] = outputs
    result = ArcSessionEvaluator().evaluate(task=task, model_output=message)
    assert (result["status"], SOURCE.score_from_eval(result, task=task)) == (status, score)


def test_kaggles_pair_gives_the_same_tasks_as_task_files():
    challenges = write(
        "arc-agi_x_challenges.json", {"00576224": {"train": [EXAMPLE], "test": BLIND}}
    )
    write("elsewhere.json", {"00576224": [FIRST, SECOND]})
    assert load(challenges, evals_path="elsewhere.json") == load(task_file())
    Path("elsewhere.json").rename("arc-agi_x_solutions.json")
    assert load(challenges) == load("tasks")
    with pytest.raises(InputError, match="task 00576224: expected a list with one grid for each"):
        load(challenges, evals_path=write("short.json", {"00576224": [FIRST]}))


def test_challenges_without_solutions_are_unscored_and_still_make_a_submission():
    path = write("test_challenges.json", {"a": {"train": [EXAMPLE], "test": BLIND}})
    (trace,), _ = run_agent([[submit(2, SECOND)]], "--generations", "1", path=path)

    assert trace["native_score"] is None
    assert main(["export", "--submission", "submission.json"]) == 0
    unanswered, answered = results("submission.json")["a"]
    assert (list(unanswered), answered["attempt_1"]) == (["attempt_1", "attempt_2"], SECOND)


@pytest.mark.parametrize(
    ("data", "complaint"),
    [
        ([1], 'an object with "train" and "test"'),
        ({"train": [EXAMPLE], "test": []}, '"test" must be a list'),
        ({"train": BLIND, "test": TESTS}, "train pair 1, output: a grid is"),
        ({"train": [EXAMPLE], "test": [{"input": [[1.0]]}]}, "test pair 1, input: row 1 holds 1.0"),
    ],
)
def test_a_faulty_task_is_named_with_its_cause(data, complaint):
    with pytest.raises(InputError, match=f"bad.json.*{complaint}"):
        load(write("bad.json", data))


def test_splits_are_never_mixed(monkeypatch):
    write("data/training/a.json", {"train": [EXAMPLE], "test": TESTS})
    with pytest.raises(InputError, match="name one split, such as data/training"):
        load("data")

    splits = {"ca978112ca1b": "arc2/training", "": "arc1/training"}
    monkeypatch.setattr("ksi.benchmarks.arc.loader._OFFICIAL_SPLITS", splits)
    selection = {"benchmark": "arc2", "split": "training", "tasks": [{"task_id": "a"}]}
    (task,) = load("data/training", task_map_path=write("map.json", selection))
    assert task.repo == "arc2/training"
    with pytest.raises(InputError, match=r"selects from arc1/training, but .* is arc2/training"):
        load("data/training", task_map_path=write("map.json", {**selection, "benchmark": "arc1"}))


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ([[1, 2, 2, 1], [0, 0, 0, 0]], ["larger", "tile", "contains the input", "symmetry"]),
        ([[1, 2]], ["smaller", "crop", "vanishes"]),
        ([[1, 2], [3, 0]], ["same size", "fill", "new colour"]),
    ],
)
def test_keywords_and_the_head_of_the_statement_say_how_the_examples_change(output, words):
    (task,) = load(task_file(example={**EXAMPLE, "output": output}))
    keywords = SOURCE.environment(task, None).keywords()
    assert all(word in keywords for word in words)
    assert keywords in SOURCE.task_markdown_builder(task)[:350]


def test_pictures_show_a_test_output_only_when_asked_to():
    (task,) = load(task_file())
    trace = ksi.TaskTrace(1, "agent", task.id, eval_result=grade(f"Test 1: {WRONG}"))

    def drawn(trace, show_hidden):
        return [each.cells for each in SOURCE.pictures(task, trace, show_hidden=show_hidden)]

    assert drawn(None, False) == [*EXAMPLE.values(), *(pair["input"] for pair in TESTS)]
    assert drawn(trace, False) == [TESTS[0]["input"], WRONG, TESTS[1]["input"]]
    assert FIRST in drawn(trace, True)


def test_a_retry_has_each_tests_verdict_the_submitted_grids_and_the_program_whole():
    wrong = [[(row * column) % 10 for column in range(30)] for row in range(30)]
    program = "".join(f"step_{n} = 'line {n} of the program that was tried'\n" for n in range(40))
    turns = [
        [Call("write_file", {"path": "solve.py", "content": program})],
        [Call("write_file", {"path": "out.json", "content": json.dumps(wrong)})],
        [submit(1, FIRST), Call("submit_grid", {"test": 2, "path": "out.json"})],
    ]
    _, requests = run_agent(turns, "--generations", "2", "--improvement-strategy", "retry")

    retry = [each for each in requests if each.step == 0][-1].text
    assert "Test 1 was right" in retry and "Test 2 was wrong" in retry
    assert "\n".join(" ".join(map(str, row)) for row in wrong) in retry
    assert program in retry
    assert "\n7 6 5\n" not in retry + "\n"


def test_forums_and_the_distiller_read_large_puzzles_whole():
    def grid(seed):
        return [[(seed + row * column + row) % 10 for column in range(30)] for row in range(30)]

    for number in range(6):
        pairs = [{"input": grid(number), "output": grid(number + 1)}] * 5
        write(f"large/{number}.json", {"train": pairs[:4], "test": pairs[4:]})
    _, requests = run_agent([], "--generations", "1", "--context-tokens", "200000", path="large")

    knowledge_calls = [each.text for each in requests if each.schema and "ARC puzzle" in each.text]
    assert len(knowledge_calls) > 24
    for prompt in knowledge_calls:
        rows = re.findall(r"^(?:\d ){29}\d$", prompt, re.MULTILINE)
        assert len(rows) == 9 * 30 * prompt.count("\n--- ")
