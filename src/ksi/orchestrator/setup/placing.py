"""Gives a run its name and its store, and finds the run that `--resume` means."""

import fcntl
import logging
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, StoreError
from ksi.memory.store import Store, candidate_names, default_store_path
from ksi.orchestrator.setup.options import all_options

log = logging.getLogger(__name__)

# The same command, given again to go on, may differ in these.
_MAY_DIFFER = {"experiment_name", "knowledge_db_path", "max_cost_usd", "max_tokens", "price"}


@dataclass(frozen=True)
class _Stored:
    name: str
    finished: bool
    args: dict[str, Any]


@contextmanager
def with_store(config: GenerationConfig, folder: str | Path = ".") -> Iterator[GenerationConfig]:
    """By default each experiment has a store of its own in `folder`, found again by its name.

    Until the block ends, no other run that starts there gets the same name.
    """
    if config.knowledge_db_path:
        yield config
        return
    for name in candidate_names(config.experiment_name):
        path = Path(folder, default_store_path(name)).absolute()
        with _reserved(path.parent) as reserved:
            if config.resume or (reserved and _is_free(path)):
                yield replace(config, experiment_name=name, knowledge_db_path=path)
                return


def name_to_resume(
    name: str, flags: Mapping[str, Any], *, named: bool, folder: str | Path = "."
) -> str:
    """A command that started NAME_2, because NAME was taken, must not go on with NAME instead.

    `named` says that the user gave the name, which then settles a tie.
    """
    family = list(_family(name, flags.get("knowledge_db_path"), folder))
    if len(family) < 2:
        return name
    fitting = [each for each in family if _agrees(each.args, flags)]
    fitting = fitting or (family[:1] if named else family)
    names = [each.name for each in fitting if not each.finished] or [e.name for e in fitting]
    if len(names) > 1 and not (named and name in names):
        raise InputError(
            f"--resume could mean any of {', '.join(names)}; choose one with --experiment-name"
        )
    if names[0] != name:
        log.info("going on with %s, which was started as %s", names[0], name)
    return names[0]


def _family(name: str, store_path: str | Path | None, folder: str | Path) -> Iterator[_Stored]:
    """NAME, NAME_2 and so on, as far as they exist. A comparison's runs are NAME.ARM.seedN."""
    for each in candidate_names(name):
        path = Path(store_path or Path(folder, default_store_path(each)))
        try:
            with Store(path, writable=False) as store:
                pattern = rf"{re.escape(each)}(\..+\.seed-?\d+)?"
                runs = [run for run in store.experiments() if re.fullmatch(pattern, run.name)]
                if not runs:
                    return
                args = min(runs, key=lambda run: run.experiment_id).settings.get("args", {})
                stored = _Stored(each, all(run.state == "finished" for run in runs), args)
        except StoreError:
            return
        yield stored


def _agrees(stored: Mapping[str, Any], flags: Mapping[str, Any]) -> bool:
    options = all_options()

    def same(name: str) -> bool:
        old, new = stored[name], flags[name]
        if options[name].parser is Path and old and new:
            return os.path.realpath(str(old)) == os.path.realpath(str(new))
        return new is None or old == (list(new) if isinstance(new, tuple) else new)

    names = (flags.keys() & stored.keys() & options.keys()) - _MAY_DIFFER
    return all(same(name) for name in names if options[name].on_resume != "reset")


def _is_free(path: Path) -> bool:
    try:
        with Store(path, writable=False) as store:
            return not any(each.holds_its_name for each in store.experiments())
    except StoreError:
        return not os.path.lexists(path)


@contextmanager
def _reserved(folder: Path) -> Iterator[bool]:
    """Lock the folder. If it is made for that and stays empty, it is removed again.

    `filelock` would need a file there, which a run that is refused could not safely remove.
    """
    with ExitStack() as stack:
        try:
            made = [each for each in (folder, *folder.parents) if not each.exists()]
            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            stack.callback(_remove_if_empty, made)
            reserved = True
        except OSError as error:
            # The check of the store's path names any other fault.
            reserved = not isinstance(error, BlockingIOError)
        yield reserved


def _remove_if_empty(folders: list[Path]) -> None:
    with suppress(OSError):
        for each in folders:
            each.rmdir()
