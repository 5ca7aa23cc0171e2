"""SWE-bench Pro: changes to real repositories, graded by hidden tests in each instance's image."""

from pathlib import Path

from ksi.config.options import Option
from ksi.eval.registry import EvaluatorSpec, register_evaluator
from ksi.plugins.calling import Lazy
from ksi.tasks.registry import TaskSourceSpec, register_task_source

OPTIONS = (
    Option(
        "swebench_pro_repo_root",
        None,
        "a checkout of the official harness (default: benchmarks/swebench_pro/evaluator)",
        type=Path,
    ),
    Option(
        "swebench_pro_raw_sample_path",
        None,
        "the rows that grading uses (default: the tasks path)",
        type=Path,
    ),
    Option("swebench_timeout_sec", 3600.0, "seconds for one instance's tests", minimum=1),
    Option("swebench_pro_dockerhub_username", "jefzda", "the owner of the sweap-images"),
    Option("swebench_pro_docker_platform", None, "the images' platform, such as linux/amd64"),
    Option("swebench_pro_block_network", False, "grade without the network"),
    Option("swebench_docker_network_mode", None, "none: grade without the network"),
    Option("swebench_pro_seed_tests", False, "show the agent the tests that will grade it"),
    Option(
        "strict_swebench_dataset_integrity",
        False,
        "stop if the dataset's hash is not the task map's source_sha256",
    ),
)

register_task_source(
    TaskSourceSpec(
        name="swebench_pro",
        aliases=("swebench",),
        default_evaluator="swebench_pro",
        description="SWE-bench Pro, from the dataset as .jsonl, .csv or .parquet",
        options=OPTIONS,
        loader=Lazy(f"{__name__}.loader:load_tasks"),
        environment=Lazy(f"{__name__}.environment:SwebenchProEnvironment"),
        score_from_eval=Lazy(f"{__name__}.evaluator:score"),
        submission=Lazy(f"{__name__}.environment:submission"),
        upstream_strict=True,
        distill_domain_hint=(
            "Each task is a change to a large repository, graded by hidden tests of its stated "
            "requirements and interfaces. A useful lesson names the repository and gives an exact "
            "path, symbol, convention, build or test command, or a requirement that a patch missed."
        ),
    )
)
register_evaluator(
    EvaluatorSpec(
        "swebench_pro",
        Lazy(f"{__name__}.evaluator:build"),
        description="runs the official run script and parser on the patch, in a fresh container",
        options=OPTIONS,
        visible_keys=(
            "patch_applied",
            "fail_to_pass_passed",
            "fail_to_pass_total",
            "pass_to_pass_passed",
            "pass_to_pass_total",
        ),
    )
)
