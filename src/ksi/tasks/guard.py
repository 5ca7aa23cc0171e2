"""Makes every fault in a task source's hooks a `KsiError` that names the source."""

from collections.abc import Callable
from typing import Any

from ksi.errors import PluginError
from ksi.plugins.calling import Proxy, blaming, call_accepting
from ksi.tasks.environment import TaskEnvironment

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
    "wrap_runtime": object,
}
_ENVIRONMENT_METHODS = {name for name in vars(TaskEnvironment) if not name.startswith("_")}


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
            return _GuardedEnvironment(result, source)
        return result

    return call


class _GuardedEnvironment(Proxy):
    def __init__(self, environment: TaskEnvironment, source: str) -> None:
        super().__init__(environment, _source=source)

    def __getattr__(self, name: str) -> Any:
        found = super().__getattr__(name)
        is_hook = name in _ENVIRONMENT_METHODS and callable(found)
        return guarded(found, name, self._source) if is_hook else found
