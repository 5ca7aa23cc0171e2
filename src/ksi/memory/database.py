"""One SQLite file, shared by threads: its format version, transactions and blobs."""

import hashlib
import json
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.resources import files
from pathlib import Path
from typing import Any

from ksi.errors import StoreError
from ksi.redaction import redact
from ksi.text import well_formed

APPLICATION_ID = 0x4B534931
# Script N takes a store from format N - 1 to format N.
MIGRATIONS = ("schema.sql",)
FORMAT_VERSION = len(MIGRATIONS)


def storable(text: str) -> str:
    return redact(well_formed(text))


def encode(value: Any) -> str:
    return storable(json.dumps(value, ensure_ascii=False, separators=(",", ":")))


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock = threading.RLock()
        with self._guarded():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._connection = sqlite3.connect(
                path, timeout=30, check_same_thread=False, isolation_level=None
            )
            try:
                self._migrate()
            except BaseException:
                self._connection.close()
                raise

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def query(self, sql: str, *values: Any) -> list[Any]:
        with self._guarded():
            return self._connection.execute(sql, values).fetchall()

    def insert(self, table: str, **row: Any) -> None:
        """Add a row, unless its key is there already."""
        columns, marks = ", ".join(row), ", ".join("?" * len(row))
        sql = f"INSERT INTO {table} ({columns}) VALUES ({marks}) ON CONFLICT DO NOTHING"
        self.query(sql, *row.values())

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self._guarded():
            if self._connection.in_transaction:
                yield
                return
            self._connection.execute("BEGIN IMMEDIATE")
            with self._connection:
                yield

    def put(self, data: bytes) -> str:
        digest = hashlib.sha256(data).hexdigest()
        if not self.query("SELECT 1 FROM blobs WHERE digest = ?", digest):
            self.insert("blobs", digest=digest, data=zlib.compress(data, 3))
        return digest

    def get(self, digest: str) -> bytes:
        rows = self.query("SELECT data FROM blobs WHERE digest = ?", digest)
        try:
            return zlib.decompress(rows[0][0])
        except (IndexError, zlib.error) as error:
            raise StoreError(f"the store {self.path} is damaged: blob {digest} is lost") from error

    def put_json(self, value: Any) -> str:
        # ASCII escapes keep file names that are not UTF-8 intact.
        return self.put(redact(json.dumps(value, separators=(",", ":"))).encode())

    def get_json(self, digest: str) -> Any:
        return json.loads(self.get(digest))

    @contextmanager
    def _guarded(self) -> Iterator[None]:
        with self._lock:
            try:
                yield
            except (sqlite3.Error, OSError) as error:
                raise StoreError(f"cannot use the store {self.path}: {error}") from error

    def _migrate(self) -> None:
        version = self._format_version()
        self.query("PRAGMA journal_mode = WAL")
        self.query("PRAGMA synchronous = NORMAL")
        for number, name in enumerate(MIGRATIONS[version:], version + 1):
            script = files(__package__).joinpath(name).read_text()
            self._connection.executescript(
                f"BEGIN IMMEDIATE; {script} PRAGMA user_version = {number}; "
                f"PRAGMA application_id = {APPLICATION_ID}; COMMIT;"
            )

    def _format_version(self) -> int:
        ours = self.query("PRAGMA application_id") == [(APPLICATION_ID,)]
        if not ours and self.query("SELECT 1 FROM sqlite_master"):
            raise StoreError(f"{self.path} is another program's database; choose another path")
        version: int = self.query("PRAGMA user_version")[0][0]
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has format {version}, and this KSI reads up to {FORMAT_VERSION}; "
                "upgrade KSI"
            )
        return version


class Table:
    """The rows of one experiment. In its queries, `?1` stands for the experiment."""

    def __init__(self, database: Database, experiment_id: int) -> None:
        self.database = database
        self.experiment_id = experiment_id

    def query(self, sql: str, *values: Any) -> list[Any]:
        return self.database.query(sql, self.experiment_id, *values)

    def insert(self, table: str, **row: Any) -> None:
        self.database.insert(table, experiment=self.experiment_id, **row)
