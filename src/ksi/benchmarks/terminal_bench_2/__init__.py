"""Terminal-Bench 2."""

from ksi.config.options import Option
from ksi.eval.registry import EvaluatorSpec, register_evaluator
from ksi.plugins.calling import Lazy
from ksi.tasks.registry import TaskSourceSpec, register_task_source

register_task_source(
    TaskSourceSpec(
        name="terminal_bench_2",
        default_evaluator="terminal_bench_2",
        description="tasks in Harbor's format: a folder of task folders, or a map that names one",
        options=(
            Option(
                "terminal_bench_pass_env",
                "",
                "variables of yours that a task may read as ${NAME} (comma-separated)",
            ),
        ),
        required_metadata=("task_dir", "settings"),
        loader=Lazy(f"{__name__}.loader:load_tasks"),
        environment=Lazy(f"{__name__}.environment:TerminalEnvironment"),
        score_from_eval=Lazy(f"{__name__}.evaluator:score"),
        execution_prompt_builder=Lazy(f"{__name__}.environment:execution_prompt"),
        distill_domain_hint=(
            "Each task is done in a Linux container of its own, and hidden tests then examine "
            "that container. Useful lessons give exact commands, paths, package names and "
            "versions, an error message with its cure, what is missing from the image, what "
            "takes too long, and a requirement of the instruction that an attempt overlooked."
        ),
        upstream_strict=True,
        delegates_runtime=True,
        wrap_runtime=Lazy(f"{__name__}.environment:advise_on_time_limit"),
    )
)
register_evaluator(
    EvaluatorSpec(
        "terminal_bench_2",
        Lazy(f"{__name__}.evaluator:build"),
        description="the reward that a Harbor task's verifier gave in the agent's container",
        options=(
            Option(
                "terminal_bench_reward",
                "reward",
                "the reward that is the score, where a verifier gives several",
                on_resume="regrade",
            ),
        ),
    )
)
