"""The seed phase: decides, and stores, what each agent starts with."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

from ksi.errors import ModelError, PluginError
from ksi.knowledge.limits import take
from ksi.knowledge.memory_builder import MemoryBuilder
from ksi.knowledge.reading import task_text
from ksi.knowledge.versions import WRITTEN, lessons_after, remember_served
from ksi.memory.records import Lesson
from ksi.memory.steps import seed_package_key, seeded_key, state_key
from ksi.memory.tasks import StoredTask
from ksi.orchestrator.attempting import TaskMemory
from ksi.orchestrator.run import Run
from ksi.orchestrator.strategy import MemoryPolicy, MemoryRequest
from ksi.plugins.calling import blaming
from ksi.text import CHARS_PER_TOKEN, USUAL_CONTEXT_TOKENS

log = logging.getLogger(__name__)

_HISTORY_SHARE, _MEMO_LESSONS = 0.05, 100
_PACKAGES_TO_A_COMMIT = 50


def generation_memory(run: Run, generation: int, policy: MemoryPolicy) -> MemoryBuilder:
    """What the agents of a generation are given."""
    experiment = run.experiment
    lessons = lessons_after(experiment, generation - 1)
    passes_on_learned = experiment.steps.has(seeded_key(generation - 1))
    imported = {lesson.id for lesson in experiment.lessons.active(0)}
    served = [
        each
        for each in lessons.lessons
        if (policy.imported_lessons if each.pinned or each.id in imported else passes_on_learned)
    ]
    builder = run.memory_builder(replace(lessons, lessons=served))
    remember_served(experiment, builder.lessons)
    return replace(
        builder,
        generation=generation,
        own_attempts=policy.own_attempts,
        all_attempts=policy.all_attempts,
        history_chars=_history_chars(run),
        read_whole=run.whole_attempt,
    )


def seed_tasks(
    run: Run, generation: int, policy: MemoryPolicy, tasks: Sequence[StoredTask]
) -> list[tuple[StoredTask, TaskMemory]]:
    """Each task with its memory. That is stored, so that a resumed agent gets the same."""
    experiment, memory = run.experiment, generation_memory(run, generation, policy)
    # A package that may cost a model call is stored at once, and the others many to a commit.
    size, workers = _PACKAGES_TO_A_COMMIT, 1
    if policy.write or run.config.transfer_memo:
        size, workers = 1, run.knowledge_workers

    def seeded(task: StoredTask) -> tuple[StoredTask, TaskMemory]:
        is_written = policy.write or _gets_a_memo(run, memory, task)
        version = memory.version + (WRITTEN if is_written else "")
        read = partial(stored_package, run, generation, task.agent_id)
        return task, TaskMemory(read, (), version, partial(memory.search, task))

    def seed(batch: Sequence[StoredTask]) -> list[tuple[StoredTask, TaskMemory]]:
        keys = {task.id: seed_package_key(generation, task.agent_id) for task in batch}
        new = [task for task in batch if not experiment.steps.has(keys[task.id])]
        chosen = [_package(run, memory, policy, task) for task in new]
        with experiment.database.transaction():
            for task, (package, shown) in zip(new, chosen, strict=True):
                experiment.steps.put(keys[task.id], experiment.database.put_json(package))
                experiment.lessons.mark_shown(generation, task.id, [each.id for each in shown])
        return list(map(seeded, batch))

    batches = [tasks[start : start + size] for start in range(0, len(tasks), size)]
    return list(chain.from_iterable(run.phase("seed", seed, batches, workers)))


def stored_package(run: Run, generation: int, agent_id: str) -> dict[str, Any]:
    digest = run.experiment.steps.get(seed_package_key(generation, agent_id))
    return dict(run.experiment.database.get_json(digest))


def _package(
    run: Run, memory: MemoryBuilder, policy: MemoryPolicy, task: StoredTask
) -> tuple[dict[str, Any], list[Lesson]]:
    if policy.write:
        return memory.package_of(*_written(run, memory, policy.write, task))
    if _gets_a_memo(run, memory, task) and (memo := _memo(run, memory, task)):
        return memory.package_of(*memo)
    return memory.package(task)


def _gets_a_memo(run: Run, memory: MemoryBuilder, task: StoredTask) -> bool:
    is_unseen = task.holdout or memory.generation == 1
    return bool(run.config.transfer_memo and is_unseen and memory.lessons.cross_task)


def _written(
    run: Run, memory: MemoryBuilder, write: Callable[[MemoryRequest], str], task: StoredTask
) -> tuple[str, list[Lesson]]:
    """Return the strategy's own text for the task, and the lessons that stand in it."""
    lessons = memory.lessons_for(task)
    usual = memory.package(task)[0].get("memory_md", "")
    request = MemoryRequest(
        statement=task.statement,
        task_id=None if task.holdout else task.id,
        lessons=lessons,
        text=usual.removeprefix(memory.instructions).strip(),
        state=run.experiment.steps.get(state_key(memory.generation - 1)) or {},
        llm=run.llm(memory.generation, "seed", task.agent_id),
    )
    with blaming("the strategy's MemoryPolicy.write"):
        text: object = write(request)
    if not isinstance(text, str):
        raise PluginError(f"MemoryPolicy.write returned {type(text).__name__}; expected str")
    return text, [lesson for lesson in lessons if lesson.text in text]


def _memo(run: Run, memory: MemoryBuilder, task: StoredTask) -> tuple[str, list[Lesson]] | None:
    """Return a memo and the lessons that its writer read, or None if the call failed."""
    limits = run.learner.limits
    ranked = memory.nearest_lessons(task, _MEMO_LESSONS)
    lessons = take(ranked, limits.lessons + limits.posts, memory.lessons.size)
    caller = run.structured_caller(run.meter(memory.generation, "seed", task.agent_id))
    try:
        memo = caller.ask_for_text(
            "memo",
            lessons=memory.lessons.text_of(lessons),
            task=task_text(task.statement, limits.cases),
            words=min(memory.lessons.settings.memory_tokens, limits.reply_tokens) // 2,
        )
    except ModelError as error:
        log.warning("%s gets the lessons themselves, since its memo failed: %s", task.id, error)
        key = seed_package_key(memory.generation, task.agent_id)
        run.experiment.steps.drop(key, memory.generation, "seed", str(error))
        return None
    return (memo, lessons) if memo else None


def _history_chars(run: Run) -> int:
    """Return the least room for a task's earlier attempts: none if the user set the budget."""
    window = run.experiment.settings.get("context_tokens") or USUAL_CONTEXT_TOKENS
    return 0 if run.config.memory_tokens else int(window * _HISTORY_SHARE) * CHARS_PER_TOKEN
