"""Writes attempts and solutions in the forms that other programs read, and destroys nothing."""

from pathlib import Path

from ksi.errors import InputError
from ksi.files.outputs import check_safe_to_overwrite, resolved_destination
from ksi.memory.store import Experiment
from ksi.orchestrator.options import named_files


def check_destination(experiment: Experiment, path: Path) -> None:
    """Raise if `path` is a store, a read-only file or an input, which no flag lets us replace."""
    if resolved_destination(path) == resolved_destination(experiment.database.path):
        raise InputError(f"{path} is the store itself; choose another path")
    check_safe_to_overwrite(path, inputs_of(experiment))


def inputs_of(experiment: Experiment) -> dict[Path, str]:
    return named_files(experiment.settings["args"])
