"""A pointer in PostgreSQL, named by the store's URL and a name: postgresql://host/database#live.

Its tables are made by the first promotion. They are no part of the store's schema, so readers need no right
to write, and recorders need no upgrade. The index carries the format.
"""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager

from sqlalchemy import (
    Column,
    ColumnElement,
    Connection,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    inspect,
    select,
)

from agentmw.errors import AgentmwError
from agentmw.releases.copies import FilePart
from agentmw.releases.location import IN_DATABASE
from agentmw.runs.database import Database, take_turns
from agentmw.runs.patience import WAIT_SECONDS, waiting_at_most

_metadata = MetaData()
_pointers = Table(
    "agentmw_pointers",
    _metadata,
    Column("name", Text, primary_key=True),
    Column("body", Text, nullable=False),
)
_parts = Table(
    "agentmw_release_parts",
    _metadata,
    Column("pointer", Text, primary_key=True),
    Column("copy", Text, primary_key=True),
    Column("number", Integer, primary_key=True),
    Column("path", Text, nullable=False),
    Column("data", LargeBinary, nullable=False),
)


class PostgresLocation:
    def __init__(self, url: str) -> None:
        if not (named := IN_DATABASE.fullmatch(url)):
            raise AgentmwError(f"{url} names no pointer. End it with # and a name, such as #live.")
        self._database, self._pointer = Database(named["store"]), named["name"]
        self.name = f"{self._database.name}#{self._pointer}"

    def read_index(self) -> bytes | None:
        with self._reading() as db:
            return self._index(db) if inspect(db).has_table(_pointers.name) else None

    def swap_index(self, old: bytes | None, new: str) -> bool:
        with self._writing(self._pointer) as db:
            if is_unchanged := self._index(db) == old:
                db.execute(_pointers.delete().where(_pointers.c.name == self._pointer))
                db.execute(_pointers.insert().values(name=self._pointer, body=new))
            return is_unchanged

    def entries(self) -> list[str]:
        return []

    def has(self, copy: str) -> bool:
        with self._reading() as db:
            return db.execute(select(_parts.c.number).where(self._of(copy)).limit(1)).first() is not None

    def put(self, copy: str, parts: Iterable[FilePart]) -> None:
        with self._writing(f"{self._pointer}/{copy}") as db:
            db.execute(_parts.delete().where(self._of(copy)))
            for number, part in enumerate(parts):
                row = {"pointer": self._pointer, "copy": copy, "number": number, **part._asdict()}
                db.execute(_parts.insert(), row)

    def parts(self, copy: str) -> Generator[FilePart, None, None]:
        numbers = select(_parts.c.number).where(self._of(copy)).order_by(_parts.c.number)
        contents = select(_parts.c.path, _parts.c.data).where(self._of(copy))
        with self._reading() as db:
            for number in db.scalars(numbers).all():
                yield FilePart(*db.execute(contents.where(_parts.c.number == number)).one())

    def _index(self, db: Connection) -> bytes | None:
        body = db.scalar(select(_pointers.c.body).where(_pointers.c.name == self._pointer))
        return None if body is None else str(body).encode()

    def _of(self, copy: str) -> ColumnElement[bool]:
        return (_parts.c.pointer == self._pointer) & (_parts.c["copy"] == copy)

    @contextmanager
    def _reading(self) -> Iterator[Connection]:
        # A read of the store may scan it, and so gets an hour. These read one row at a time.
        with waiting_at_most(WAIT_SECONDS), self._database.transaction("read") as db:
            yield db

    @contextmanager
    def _writing(self, what: str) -> Iterator[Connection]:
        with self._database.transaction("write") as db:
            take_turns(db, "pointers")
            _metadata.create_all(db)
        with self._database.transaction("write") as db:
            take_turns(db, f"pointer {what}")
            yield db
