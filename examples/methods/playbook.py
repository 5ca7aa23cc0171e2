"""A playbook that is served whole, with counts of helpful and harmful, as in ACE.

    ksi run tasks.jsonl --plugin examples/methods/playbook.py --improvement-strategy playbook

Unlike the paper, the reflector speaks once, the solver does not say which bullets it used, and the
playbook has no sections. Only a bullet with the same words counts as a duplicate, and one that
has harmed twice more than it has helped is retired.
"""

import re

import ksi
from ksi.orchestrator.strategy import MemoryPolicy, RawAttemptsStrategy

REFLECTOR = (
    "An assistant read a numbered playbook, and attempted a task. Say in a few sentences what went "
    "wrong or right, why, and what rule would give the right answer. End with two lines that name "
    "bullets of the playbook by number, or say none:\nHelpful: ...\nHarmful: ..."
)
CURATOR = (
    "You keep a playbook for new tasks of one kind. From the reflection, write the rules or facts "
    "that the playbook lacks, each on a line that starts with '- ', and at most three. Give exact "
    "names and formats, but quote no task. If nothing is missing, reply: nothing."
)


def written(lessons, counts):
    """Write the bullets, oldest first, each with its record."""
    texts = {each.id: each.text for each in lessons}
    bullets = [
        f"(helpful {h}, harmful {b}) {texts[id]}" for id, (h, b) in counts.items() if id in texts
    ]
    return "\n".join(f"{number}. {bullet}" for number, bullet in enumerate(bullets, 1))


def count_tags(ctx, reflection, counts):
    ids = list(counts)
    for column, tag in enumerate(("helpful", "harmful")):
        line = re.search(rf"^\W*{tag}\W*:(.*)", reflection, re.IGNORECASE | re.MULTILINE)
        for number in set(map(int, re.findall(r"\d+", line[1] if line else ""))):
            if 1 <= number <= len(ids):
                counts[ids[number - 1]][column] += 1
    for id in ids:
        if counts[id][1] - counts[id][0] >= 2:
            ctx.knowledge.retire_lesson(id, "it harmed more often than it helped")
            del counts[id]


class Playbook(RawAttemptsStrategy):
    needs_model = True

    def memory_policy(self):
        return MemoryPolicy(write=lambda task: written(task.lessons, task.state.get("counts", {})))

    def distill(self, ctx):
        counts = ctx.state.setdefault("counts", {})
        for task_id in ctx.training_task_ids:
            if ctx.tokens_spent() >= ctx.config.options["method_tokens"]:
                break
            playbook = written(ctx.knowledge.lessons(), counts)
            (attempt,) = ctx.attempt([task_id], memory=playbook or None)
            if not attempt.graded:
                continue
            shown = f"Playbook:\n{playbook or '(empty)'}\n\n{ctx.knowledge.describe([attempt])}"
            reflection = ctx.llm.call(REFLECTOR, shown).text
            count_tags(ctx, reflection, counts)
            additions = ctx.llm.call(CURATOR, f"{shown}\n\nReflection: {reflection}").text
            for text in re.findall(r"^\s*[-*] +(.+)", additions, re.MULTILINE):
                lesson = ctx.knowledge.add_lesson(text.strip(), always=True)
                if lesson.active:
                    counts.setdefault(lesson.id, [0, 0])


BUDGET = ksi.Option("method_tokens", 200_000, "the tokens that a generation may spend on learning")
ksi.register_strategy(
    ksi.StrategySpec(
        "playbook",
        Playbook,
        description="bullets with counts of helpful and harmful",
        options=(BUDGET,),
    )
)
