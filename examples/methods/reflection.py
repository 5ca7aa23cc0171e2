"""One instruction, rewritten by reflection and kept if it gains on a mini-batch, as in GEPA.

    ksi run tasks.jsonl --plugin examples/methods/reflection.py --improvement-strategy reflection

Unlike the paper, it improves a single prompt, never merges two candidates, and scores candidates
on the training tasks, where the paper has a separate set for that.
"""

import random

import ksi
from ksi.orchestrator.strategy import RawAttemptsStrategy

MINI_BATCH = 3
SYSTEM = (
    "An assistant was given an instruction, and attempted some tasks. Study its answers and the "
    "feedback. Then write a better instruction for new tasks of this kind. Put in every rule, fact "
    "and format that the attempts show, since the assistant will see none of them. Quote no task. "
    "Reply with the instruction alone."
)


def total(attempts):
    return sum(attempt.score for attempt in attempts)


def choose_parent(scores, rng):
    """Draw a candidate, as often as it has the best score on a task."""
    tasks = range(len(next(iter(scores.values()))))
    best = [max(each[task] for each in scores.values()) for task in tasks]
    return rng.choice(
        [text for text in scores for task in tasks if scores[text][task] == best[task]]
    )


def improve(ctx, parent, batch, seed):
    """Return a new instruction that beats its parent on the batch, or None."""
    before = [each for each in ctx.attempt(batch, memory=parent or None) if each.graded]
    if all(each.solved for each in before):
        return None
    question = f"Instruction: {parent or '(none)'}\n\n{ctx.knowledge.describe(before)}"
    child = ctx.llm.call(SYSTEM, question, temperature=0.7, seed=seed).text.strip()
    if not child or ctx.knowledge.task_data.problem(child, before):
        return None
    return child if total(ctx.attempt(batch, memory=child)) > total(before) else None


class Reflection(RawAttemptsStrategy):
    needs_model = True

    def distill(self, ctx):
        tasks, rng = ctx.training_task_ids, random.Random(f"{ctx.config.seed}/{ctx.generation}")

        def scores_of(instruction):
            return [each.score for each in ctx.attempt(tasks, memory=instruction or None)]

        scores = {each: scores_of(each) for each in ctx.state.get("candidates", [""])}
        for _ in range(10 * len(tasks)):
            if ctx.tokens_spent() >= ctx.config.options["method_tokens"]:
                break
            batch = rng.sample(tasks, min(MINI_BATCH, len(tasks)))
            if child := improve(ctx, choose_parent(scores, rng), batch, rng.randrange(2**31)):
                scores[child] = scores_of(child)
        ctx.state["candidates"] = list(scores)

        best = max(scores, key=lambda each: sum(scores[each]))
        ctx.knowledge.present(form="plain")
        if served := ctx.knowledge.lessons():
            ctx.knowledge.revise_lesson(served[0].id, text=best)
        elif best:
            ctx.knowledge.add_lesson(best, always=True)


BUDGET = ksi.Option("method_tokens", 200_000, "the tokens that a generation may spend on learning")
ksi.register_strategy(
    ksi.StrategySpec(
        "reflection",
        Reflection,
        description="one instruction, rewritten by reflection",
        options=(BUDGET,),
    )
)
