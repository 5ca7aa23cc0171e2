"""Makes sure that a run can write its store and its results, and destroys nothing with them."""

import os
from pathlib import Path

from ksi.config import GenerationConfig
from ksi.errors import InputError
from ksi.orchestrator.services.result_file import OPENING
from ksi.orchestrator.setup.options import all_options
from ksi.outputs import check_writable


def check_destinations(config: GenerationConfig) -> None:
    options, values = all_options(), vars(config.to_args())
    paths = {
        name: Path(value)
        for name, value in values.items()
        if value and name in options and options[name].parser is Path
    }
    for name in [name for name in paths if options[name].output]:
        target, flag = paths[name], options[name].flag
        check_writable(target)
        for other, path in paths.items():
            if other != name and _would_replace(target, path, any_inside=name == "output_json"):
                raise InputError(
                    f"{flag} {target} would overwrite what {options[other].flag} names; "
                    "choose another path"
                )
    if "output_json" in paths and _starts_with(paths["output_json"], b"SQLite format 3"):
        raise InputError(f"--output-json {paths['output_json']} would overwrite a database")


def _would_replace(target: Path, path: Path, *, any_inside: bool) -> bool:
    if not all(map(os.path.exists, (target, path))):
        return os.path.realpath(target) == os.path.realpath(path)
    inside = any_inside and path.resolve() in target.resolve().parents
    return target.samefile(path) or (inside and not _starts_with(target, OPENING.encode()))


def _starts_with(path: Path, start: bytes) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(start)) == start
    except OSError:
        return False
