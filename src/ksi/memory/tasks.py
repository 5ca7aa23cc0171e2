"""The tasks of an experiment, as they were when it began."""

import threading
from dataclasses import asdict, dataclass, fields
from functools import cached_property, lru_cache

from ksi.memory.database import Database, Table
from ksi.models import TaskSpec
from ksi.workspace.trees import Entry, Tree

_reading_tree = threading.Lock()


@dataclass(frozen=True)
class StoredTask:
    """`spec` and `files` are digests of JSON blobs: the whole task, and its starting files."""

    id: str
    position: int
    holdout: bool
    fingerprint: str
    statement: str
    keywords: str
    spec: str
    files: str

    @property
    def agent_id(self) -> str:
        return f"agent-{self.position}"

    @property
    def visible_text(self) -> str:
        return f"{self.statement}\n{self.keywords}"


class Tasks(Table):
    def add(self, tasks: list[StoredTask]) -> None:
        with self.database.transaction():
            for task in tasks:
                self.insert("tasks", **asdict(task))
        vars(self).pop("by_id", None)

    def mend(self, tasks: list[StoredTask]) -> None:
        """Replace the parts of these tasks that only a grader reads."""
        sql = "UPDATE tasks SET fingerprint = ?3, spec = ?4 WHERE experiment = ?1 AND id = ?2"
        for task in tasks:
            self.query(sql, task.id, task.fingerprint, task.spec)
        vars(self).pop("by_id", None)

    @cached_property
    def by_id(self) -> dict[str, StoredTask]:
        columns = ", ".join(each.name for each in fields(StoredTask))
        rows = self.query(f"SELECT {columns} FROM tasks WHERE experiment = ?1 ORDER BY position")
        return {row[0]: StoredTask(row[0], row[1], bool(row[2]), *row[3:]) for row in rows}

    @property
    def training(self) -> list[StoredTask]:
        return [task for task in self.by_id.values() if not task.holdout]

    @property
    def holdouts(self) -> list[StoredTask]:
        return [task for task in self.by_id.values() if task.holdout]

    def spec(self, task_id: str) -> TaskSpec:
        """The whole task, hidden parts included."""
        return TaskSpec(**self.database.get_json(self.by_id[task_id].spec))


def stored_tree(database: Database, task: StoredTask) -> Tree:
    """Read a task's starting files. Callers share the tree, so none may change it."""
    with _reading_tree:
        return _read_tree(database, task.files)


@lru_cache(maxsize=2)
def _read_tree(database: Database, digest: str) -> Tree:
    return {path: Entry(*entry) for path, entry in database.get_json(digest).items()}
