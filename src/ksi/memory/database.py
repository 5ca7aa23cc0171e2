"""One SQLite file, shared by threads: its format version, transactions and blobs."""

import hashlib
import json
import os
import re
import sqlite3
import threading
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from ksi.errors import StoreError
from ksi.memory.migrations import FORMAT_VERSION, migrate
from ksi.text import well_formed
from ksi.text.redaction import redact, redact_data

APPLICATION_ID = 0x4B534931
_BUSY_PAGES = 4_000
_JSON_IS_NO_STORE = (
    "a bundle or a result file is no store. Name the run's .sqlite file, or start a run from a "
    "bundle with --seed-bundle-path"
)
_DAMAGED = "it is damaged, or not a store. Restore a copy, or choose another path"

MOUNTS = Path("/proc/self/mounts")
_SHARED = re.compile(r"nfs4?|cifs|smb3|lustre|gpfs|beegfs|ceph|afs|9p|virtiofs|fuse\.(?!.*overl).*")


def storable(text: str, *, keep_dummy_keys: bool = False) -> str:
    return redact(well_formed(text), keep_dummy_keys=keep_dummy_keys)


def encode(value: Any, *, keep_dummy_keys: bool = False) -> str:
    return well_formed(_redacted_json(value, keep_dummy_keys, ensure_ascii=False))


def _redacted_json(value: Any, keep_dummy_keys: bool, *, ensure_ascii: bool) -> str:
    dumps = partial(json.dumps, ensure_ascii=ensure_ascii, separators=(",", ":"))
    text = dumps(value)
    if redact(text, keep_dummy_keys=keep_dummy_keys) == text:
        return text
    return dumps(redact_data(value, keep_dummy_keys=keep_dummy_keys))


class Database:
    """Unless it is `writable`, the file is never created, migrated or changed."""

    def __init__(self, path: Path, *, writable: bool = True) -> None:
        self.path = path
        self._writable = writable
        self._file = Path(os.path.realpath(path))
        self._inode: int | None = None
        self._lock = threading.RLock()
        with self._guarded(OSError):
            if writable:
                path.parent.mkdir(parents=True, exist_ok=True)
                _make_private(path)
            self._connection = _connect(_address(path, writable))
            try:
                if writable:
                    self._prepare_to_write()
                    self._inode = self._file.stat().st_ino
                else:
                    self._prepare_to_read()
            except BaseException:
                self._connection.close()
                raise

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def query(self, sql: str, *values: Any) -> list[Any]:
        sql, bound = _with_named_parameters(sql, values)
        with self._lock:
            try:
                return self._connection.execute(sql, bound).fetchall()
            except sqlite3.Error as error:
                raise self._fault(error) from error

    def insert(self, table: str, **row: Any) -> None:
        """Add a row, unless its key is there already."""
        with self._lock:
            self.query(_insertion(table, *row), *row.values())
            self._check_still_there()

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """All writes inside it, or none. A reader sees one moment of a live run."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            with self._guarded():
                self._connection.execute("BEGIN IMMEDIATE" if self._writable else "BEGIN")
                with self._connection:
                    yield
            self._check_still_there()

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

    def put_json(self, value: Any, *, keep_dummy_keys: bool = False) -> str:
        # ASCII escapes keep file names that are not UTF-8 intact.
        return self.put(_redacted_json(value, keep_dummy_keys, ensure_ascii=True).encode())

    def get_json(self, digest: str) -> Any:
        return json.loads(self.get(digest))

    @contextmanager
    def _guarded(self, *also: type[Exception]) -> Iterator[None]:
        """An `OSError` inside a transaction, such as a closed pipe, is not the store's fault."""
        faults: tuple[type[Exception], ...] = (sqlite3.Error, *also)
        with self._lock:
            try:
                yield
            except faults as error:
                raise self._fault(error) from error

    def _fault(self, error: Exception) -> StoreError:
        return StoreError(f"cannot use the store {self.path}: {error}{_advice(error, self.path)}")

    def _prepare_to_write(self) -> None:
        self._format_version()
        ((verdict,),) = self.query("PRAGMA quick_check(1)")
        if verdict != "ok":
            raise StoreError(f"cannot use the store {self.path}: {_DAMAGED}")
        with suppress(OSError):  # It holds hidden tests, however it was made or copied.
            self.path.chmod(self.path.stat().st_mode & 0o700)
        self._choose_journal()
        self._migrate()

    def _choose_journal(self) -> None:
        """WAL mode needs memory that all users of the file share, which two machines do not."""
        journal, sync = ("DELETE", "FULL") if is_on_a_network(self._file) else ("WAL", "NORMAL")
        self.query(f"PRAGMA journal_mode = {journal}")
        self.query(f"PRAGMA synchronous = {sync}")
        # Keys are hashes, so commits touch pages all over the indexes.
        self.query(f"PRAGMA cache_size = {_BUSY_PAGES}")
        self.query(f"PRAGMA wal_autocheckpoint = {_BUSY_PAGES}")

    def _check_still_there(self) -> None:
        """Stop if the file was removed, as by `git clean -fdx`.

        SQLite would go on writing to it.
        """
        if self._inode is None or self._connection.in_transaction:
            return
        with suppress(OSError):
            if self._file.stat().st_ino == self._inode:
                return
        with self._guarded(OSError):
            self._save_again()
        raise StoreError(
            f"the store {self.path} was removed or replaced while in use. "
            f"All that it held has been saved again, as {self._file}"
        )

    def _save_again(self) -> None:
        """Copy the open database to a new file, and go on in that one."""
        while os.path.lexists(self._file):
            self._file = self._file.with_name(f"saved-{self._file.name}")
        self._file.parent.mkdir(parents=True, exist_ok=True)
        copy = self._file.with_name(f"{self._file.name}.partial")
        _make_private(copy)
        with closing(_connect(copy.as_uri())) as destination:
            self._connection.backup(destination)
        self._connection.close()
        for ending in ("-wal", "-shm"):  # These would be taken for the new file's.
            Path(f"{self._file}{ending}").unlink(missing_ok=True)
        copy.replace(self._file)
        self._connection = _connect(self._file.as_uri())
        self._inode = self._file.stat().st_ino
        self._choose_journal()

    def _prepare_to_read(self) -> None:
        if self._format_version() < FORMAT_VERSION:
            with closing(self._connection) as original:
                self._connection = _connect("")  # A temporary copy is migrated instead.
                original.backup(self._connection)
            self._migrate()
        self.query("PRAGMA query_only = ON")

    def _migrate(self) -> None:
        if self._format_version() < FORMAT_VERSION:
            with self.transaction():
                # Another process may have come first.
                if (version := self._format_version()) < FORMAT_VERSION:
                    migrate(self, version)
                self.query(f"PRAGMA user_version = {FORMAT_VERSION}")
                self.query(f"PRAGMA application_id = {APPLICATION_ID}")

    def _format_version(self) -> int:
        ((application, version, tables),) = self.query(
            "SELECT *, (SELECT count(*) FROM sqlite_master)"
            " FROM pragma_application_id, pragma_user_version"
        )
        if application != APPLICATION_ID and (tables or version):
            raise StoreError(f"{self.path} is another program's database; choose another path")
        if version > FORMAT_VERSION:
            raise StoreError(
                f"{self.path} has format {version}, and this KSI reads up to {FORMAT_VERSION}; "
                "upgrade KSI"
            )
        return int(version)


def is_database(path: Path) -> bool:
    """Whether the file is an SQLite database.

    Only SQLite may open it: closing it in another way would drop this process's locks on it.
    """
    try:
        if not (path.is_file() and path.stat().st_size):
            return False
        with closing(_connect(_address(path, writable=False))) as connection:
            connection.execute("PRAGMA schema_version")
    except (sqlite3.Error, OSError) as error:
        return getattr(error, "sqlite_errorcode", sqlite3.SQLITE_NOTADB) != sqlite3.SQLITE_NOTADB
    return True


def decode(text: str, database: Database) -> Any:
    try:
        return json.loads(text)
    except ValueError as error:
        raise StoreError(f"cannot use the store {database.path}: {_DAMAGED}") from error


@cache
def _insertion(table: str, *columns: str) -> str:
    names, marks = ", ".join(columns), ", ".join("?" * len(columns))
    return f"INSERT INTO {table} ({names}) VALUES ({marks}) ON CONFLICT DO NOTHING"


def _with_named_parameters(sql: str, values: tuple[Any, ...]) -> tuple[str, Any]:
    """Python 3.12.0 to 3.12.3 warn of `?1`, which they mistake for a name."""
    if (named := _numbers_as_names(sql)) == sql:
        return sql, values
    return named, {f"p{number}": value for number, value in enumerate(values, 1)}


@cache
def _numbers_as_names(sql: str) -> str:
    return re.sub(r"\?(\d+)", r":p\1", sql)


def _make_private(path: Path) -> None:
    """A store holds hidden tests and transcripts. SQLite gives its side files the same mode."""
    with suppress(OSError):  # It exists, or SQLite will name the fault.
        Path(os.path.realpath(path)).touch(0o600, exist_ok=False)


def _connect(address: str) -> sqlite3.Connection:
    return sqlite3.connect(
        address, uri=True, timeout=30, check_same_thread=False, isolation_level=None
    )


def _address(path: Path, writable: bool) -> str:
    path = Path(os.path.realpath(path))  # Unlike `resolve`, it leaves a link's loop to SQLite.
    if writable:
        return path.as_uri()
    # Even a reader makes files beside the store, unless it is told that nobody writes.
    frozen = not os.access(path.parent, os.W_OK) and not Path(f"{path}-wal").exists()
    # A journal that a killed run left behind must be rolled back before anything can be read.
    mode = "rw" if Path(f"{path}-journal").exists() else "ro"
    return f"{path.as_uri()}?{'immutable=1' if frozen else f'mode={mode}'}"


def _advice(error: Exception, path: Path) -> str:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
        return "; is the disk full? What was stored before is safe"
    if code == sqlite3.SQLITE_NOTADB and path.suffix.lower() == ".json":
        return f"; {_JSON_IS_NO_STORE}"
    return f"; {_DAMAGED}" if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB) else ""


class Table:
    """The rows of one experiment. In its queries, `?1` stands for the experiment."""

    def __init__(self, database: Database, experiment_id: int) -> None:
        self.database = database
        self.experiment_id = experiment_id

    def query(self, sql: str, *values: Any) -> list[Any]:
        return self.database.query(sql, self.experiment_id, *values)

    def insert(self, table: str, **row: Any) -> None:
        self.database.insert(table, experiment=self.experiment_id, **row)


def is_on_a_network(path: Path) -> bool:
    """Whether other machines may open the file too. Only Linux tells."""
    lines = os.fsdecode(MOUNTS.read_bytes()).splitlines() if MOUNTS.exists() else []
    kinds = {_unescaped(fields[1]): fields[2] for fields in map(str.split, lines) if fields[2:]}
    above = (str(each) for each in Path(os.path.realpath(path)).parents)
    return bool(_SHARED.fullmatch(next((kinds[it] for it in above if it in kinds), "")))


def _unescaped(mount_point: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), mount_point)
