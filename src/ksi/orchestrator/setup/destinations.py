"""Makes sure that a run can write its store and its results, and destroys nothing with them."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ksi.config import GenerationConfig
from ksi.errors import InputError
from ksi.models import TaskSpec
from ksi.orchestrator.setup.options import all_options
from ksi.outputs import check_expendable, is_foreign, is_inside


def check_destinations(config: GenerationConfig, tasks: Iterable[TaskSpec] = ()) -> None:
    options, values = all_options(), vars(config.to_args())
    for name, value in values.items():
        if value and name in options and options[name].output:
            others = named_files({**values, name: None})
            try:
                check_expendable(Path(value), others, is_store=name != "output_json")
            except InputError as error:
                raise InputError(f"{options[name].flag}: {error}") from error
    if config.output_json:
        named = named_files({**values, "output_json": None})
        _check_result_file(Path(config.output_json), [*named, *_paths_in(tasks)])


def named_files(args: Mapping[str, Any]) -> dict[Path, str]:
    """The paths that a run's options name, and what each is."""
    options = all_options()
    plugins = {Path(each): "a plugin" for each in args.get("plugin") or () if each.endswith(".py")}
    return plugins | {
        Path(value): f"what {options[name].flag} names"
        for name, value in args.items()
        if value and name in options and options[name].parser is Path
    }


def _check_result_file(path: Path, inputs: list[Path]) -> None:
    """Earlier results may be replaced, and so may a JSON file that no task can need."""
    needed = path in inputs or is_inside(path, inputs)
    if is_foreign(path, "result") and (path.suffix.lower() != ".json" or needed):
        raise InputError(
            f"--output-json {path} would overwrite a file that holds no results; "
            "choose another path"
        )


def _paths_in(tasks: Iterable[TaskSpec]) -> set[Path]:
    values = (each for task in tasks for each in task.metadata.values())
    return {Path(each) for each in values if isinstance(each, str | Path) and os.path.isabs(each)}  # noqa: PTH117
