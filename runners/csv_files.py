"""CSV as people and spreadsheets save it."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from infersweep.runners import json_files
from infersweep.runners.json_files import BadJson

DELIMITERS = ",;\t|"
MAX_TITLE_LINES, MAX_HEADER = 20, 10_000
MAX_CELL = 2**26  # A prompt may be longer than the module allows by default.


def _spelled(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.lower())


def header(file: Path, columns: Sequence[str]) -> tuple[int, str, list[str]] | None:
    """The line that names all of these columns, with its delimiter and its headings."""
    for number, line in itertools.islice(json_files.lines(file), MAX_TITLE_LINES):
        for delimiter in DELIMITERS:
            cells = csv.reader([line[:MAX_HEADER]], delimiter=delimiter, skipinitialspace=True)
            headings = list(map(_spelled, next(cells)))
            if set(map(_spelled, columns)) <= set(headings):
                return number, delimiter, headings
    return None


def rows(file: Path, columns: Sequence[str]) -> Iterator[tuple[int, list[str]]]:
    """The cells of these columns, with the number of their line. Empty rows are passed over."""
    if not (found := header(file, columns)):
        raise BadJson(file, 1, f"no line names the columns {', '.join(columns)}; add a header")
    start, delimiter, headings = found
    csv.field_size_limit(max(MAX_CELL, csv.field_size_limit()))
    places = [headings.index(_spelled(name)) for name in columns]
    below = itertools.islice(json_files.lines(file), start, None)
    typed, again = itertools.tee(line for _, line in below)
    read = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
    reader, done = read(typed), 0
    try:
        for cells in reader:
            # A cell may span lines only within quotes that close where it ends.
            if len(lines := list(itertools.islice(again, reader.line_num - done))) > 1:
                next(read(lines, strict=True))
            line, given, done = start + done + 1, [cell.strip() for cell in cells], reader.line_num
            if not any(given) or list(map(_spelled, given)) == headings:
                continue
            if any(given[len(headings) :]) or len(given) <= max(places):
                said = f"{len(given)} cells for {len(headings)} columns"
                raise BadJson(file, line, f"{said}; quote any cell that holds `{delimiter}`")
            yield line, [given[place] for place in places]
    except csv.Error as error:
        message = f'not valid CSV ({error}); close the quote that opens here, or write it as ""'
        raise BadJson(file, start + done + 1, message) from error
