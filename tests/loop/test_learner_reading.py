"""What the model that writes posts and lessons is shown of an attempt."""

import pytest
from support.loop_rig import Evaluator, Runtime, failed, run_loop, tasks_named

import ksi
from ksi.knowledge.cases import Case
from ksi.knowledge.reading import render_cases
from ksi.memory.records import VisibleAttempt, VisibleStep
from ksi.models import RuntimeResult
from ksi.testing import ScriptedModel

EDIT = {
    "path": "dates.py",
    "old_text": "keep = 1\nend <= start",
    "new_text": "keep = 1\nend < start",
}


def call(tool, arguments, output="", **more):
    entry = {"type": "tool_call", "tool_name": tool, "tool_input": arguments, "tool_output": output}
    return entry | more


class LongAttempt(Runtime):
    """40 steps of 2,000 characters. The edit is step 10, and step 15 fails."""

    def __init__(self, tainted=False):
        super().__init__()
        self.tainted = tainted

    def run_task(self, *, workspace, generation, **kwargs):
        (workspace / "repo" / "dates.py").write_text(f"written_in_generation = {generation}\n")
        steps = [call("bash", {"command": f"look {n}"}, f"line of {n}\n" * 180) for n in range(40)]
        steps[9] = call("edit_file", EDIT)
        steps[14] = call("bash", {"command": "make"}, "ld: cannot find -lzq", is_error=True)
        steps[-1]["tainted"] = self.tainted
        return RuntimeResult("Done.", steps)


def first_prompt(strategy="direct", context_tokens=128_000, runtime=None, **config):
    model = ScriptedModel(context_tokens=context_tokens)
    tasks = config.pop("tasks", tasks_named("a"))
    options = {"num_generations": 1, "runtime": runtime or LongAttempt(), **config}
    run_loop(tasks, llm=model, strategy=strategy, **options)
    return model.prompts[0].text


@pytest.mark.parametrize("strategy", ["knowledge", "direct"])
def test_what_fits_is_read_whole_and_otherwise_what_matters(strategy):
    whole, part = first_prompt(strategy, 200_000), first_prompt(strategy, 16_000)

    assert all(f"look {number}\n" in whole for number in range(40) if number not in (9, 14))
    assert len(part) < 15_000
    assert "left out" in part and "left out" not in whole
    for prompt in (whole, part):
        assert "(diff of dates.py)" in prompt and "+written_in_generation = 1" in prompt
        assert " keep = 1\n-end <= start\n+end < start" in prompt
        assert "(step 15, failed) bash: make\nld: cannot find -lzq" in prompt
        assert "feedback on problem a" in prompt
        assert "40 tool calls. Steps that failed: 15." in prompt


def test_a_flag_sets_the_share_and_a_short_attempt_costs_little():
    assert len(first_prompt(learner_context_share=0.02)) < 12_000
    assert len(first_prompt(runtime=Runtime())) < 3_000


def test_a_long_line_is_cut_between_its_words():
    names = [f"column_name_{number}_end" for number in range(100)]

    class OneLine(Runtime):
        def run_task(self, **kwargs):
            return RuntimeResult(" ".join(names))

    assert set(names) <= set(first_prompt(runtime=OneLine()).split())


def test_it_is_told_what_changed_since_the_last_attempt():
    model, errors = ScriptedModel(), iter(["KeyError: 'x'", "TypeError: y"])
    evaluator = Evaluator(lambda *_: failed(next(errors)))
    run_loop(
        tasks_named("a"), runtime=LongAttempt(), evaluator=evaluator, llm=model, strategy="direct"
    )

    assert "that this one dropped) +written_in_generation = 1" in model.prompts[1].user
    assert "(feedback on the last attempt) KeyError: 'x'" in model.prompts[1].user
    assert "Was given to: attempt 1\n" in model.prompts[1].user


def test_it_is_told_when_a_part_was_withheld_and_gets_no_diff_of_that_part():
    prompt = first_prompt(runtime=LongAttempt(tainted=True))
    assert "withheld" in prompt and "written_in_generation" not in prompt


def test_hidden_output_is_removed_from_the_diff():
    evaluator = Evaluator(lambda *_: failed(test_stdout_tail="written_in_generation = 1"))
    assert "+[hidden]" in first_prompt(evaluator=evaluator)


@pytest.mark.parametrize("allowed", [False, True])
def test_a_training_tasks_reference_is_read_only_with_the_flag(allowed):
    def task(name):
        files = {
            "reference_files": {"a.py": f"solution {name}"},
            "eval_hidden_files": {"t": "SECRET"},
        }
        return ksi.TaskSpec(name, prompt=f"do {name}", metadata={"task_source": "custom", **files})

    prompt = first_prompt(
        tasks=[task("one"), task("two")],
        runtime=Runtime(),
        holdout_task_ids=["two"],
        learn_from_references=allowed,
        background="Prices are in cents.",
    )
    assert ("solution one" in prompt) == allowed
    assert "solution two" not in prompt and "SECRET" not in prompt
    assert "Prices are in cents." in prompt


def test_a_template_is_shown_once():
    template = "You route a bank's messages. Reply with one word.\n{}\nWhich queue is it?"
    tasks = [ksi.TaskSpec(str(n), prompt=template.format(f"message {n}")) for n in range(3)]
    prompt = first_prompt(
        tasks=tasks, runtime=Runtime(lambda *_: "x"), evaluator=Evaluator(lambda *_: failed())
    )
    assert prompt.count("Which queue is it?") == 1
    assert "Task: message 2\n" in prompt


def test_a_short_case_costs_little_more_than_its_three_lines():
    attempt = VisibleAttempt(
        generation=1, task_id="a", score=0, solved=False, answer="5", feedback="It is 4."
    )
    text = render_cases([Case(attempt, "2 + 2?")], 1_000).text
    assert text == "--- Attempt 1: not solved\nTask: 2 + 2?\nAnswer: 5\nFeedback: It is 4."


@pytest.mark.parametrize("numbered", [False, True])
def test_a_repeated_traceback_is_read_once_and_a_file_that_a_win_printed_in_brief(numbered):
    def case(name, solved):
        listing = "\n".join(f"line {number} of {name}" for number in range(900))
        step = VisibleStep(tool="bash", action=f"cat {name}", printed=listing)
        feedback = "A long traceback. " * 20 + f"\n\n{name} took a second"
        about = {"task_id": name, "score": solved, "solved": solved, "feedback": feedback}
        return Case(VisibleAttempt(generation=1, steps=(step,), **about), name)

    text = render_cases([case("a", True), case("b", False)], 100_000, numbered=numbered).text

    assert text.count("A long traceback.") == 20
    assert ("[the same as [1]]" if numbered else "as in Attempt 1, grader feedback]") in text
    assert all(each in text for each in ("b took", "line 0 of a", "line 899 of a", "line 450 of b"))
    assert "line 450 of a" not in text and text.count("left out") == 1
    assert "each later turn read again: 1 (about " in text


@pytest.mark.parametrize("strategy", ["knowledge", "direct"])
def test_a_long_input_is_read_whole_if_the_window_has_room(strategy):
    def contract(name):
        return ksi.TaskSpec(name, prompt="\n".join(f"{name} clause {n}." for n in range(1_800)))

    tasks = [contract("a"), contract("b")]
    prompt = first_prompt(
        strategy,
        200_000,
        Runtime(lambda *_: "x"),
        tasks=tasks,
        evaluator=Evaluator(lambda *_: failed()),
    )
    assert any(all(line in prompt for line in task.prompt.splitlines()) for task in tasks)


@pytest.mark.parametrize("context_tokens", [2_048, 4_096])
def test_every_call_and_its_reply_fit_a_small_window(context_tokens):
    model = ScriptedModel(context_tokens=context_tokens)
    tasks = [ksi.TaskSpec(name, prompt=f"{name} is long. " * 900) for name in "abc"]
    run_loop(tasks, runtime=LongAttempt(), llm=model, background="Prices are in cents. " * 200)

    assert {each.schema for each in model.prompts} >= {"TaskPost", "Distillation", "Duplicates"}
    # Instructions are prose, which has over four characters a token.
    assert max(len(e.system) / 4 + len(e.user) / 3 for e in model.prompts) < 0.75 * context_tokens


def test_an_applications_prompt_is_read_once_and_what_it_retrieved_for_each_attempt():
    def answer(task, generation, memory):
        system = f"You answer for Acme's help desk. Never promise a refund.\n{memory}"
        user = f"Answer from this page of the manual, and from no other:\npage on {task.id}\n"
        said = [("system", system), ("user", user + task.prompt), ("assistant", "No.")]
        return RuntimeResult("No.", messages=[{"role": r, "content": text} for r, text in said])

    lesson = {"op": "add", "text": "Be brief.", "evidence": [1]}
    model = ScriptedModel(lambda prompt: {"operations": [lesson]})
    run_loop(tasks_named(*"abc"), runtime=Runtime(answer), llm=model, strategy="direct")

    prompt = model.prompts[-1].user
    for once in ("Never promise a refund.", "from no other", "page on id-b", "Be brief."):
        assert prompt.count(once) == 1


@pytest.mark.parametrize("start", ["data:image/png;base64,", "iVBORw0KGgo"])
def test_an_image_is_named_and_not_read_as_text(start):
    tasks = [ksi.TaskSpec("a", prompt=f'What is this? {{"image": "{start}{"QUJD" * 900}"}}')]
    prompt = first_prompt(tasks=tasks, runtime=Runtime())
    assert "left out]" in prompt and "QUJD" not in prompt
