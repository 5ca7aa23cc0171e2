"""Scripted work of a realistic size, for the rows that run the whole loop. Also a plugin."""

import itertools
import random
from unittest import mock

import ksi
from ksi.runtime import RuntimeResult
from ksi.testing import citing_reply

POST_CHARS, LESSON_CHARS, TRANSCRIPT_CHARS = 800, 300, 100_000
_WORDS = [f"w{number:x}" for number in range(20_000)]
_ZIPF = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
_CORPUS = " ".join(random.Random(0).choices(_WORDS, cum_weights=_ZIPF, k=500_000))


def prose(seed, length):
    """Words as unevenly common as those of a language."""
    start = random.Random(seed).randrange(len(_CORPUS) - length)
    return _CORPUS[start : start + length]


def rare_words():
    """Makes `prose` padded words that seldom recur, so that searches take little time."""
    return mock.patch(f"{__name__}._CORPUS", " ".join(f"{n:.<199}" for n in range(3_000_000)))


def wordy_reply(prompt):
    """Posts of 800 characters, and two new lessons from every distillation."""
    reply, seed = citing_reply(prompt), prompt.user[-2_000:]
    if not prompt.schema:
        return prose(seed, LESSON_CHARS)
    if prompt.schema == "Distillation":
        lessons = [
            {"text": prose(f"{seed}{n}", LESSON_CHARS), "applies_when": prose(f"{n}{seed}", 80)}
            for n in range(2)
        ]
        return {"operations": [{"op": "add", "evidence": [1], **each} for each in lessons]}
    texts = {"assumption", "next_change", "prediction", "subject", "claim", "helps_when"}
    return reply | {key: prose(key + seed, POST_CHARS // 3) for key in texts & set(reply)}


def wordy_tasks(count):
    return [ksi.TaskSpec(f"t{number}", prompt=prose(number, 4_000)) for number in range(count)]


class WordyRuntime:
    def __init__(self, transcript_chars=TRANSCRIPT_CHARS):
        self.step_chars = transcript_chars // 20

    def run_task(self, *, generation, task, **kwargs):
        steps = [
            {
                "type": "tool_call",
                "tool_name": "bash",
                "tool_input": {"command": prose(f"{task.id} {generation} in {step}", 100)},
                "tool_output": prose(f"{task.id} {generation} out {step}", self.step_chars),
            }
            for step in range(20)
        ]
        return RuntimeResult(prose(f"{task.id} {generation}", 1_000), steps)


class FailingEvaluator:
    def evaluate(self, *, task, model_output, **kwargs):
        return {"native_score": 0.0, "feedback": prose(model_output, 3_000)}


ksi.register_runtime(ksi.RuntimeSpec("wordy", lambda args, env: WordyRuntime()), replace=True)
ksi.register_evaluator(ksi.EvaluatorSpec("failing", lambda args: FailingEvaluator()), replace=True)
