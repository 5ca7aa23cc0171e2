"""GEPA rewrites the system prompt, with the same model, training rows, grader and feedback."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

import gepa
from arms import Result, Trial, tasks_of
from gepa.adapters.default_adapter.default_adapter import EvaluationResult

import ksi
from ksi.config.settings import ModelSettings
from ksi.errors import ContextOverflow
from ksi.files.outputs import replacing
from ksi.llm.build import build_model
from ksi.tasks.selection import select_tasks
from ksi.text import digest
from ksi.text.templates import render

# At 0, a second reflection on the same rows would propose the same prompt.
_REFLECTION_TEMPERATURE = 0.7


class _Calls:
    """Counts tokens, and keeps each reply in a file. A repeated search pays only for new calls."""

    def __init__(self, config: ksi.GenerationConfig, path: Path) -> None:
        args = config.to_args()
        self.model = build_model(ModelSettings.of(args))
        self.tokens = 0
        self._config, self._path = config, path
        self._kept = json.loads(path.read_text()) if path.exists() else {}
        self._asked: Counter[str] = Counter()

    def answer(self, messages: list[dict[str, str]]) -> str:
        system, user = (message["content"] for message in messages)
        limit = min(self._config.max_output_tokens or 8_000, self.model.context_tokens // 3)
        return self._call(system, user, self._config.agent_temperature, limit)

    def reflect(self, prompt: str) -> str:
        limit = min(8_000, self.model.context_tokens // 5)
        return self._call("You are a helpful assistant.", prompt, _REFLECTION_TEMPERATURE, limit)

    def _call(self, system: str, user: str, temperature: float, limit: int) -> str:
        prompt = digest(system, user)
        self._asked[prompt] += 1
        key = f"{prompt} {self._asked[prompt]}"
        if key not in self._kept:
            seed = int(digest(self._config.seed, key)[:7], 16)
            options = {"max_tokens": limit, "temperature": temperature, "seed": seed}
            try:
                reply = self.model.call(system, user, **options)
            except ContextOverflow:  # The search goes on without a prompt that grew too long.
                return ""
            self._kept[key] = [reply.text, reply.usage.total]
            with replacing(self._path) as file:
                json.dump(self._kept, file)
        text, tokens = self._kept[key]
        self.tokens += tokens
        return text


class _Log:
    def __init__(self, file: Any) -> None:
        self._file = file

    def log(self, message: str) -> None:
        print(message, file=self._file)


def optimised(trial: Trial, least_tokens: int) -> Result:
    """Search until `least_tokens` are spent, then answer the hold-outs with the best prompt."""
    config = trial.config("gepa")
    selection = select_tasks(tasks_of(config), config)
    calls = _Calls(config, trial.folder / "gepa_calls.json")
    evaluator = ksi.build_evaluator("exact", answer_pattern=config.options["answer_pattern"])

    def grade(example: dict[str, Any], reply: str) -> EvaluationResult:
        result = evaluator.evaluate(task=example["task"], model_output=reply)
        return EvaluationResult(result["native_score"], result["feedback"])

    with (trial.folder / "gepa.log").open("w", encoding="utf-8") as log:
        search = gepa.optimize(
            seed_candidate={"system": render("ksi.agent", "answer_only.j2")},
            trainset=[{"input": task.prompt, "task": task} for task in selection.training],
            task_lm=calls.answer,
            reflection_lm=calls.reflect,
            evaluator=grade,
            stop_callbacks=lambda state: calls.tokens >= least_tokens,
            seed=trial.seed,
            logger=_Log(log),
        )
        best = search.best_candidate["system"]
        print(f"\nThe best prompt:\n{best}", file=log)
    learning = calls.tokens
    replies = [calls.answer([{"content": best}, {"content": t.prompt}]) for t in selection.holdout]
    pairs = zip(selection.holdout, replies, strict=True)
    solved = [grade({"task": task}, reply).score == 1 for task, reply in pairs]
    return Result(solved, 0, learning, calls.tokens - learning)
