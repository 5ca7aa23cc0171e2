"""Gives a run its name and its store, and checks that what it writes destroys nothing."""

import fcntl
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError, StoreError
from ksi.files.outputs import check_safe_to_overwrite, is_foreign, is_inside
from ksi.memory.store import Experiment, Store, candidate_names, default_store_path
from ksi.models import TaskSpec
from ksi.orchestrator.options import all_options, named_files

log = logging.getLogger(__name__)

# The same command, given again to go on, may differ in these.
_MAY_DIFFER = {"experiment_name", "knowledge_db_path", "max_cost_usd", "max_tokens", "price"}

_RESULT_KINDS = ("result", "comparison", "validation")


@dataclass(frozen=True)
class _Stored:
    name: str
    finished: bool
    args: dict[str, Any]


@contextmanager
def with_store(config: GenerationConfig, folder: str | Path = ".") -> Iterator[GenerationConfig]:
    """Yield the config with a free name and its store in `folder`, unless it names a store.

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


@contextmanager
def experiment_to_resume(config: GenerationConfig) -> Iterator[Experiment | None]:
    """Yield the experiment that the run goes on with, only to be read.

    Scripts pass `--resume` from their first run on, and that run starts a new experiment.
    """
    name, path = config.experiment_name, config.knowledge_db_path
    if config.add_tasks and not config.resume:
        raise InputError(
            "--add-tasks needs --resume, and the name of the experiment to add them to"
        )
    if not (config.resume and path and Path(path).exists()):
        yield None
        return
    with Store(path, writable=False) as store:
        experiment = store.find(name)
        if experiment is None and (others := store.experiments()):
            names = ", ".join(each.name for each in others)
            raise InputError(f"no experiment {name!r} to resume; there is: {names}")
        yield experiment if experiment and experiment.is_running_or_has_work else None


def name_to_resume(
    name: str, flags: Mapping[str, Any], *, named: bool, folder: str | Path = "."
) -> str:
    """Return which of NAME, NAME_2, ... was started with these flags.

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
            return not any(each.is_running_or_has_work for each in store.experiments())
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


def check_destinations(config: GenerationConfig, tasks: Sequence[TaskSpec] = ()) -> None:
    options, args = all_options(), config.flags()
    for name, value in args.items():
        if not (value and name in options and options[name].output):
            continue
        try:
            if name == "output_json":
                check_result_file(Path(value), args, tasks)
            else:
                check_safe_to_overwrite(
                    Path(value), named_files({**args, name: None}), is_store=True
                )
        except InputError as error:
            raise InputError(f"{options[name].flag}: {error}") from error


def check_result_file(path: Path, args: Mapping[str, Any], tasks: Sequence[TaskSpec] = ()) -> None:
    """Refuse to replace anything but earlier results, or a JSON file that no task needs."""
    named = named_files({**args, "output_json": None})
    check_safe_to_overwrite(path, named)
    inputs = [*named, *_paths_in(tasks)]
    if not is_foreign(path, *_RESULT_KINDS):
        return
    needed = path in inputs or is_inside(path, inputs) or _was_read_into(tasks, path)
    if needed or path.suffix.lower() != ".json":
        raise InputError(
            f"{path} would overwrite a file that holds no results; choose another path"
        )


def _was_read_into(tasks: Iterable[TaskSpec], path: Path) -> bool:
    """Whether a task holds this file's content, as a hidden file or in its reference."""
    folders = (each for task in tasks for each in task.metadata.values() if isinstance(each, dict))
    alike = [
        content
        for each in folders
        for name, content in each.items()
        if Path(str(name)).name == path.name
    ]
    if not alike:
        return False
    content = path.read_bytes()
    return content in alike or content.decode(errors="replace") in alike


def _paths_in(tasks: Iterable[TaskSpec]) -> set[Path]:
    values = (each for task in tasks for each in task.metadata.values())
    return {Path(each) for each in values if isinstance(each, str | Path) and os.path.isabs(each)}  # noqa: PTH117
