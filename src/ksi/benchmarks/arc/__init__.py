"""ARC-AGI 1 and 2."""

from ksi.config.options import Option
from ksi.eval.registry import EvaluatorSpec, register_evaluator
from ksi.plugins.calling import Lazy
from ksi.tasks.registry import TaskSourceSpec, register_task_source

register_task_source(
    TaskSourceSpec(
        name="arc",
        aliases=("arc1", "arc2", "arc_agi", "arc_agi_1", "arc_agi_2"),
        default_evaluator="arc_session",
        description="ARC-AGI 1 and 2: a task file, a folder of them, or Kaggle's challenges file",
        options=(Option("arc_max_trials", 2, "grids that count for each test input", minimum=1),),
        required_metadata=("arc_puzzle",),
        loader=Lazy(f"{__name__}.loader:load_tasks"),
        environment=Lazy(f"{__name__}.environment:ArcEnvironment"),
        score_from_eval=Lazy(f"{__name__}.evaluator:score"),
        execution_prompt_builder=Lazy(f"{__name__}.puzzle:execution_prompt"),
        task_markdown_builder=Lazy(f"{__name__}.puzzle:task_markdown"),
        pictures=Lazy(f"{__name__}.evaluator:pictures"),
        submission=Lazy(f"{__name__}.evaluator:submission"),
        distill_domain_hint=(
            "Each task is a grid puzzle with a rule of its own. A lesson for one task states a "
            "rule exactly (which objects, what happens to them, the output's size), which "
            "examples it reproduced, and whether its answer was graded wrong. A lesson for other "
            "tasks names a cue that is visible in the grids (output smaller or larger than the "
            "input, separator lines, symmetry, a new or vanished colour) and the kind of rule or "
            "check that it pointed to. Colour numbers and coordinates do not transfer."
        ),
        is_offline=True,
        upstream_strict=True,
    )
)
register_evaluator(
    EvaluatorSpec(
        "arc_session",
        Lazy(f"{__name__}.evaluator:build"),
        description="the share of an ARC task's test inputs for which a submitted grid is exact",
    )
)
