"""The SQLite store of a results directory: settings, cached results and the history of marks.

Marks are only ever appended. The schema is a released format: a change needs a new
`SCHEMA_VERSION` and a migration.
"""

import hashlib
import os
import sqlite3
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Literal, NamedTuple, Self

from grader.errors import InputError

SCHEMA_VERSION = 1
_BUSY_TIMEOUT_SECONDS = 120
_TABLES = {
    "settings": "name TEXT PRIMARY KEY, value TEXT NOT NULL",
    "files": "digest TEXT PRIMARY KEY, content BLOB NOT NULL",
    "cache": "key TEXT PRIMARY KEY, content BLOB NOT NULL",
    "published": "path TEXT PRIMARY KEY, key TEXT NOT NULL",
    "revisions": "revision TEXT PRIMARY KEY, content TEXT NOT NULL",
    "marks": """id INTEGER PRIMARY KEY, student TEXT NOT NULL, field TEXT NOT NULL,
        value TEXT NOT NULL, kind TEXT NOT NULL, context TEXT NOT NULL, author TEXT NOT NULL,
        created_at TEXT NOT NULL, source TEXT NOT NULL, revision TEXT NOT NULL""",
}


class MarkEntry(NamedTuple):
    """One event in the history of one student's field."""

    id: int  # increases with time
    student: str
    field: str  # a column of marks.csv, or "replacement"
    value: str  # empty if the field was cleared
    kind: Literal["set", "confirm", "conflict"]
    context: str  # the JSON of the MarkContext that the author saw
    author: str
    created_at: str  # ISO 8601, UTC
    source: str  # the file or the command that it came from
    revision: str  # of the edited row; empty if the row had none


class ResultStore:
    """A connection to the store at `path`. Several processes may have it open at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # WAL mode needs to create files, which an archived, read-only directory does not allow.
        query = "" if os.access(path.parent, os.W_OK) else "?immutable=1"
        self._connection = sqlite3.connect(
            path.absolute().as_uri() + query,
            uri=True,
            timeout=_BUSY_TIMEOUT_SECONDS,
            isolation_level=None,
        )
        try:
            self._prepare_schema()
        except BaseException:
            self._connection.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._connection.close()

    def _prepare_schema(self) -> None:
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > SCHEMA_VERSION:
            raise InputError(
                f"{self.path} has schema version {version}, and this dpgrade reads up to "
                f"{SCHEMA_VERSION}. Upgrade dpgrade."
            )
        if version == 0:
            self._connection.execute("PRAGMA auto_vacuum = FULL")
            self._connection.execute("PRAGMA journal_mode = WAL")
            with self.transaction():
                for table, columns in _TABLES.items():
                    self._connection.execute(f"CREATE TABLE IF NOT EXISTS {table} ({columns})")
                self._connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    @contextmanager
    def transaction(self, *, durable: bool = True) -> Iterator[None]:
        """Hold the write lock, and commit all changes of the block or none. Blocks may nest.

        With `durable=False` the commit is not flushed, so a power failure may undo it.
        """
        if self._connection.in_transaction:
            yield
            return
        self._connection.execute(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
        self._connection.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield

    def get_setting(self, name: str) -> str | None:
        """Return the value of the setting `name`, or None if it is unset."""
        row = self._query_one("SELECT value FROM settings WHERE name = ?", name)
        return row[0] if row else None

    def set_setting(self, name: str, value: str) -> None:
        """Set the setting `name` to `value`."""
        with self.transaction():
            self._connection.execute("REPLACE INTO settings VALUES (?, ?)", (name, value))

    def add_file(self, content: bytes) -> str:
        """Keep `content` permanently, and return the digest that `get_file` takes."""
        digest = hashlib.sha256(content).hexdigest()
        with self.transaction():
            self._connection.execute("INSERT OR IGNORE INTO files VALUES (?, ?)", (digest, content))
        return digest

    def get_file(self, digest: str) -> bytes:
        """Return the content for which `add_file` returned `digest`."""
        content: bytes = self._query_one("SELECT content FROM files WHERE digest = ?", digest)[0]
        return content

    def get_cached(self, key: str) -> bytes | None:
        """Return the cache entry `key`, or None if it is absent."""
        row = self._query_one("SELECT content FROM cache WHERE key = ?", key)
        return row[0] if row else None

    def has_cached(self, key: str) -> bool:
        """Return whether the cache entry `key` exists, without reading it."""
        return bool(self._query_one("SELECT 1 FROM cache WHERE key = ?", key))

    def put_cached(self, entries: Mapping[str, bytes]) -> None:
        """Write all of `entries` to the cache, or none."""
        with self.transaction(durable=False):
            self._connection.executemany("REPLACE INTO cache VALUES (?, ?)", entries.items())

    def prune_cache(self, retained_keys: Collection[str]) -> None:
        """Delete the cache entries that are not in `retained_keys`."""
        with self.transaction(durable=False):
            keys = self._connection.execute("SELECT key FROM cache").fetchall()
            unused = (row for row in keys if row[0] not in retained_keys)
            self._connection.executemany("DELETE FROM cache WHERE key = ?", unused)

    def get_published(self) -> dict[str, str]:
        """Return the cache key of each published file, by relative path."""
        return dict(self._connection.execute("SELECT path, key FROM published"))

    def set_published(self, keys: Mapping[str, str]) -> None:
        """Replace the mapping that `get_published` returns with `keys`."""
        with self.transaction():
            self._connection.execute("DELETE FROM published")
            self._connection.executemany("INSERT INTO published VALUES (?, ?)", keys.items())

    def list_marks(self) -> list[MarkEntry]:
        """Return the whole history of marks, oldest first."""
        return [
            MarkEntry(*row) for row in self._connection.execute("SELECT * FROM marks ORDER BY id")
        ]

    def get_last_mark_id(self) -> int:
        """Return the id of the newest mark entry, or 0 if there is none."""
        return self._query_one("SELECT max(id) FROM marks")[0] or 0

    def add_marks(self, entries: Iterable[MarkEntry]) -> None:
        """Append `entries`. Their ids must have been assigned in the current transaction."""
        placeholders = ", ".join("?" * len(MarkEntry._fields))
        with self.transaction():
            self._connection.executemany(f"INSERT INTO marks VALUES ({placeholders})", entries)

    def get_revision(self, revision: str) -> str | None:
        """Return the JSON of the marks.csv row that was written with `revision`, or None."""
        row = self._query_one("SELECT content FROM revisions WHERE revision = ?", revision)
        return row[0] if row else None

    def add_revisions(self, revisions: Mapping[str, str]) -> None:
        """Keep the JSON of each row in `revisions` permanently."""
        with self.transaction():
            statement = "INSERT OR IGNORE INTO revisions VALUES (?, ?)"
            self._connection.executemany(statement, revisions.items())

    def copy_to(self, path: Path) -> None:
        """Write a consistent copy of the store to `path`."""
        with closing(sqlite3.connect(path)) as copy:
            self._connection.backup(copy)

    def clear(self) -> None:
        """Delete the content of every table."""
        with self.transaction():
            for table in _TABLES:
                self._connection.execute(f"DELETE FROM {table}")

    def _query_one(self, statement: str, *parameters: str) -> sqlite3.Row:
        row: sqlite3.Row = self._connection.execute(statement, parameters).fetchone()
        return row
