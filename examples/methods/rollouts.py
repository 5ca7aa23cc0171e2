"""Experiences drawn from a task's good and bad rollouts side by side, as in Training-Free GRPO.

    ksi run tasks.jsonl --plugin examples/methods/rollouts.py --improvement-strategy rollouts

Unlike the paper, rollouts are read as they are, with no summary of each, and one call both compares
a group and edits the library. A group in which all failed is read too if it has feedback, since a
model that never succeeds by chance would otherwise learn nothing.
"""

import re

import ksi
from ksi.orchestrator.strategy import RawAttemptsStrategy

GROUP = 4
SYSTEM = (
    "An assistant read a numbered list of experiences, and attempted one task several times. "
    "Compare the better attempts with the worse, and read the feedback. Then edit the list to "
    "help on new tasks of this kind. An experience is one rule or fact, in at most 32 words, "
    "with exact names and formats, that quotes no task. Reply with at most three lines, of these "
    "forms:\nADD: the experience\nMODIFY 2: its new text\nDELETE 2"
)
EDIT = re.compile(r"^\W*(ADD|MODIFY|DELETE) *(\d*)[*: ]*(.*)", re.MULTILINE)


def teaches(group):
    """Whether some rollouts did better than others, or all failed and were told why."""
    differ = len({each.score for each in group}) > 1
    return differ or any(each.feedback and not each.solved for each in group)


def apply_edits(knowledge, library, reply):
    for verb, number, text in EDIT.findall(reply):
        target = library[int(number) - 1] if 1 <= int(number or 0) <= len(library) else None
        if verb == "DELETE" and target:
            knowledge.retire_lesson(target.id, "a group of rollouts spoke against it")
        elif verb == "MODIFY" and target and text.strip():
            knowledge.revise_lesson(target.id, text=text.strip())
        elif verb != "DELETE" and text.strip():
            knowledge.add_lesson(text.strip(), always=True)


class Rollouts(RawAttemptsStrategy):
    needs_model = True

    def distill(self, ctx):
        ctx.knowledge.present(form="plain")
        for task_id in ctx.training_task_ids:
            if ctx.tokens_spent() >= ctx.config.options["method_tokens"]:
                break
            library = ctx.knowledge.lessons()
            rollouts = ctx.attempt([task_id], memory=ctx.knowledge.lesson_set(), repeats=GROUP)
            group = [each for each in rollouts if each.graded]
            if teaches(group):
                listed = "\n".join(f"{n}. {each.text}" for n, each in enumerate(library, 1))
                shown = f"Experiences:\n{listed or '(none)'}\n\n{ctx.knowledge.describe(group)}"
                apply_edits(ctx.knowledge, library, ctx.llm.call(SYSTEM, shown).text)


BUDGET = ksi.Option("method_tokens", 200_000, "the tokens that a generation may spend on learning")
ksi.register_strategy(
    ksi.StrategySpec(
        "rollouts", Rollouts, description="experiences from groups of rollouts", options=(BUDGET,)
    )
)
