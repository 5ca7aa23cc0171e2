"""Knowledge-centric self-improvement: a fixed model gets better at graded tasks."""

import importlib.util
from typing import TYPE_CHECKING, Any

from ksi import demo  # noqa: F401
from ksi.api import GenerationalOrchestrator, build_evaluator, build_runtime, run
from ksi.config.options import Option
from ksi.config.settings import GenerationConfig
from ksi.errors import KsiError
from ksi.eval.registry import EvaluatorSpec, register_evaluator
from ksi.models import (
    AgentState,
    ArcEvalResult,
    Assignment,
    EvalResult,
    Insight,
    RuntimeResult,
    TaskSpec,
    TaskTrace,
)
from ksi.orchestrator.strategy import StrategySpec, register_strategy
from ksi.plugins import loading, registry
from ksi.runtime.registry import RuntimeSpec, register_runtime
from ksi.tasks.registry import TaskSourceSpec, register_task_source

if TYPE_CHECKING:
    from ksi.experiments.evaluate import aevaluate, evaluate
    from ksi.experiments.improve import Improvement, aimprove, improve
    from ksi.report.knowledge import Knowledge, load_knowledge

__all__ = [
    "AgentState",
    "ArcEvalResult",
    "Assignment",
    "EvalResult",
    "EvaluatorSpec",
    "GenerationConfig",
    "GenerationalOrchestrator",
    "Improvement",
    "Insight",
    "Knowledge",
    "KsiError",
    "Option",
    "RuntimeResult",
    "RuntimeSpec",
    "StrategySpec",
    "TaskSourceSpec",
    "TaskSpec",
    "TaskTrace",
    "aevaluate",
    "aimprove",
    "build_evaluator",
    "build_runtime",
    "evaluate",
    "improve",
    "load_knowledge",
    "register_evaluator",
    "register_runtime",
    "register_strategy",
    "register_task_source",
    "run",
]

_IMPORTED_ON_USE = {
    "Improvement": "ksi.experiments.improve",
    "Knowledge": "ksi.report.knowledge",
    "aevaluate": "ksi.experiments.evaluate",
    "aimprove": "ksi.experiments.improve",
    "evaluate": "ksi.experiments.evaluate",
    "improve": "ksi.experiments.improve",
    "load_knowledge": "ksi.report.knowledge",
}

if importlib.util.find_spec("ksi.benchmarks"):
    importlib.import_module("ksi.benchmarks")
registry.Registry.discover = loading.load_installed


def __getattr__(name: str) -> Any:
    if name in _IMPORTED_ON_USE:
        return getattr(importlib.import_module(_IMPORTED_ON_USE[name]), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
