"""The demo's plugin: SQL questions about tables whose names only a failed query reveals."""

from ksi.demo.questions import HOLDOUT_IDS, SOURCE
from ksi.eval.registry import EvaluatorSpec, register_evaluator
from ksi.plugins.calling import Lazy
from ksi.tasks.registry import TaskSourceSpec, register_task_source

RUN_DEFAULTS: dict[str, object] = {
    "task_source": SOURCE,
    "model": "embedded/HuggingFaceTB/SmolLM2-360M-Instruct",
    "holdout_task_ids": list(HOLDOUT_IDS),
    "improvement_strategy": "tested",
    "generations": 1,
    "agent_temperature": 0.0,
    "per_task_forum_rounds": 1,
    "cross_task_forum_rounds": 1,
    "experiment_name": "demo",
}
"""The defaults of `ksi demo`, by flag name."""

SMALL_MODEL_DEFAULTS: dict[str, object] = {
    "context_tokens": 2048,
    "max_output_tokens": 96,
    "trial_tokens": 8_000,
}
"""Added unless the model is a hosted one, which needs room to reason."""

register_task_source(
    TaskSourceSpec(
        name=SOURCE,
        default_evaluator=SOURCE,
        description="the demo's SQL questions, on tables whose names depend on --seed",
        loader=Lazy("ksi.demo.tasks:load_tasks"),
        needs_tasks_path=False,
        distill_domain_hint="A useful lesson gives the exact names of a table and its columns.",
    )
)
register_evaluator(
    EvaluatorSpec(
        SOURCE,
        Lazy("ksi.demo.evaluator:build"),
        description="runs the answer to a demo question as SQL, and compares rows",
    )
)
