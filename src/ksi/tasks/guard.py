"""Makes every fault in a task source's hooks a `KsiError` that names the source."""

from collections.abc import Callable
from typing import Any

from ksi.errors import PluginError
from ksi.plugins.calling import blaming, call_accepting
from ksi.tasks.environment import TaskEnvironment, defines

HOOK_RESULTS: dict[str, type] = {
    "environment": TaskEnvironment,
    "execution_prompt_builder": str,
    "task_markdown_builder": str,
    "distill_domain_hint": object,
    "score_from_eval": object,
    "attempt_meta_builder": object,
    "trace_condensed": object,
    "pictures": object,
    "submission": object,
    "preview": str,
    "wrap_runtime": object,
}
_ENVIRONMENT_METHODS = {name for name, it in vars(TaskEnvironment).items() if callable(it)} - {
    "__init__"
}


def guarded(hook: Callable[..., Any], name: str, source: str) -> Callable[..., Any]:
    """The hook, which may now also leave out keywords that it does not need."""
    culprit, expected = f"{name} of the task source {source!r}", HOOK_RESULTS.get(name, object)

    def call(*args: Any, **kwargs: Any) -> Any:
        with blaming(culprit):
            result = call_accepting(hook, *args, **kwargs)
        if not isinstance(result, expected):
            got = type(result).__name__
            raise PluginError(f"{culprit} returned {got}; expected {expected.__name__}")
        if isinstance(result, TaskEnvironment):
            _guard_methods(result, source)
        return result

    return call


def _guard_methods(environment: TaskEnvironment, source: str) -> None:
    """Shadow each method that the environment's class overrides with its guarded form."""
    for name in _ENVIRONMENT_METHODS - vars(environment).keys():
        if defines(environment, name):
            vars(environment)[name] = guarded(getattr(environment, name), name, source)
