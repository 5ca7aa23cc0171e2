"""Knowledge-centric self-improvement: a fixed model gets better at graded tasks."""

import importlib.util
from typing import TYPE_CHECKING, Any

from ksi import demo, plugins, registry  # noqa: F401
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

if TYPE_CHECKING:
    from ksi.report.knowledge import Knowledge, load_knowledge

__all__ = [
    "AgentState",
    "ArcEvalResult",
    "Assignment",
    "EvalResult",
    "EvaluatorSpec",
    "GenerationConfig",
    "GenerationalOrchestrator",
    "Insight",
    "Knowledge",
    "KsiError",
    "Option",
    "RuntimeSpec",
    "StrategySpec",
    "TaskSourceSpec",
    "TaskSpec",
    "TaskTrace",
    "build_evaluator",
    "build_runtime",
    "load_knowledge",
    "register_evaluator",
    "register_runtime",
    "register_strategy",
    "register_task_source",
    "run",
]

if importlib.util.find_spec("ksi.benchmarks"):
    importlib.import_module("ksi.benchmarks")
registry.Registry.discover = plugins.load_installed


def __getattr__(name: str) -> Any:
    if name in ("Knowledge", "load_knowledge"):
        return getattr(importlib.import_module("ksi.report.knowledge"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
