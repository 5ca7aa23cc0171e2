"""Finds a stored experiment by its name, its store, or neither."""

import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ksi.errors import InputError, StoreError
from ksi.files.inputs import suggest
from ksi.memory.store import DEFAULT_FOLDER, Experiment, Store, default_store_path

log = logging.getLogger(__name__)


class NoSuchExperiment(InputError):
    """The store is missing, or does not hold the experiment."""


def own_store(name: str | None) -> Path | None:
    """The default store of this name, if there is one."""
    return default_store_path(name) if name and default_store_path(name).is_file() else None


@contextmanager
def open_experiments(store_path: str | Path | None = None) -> Iterator[list[Experiment]]:
    """The experiments of a store, or of the current folder's stores, the latest last."""
    if store_path and not os.path.exists(store_path):  # noqa: PTH110 (Path's may raise)
        raise NoSuchExperiment(f"there is no store at {store_path}")
    paths = [store_path] if store_path else sorted(DEFAULT_FOLDER.glob("*/*_knowledge.sqlite"))
    with ExitStack() as stack:
        experiments = []
        for path in paths:
            try:
                experiments += stack.enter_context(Store(path, writable=False)).experiments()
            except StoreError as error:
                if len(paths) == 1:
                    raise
                log.warning("%s", error)
        yield sorted(experiments, key=lambda each: each.updated_at)


@contextmanager
def open_experiment(
    name: str | None = None, store_path: str | Path | None = None, *, writable: bool = False
) -> Iterator[Experiment]:
    """The experiment of this name, or else the latest. Only its own store is `writable`."""
    store_path = store_path or own_store(name)
    with open_experiments(store_path) as experiments:
        found = [each for each in experiments if name in (None, each.name)]
        if not found:
            wanted = f"experiment {name!r}" if name else "experiment"
            hint = suggest(name or "", [each.name for each in experiments])
            raise NoSuchExperiment(f"there is no {wanted} in {store_path or DEFAULT_FOLDER}{hint}")
        if not writable:
            yield found[-1]
            return
    with Store(found[-1].database.path) as store:
        yield Experiment(store.database, found[-1].experiment_id, found[-1].name)
