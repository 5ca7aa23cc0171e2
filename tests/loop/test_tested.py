"""The strategy `tested`, with an application whose behaviour under each lesson is known."""

import itertools
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import ksi
from ksi.errors import BudgetExhausted
from ksi.memory.steps import trials_key
from ksi.memory.store import open_experiment
from ksi.testing import ScriptedModel
from ksi.tokens import TokenUsage

GOOD, HARMFUL, IDLE = "Round to whole numbers.", "Always answer in words.", "Be careful."
EXAMPLE = "Example: 7.2\nAnswer: 7"
NUMBERS = list(range(16))


def learner(*texts):
    """Proposes these lessons in turn, and then only the last."""
    queue, lock = itertools.chain(texts, itertools.repeat(texts[-1])), threading.Lock()

    def script(prompt):
        with lock:
            text = next(queue)
        if prompt.schema:
            return {"operations": [{"op": "add", "text": each} for each in text.split("|")]}
        return "Here it is: " + "".join(f"<lesson>{each}</lesson>" for each in text.split("|"))

    return ScriptedModel(script)


def writes_examples(examples, otherwise):
    return ScriptedModel(lambda prompt: examples if "new examples" in prompt.user else otherwise)


def tells_the_answer(number, output):
    return output == f"n{number}", f"Wrong. Expected n{number}"


def conversation(system, *turns):
    roles = itertools.chain(["system"], itertools.cycle(["user", "assistant"]))
    said = zip(roles, [system, *turns], strict=False)
    return ksi.RuntimeResult(turns[-1], messages=[{"role": r, "content": t} for r, t in said])


def improve(app, model, train=NUMBERS, metric=lambda number, output: output == "right", **settings):
    settings = {"holdout": range(100, 108), "input": "Task {}".format, **settings}
    return ksi.improve(
        app,
        metric,
        train,
        model=model,
        max_concurrent_forum_tasks=1,
        progress=False,
        **settings,
    )


def follows_rules(number, lessons):
    return "right" if HARMFUL not in lessons and (GOOD in lessons or number % 2) else "wrong"


def texts(result):
    return [each.text for each in result.lessons.lessons]


def tried(result):
    with open_experiment(result.experiment, result.store) as experiment:
        return experiment.steps.get(trials_key(1))


def test_it_keeps_word_for_word_the_lesson_that_gains_and_no_other():
    result = improve(follows_rules, learner(HARMFUL, IDLE, IDLE + "!", GOOD))
    assert texts(result) == [GOOD]
    assert (result.before, result.after) == (0.5, 1.0)
    [trial] = result.lessons.lessons[0].trials
    assert trial.kept and trial.better >= 4 and trial.worse == 0
    assert [each["added"] for each in tried(result) if not each["trial"]["kept"]][:2] == [
        [HARMFUL],
        [IDLE],
    ]


def test_a_lesson_that_mends_one_task_and_breaks_nine_is_refused():
    def app(number, lessons):
        return "right" if (number == 0) == (GOOD in lessons) else "wrong"

    result = improve(app, learner(GOOD), train=range(10))
    assert texts(result) == []
    assert tried(result)[0]["trial"]["reason"] == "it scored lower"


def test_the_learner_reads_what_was_refused_with_an_attempt_and_never_a_hold_out():
    model = learner(HARMFUL, HARMFUL, GOOD)
    improve(follows_rules, model)
    assert HARMFUL in model.prompts[-1].user and "--- With it: not solved" in model.prompts[-1].user
    assert not any("Task 10" + str(last) in e.text for e in model.prompts for last in range(8))


def test_a_set_that_loses_is_split_to_find_the_lesson_at_fault():
    def app(number, lessons):
        is_right = (GOOD in lessons) if number < 3 else (HARMFUL not in lessons)
        return "right" if is_right else "wrong"

    assert texts(improve(app, learner(f"{HARMFUL}|{GOOD}"))) == [GOOD]


def test_a_lesson_that_keeps_the_score_and_saves_tokens_stays_unless_the_agent_gives_up():
    def app(number, lessons):
        turns = 1 if HARMFUL in lessons else 2 if GOOD in lessons else 5
        usage = [TokenUsage(1000 + number, 50)] * turns
        return ksi.RuntimeResult("wrong" if HARMFUL in lessons else "right", usage=usage)

    result = improve(app, learner(HARMFUL, GOOD), trial_tokens=500_000)
    assert texts(result) == [GOOD]
    assert result.lessons.lessons[0].trials[0].reason == "it scored as high, for fewer tokens"


@pytest.mark.parametrize(
    "feedback", ["Wrong. The correct label is {label}.", "You said {said}, but '{label}' was due"]
)
def test_a_model_that_only_copies_is_given_the_nearest_answer(feedback):
    labels = {"card": "card_fee", "rate": "exchange_rate", "pin": "change_pin"}
    rows = [(f"{topic} question {n}", label) for topic, label in labels.items() for n in range(5)]

    def app(row, lessons):
        return lessons.split('"')[1] if '"' in lessons else "unsure"

    def metric(row, said):
        return said == row[1], feedback.format(label=row[1], said=said)

    held = rows[::5]
    train = [row for row in rows if row not in held]
    result = improve(app, learner(IDLE), train, metric, holdout=held, input=lambda row: row[0])
    assert sorted(texts(result)) == sorted(labels.values())
    assert result.after == 1.0


def test_the_learner_is_shown_each_right_answer_whole():
    answers = ["Feb. 3rd", "St. Louis", "Lima", "Oslo", "Riga", "Bern"]
    shown = set()
    for seed in range(4):
        model = learner(IDLE)
        improve(
            lambda answer, lessons: "no idea",
            model,
            answers,
            lambda answer, output: (
                False,
                f"Wrong. Expected {answer}. Only Lima or Oslo came close.",
            ),
            holdout=[],
            input="Where is {} in this text?".format,
            seed=seed,
        )
        lines = (line for prompt in model.prompts for line in prompt.user.splitlines())
        shown |= {line.partition(": ")[2] for line in lines if line.startswith("Right output: ")}
    assert shown == set(answers)


def test_feedback_that_only_gives_each_task_its_own_answer_is_not_kept():
    def app(number, lessons):
        return "right" if f"code{number // 2}" in lessons and number % 2 == 0 else "wrong"

    def metric(number, output):
        return output == "right", f"It was code{number // 2 if number % 2 == 0 else 99} here"

    assert texts(improve(app, learner(IDLE), metric=metric)) == []


def test_trials_stay_within_their_budget():
    calls = []

    def app(number, lessons):
        calls.append(lessons)
        return ksi.RuntimeResult("wrong", usage=TokenUsage(1000, 0))

    model = learner(*(f"Idea {number}." for number in range(20)))
    improve(app, model, trial_tokens=12_000, holdout=[], generations=1)
    assert 0 < sum(map(bool, calls)) <= 12


@pytest.mark.parametrize("stop_after", [26, 33, 41])
def test_a_run_that_stops_in_a_race_resumes_to_the_same_lessons_and_pays_once(stop_after):
    def model():
        return ScriptedModel(
            lambda prompt: f"<lesson>{GOOD if IDLE in prompt.user else IDLE}</lesson>"
        )

    def run(calls, model, name, **settings):
        def app(number, lessons):
            calls.append((number, str(lessons)))
            return follows_rules(number, lessons)

        return improve(app, model, experiment_name=name, max_concurrent_tasks=1, **settings)

    whole, whole_model, parts, parts_model = [], model(), [], model()
    undisturbed = run(whole, whole_model, "whole")
    with pytest.raises(BudgetExhausted):
        run(parts, parts_model, "parts", max_app_calls=stop_after)
    resumed = run(parts, parts_model, "parts", max_app_calls=1000, resume=True)
    assert texts(resumed) == texts(undisturbed) == [GOOD]
    assert sorted(parts) == sorted(whole)
    assert parts_model.prompts == whole_model.prompts


KILLED_AT_A_CALL = """
import os, signal, sys
import ksi
from ksi.testing import ScriptedModel

name = sys.argv[1]
log = open(f"{name}.log", "a+", buffering=1)

def pay(*call):
    log.seek(0)
    if len(log.readlines()) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    print(call, file=log)

def app(number, lessons):
    pay(number, str(lessons))
    return "Round" in lessons or number % 2 == 1

def propose(prompt):
    pay(prompt.user)
    return "Round it." if "Be careful." in prompt.user else "Be careful."

result = ksi.improve(
    app, lambda number, output: output, range(16), holdout=range(100, 108), input="Task {}".format,
    model=ScriptedModel(propose), max_concurrent_tasks=1, max_concurrent_forum_tasks=1,
    experiment_name=name, resume=True, progress=False,
)
print([each.text for each in result.lessons.lessons])
"""


@pytest.mark.slow
def test_a_run_that_is_killed_in_each_part_of_a_race_ends_as_an_undisturbed_one():
    def run(name, fatal=-1):
        command = [sys.executable, "-c", KILLED_AT_A_CALL, name, str(fatal)]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    assert [run("killed", call).returncode for call in (25, 28, 31, 36, 43)] == [-9] * 5
    assert run("killed").stdout == run("whole").stdout == "['Round it.']\n"
    killed, whole = (Path(f"{name}.log").read_text().splitlines() for name in ("killed", "whole"))
    assert sorted(killed) == sorted(whole)


def test_a_lesson_that_quotes_a_task_is_reworded_by_its_author_and_then_tried():
    def script(prompt):
        if "was refused" in prompt.user:
            return GOOD
        return f"{GOOD} As in: {prompt.user[prompt.user.index('first') :].splitlines()[0]}"

    def words(number):
        return "first " + " ".join(f"word{number}x{each}" for each in range(8))

    assert texts(improve(follows_rules, ScriptedModel(script), input=words)) == [GOOD]


@pytest.mark.parametrize(("start", "remark"), [("Example", ""), ("Example 1", "That is not it. ")])
def test_examples_are_tried_together_with_a_rule_that_gained_nothing_alone(start, remark):
    example = f"{start}: 7.2\nAnswer: 7"

    def app(number, lessons):
        return f"n{number}" if GOOD in lessons and example in lessons else "unsure"

    def metric(number, output):
        return output == f"n{number}", f"{remark}Expected n{number}"

    result = improve(app, writes_examples(example, GOOD), metric=metric)
    assert sorted(texts(result)) == [example, GOOD]


def test_examples_join_the_rule_that_the_grader_states_but_no_answer_that_two_tasks_share():
    stated = "Every answer starts with n."

    def app(number, lessons):
        return f"n{max(number, 1)}" if stated in lessons and EXAMPLE in lessons else "unsure"

    def metric(number, output):
        answer = f"n{max(number, 1)}"
        return output == answer, f"The right answer is: {answer}\n{stated}"

    assert texts(improve(app, writes_examples(EXAMPLE, IDLE), metric=metric)) == [stated, EXAMPLE]


def test_a_reason_that_a_few_failures_share_is_tried_as_a_lesson():
    def metric(number, output):
        return output == "right", f"Wrong. {GOOD if number < 4 else f'Row{number} x{number} y.'}"

    def app(number, lessons):
        return "right" if number < 4 and GOOD in lessons else "unsure"

    assert texts(improve(app, learner(IDLE), metric=metric)) == [GOOD]


def test_examples_take_the_place_of_a_kept_rule_that_is_only_partly_right():
    def app(number, lessons):
        is_right = number % 2 if IDLE in lessons else EXAMPLE in lessons
        return f"n{number}" if is_right else "unsure"

    result = improve(app, writes_examples(EXAMPLE, IDLE), metric=tells_the_answer, generations=1)

    kept = [(each["added"], each["removed"]) for each in tried(result) if each["trial"]["kept"]]
    assert kept == [([IDLE], []), ([EXAMPLE], [IDLE])]


def test_no_examples_are_paid_for_where_a_rule_solves_every_task():
    def app(number, lessons):
        return f"n{number}" if GOOD in lessons else "unsure"

    model = writes_examples(EXAMPLE, GOOD)
    assert texts(improve(app, model, metric=tells_the_answer)) == [GOOD]
    assert not any("new examples" in each.user for each in model.prompts)


def test_the_author_of_a_rule_reads_the_wording_that_all_tasks_share_once():
    words = "Use 1, 2, 3, 4, 5, 6, 7, 8 or 9 places. Number: {}".format

    def app(number, lessons):
        return conversation("Be brief.", words(number), "unsure")

    model = learner(IDLE)
    improve(app, model, metric=tells_the_answer, input=words)

    assert f"<told>\nBe brief.\n\n{words('<input>')}\n</told>" in model.prompts[0].user
    assert model.prompts[0].user.count("places") == 1


def test_the_author_reads_the_later_turns_of_a_dialogue():
    def app(number, lessons):
        return conversation("Be brief.", "Hello", "Which account?", f"Account A{number}", "unsure")

    model = learner(IDLE)
    improve(app, model, metric=tells_the_answer)
    assert "Account A" in model.prompts[0].user


def test_a_generation_that_validation_refuses_takes_its_presentation_back():
    labels = {"card": "card_fee", "rate": "exchange_rate", "pin": "change_pin"}
    train = [(f"{topic} question {n}", label) for topic, label in labels.items() for n in range(4)]
    others = [(f"card riddle {n}", "unsure") for n in range(8)]

    def app(row, lessons):
        return lessons.split('"')[1] if '"' in lessons else "unsure"

    def metric(row, said):
        return said == row[1], f"Wrong. The correct label is {row[1]}."

    split = {"holdout": others[:2], "validation": others[2:], "generations": 1}
    result = improve(app, learner(IDLE), train, metric, input=lambda row: row[0], **split)

    assert any(each["trial"]["kept"] for each in tried(result))
    served = result.lessons.lesson_set
    assert (served.lessons, served.form, served.most_lessons) == ((), "list", None)


def test_a_dry_run_bounds_the_calls_of_short_trials_and_of_proposals(capsys):
    def app(number, lessons):
        calls.append(number)
        return ksi.RuntimeResult(follows_rules(number, lessons), usage=TokenUsage(30, 2))

    calls, model = [], learner(HARMFUL, IDLE, IDLE + "!", GOOD)
    settings = {"trial_tokens": 20_000, "generations": 1}
    improve(app, model, dry_run=True, **settings)
    most = dict(re.findall(r"^(trial|distill) +0 to ([\d,]+)", capsys.readouterr().out, re.M))

    improve(app, model, **settings)

    assert 20 < len(calls) - 32 <= int(most["trial"])
    assert 3 < len(model.prompts) <= int(most["distill"])


def test_examples_for_labels_are_asked_for_label_by_label():
    rows = [(f"{topic} question {n}", topic) for topic in ("card", "rate", "pin") for n in range(5)]
    made_up = [f"Example: about my {topic}\nAnswer: {topic}" for topic in ("card", "pin", "rate")]

    def app(row, lessons):
        return row[1] if f"about my {row[1]}" in lessons else "unsure"

    def script(prompt):
        labels = re.findall(r"^Label: (\w+)\n- \1 question", prompt.user, re.M)
        return "\n\n".join(each for each in made_up if each.split()[-1] in labels) or IDLE

    def metric(row, said):
        return said == row[1], f"Wrong. The correct label is {row[1]}."

    result = improve(app, ScriptedModel(script), rows, metric, holdout=[], input=lambda row: row[0])
    assert sorted(texts(result)) == made_up


def test_the_last_failure_is_still_shown_with_its_right_answer():
    def app(number, lessons):
        return f"n{number}" if GOOD in lessons and number else "unsure"

    model = ScriptedModel(lambda prompt: GOOD)
    improve(app, model, metric=tells_the_answer, generations=1)
    assert any("Right output: n0" in each.user for each in model.prompts[3:])


def test_some_failures_are_kept_from_the_author():
    model = learner(GOOD)
    improve(follows_rules, model, holdout=[])
    assert model.prompts[0].user.count(": not solved") == 6


def test_two_candidates_that_are_level_at_first_are_tried_on_more_tasks():
    longer, tried_with_good = GOOD + " Halves go up.", set()

    def app(number, lessons):
        if GOOD not in lessons or longer in lessons:
            return "right" if longer in lessons else "wrong"
        if len(tried_with_good) < 8:
            tried_with_good.add(number)
        return "right" if number in tried_with_good else "wrong"

    result = improve(app, learner(GOOD, longer), holdout=[], max_concurrent_tasks=1)
    assert texts(result) == [longer]
