"""Records in text: JSON however it is laid out, and sheets. Memory is bounded by one record."""

import csv
import json
import re
from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import IO, Any

from agentmw.errors import AgentmwError
from agentmw.logs.problems import Place, Problems

MAX_RECORD = 64 << 20
_READ = 1 << 20
_TITLE_ROWS = 20

_BETWEEN = re.compile(r"[\s,\ufeff\x00\x1a]*")
_NOT_UTF8 = re.compile("[\udc80-\udcff]")
_decode = json.JSONDecoder().raw_decode

Records = Iterator[tuple[Place, Any]]


def too_large(place: Place) -> AgentmwError:
    return AgentmwError(
        f"{place}: a record is over the limit of {MAX_RECORD >> 20} MiB. "
        "Export in smaller parts, such as one trace a line."
    )


class _Window:
    """The unread part of a text, and the line that it starts on."""

    def __init__(self, file: IO[str], head: str) -> None:
        self.file, self.text, self.at, self.line, self.ended = file, head, 0, 1, False

    def advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def grow(self) -> bool:
        more = self.file.read(min(max(_READ, len(self.text) - self.at), MAX_RECORD // 2))
        start = max(0, self.at - 64)  # Enough to tell how far the next record is indented.
        self.text, self.at, self.ended = self.text[start:] + more, self.at - start, not more
        return bool(more)

    def next_character(self) -> str:
        while True:
            self.advance(_BETWEEN.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self.grow():
                return self.text[self.at : self.at + 1]

    def skip_record(self, place: Place) -> None:
        """Move to the next line or, if the record is spread over lines, to the next that starts a record."""
        indent = self.at - self.text.rfind("\n", 0, self.at) - 1
        spread = re.compile(r"\{[ \t]*\n").match(self.text, self.at)
        boundary = re.compile(rf"\n(?=[ \t]{{0,{indent}}}[{{\[])" if spread else r"\n")
        while not (found := boundary.search(self.text, self.at)):
            if len(self.text) - self.at > MAX_RECORD:
                raise too_large(place)
            if not self.grow():
                return self.advance(len(self.text))
        return self.advance(found.end())


def json_records(file: IO[str], head: str, name: str, problems: Problems) -> Records:
    """JSON Lines, the items of an array, or documents one after another. `head` is already read."""
    window, in_array, array_line = _Window(file, head), False, 0
    while character := window.next_character():
        if character == "[]"[in_array]:
            in_array, array_line = not in_array, window.line
            window.advance(window.at + 1)
            continue
        place, cause = Place(name, window.line), None
        try:
            record, end = _decode(window.text, window.at)
        except json.JSONDecodeError as error:
            near_end = error.pos > len(window.text) - 10
            unclosed = error.msg.startswith("Unterminated") or (near_end and "escape" in error.msg)
            if not window.ended and (unclosed or near_end):
                if len(window.text) - window.at > MAX_RECORD:
                    raise too_large(place) from None
                window.grow()
                continue
            cut = unclosed or window.text[error.pos : error.pos + 1] in ("", "\n", "\ufffd")
            cause = "it is cut short" if cut else f"it is not valid JSON ({error.msg.removesuffix(' at')})"
        except RecursionError:
            cause = "it is nested more than 200 levels deep"
        except ValueError:
            cause = "it holds a number that is too long"
        if cause is None and not isinstance(record, dict | list):
            cause = "it is not a JSON object"
        if cause:
            if in_array and place.line == array_line and not cause.endswith("short"):
                cause += ", so the rest of the line is skipped"
            problems.skip(place, cause)
            window.skip_record(place)
            in_array = in_array and place.line != array_line and bool(window.next_character())
            continue
        if end - window.at > MAX_RECORD:
            raise too_large(place)
        if _undecodable(window.text, window.at, end):
            problems.skip(place, "it is not UTF-8 or UTF-16 text; save the file as UTF-8")
        else:
            yield place, record
        window.advance(end)
    if in_array:
        problems.skip(Place(name, window.line), "the array is cut short")


def _undecodable(text: str, start: int, end: int) -> bool:
    return not text.isascii() and bool(_NOT_UTF8.search(text, start, end))


def sheet_records(
    file: IO[str], head: str, name: str, problems: Problems, is_header: Callable[[list[str]], bool]
) -> Records:
    """Rows by column name. The header is the first row that `is_header` accepts under any delimiter."""
    csv.field_size_limit(max(MAX_RECORD, csv.field_size_limit()))
    lines = _lines(file, head, name)
    opening = list(islice(lines, _TITLE_ROWS))
    headers = (
        (index, delimiter, [column_name(cell) for cell in next(csv.reader([line], delimiter=delimiter), [])])
        for index, line in enumerate(opening)
        for delimiter in ",;\t|"
    )
    if not (found := next((header for header in headers if is_header(header[2])), None)):
        return
    index, delimiter, columns = found
    # Strict, or a quote that is never closed would silently take in every later row.
    rest = chain(opening[index + 1 :], lines)
    rows = csv.reader(rest, delimiter=delimiter, skipinitialspace=True, strict=True)
    while True:
        place = Place(name, index + 2 + rows.line_num)
        try:
            row = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            if "limit" in str(error):
                raise too_large(place) from None
            problems.skip(place, f"it is cut short, or misquoted up to line {index + 1 + rows.line_num}")
            continue
        cells = ["" if cell == "\\N" else cell.strip() for cell in row]  # Databases export null as \N.
        if any(cells[len(columns) :]):
            problems.skip(place, f"it has {len(cells)} cells, and the header has {len(columns)}")
        elif any(cells) and [column_name(cell[:80]) for cell in cells] != columns:
            yield place, {key: cell for key, cell in zip(columns, cells, strict=False) if key and cell}


def _lines(file: IO[str], head: str, name: str) -> Iterator[str]:
    *whole, rest = head.split("\n")
    yield from (line + "\n" for line in whole)
    while line := rest + file.readline(MAX_RECORD):
        if len(line) >= MAX_RECORD:
            raise too_large(Place(name))
        yield line
        rest = ""


def column_name(text: str) -> str:
    """`Run ID`, `runId` and `run_id` are all `run_id`."""
    return re.sub(r"\W+", "_", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", text)).strip("_").lower()
