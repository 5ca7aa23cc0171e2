"""GEPA rewrites the text that the agent is given, with the same model, tasks and feedback.

It pays once for each distinct attempt, and may finish the iteration in which its budget ends.
"""

import itertools

import gepa
from arms import Job, Version
from gepa.core.adapter import EvaluationBatch

from ksi.errors import ModelError
from ksi.orchestrator.run import Run

# At 0, a second reflection on the same tasks would propose the same prompt.
_REFLECTION_TEMPERATURE = 0.7
_MOST_ITERATIONS = 100


class _Adapter:
    propose_new_texts = None

    def __init__(self, run: Run, most_tokens: int) -> None:
        self.versions: list[Version] = []
        self._run, self._most_tokens = run, most_tokens
        self._tokens: dict[str, int] = {}
        self._reflections = itertools.count()

    def evaluate(self, batch, candidate, capture_traces=False):
        attempts = self._run.attempt(batch, candidate["instruction"] or None)
        self._tokens |= {each.key: each.tokens for each in attempts}
        traces = list(zip(batch, attempts, strict=True)) if capture_traces else None
        return EvaluationBatch([e.answer for e in attempts], [e.score for e in attempts], traces)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        records = [
            {
                "Inputs": task.statement,
                "Generated Outputs": "\n".join(
                    [*(f"{step.action}\n{step.printed}" for step in attempt.steps), attempt.answer]
                ),
                "Feedback": attempt.feedback or "Right.",
            }
            for task, attempt in eval_batch.trajectories
        ]
        return {"instruction": records}

    def reflect(self, prompt: str) -> str:
        run, number = self._run, next(self._reflections)

        def ask() -> tuple[str, int]:
            meter, model = run.meter(1, "strategy", "gepa"), run.require_model()
            options = {"temperature": _REFLECTION_TEMPERATURE, "seed": number, "meter": meter}
            limit = model.context_tokens // 5
            try:
                reply = model.call(
                    "You are a helpful assistant.", prompt, max_tokens=limit, **options
                )
            except ModelError:  # The search goes on without a prompt that grew too long.
                return "", meter.usage.total
            return reply.text, meter.usage.total

        key = f"gepa/{number}"
        text, self._tokens[key] = run.experiment.steps.once(key, ask)
        return text

    def should_stop(self, state) -> bool:
        """GEPA asks before each iteration, which is when its best candidate is noted."""
        scores, spent = state.program_full_scores_val_set, sum(self._tokens.values())
        best = state.program_candidates[scores.index(max(scores))]["instruction"] or None
        if not self.versions or self.versions[-1].memory != best:
            self.versions.append(Version(spent, best))
        if is_over := spent >= self._most_tokens or state.i >= _MOST_ITERATIONS:
            self.versions.append(Version(spent, best))
        return is_over


class _Silent:
    def log(self, message: str) -> None:
        pass


def optimised(job: Job) -> list[Version]:
    with job.run_on("learning", job.draw.training) as run:
        adapter = _Adapter(run, job.tokens)
        gepa.optimize(
            seed_candidate={"instruction": ""},
            trainset=list(run.experiment.tasks.by_id.values()),
            adapter=adapter,
            reflection_lm=adapter.reflect,
            stop_callbacks=adapter.should_stop,
            seed=job.seed,
            logger=_Silent(),
        )
    return adapter.versions
