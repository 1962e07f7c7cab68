"""A pointer at an fsspec URL, such as s3://bucket/live. It has the files of a pointer in a folder.

Such stores have no locks in common. A writer looks at the index again just before it replaces it, which
leaves a moment in which one of two simultaneous promotions can be lost.
"""

import secrets
from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import groupby
from typing import Any

from fsspec.core import url_to_fs

from agentmw.errors import AgentmwError, hide_passwords
from agentmw.releases.copies import FilePart, parts_of
from agentmw.releases.location import INDEX, VERSIONS


class FilesystemLocation:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self.name = hide_passwords(self._url)

    def read_index(self) -> bytes | None:
        with self._opened() as (files, root):
            try:
                return bytes(files.cat_file(f"{root}/{INDEX}"))
            except FileNotFoundError:
                return None

    def swap_index(self, old: bytes | None, new: str) -> bool:
        with self._opened() as (files, root):
            files.pipe_file(draft := f"{root}/.{INDEX}.{secrets.token_hex(8)}", new.encode())
            if is_unchanged := self.read_index() == old:
                files.mv(draft, f"{root}/{INDEX}")
            else:
                files.rm_file(draft)
            return is_unchanged

    def entries(self) -> list[str]:
        with self._opened() as (files, root):
            paths = files.ls(root, detail=False) if files.exists(root) else []
            # An object store may list a marker for the folder itself.
            return [path.rstrip("/").rpartition("/")[2] for path in paths if path != f"{root}/"]

    def has(self, copy: str) -> bool:
        with self._opened() as (files, root):
            return bool(files.exists(f"{root}/{VERSIONS}/{copy}"))

    def put(self, copy: str, parts: Iterable[FilePart]) -> None:
        """A kill may leave half of it. The index does not name it then, so it will be written again."""
        with self._opened() as (files, root):
            for path, own in groupby(parts, lambda part: part.path):
                target = f"{root}/{VERSIONS}/{path}"
                files.makedirs(target.rpartition("/")[0], exist_ok=True)
                with files.open(target, "wb") as file:
                    for part in own:
                        file.write(part.data)

    def parts(self, copy: str) -> Generator[FilePart, None, None]:
        with self._opened() as (files, root):
            versions = f"{root}/{VERSIONS}/"
            for path in files.find(f"{versions}{copy}"):
                with files.open(path, "rb") as file:
                    yield from parts_of(path.rpartition(versions)[2], file)

    @contextmanager
    def _opened(self) -> Iterator[tuple[Any, str]]:
        files = None
        try:
            files, root = url_to_fs(self._url)
            files.invalidate_cache()
            yield files, root
        except AgentmwError:
            raise
        except Exception as error:  # Each store's client has its own kinds.
            if files is not None:
                files.clear_instance_cache()  # Its connection may be broken.
            raise AgentmwError(
                f"Cannot use the pointer {self.name}: {hide_passwords(repr(error)):.300}."
            ) from None
