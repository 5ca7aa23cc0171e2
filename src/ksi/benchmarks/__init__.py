"""The built-in benchmarks. Each package registers itself, through the hooks that a plugin has."""

from typing import Any

from ksi.benchmarks import arc, polyglot, swebench_pro, terminal_bench_2  # noqa: F401
from ksi.plugins.calling import Lazy

_EVALUATORS = {
    "ArcSessionEvaluator": "arc",
    "PolyglotHarnessEvaluator": "polyglot",
    "SwebenchProEvaluator": "swebench_pro",
    "TerminalBench2Evaluator": "terminal_bench_2",
}
__all__ = list(_EVALUATORS)


def __getattr__(name: str) -> Any:
    if name not in _EVALUATORS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return Lazy(f"{__name__}.{_EVALUATORS[name]}.evaluator:{name}").load()
