"""Builds the observers that `--observer` names."""

from collections.abc import Iterable
from pathlib import Path

from ksi.errors import PluginError
from ksi.files.inputs import suggest
from ksi.plugins.calling import blaming
from ksi.plugins.loading import load_module


def located(names: Iterable[str], working_dir: str | Path) -> list[str]:
    """The same names with every file's path made absolute, for a run resumed elsewhere."""
    return [f"{load_module(_parts(n)[0], working_dir)[0]}:{_parts(n)[1]}" for n in names]


def build_observer(name: str) -> object:
    """`name` is `MODULE:ATTRIBUTE` or `FILE.py:ATTRIBUTE`: an observer, or what makes one."""
    where, attribute = _parts(name)
    _, module = load_module(where)
    if not hasattr(module, attribute):
        raise PluginError(
            f"--observer: {where} has no {attribute!r}{suggest(attribute, dir(module))}"
        )
    observer = getattr(module, attribute)
    if isinstance(observer, type) or (callable(observer) and not _listens(observer)):
        with blaming(f"making the observer {name}"):
            observer = observer()
    return checked_observer(observer)


def checked_observer(observer: object) -> object:
    if isinstance(observer, type) or not _listens(observer):
        raise PluginError(
            "an observer must be an object with a method such as on_metrics(generation, metrics): "
            f"got {observer!r:.80}"
        )
    return observer


def _listens(observer: object) -> bool:
    return any(name.startswith("on_") for name in dir(observer))


def _parts(name: str) -> tuple[str, str]:
    where, _, attribute = name.rpartition(":")
    if not (where and attribute.isidentifier()):
        raise PluginError(f"--observer must be MODULE:NAME or FILE.py:NAME: got {name!r}")
    return where, attribute
