"""Aider's Polyglot benchmark: Exercism exercises in six languages, graded by hidden tests."""

from pathlib import Path

from ksi.config.options import Option
from ksi.eval.registry import EvaluatorSpec, register_evaluator
from ksi.plugins.calling import Lazy
from ksi.tasks.registry import TaskSourceSpec, register_task_source

OPTIONS = (
    Option("polyglot_test_feedback_tries", 2, "tries inside one attempt", minimum=1),
    Option("polyglot_test_feedback_max_lines", 50, "lines of test output between tries", minimum=0),
    Option("polyglot_timeout_sec", 180.0, "seconds to build and run the tests", minimum=1),
    Option("polyglot_docker_image", None, "run in this image, not on the host's toolchains"),
    Option(
        "polyglot_cache_dir",
        None,
        "holds test libraries and prebuilt code (default: ~/.cache/ksi/polyglot)",
        type=Path,
    ),
)

register_task_source(
    TaskSourceSpec(
        name="polyglot",
        default_evaluator="polyglot_harness",
        description="Aider's Polyglot exercises, from a checkout or a JSON file",
        options=OPTIONS,
        required_metadata=("language", "starter_code", "test_files"),
        loader=Lazy(f"{__name__}.loader:load_tasks"),
        environment=Lazy(f"{__name__}.environment:PolyglotEnvironment"),
        task_markdown_builder=Lazy(f"{__name__}.environment:task_markdown"),
        score_from_eval=Lazy(f"{__name__}.evaluator:score"),
        distill_domain_hint=(
            "These are programming exercises in C++, Go, Java, JavaScript, Python and Rust, with "
            "hidden tests. A useful lesson names its language, and gives an exact signature, error "
            "message, return convention, edge case or compiler rule that the statement left open. "
            "Say whether it holds for one exercise, one language or all of them."
        ),
        upstream_strict=True,
    )
)
register_evaluator(
    EvaluatorSpec(
        "polyglot_harness",
        Lazy(f"{__name__}.evaluator:build"),
        description="runs a Polyglot exercise's hidden tests on the editable files",
    )
)
