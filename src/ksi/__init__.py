"""Knowledge-centric self-improvement: a fixed model gets better at graded tasks."""

import ksi.benchmarks
import ksi.demo  # noqa: F401
from ksi.api import GenerationalOrchestrator, build_evaluator, build_runtime, run
from ksi.config import GenerationConfig
from ksi.errors import KsiError
from ksi.eval.registry import EvaluatorSpec, register_evaluator
from ksi.models import (
    AgentState,
    ArcEvalResult,
    Assignment,
    EvalResult,
    Insight,
    TaskSpec,
    TaskTrace,
)
from ksi.options import Option
from ksi.orchestrator.strategy import StrategySpec, register_strategy
from ksi.runtime.registry import RuntimeSpec, register_runtime
from ksi.tasks.registry import TaskSourceSpec, register_task_source

__all__ = [
    "AgentState",
    "ArcEvalResult",
    "Assignment",
    "EvalResult",
    "EvaluatorSpec",
    "GenerationConfig",
    "GenerationalOrchestrator",
    "Insight",
    "KsiError",
    "Option",
    "RuntimeSpec",
    "StrategySpec",
    "TaskSourceSpec",
    "TaskSpec",
    "TaskTrace",
    "build_evaluator",
    "build_runtime",
    "register_evaluator",
    "register_runtime",
    "register_strategy",
    "register_task_source",
    "run",
]
