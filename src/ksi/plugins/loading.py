"""Loads plugins: modules that register their specs when they are imported."""

import importlib.util
import logging
import sys
import threading
from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import Any

from ksi.errors import PluginError
from ksi.text import describe, digest

log = logging.getLogger(__name__)

ENTRY_POINT_GROUP = "ksi.plugins"

_lock = threading.RLock()
_installed: dict[str, str] | None = None


def load_installed() -> dict[str, str]:
    """Load the installed plugins, once. Maps each one's package to its fault, or to ""."""
    global _installed
    with _lock:
        if _installed is None:
            from importlib.metadata import entry_points

            _installed = {}  # A plugin's own registrations come back here.
            for entry in sorted(entry_points(group=ENTRY_POINT_GROUP), key=lambda e: e.name):
                package = entry.dist.name if entry.dist else entry.name
                _installed.setdefault(package, "")
                try:
                    _activate(entry.load())
                except (Exception, SystemExit) as error:  # noqa: BLE001
                    _installed[package] = describe(error)
                    log.warning("the plugin %s failed to load: %s", package, describe(error))
        return _installed


def _activate(target: object) -> None:
    if callable(target):
        target()
    elif not isinstance(target, ModuleType):
        kind = type(target).__name__
        raise PluginError(f"its entry point is a {kind}; expected a module or a function")


def load_plugins(plugins: Iterable[str | Path], working_dir: str | Path = ".") -> list[str]:
    """Import modules and files, each once. Return them with every path made absolute."""
    plugins = [plugins] if isinstance(plugins, str | Path) else plugins
    return list(dict.fromkeys(load_module(str(each), working_dir)[0] for each in plugins))


def load_module(plugin: str, working_dir: str | Path = ".") -> tuple[str, ModuleType]:
    """Import a module or a file. Return its name or its absolute path, and the module."""
    try:
        return _load(plugin, Path(working_dir))
    except (Exception, SystemExit) as error:
        raise PluginError(f"the plugin {plugin} failed to load: {describe(error)}") from error


def load_stored_plugins(settings: dict[str, Any], *, required: bool = True) -> None:
    """Load the plugins that an experiment ran with. Unless `required`, a fault is a warning."""
    for plugin in settings.get("args", {}).get("plugin") or ():
        try:
            load_plugins([plugin])
        except PluginError as error:
            if required:
                raise
            log.warning("%s", error)


def _load(plugin: str, folder: Path) -> tuple[str, ModuleType]:
    importlib.invalidate_caches()
    parts = plugin.split(".")
    if plugin.endswith(".py") or not all(part.isidentifier() for part in parts):
        path = folder / Path(plugin).expanduser()
    else:
        # A console script does not look for modules in the current folder, as Python does.
        path = folder.joinpath(*parts)
        path = path if (path / "__init__.py").is_file() else path.with_suffix(".py")
        if not path.exists():
            return plugin, importlib.import_module(plugin)
    path = path.resolve()
    return str(path), _import_file(path / "__init__.py" if path.is_dir() else path)


def _import_file(path: Path) -> ModuleType:
    """Import under the file's own name where that is free, so that `import` finds it again."""
    if not path.is_file():
        raise PluginError(f"there is no file {path}")
    parts, top = ([] if path.stem == "__init__" else [path.stem]), path
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        parts, top, root = [root.name, *parts], root / "__init__.py", root.parent
    if str(root) not in sys.path:
        sys.path.append(str(root))
    found = parts[0].isidentifier() and importlib.util.find_spec(parts[0])
    if not (found and found.origin and Path(found.origin).resolve() == top):
        parts[0] = f"{parts[0].replace('.', '_')}_{digest(top)[:8]}"
        _import_as(parts[0], top)
    return importlib.import_module(".".join(parts))


def _import_as(name: str, path: Path) -> None:
    if name in sys.modules:
        return
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise PluginError(f"{path} is not a .py file")
    sys.modules[name] = module = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[name]
        raise
