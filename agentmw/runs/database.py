"""Connections and transactions, alike on SQLite and PostgreSQL, for many processes at once."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, Literal

from sqlalchemy import URL, Connection, create_engine, event, make_url
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import ArgumentError, DBAPIError

from agentmw.errors import AgentmwError, require_extra

WAIT_SECONDS = 30
_LOCK = int.from_bytes(b"agentmw")

Mode = Literal["read", "write", "exclusive"]

_BEGIN: dict[str, dict[Mode, str]] = {
    "sqlite": {"read": "BEGIN", "write": "BEGIN IMMEDIATE", "exclusive": "BEGIN IMMEDIATE"},
    "postgresql": {
        # The planner overestimates a recursive query, and would spend seconds compiling it.
        "read": "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SET LOCAL jit = off",
        "write": f"SELECT pg_advisory_xact_lock_shared({_LOCK})",
        "exclusive": f"SELECT pg_advisory_xact_lock({_LOCK}); SET LOCAL jit = off",
    },
}

# NORMAL survives a killed process. A power cut may undo the last writes, but leaves the store sound.
_SQLITE_SETTINGS = "PRAGMA secure_delete = ON; PRAGMA synchronous = NORMAL; PRAGMA cache_size = -8192"

_REMEDIES = {
    "not a database": "It is not an agentmw store. Choose another path, or read logs with `agentmw import`.",
    "malformed": "The file is damaged. Restore a copy, or salvage it with the sqlite3 shell's `.recover`.",
    "full": "The disk is full. Free some space and try again; what was stored before is intact.",
    "no space": "The disk is full. Free some space and try again; what was stored before is intact.",
    "i/o error": "The disk may be full. Free some space and try again; what was stored before is intact.",
    "locked": f"Another process has held it for over {WAIT_SECONDS} seconds. Try again when that ends.",
}


def parse_url(target: str | os.PathLike[str]) -> URL:
    """The SQLAlchemy URL for a SQLite path or a PostgreSQL URL."""
    text = os.fspath(target)
    try:
        url = make_url(text) if "://" in text else URL.create("sqlite", database=text)
    except (ArgumentError, ValueError):
        url = None
    if url and url.get_backend_name() in ("postgres", "postgresql"):
        require_extra("postgres", "psycopg", purpose="PostgreSQL")
        defaults = {"connect_timeout": "10", "client_encoding": "utf8"}
        return url.set(drivername="postgresql+psycopg", query={**defaults, **url.query})
    if url and url.get_backend_name() == "sqlite" and url.database and url.database != ":memory:":
        return URL.create("sqlite", database=str(Path(url.database).expanduser().absolute()))
    raise AgentmwError("A store is a file, such as runs.db, or a URL like postgresql://user@host/database.")


def describe(url: URL) -> str:
    """A name for messages, without the password."""
    if url.drivername == "sqlite":
        return str(url.database)
    return url.set(drivername="postgresql", query={}).render_as_string()


class Database:
    def __init__(self, target: str | os.PathLike[str]) -> None:
        url = parse_url(target)
        self.name = describe(url)
        self.path = Path(self.name) if url.drivername == "sqlite" else None
        self.insert = sqlite.insert if self.path else postgresql.insert
        if self.path:
            # The driver would begin transactions late, and not at all for DDL. `transaction` begins them.
            options = {"timeout": WAIT_SECONDS, "isolation_level": None}
            self._engine = create_engine(url, connect_args=options)
            event.listen(self._engine, "connect", lambda db, _: db.executescript(_SQLITE_SETTINGS))
        else:
            self._engine = create_engine(url, pool_pre_ping=True, paramstyle="format")
        self._pid = os.getpid()

    @contextmanager
    def transaction(self, mode: Mode) -> Iterator[Connection]:
        """Readers see one snapshot. Deletion and migration are exclusive of every writer."""
        with self._connect() as db, db.begin():
            with cursor(db) as driver:
                driver.execute(_BEGIN[db.dialect.name][mode])
            yield db

    def compile(self, statement: Any, *columns: str) -> str:
        """SQL for a `cursor`. Rows are tuples of `columns`, which are in the table's order."""
        return str(statement.inline().compile(self._engine, column_keys=list(columns)))

    def use_write_ahead_log(self) -> None:
        """Let readers and a writer work at once. SQLite does not wait for this lock itself."""
        if not self.path:
            return
        deadline = time.monotonic() + WAIT_SECONDS
        with self._connect() as db:
            while True:
                try:
                    db.exec_driver_sql("PRAGMA journal_mode = WAL")
                    return
                except DBAPIError as error:
                    busy = getattr(error.orig, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY
                    if not busy or time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)

    def empty_log(self) -> None:
        """Deleted text would otherwise linger in SQLite's write-ahead log."""
        if self.path:
            with self._connect() as db:
                db.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)")

    def close(self) -> None:
        self._engine.dispose(close=self._pid == os.getpid())

    @contextmanager
    def _connect(self) -> Iterator[Connection]:
        if self._pid != os.getpid():  # A forked worker must not use its parent's connections.
            self.close()
            self._pid = os.getpid()
        try:
            with self._engine.connect() as db:
                yield db
        except (DBAPIError, self._engine.dialect.loaded_dbapi.Error) as error:
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            remedy = next((text for sign, text in _REMEDIES.items() if sign in cause.lower()), None)
            remedy = remedy or "Check its location, and that it can be reached and written."
            # Not chained: the original's text holds the statement's parameters, which are users' messages.
            raise AgentmwError(f"Cannot use the store {self.name}: {cause}. {remedy}") from None


def cursor(db: Connection) -> Any:
    """The driver's own. For the statements of every write, SQLAlchemy's handling costs more than SQLite."""
    return closing(db.connection.cursor())
