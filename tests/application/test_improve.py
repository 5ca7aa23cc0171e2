"""`ksi.improve` as its user sees it. A scripted model writes the lessons, so this shows that they
travel and are measured, and not that anything learns."""

import asyncio
import contextvars
import json
import os
import re
import subprocess
import sys
import threading
from collections import Counter, namedtuple
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import httpx2 as httpx
import numpy as np
import openai
import pytest
from support.application_rig import LESSON, TEST, TRAIN, app, metric, teacher

import ksi
from ksi.cli import main
from ksi.errors import AuthenticationFailure, BudgetExhausted, InputError, ProviderUnavailable
from ksi.experiments import application
from ksi.memory.store import open_experiment

QUICK = {"input": "question", "generations": 1, "progress": False}
UNTRIED = {"improvement_strategy": "direct"}
"""Without trials, the number of calls is plain: each example once, and the hold-outs again."""


def improve(app=app, metric=metric, train=TRAIN, **given):
    return ksi.improve(
        app, metric, train, **{"holdout": TEST, "model": teacher(), **QUICK, **given}
    )


def traces():
    with open_experiment() as experiment:
        return list(experiment.attempts.traces())


def wrapped(error, *names, **attributes):
    """An error of a framework that KSI does not import, with classes of these names."""
    kind = Exception
    for name in names:
        kind = type(name, (kind,), attributes)
    wrapper = kind("the call failed")
    wrapper.__context__ = error
    return wrapper


def http_error(kind, status):
    response = httpx.Response(status, request=httpx.Request("POST", "http://127.0.0.1/"))
    return kind("no", response=response, body=None)


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(application, "_FIRST_RETRY_SEC", 0)


def test_one_call_gives_the_numbers_the_lessons_and_an_ordinary_experiment(capsys):
    def graded(example, output):
        score, feedback = metric(example, output)
        harmed = example["kind"] == "odd" and "swordfish" in output
        return {"score": 0.0 if harmed else 0.4 + 0.45 * score, "feedback": feedback, "size": score}

    model = teacher()
    holdout = [{**each, "kind": "odd" if n == 0 else "usual"} for n, each in enumerate(TEST)]
    result = improve(metric=graded, holdout=holdout, model=model, by="kind", progress=True)

    assert (result.before, result.after) == pytest.approx((0.4, 0.85 * 11 / 12))
    assert (result.metrics["size"].before, result.metrics["size"].after) == (0, 1)
    assert result.slices["kind = odd"]["score"].after == 0
    assert result.better is True
    assert "On 12 hold-outs: better with the lessons." in str(result)
    assert "swordfish" in result.lessons.for_task("A new riddle?")
    assert result.added_tokens > 0
    assert not any(word in each.text for each in model.prompts for word in ("private", "Riddle 9"))
    assert "attempt 14/14" in capsys.readouterr().err
    assert main(["status"]) == main(["report"]) == 0
    assert str(result).partition("In all: ")[0] in capsys.readouterr().out
    assert "kind = odd" in str(result)


def test_copies_of_a_hold_out_count_once_and_other_examples_of_one_input_do_not():
    assert improve(holdout=[{**TEST[0], "id": n} for n in range(12)]).better is None
    others = [{**TEST[0], "document": f"{n} " * 100} for n in range(12)]
    assert improve(holdout=others).better is True


def test_examples_that_differ_only_inside_an_object_are_different():
    examples = [
        {"question": question, "document": Slotted(f"Report {n}")}
        for n in range(8)
        for question in ("Who wrote it?", "When was it written?")
    ]
    result = improve(train=examples[:4], holdout=examples[4:])

    assert str(result).startswith("On 12 hold-outs: better")


@dataclass(slots=True)
class Slotted:
    question: str


@pytest.mark.parametrize(
    ("make", "input"),
    [
        (str, None),
        (Slotted, "question"),
        (namedtuple("Row", "question"), "question"),
        (lambda text: SimpleNamespace(parts=[text]), lambda example: example.parts[0]),
    ],
)
def test_examples_are_any_iterable_of_anything_and_a_quarter_is_held_out(make, input):
    examples = [make(f"Riddle {n}?") for n in range(4)]
    result = improve(train=iter(examples), holdout=None, input=input)

    assert (result.before, result.after) == (0, 1)
    assert len(result.fixed) == 1
    assert any(result.fixed[0] is each for each in examples)


@pytest.mark.parametrize(
    "returned", [0.5, np.float32(0.5), (0.5, "so so"), {"score": 0.5, "feedback": None}]
)
def test_the_metric_gets_the_very_output_and_may_answer_in_any_form(returned):
    output = object()
    result = improve(lambda *_: output, lambda _, got: got is output and returned, holdout=TEST[:1])

    assert result.after == 0.5


def test_the_learner_reads_the_steps_and_the_exception_and_the_ledger_has_the_spend():
    call = {"id": "1", "function": {"name": "lookup", "arguments": '{"word": "pike"}'}}
    messages = [
        {"role": "assistant", "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "no such fish as a pike"},
    ]
    usage = {"model": "gpt-4o", "usage": {"prompt_tokens": 1_000_000, "completion_tokens": 0}}

    def chatty(example, lessons):
        if example == TRAIN[0]:
            raise KeyError("the missing column")
        return ksi.RuntimeResult({"text": lessons}, messages=messages, usage=usage)

    model = teacher()
    improve(chatty, lambda e, output: metric(e, output["text"]), holdout=[], model=model)

    read = "\n".join(each.text for each in model.prompts)
    assert "no such fish as a pike" in read
    assert "raised KeyError: 'the missing column'" in read
    with open_experiment() as experiment:
        assert experiment.ledger.by("phase")["attempt"].priced_usd == 2.5


def test_lessons_that_harm_the_validation_examples_are_not_returned():
    def harmed(example, output):
        right, feedback = metric(example, output)
        return (right if example in TRAIN else not right), feedback

    result = improve(metric=harmed, holdout=TEST[:2], validation=TEST[2:], price="1,1", **UNTRIED)

    assert str(result).startswith("No lesson was kept: 1 candidate")
    assert "Learning took at least" in str(result)  # The application reports no usage.
    assert (result.before, result.after, result.lessons.lessons) == (1, 1, [])


def test_a_rate_limit_is_retried_and_teaches_nothing():
    tries, model = Counter(), teacher()

    def limited(example, lessons):
        tries[example["question"], lessons] += 1
        if tries[example["question"], lessons] == 1:
            raise RuntimeError("the agent failed") from http_error(openai.RateLimitError, 429)
        return lessons

    assert improve(limited, model=model, holdout=TEST[:1]).after == 1
    assert not any("raised" in each.text for each in model.prompts)


@pytest.mark.parametrize(
    ("error", "stop"),
    [
        (http_error(openai.AuthenticationError, 401), AuthenticationFailure),
        (http_error(openai.InternalServerError, 503), ProviderUnavailable),
        (httpx.ConnectError("refused"), ProviderUnavailable),
        (wrapped(None, "LMProviderError", "LMAuthError", status=401), AuthenticationFailure),
        (wrapped(None, "LMError", "LMTransportError"), ProviderUnavailable),
        (wrapped(http_error(openai.NotFoundError, 404), "Failed", status=404), ProviderUnavailable),
        (wrapped(None, "HTTPError", status=401), ProviderUnavailable),
    ],
)
def test_a_lasting_outage_or_a_refused_key_stops_the_run_and_spares_the_other_examples(error, stop):
    def broken(example, lessons):
        raise error

    given = {"train": TEST[:4], "holdout": TEST[4:5], "max_concurrent_tasks": 1, **UNTRIED}
    with pytest.raises(stop):
        improve(broken, max_task_retries=1, **given)
    result = improve(resume=True, **given)
    assert (result.before, result.after) == (0, 1)
    assert "Unscored" not in str(result)


def test_the_cap_on_calls_covers_a_resumed_run_too():
    calls = []

    def counted(example, lessons):
        calls.append((example["question"], lessons))
        return lessons

    for cap in (5, 5, 20):
        with pytest.raises(BudgetExhausted, match="max_app_calls") as stopped:
            improve(counted, max_app_calls=cap, resume=True, max_cost_usd=1, price="1,1", **UNTRIED)
        assert len(calls) == cap
    assert "resume=True" in stopped.value.__notes__[0]
    assert improve(counted, resume=True).after == 1
    assert len(calls) == len(set(calls)) == 26


def test_a_call_that_raises_has_an_unknown_cost_and_ends_no_capped_run():
    def failing_once(example, lessons):
        if example == TRAIN[0]:
            raise ValueError("the reply is not JSON")
        return ksi.RuntimeResult(lessons, usage={"input_tokens": 10, "output_tokens": 0})

    result = improve(failing_once, max_cost_usd=1, price="1,1", **UNTRIED)
    assert result.after == 1
    assert re.search(r"26 calls of the application, at least .* and at least \$0.00", str(result))


@dataclass
class Chat:
    question: str
    state: dict
    lock: object = None


@pytest.mark.parametrize("lock", [None, threading.Lock()])
@pytest.mark.parametrize("make", [dict, Chat, SimpleNamespace])
def test_each_attempt_gets_its_own_copy_of_the_example(make, lock):
    def chatting(example, lessons):
        fields = example if make is dict else vars(example)
        assert fields["lock"] is lock
        fields["state"]["messages"].append("Again?")
        fields["question"] += "!"
        return "swordfish" * (len(fields["state"]["messages"]) > 1)

    def examples():
        return [make(question=f"Riddle {n}?", state={"messages": []}, lock=lock) for n in range(3)]

    given = examples()
    result = improve(chatting, train=given[:2], holdout=given[2:], **UNTRIED)
    assert (result.after, given) == (0, examples())
    assert "raised" not in str(traces())


@pytest.mark.parametrize("is_async", [False, True])
def test_an_app_that_exits_has_only_failed(is_async):
    def quitting(example, lessons):
        return lessons or sys.exit(3)

    async def quitting_later(example, lessons):
        return quitting(example, lessons)

    result = improve(quitting_later if is_async else quitting, holdout=TEST[:1])
    assert (result.before, result.after) == (0, 1)


def test_a_score_out_of_range_stops_the_run_and_no_call_is_paid_for_again():
    calls = []

    def counted(example, lessons):
        calls.append((example["question"], lessons))
        return lessons

    with pytest.raises(InputError, match=r"the score 85\. Scale it to run from 0"):
        improve(counted, lambda example, output: 85, **UNTRIED)
    assert improve(counted, resume=True).after == 1
    assert len(calls) == len(set(calls))


@pytest.mark.parametrize("no_score", [float("nan"), None, (np.inf, "overflow")])
def test_an_example_that_the_metric_cannot_score_is_unscored(no_score):
    result = improve(metric=lambda e, output: no_score if e == TEST[0] else metric(e, output))

    assert result.better is True
    assert "Unscored attempts, which count as 0: 2" in str(result)


KILLED = """
import os, signal
from support.application_rig import LESSON, TEST, TRAIN, metric, teacher
import ksi

calls = []
def app(example, lessons):
    if str(len(calls)) == os.environ.get("KILL_AT"):
        os.kill(os.getpid(), signal.SIGKILL)
    calls.append(example["question"] in {{"a", "set", "of", "words"}})
    return lessons

result = ksi.improve(
    app, metric, TRAIN, holdout=TEST, model=teacher(), max_concurrent_tasks=1, **{quick}
)
print(len(calls), result.before, result.after)
"""


def test_after_a_kill_no_finished_example_is_called_again(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    command = [sys.executable, "-c", KILLED.format(quick=QUICK | UNTRIED | {"resume": True})]
    assert subprocess.run(command, env=os.environ | {"KILL_AT": "17"}).returncode == -9

    assert subprocess.check_output(command, text=True) == f"{26 - 17} 0.0 1.0\n"


def changing_app(settings):
    return lambda example, lessons: settings["reply"]


@pytest.mark.parametrize(("cap", "strategy"), [(14, UNTRIED), (20, UNTRIED), (15, {})])
@pytest.mark.parametrize("change", ["app", "value", "metric"])
def test_a_change_before_a_resume_is_not_credited_to_the_lessons(change, cap, strategy):
    before = changing_app({"reply": "No idea."})
    with pytest.raises(BudgetExhausted):
        improve(before, max_app_calls=cap, **strategy)
    changed = {
        "app": {"app": lambda example, lessons: "swordfish"},
        "value": {"app": changing_app({"reply": "swordfish"})},
        "metric": {"app": before, "metric": lambda example, output: True},
    }
    result = improve(resume=True, **changed[change])

    assert (result.before, result.after, result.better) == (1, 1, None)
    assert strategy or not result.lessons.lessons


def test_a_finished_run_that_goes_on_measures_both_sides_again_and_else_costs_nothing():
    calls = []

    def reading_a_file(example, lessons):
        calls.append(example)
        return Path("reply.txt").read_text()

    Path("reply.txt").write_text("No idea.")
    improve(reading_a_file, **UNTRIED)
    Path("reply.txt").write_text("swordfish")
    assert (improve(reading_a_file, resume=True).after, len(calls)) == (0, 26)
    result = improve(reading_a_file, resume=True, generations=2)

    assert (result.before, result.after, result.better) == (1, 1, None)


def test_a_lesson_that_mends_one_example_and_breaks_nine_is_refused_or_shown_as_it_is():
    def harmed(example, output):
        return ("swordfish" in output) == (example == TEST[0]), LESSON

    logged = {}
    tracker = SimpleNamespace(on_metrics=lambda generation, metrics: logged.update(metrics))
    given = {"metric": harmed, "train": TEST[:10], "holdout": TEST[10:], "generations": 2}
    result = improve(**given)
    assert (result.before, result.after, result.lessons.lessons) == (1, 1, [])

    result = improve(observer=tracker, **given, **UNTRIED)
    assert (logged["train/score"], logged["train_best/score"]) == (0.9, 1)
    assert (result.after, result.does_harm) == (0, True)
    with pytest.raises(InputError, match="force=True"):
        result.lessons.save("lessons")


def test_the_learner_reads_the_prompt_once_and_each_document_and_no_image():
    image = "data:image/png;base64," + "iVBORw0KGgo" * 400

    def retrieving(example, lessons):
        question = example["question"]
        messages = [
            {"role": "system", "content": f"You answer riddles for a quiz show.\n{lessons}"},
            {"role": "user", "content": f"Found: the page on {question[:8]} is lost.\n{question}"},
            {"role": "assistant", "content": lessons or "No idea."},
        ]
        return ksi.RuntimeResult(lessons, messages=messages)

    model = teacher()
    result = improve(retrieving, model=model, input=lambda e: [e["question"], {"url": image}])

    assert result.after == 1
    for prompt in model.prompts[:2]:
        assert prompt.text.count("You answer riddles for a quiz show.") == 1
        assert all(f"the page on Riddle {n} is lost" in prompt.text for n in (0, 1))
        assert "image/png, left out" in prompt.text
        assert "iVBOR" not in prompt.text


def test_a_step_is_known_to_the_learner_by_asking_for_its_lessons_alone():
    def asking_both(example, lessons):
        plan, say = lessons.for_step("plan"), lessons.for_step("say")
        return "" if plan else say

    model = teacher({"op": "add", "text": LESSON, "step": "say"})
    result = improve(asking_both, model=model)

    assert result.after == 1
    assert [each.step for each in result.lessons.lessons] == ["say"]
    assert any('("plan", "say")' in each.text for each in model.prompts)


REQUEST = contextvars.ContextVar("request")


def test_async_functions_run_on_the_callers_loop_and_see_its_context():
    seen = set()

    async def async_app(example, lessons):
        seen.add((asyncio.get_running_loop(), REQUEST.get()))
        return lessons

    async def async_metric(example, output):
        return metric(example, await async_app(example, output))

    async def caller():
        REQUEST.set("mine")
        with pytest.raises(InputError, match=r"await ksi\.aimprove"):
            improve(async_app)
        given = {"holdout": TEST[:1], "model": teacher(), **QUICK}
        result = await ksi.aimprove(async_app, async_metric, TRAIN, **given)
        assert (result.after, seen) == (1, {(asyncio.get_running_loop(), "mine")})
        assert improve(lambda _, lessons: REQUEST.get() and lessons, holdout=TEST[:1]).after == 1
        assert improve(lambda *both: async_app(*both), holdout=TEST[:1]).after == 1

    asyncio.run(caller())


def test_cancelling_stops_the_run_and_leaves_it_resumable():
    cancelled = []

    async def caller():
        started = asyncio.Event()

        async def stuck(example, lessons):
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.append(example)

        given = {"holdout": TEST[:1], "model": teacher(), "max_concurrent_tasks": 1, **QUICK}
        task = asyncio.create_task(ksi.aimprove(stuck, metric, TRAIN, **given))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert cancelled == TRAIN[:1]
        return await ksi.aimprove(app, metric, TRAIN, resume=True, **given)

    result = asyncio.run(caller())
    assert (result.before, result.after, result.experiment) == (0, 1, "improve")
    assert not any("raised" in str(each.eval_result) for each in traces())


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"app": "app.py"}, "app must be a function that takes (example, lessons)"),
        ({"app": lambda question: ""}, "takes (example, lessons), and it takes (question)"),
        ({"metric": lambda a, b, trace: 1}, "metric must be a function that takes (example, out"),
        ({"metric": lambda a, b: None}, "Return a number from 0 to 1 or a bool, a pair"),
        ({"metric": lambda a, b: {"accuracy": 1}}, "which has no score"),
        ({"metric": lambda a, b: float("nan")}, "the metric keeps returning nan"),
        ({"metric": lambda a, b: {"score": 1, "why": "good"}}, "put text in feedback"),
        ({"metric": lambda a, b: a["gold"]}, "the metric keeps raising KeyError: 'gold'"),
        ({"app": lambda a, b: ksi.RuntimeResult("", usage=7)}, "usage must be"),
        ({"train": []}, "train is empty"),
        ({"train": "train.csv"}, "train must be a list of dicts or objects"),
        ({"train": {"train": TRAIN, "test": TEST}}, "pass one split"),
        ({"holdout": 0.2}, "holdout must be a list"),
        ({"holdout": [{"question": " "}]}, "the input of holdout[0] is empty"),
        ({"input": None}, "As input=, pass one of 'question', 'kind'"),
        ({"input": "Question"}, "train[0] has no 'Question'; did you mean 'question'?"),
        ({"input": 3}, "input must be a key or a function"),
        ({"by": "kinds"}, "did you mean 'kind'?"),
        ({"model": None}, "PROVIDER/NAME"),
        ({"model": 4}, "call"),
        ({"max_app_calls": 0}, "max_app_calls must be a whole number above 0"),
        ({"max_cost": 5}, "no keyword 'max_cost'; did you mean 'max_cost_usd'?"),
        ({"evaluator": "exact"}, "takes no evaluator; use metric"),
        ({"observer": print}, "a method such as on_metrics"),
        ({"observer": "tracker"}, "MODULE:NAME or FILE.py:NAME"),
    ],
)
def test_a_wrong_argument_is_told_what_to_pass(given, message):
    with pytest.raises(InputError) as refused:
        improve(**given)
    assert message in str(refused.value)


def test_an_observer_gets_flat_numbers_for_each_generation():
    Path("tracker.py").write_text(
        "import json\n"
        "class Tracker:\n"
        "    def on_metrics(self, generation, metrics):\n"
        "        print(json.dumps([generation, metrics]), file=open('metrics.jsonl', 'a'))\n"
    )

    def graded(example, output):
        score, feedback = metric(example, output)
        return {"score": score, "feedback": feedback, "words": 3}

    def spending(example, lessons):
        return ksi.RuntimeResult(lessons, usage={"input_tokens": 10, "output_tokens": 0})

    improve(spending, graded, observer="tracker.py:Tracker", price="1,1")

    logged = dict(map(json.loads, Path("metrics.jsonl").read_text().splitlines()))
    assert [each["holdout/score"] for each in logged.values()] == [0, 1]
    assert logged[1]["train/words"] == 3
    assert logged[2]["cost_usd"] == pytest.approx(logged[2]["tokens"] / 1e6)
    assert logged[2]["tokens"] - logged[1]["tokens"] == 120


def test_status_suggests_no_command_that_cannot_run_the_application(capsys):
    improve(metric=lambda example, output: 0.5, generations=2, **UNTRIED)
    assert main(["status"]) == 0
    printed = capsys.readouterr().out
    assert "best of 2 tries" in printed
    assert "ksi compare" not in printed
