"""Makes sure that an export destroys nothing."""

from pathlib import Path

from ksi.errors import InputError
from ksi.files.outputs import check_expendable, is_foreign, resolved_destination
from ksi.memory.store import Experiment
from ksi.orchestrator.setup.placing import named_files


def check_destination(experiment: Experiment, path: Path) -> None:
    """Raise if `path` is a store, a read-only file or an input, which no flag lets us replace."""
    if resolved_destination(path) == resolved_destination(experiment.database.path):
        raise InputError(f"{path} is the store itself; choose another path")
    check_expendable(path, inputs_of(experiment))


def inputs_of(experiment: Experiment) -> dict[Path, str]:
    return named_files(experiment.settings["args"])


def check_own(path: Path, kind: str, *, force: bool) -> None:
    """Raise if `path` holds anything but an earlier export of this kind."""
    if not force and is_foreign(path, kind):
        raise InputError(
            f"{path} is in the way, and is not a {kind} file that KSI wrote; "
            "choose another path, or replace it with --force"
        )
