"""Makes sure that a run can write its store and its results, and destroys nothing with them."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ksi.config.settings import GenerationConfig
from ksi.errors import InputError
from ksi.files.outputs import check_expendable, is_foreign, is_inside
from ksi.models import TaskSpec
from ksi.orchestrator.setup.options import all_options

_RESULT_KINDS = ("result", "comparison", "validation")


def check_destinations(config: GenerationConfig, tasks: Sequence[TaskSpec] = ()) -> None:
    options, args = all_options(), vars(config.to_args())
    for name, value in args.items():
        if not (value and name in options and options[name].output):
            continue
        try:
            if name == "output_json":
                check_result_file(Path(value), args, tasks)
            else:
                check_expendable(Path(value), named_files({**args, name: None}), is_store=True)
        except InputError as error:
            raise InputError(f"{options[name].flag}: {error}") from error


def check_result_file(path: Path, args: Mapping[str, Any], tasks: Sequence[TaskSpec] = ()) -> None:
    """Earlier results may be replaced, and so may a JSON file that no task can need."""
    named = named_files({**args, "output_json": None})
    check_expendable(path, named)
    inputs = [*named, *_paths_in(tasks)]
    if not is_foreign(path, *_RESULT_KINDS):
        return
    needed = path in inputs or is_inside(path, inputs) or _was_read_into(tasks, path)
    if needed or path.suffix.lower() != ".json":
        raise InputError(
            f"{path} would overwrite a file that holds no results; choose another path"
        )


def named_files(args: Mapping[str, Any]) -> dict[Path, str]:
    """The paths that a run's options name, and what each is."""
    options = all_options()
    plugins = {Path(each): "a plugin" for each in args.get("plugin") or () if each.endswith(".py")}
    return plugins | {
        Path(value): f"what {options[name].flag} names"
        for name, value in args.items()
        if value and name in options and options[name].parser is Path
    }


def _was_read_into(tasks: Iterable[TaskSpec], path: Path) -> bool:
    """A task holds its hidden files and its reference as contents by name, and not their folder."""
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
