"""Notices that a resumed run's app or metric has changed, so that both sides are measured again.

Only a call can show what a function does, and a run that was merely interrupted must not pay
twice. So the functions' code, and the values that they name, decide whether to call again. They
never decide a score.
"""

import json
import logging
import sys
from collections import deque
from collections.abc import Iterator
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from ksi.orchestrator.run import Run
from ksi.text import digest

log = logging.getLogger(__name__)

_KEY = "app-parts"
_MOST_PARTS, _MOST_KEYS_APART = 2_000, 50
_DATA = (str, int, float, list, tuple, dict, set, frozenset, type(None))


class AppChanges:
    """An observer of a run. It stores a hash of each part of the app and of the metric."""

    def __init__(self, app: object, metric: object) -> None:
        self._functions = {"app": app, "metric": metric}
        self._run: Run | None = None

    def start(self, run: Run, *, assume_changed: bool) -> None:
        """After a change, set the hold-outs' attempts aside, and give new attempts new keys."""
        experiment, now = run.experiment, self._parts()
        stored = experiment.steps.once(_KEY, lambda: {"revision": 0, "parts": now})
        revision = stored["revision"]
        changed = [name for name, was in stored["parts"].items() if now.get(name) != was]
        has_scores = bool(experiment.attempts.scores() or experiment.attempts.trials())
        # An output that only awaits its score is still good for a new metric.
        is_stale = any(has_scores or name.startswith("app") for name in changed)
        with experiment.database.transaction():
            if is_stale or assume_changed:
                revision += 1
                experiment.attempts.set_aside_holdouts()
            if changed or assume_changed:
                experiment.steps.replace(_KEY, {"revision": revision, "parts": now})
        if is_stale:
            log.warning("%s has changed, so both sides are measured again", changed[0])
        if revision:
            run.components.settings_digest = digest(run.components.settings_digest, revision)
        self._run = run

    def on_run_end(self) -> None:
        """Forget each part that changed while the run worked, such as a counter or a cache."""
        if self._run:
            steps, now = self._run.experiment.steps, self._parts()
            stored = steps.get(_KEY)
            steady = {name: was for name, was in stored["parts"].items() if now.get(name) == was}
            steps.replace(_KEY, stored | {"parts": steady})

    def _parts(self) -> dict[str, str]:
        return dict(each for item in self._functions.items() for each in _hashes(*item))


def _hashes(root: str, function: object) -> Iterator[tuple[str, str]]:
    """Yield a name and a hash for the function, and for all that it reaches in the user's code."""
    waiting = deque[tuple[str, Any]]([(root, function)])
    seen: dict[int, object] = {}
    for _ in range(_MOST_PARTS):
        if not waiting:
            return
        name, value = waiting.popleft()
        if _is_like_settings(value):
            waiting.extend((f"{name}[{key!r}]", item) for key, item in value.copy().items())
        elif isinstance(value, _DATA):
            text, objects = _as_json(value)
            yield name, digest(text)[:8]
            waiting.extend((f"{name}[{n}]", each) for n, each in enumerate(objects))
        elif id(value) not in seen:
            seen[id(value)] = value
            code = value.__code__ if isinstance(value, FunctionType) else None
            yield name, digest(type(value).__name__, _as_json(code)[0])[:8]
            waiting.extend((f"{name}.{key}", item) for key, item in _members(value).items())


def _is_like_settings(value: Any) -> bool:
    """A small dict may hold a prompt beside a counter, so each of its keys is a part."""
    is_small = type(value) is dict and len(value) <= _MOST_KEYS_APART
    return is_small and all(isinstance(key, str) and key.isidentifier() for key in list(value))


def _members(value: Any) -> dict[str, Any]:
    """What a function names, or an object holds. A library's objects are not looked into."""
    if isinstance(value, FunctionType):
        return _named_by(value)
    if isinstance(value, MethodType):
        return {"function": value.__func__, "self": value.__self__}
    if isinstance(value, partial):
        return {"function": value.func, "arguments": value.args, **value.keywords}
    if isinstance(value, type):
        classes = [each for each in reversed(value.__mro__) if _is_own(each.__module__)]
        members = {key: item for each in classes for key, item in vars(each).items()}
        return {k: item for k, item in members.items() if callable(item) or k[:2] != "__"}
    attributes = getattr(value, "__dict__", {})
    if isinstance(value, SimpleNamespace) or _is_own(type(value).__module__):
        return {**attributes, "class": type(value)}
    is_wrapper = "__wrapped__" in attributes or isinstance(value, staticmethod | classmethod)
    return {"function": value.__wrapped__} if is_wrapper else {}


def _named_by(function: FunctionType) -> dict[str, Any]:
    code = function.__code__
    named: dict[str, Any] = {"defaults": [function.__defaults__, function.__kwdefaults__]}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            named[name] = cell.cell_contents
        except ValueError:  # It has no value yet.
            continue
    if not _is_own(function.__globals__.get("__name__")):
        return named
    names = list(_names_in(code))
    named |= {each: function.__globals__[each] for each in names if each in function.__globals__}
    for name, module in list(named.items()):
        if isinstance(module, ModuleType) and _is_own(module.__name__):
            named |= {f"{name}.{it}": vars(module)[it] for it in names if it in vars(module)}
    return named


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names_in(each)


def _is_own(module: str | None) -> bool:
    """Whether a module is the user's, and no part of Python, of KSI or of an installed package."""
    if (module or "").partition(".")[0] in {"ksi", *sys.stdlib_module_names}:
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return "-packages/" not in file


def _as_json(value: object) -> tuple[str, list[object]]:
    """Return the data or the code as a text that no process changes, and the objects in it."""
    objects: list[object] = []

    def stand_in(each: object) -> object:
        if isinstance(each, CodeType):
            return [each.co_code.hex(), each.co_names, each.co_consts]
        if isinstance(each, set | frozenset):
            return sorted(json.dumps(item, default=lambda _: None) for item in each)
        objects.append(each)
        return None

    try:
        return json.dumps(value, default=stand_in, skipkeys=True), objects
    except (ValueError, RuntimeError):  # It holds itself, or another thread is changing it.
        return "", []
