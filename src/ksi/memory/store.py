"""The store: its experiments, how one is found, and the lock that marks it as live."""

import itertools
import logging
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, Literal, Self
from urllib.parse import quote

from ksi.errors import InputError, StoreError
from ksi.files.inputs import suggest
from ksi.memory.attempts import Attempts
from ksi.memory.database import Database, Table, decode, encode
from ksi.memory.ledger import Ledger
from ksi.memory.lessons import Lessons, Posts
from ksi.memory.steps import Steps, generation_key
from ksi.memory.tasks import Tasks
from ksi.text import digest

log = logging.getLogger(__name__)

DEFAULT_FOLDER = Path("runtime_state", "knowledge")
State = Literal["running", "stopped", "finished"]
_LONGEST_FOLDER_NAME = 200

# `_is_held` takes the lock for a moment, so one refusal does not yet mean a live run.
_WAIT_TO_HOLD_SEC, _WAIT_TO_LOOK_SEC, _POLL_SEC = 0.5, 0.05, 0.01


def default_store_path(experiment_name: str) -> Path:
    name = quote(experiment_name, safe="", errors="replace")
    if len(name) > _LONGEST_FOLDER_NAME:
        name = f"{name[: _LONGEST_FOLDER_NAME - 13]}-{digest(experiment_name)[:12]}"
    if not name.strip("."):
        name = name.replace(".", "%2E")
    return DEFAULT_FOLDER / name / f"{name}_knowledge.sqlite"


def candidate_names(name: str) -> Iterator[str]:
    """The names to try, in order, when an experiment's name may be taken."""
    yield name
    yield from (f"{name}_{number}" for number in itertools.count(2))


class Experiment(Table):
    def __init__(self, database: Database, experiment_id: int, name: str) -> None:
        super().__init__(database, experiment_id)
        self.name = name
        self.tasks = Tasks(database, experiment_id)
        self.attempts = Attempts(database, experiment_id, self.tasks)
        self.posts = Posts(database, experiment_id)
        self.lessons = Lessons(database, experiment_id)
        self.steps = Steps(database, experiment_id)
        self.ledger = Ledger(database, experiment_id)

    @property
    def settings(self) -> dict[str, Any]:
        """The run's options under `args`, and what they resolved to."""
        rows = self.query("SELECT settings FROM experiments WHERE id = ?1")
        return dict(decode(rows[0][0], self.database))

    @property
    def solved_threshold(self) -> float:
        return float(self.settings["args"]["solved_threshold"])

    @property
    def is_from_transcripts(self) -> bool:
        """Whether `ksi learn` made it. Its tasks then have no grader, and cannot be attempted."""
        return bool(self.settings.get("from_transcripts"))

    @property
    def is_evaluation(self) -> bool:
        """Whether `ksi.evaluate` made it. It then has no generations, and trains on nothing."""
        return bool(self.settings.get("is_evaluation"))

    @property
    def state(self) -> State:
        """Running, stopped or finished. A run that was killed counts as stopped."""
        state: State = self.query("SELECT state FROM experiments WHERE id = ?1")[0][0]
        return "stopped" if state == "running" and not self.is_live else state

    @property
    def is_live(self) -> bool:
        """Whether some process is running or regrading the experiment now."""
        return _is_held(self._lock_path)

    @property
    def is_blank(self) -> bool:
        """Whether it never got under way, so that nothing is lost with it."""
        edited = "SELECT 1 FROM lesson_versions WHERE experiment = ?1 AND change_key != 'import'"
        return not (self.attempts.exist() or self.ledger.total().calls or self.query(edited))

    @property
    def is_running_or_has_work(self) -> bool:
        return self.is_live or not self.is_blank

    def locked(self) -> AbstractContextManager[None]:
        """Make the experiment live, or raise `InputError` if it is so already."""
        return _holding(self._lock_path, self.name)

    @property
    def _lock_path(self) -> Path:
        return Path(f"{self.database.path.resolve()}-{self.experiment_id}.lock")

    @property
    def finished_generations(self) -> int:
        return next(n for n in itertools.count() if not self.steps.has(generation_key(n + 1)))

    @property
    def updated_at(self) -> float:
        return float(self.query("SELECT updated_at FROM experiments WHERE id = ?1")[0][0])

    def set_settings(self, settings: dict[str, Any]) -> None:
        self.query("UPDATE experiments SET settings = ?2 WHERE id = ?1", encode(settings))

    def set_state(self, state: State) -> None:
        sql = "UPDATE experiments SET state = ?2, updated_at = ?3 WHERE id = ?1"
        self.query(sql, state, time.time())


def experiments_in(database: Database) -> list[Experiment]:
    """From the least to the most recently run."""
    rows = database.query("SELECT id, name FROM experiments ORDER BY updated_at")
    return [Experiment(database, *row) for row in rows]


def _is_in_own_folder(store: Path) -> bool:
    """Whether KSI, and not the user, made the store's folder."""
    folder = store.absolute().parent
    return any(map(folder.match, (f"{DEFAULT_FOLDER}/*", "runtime_state/trials", "*_lesson_tests")))


def hide_from_git(folder: Path) -> None:
    """Stores and reports hold hidden tests or solutions, so `git add .` must not take them."""
    with suppress(OSError), (folder / ".gitignore").open("x") as file:
        file.write("*\n")


class Store:
    """A store file, created if it is missing and `writable`. Use it as a context manager."""

    def __init__(self, path: str | Path, *, writable: bool = True) -> None:
        self.database = Database(Path(path), writable=writable)
        if writable and _is_in_own_folder(Path(path)):
            hide_from_git(Path(path).parent)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.database.close()

    def experiments(self) -> list[Experiment]:
        return experiments_in(self.database)

    def find(self, name: str) -> Experiment | None:
        return next((each for each in self.experiments() if each.name == name), None)

    def free_name(self, name: str) -> str:
        """The first of NAME, NAME_2, NAME_3, ... that is unused, or was left by a failed start."""
        found = ((each, self.find(each)) for each in candidate_names(name))
        return next(
            each for each, holder in found if not (holder and holder.is_running_or_has_work)
        )

    def create(self, name: str) -> Experiment:
        """Add an experiment, under the `free_name`."""
        if not (name.strip() and name.isprintable()):
            raise InputError(f"--experiment-name must be printable text: got {name!r}")
        with self.database.transaction():
            free = self.free_name(name)
            if failed_start := self.find(free):
                self.delete(failed_start)
            self.database.insert(
                "experiments", name=free, settings="{}", state="running", updated_at=time.time()
            )
            ((experiment_id,),) = self.database.query("SELECT last_insert_rowid()")
        return Experiment(self.database, experiment_id, free)

    def delete(self, experiment: Experiment) -> None:
        """Remove its rows. Blobs stay, since experiments share them."""
        tables = self.database.query(
            "SELECT tables.name FROM sqlite_master AS tables, pragma_table_info(tables.name) AS"
            " columns WHERE tables.type = 'table' AND columns.name = 'experiment'"
        )
        with self.database.transaction():
            for (table,) in tables:
                experiment.query(f"DELETE FROM {table} WHERE experiment = ?1")
            experiment.query("DELETE FROM experiments WHERE id = ?1")


@contextmanager
def _holding(path: Path, experiment_name: str) -> Iterator[None]:
    from filelock import FileLock, Timeout

    lock = FileLock(path, thread_local=False)
    try:
        lock.acquire(_WAIT_TO_HOLD_SEC, _POLL_SEC)
    except Timeout as error:
        raise InputError(
            f"the experiment {experiment_name!r} is running in another process; "
            "wait for it to end, or stop it"
        ) from error
    except OSError as error:
        raise StoreError(f"cannot lock {path}: {error.strerror}") from error
    try:
        yield
    finally:
        lock.release()


def _is_held(path: Path) -> bool:
    from filelock import FileLock, Timeout

    try:
        if path.exists():
            with FileLock(path).acquire(_WAIT_TO_LOOK_SEC, _POLL_SEC):
                pass
    except OSError as error:
        return isinstance(error, Timeout)
    return False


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
