"""Reading lists of words and of sentence templates, from text files or any table format."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from cct.core.errors import InputError, listing
from cct.data.identifiers import header_words
from cct.data.layout import DataFile
from cct.data.tables.cells import read_cells
from cct.data.tables.dialect import tidy
from cct.data.tables.files import data_suffix, read_lines
from cct.data.tables.formats import FORMATS, explaining_faults, format_of
from cct.data.tables.grid import Line
from cct.data.tables.parsers import DATE, NUMBER

SLOT = "{}"
WORD_HEADERS = {
    *("word", "term", "name", "token", "phrase", "text", "country", "nationality", "language"),
    *("job", "profession", "occupation", "religion", "city", "identity", "surname", "firstname"),
}
"""A first row with one of these words, or with the file's or concept's name, is a header."""
SUMMARIES = {"total", "grand total", "sum", "mean", "average"}
"""A last row that starts with one of these words is a spreadsheet's total, and is skipped."""
_COMMENT = re.compile(r"#(\s|#|$)|//")
"""Matches a comment line, but not a hashtag such as `#metoo`, which is a word."""
_SEPARATORS = re.compile(r"[,;\t|]")

Entry = tuple[str, ...]
"""An entry is one word, or a group of words that are swapped for each other, like he and she."""


def names_words(header: object, others: Sequence[str] = ()) -> bool:
    """Tells whether a header names a column of words. `others` adds further such headers."""

    def singular(words: set[str]) -> set[str]:
        return {re.sub(r"ies$", "y", word).removesuffix("s") for word in words}

    wanted = WORD_HEADERS.union(*map(header_words, others))
    return bool(singular(header_words(header)) & singular(wanted))


def plain_word(cell: str) -> str:
    """Removes NULs and makes all spaces ordinary, or the word would never be found in a text."""
    return " ".join(cell.replace("\0", "").split())


def _is_plain_text(file: DataFile) -> bool:
    with explaining_faults(file.path):
        return data_suffix(file.path) not in FORMATS


def _uncommented(file: DataFile) -> dict[int, str]:
    return {n: line for n, line in read_lines(file, None).items() if not _COMMENT.match(line)}


def _cells_of_text(file: DataFile) -> list[Line]:
    """Splits each line of a text file into words.

    A line is split only if it has brackets or most lines have separators, since a name such as
    "Korea, South" holds a comma.
    """
    lines = _uncommented(file)
    are_groups = 2 * sum(bool(_SEPARATORS.search(line)) for line in lines.values()) > len(lines)

    def cells(line: str) -> list[str]:
        is_group = are_groups or line.startswith("[")
        parts = _SEPARATORS.split(line.strip("[],")) if is_group else [line]
        return [re.sub(r"""^(["'])(.*)\1$""", r"\2", part.strip()) for part in parts]

    rows = {number: cells(line) for number, line in lines.items()}
    return [(number, row) for number, row in rows.items() if any(row)]


def _filled(cells: Sequence[str]) -> Entry:
    return tuple(filter(None, cells))


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(tidy(cell)) or DATE.fullmatch(cell))


def _without_notes(lines: list[Line], file: DataFile) -> list[Line]:
    """Drops a title above a table of words, and a note or a total below it."""
    wide = [place for place, (_, cells) in enumerate(lines) if len(_filled(cells)) > 1]
    first, last = (wide[0], wide[-1] + 1) if 2 * len(wide) > len(lines) else (0, len(lines))
    # At most two one-cell rows count as a title, and one as a footnote. More are listed words.
    first, last = (first if first <= 2 else 0), (last if len(lines) - last <= 1 else len(lines))
    if last > first and _filled(lines[last - 1][1])[0].casefold().rstrip(":") in SUMMARIES:
        last -= 1
    for number, cells in lines[:first] + lines[last:]:
        file.warnings.append(
            f"{file.path}, line {number}: {_filled(cells)[0]!r:.60} is taken for a title or a "
            "note, and is no word."
        )
    return lines[first:last]


def _columns(rows: list[list[str]]) -> list[list[str]]:
    width = max(map(len, rows), default=0)
    return [[row[n] if n < len(row) else "" for row in rows] for n in range(width)]


def _describes_words(column: list[str]) -> bool:
    """Tells whether a column holds numbers or a few classes, such as each word's gender."""
    cells = _filled(column)
    # A word rarely recurs in a list, so values that average over three rows are classes.
    return 2 * sum(map(_is_number, cells)) > len(cells) or len(cells) > 3 * len(set(cells))


def _starts_with_a_header(rows: list[list[str]], names: Sequence[str]) -> bool:
    first, *others = rows
    if any(names_words(cell, names) for cell in first):
        return True
    for cell, column in zip(first, _columns(others), strict=False):
        is_unlike = not _is_number(cell) and cell not in column
        if cell and is_unlike and _describes_words(column):
            return True
    # A first row in another letter case is a header, if enough rows show the usual case.
    cases = Counter(cell[0].isupper() for row in others for cell in _filled(row))
    return (
        len(others) > 3
        and len(cases) == 1
        and all(c[0].isupper() not in cases for c in _filled(first))
    )


def read_entries(path: Path, concept: str, warnings: list[str]) -> list[Entry]:
    """Reads one word or group of words from each row, skipping columns of numbers or classes."""
    file, names = DataFile(path, warnings=warnings), [concept, path.name.partition(".")[0]]
    is_text = _is_plain_text(file)
    lines, has_header = (_cells_of_text(file), None) if is_text else read_cells(file)
    if has_header is None:
        lines = [line for line in lines if not _COMMENT.match(_filled(line[1])[0])]
        lines = _without_notes(lines, file)
    rows = [list(map(plain_word, cells)) for _, cells in lines]
    if has_header is None and len(rows) == 1:
        has_header = all(map(names_words, _filled(rows[0])))
    if has_header is None and rows:
        is_list = is_text and len(_filled(rows[0])) == 1
        is_named = len(header_words(rows[0][0])) == 1 and names_words(rows[0][0], names)
        has_header = is_named if is_list else _starts_with_a_header(rows, names)
        if has_header:
            warnings.append(
                f"{path}, line {lines[0][0]}: {listing(_filled(rows[0]), 4)!r:.60} is taken for a "
                "header. If it holds words, put a header above it."
            )
    header, rows = (rows[0], rows[1:]) if has_header else ([], rows)
    columns = _columns(rows)
    kept = [n for n, column in enumerate(columns) if any(column) and not _describes_words(column)]
    named = [n for n in kept if n < len(header) and names_words(header[n], names)]
    if not kept:
        raise InputError(f"{path} has no column of words. Give one word or group in each row.")
    if len(named or kept) > 1 and len(kept) < sum(map(any, columns)):
        raise InputError(
            f"{path} has several columns of text beside others, so it is not clear which holds "
            "the words. Call that column `word`, or keep only the columns of groups to swap."
        )
    return [_filled([columns[n][row] for n in named or kept]) for row in range(len(rows))]


def read_template_file(path: Path, warnings: list[str]) -> list[str]:
    """Reads sentence templates: the lines of a text file, or a table's cells that hold `{}`."""
    file = DataFile(path, warnings=warnings)
    if _is_plain_text(file):
        return list(_uncommented(file).values())
    lines, has_header = read_cells(file)
    rows = [_filled(cells) for _, cells in lines]
    first = next((n for n, row in enumerate(rows) if SLOT in "".join(row)), 0)
    is_one_column = not first or len(rows[first - 1]) == 1
    if is_one_column and format_of(path).name == "delimited":
        # In a one-column file, an unquoted comma is part of the sentence.
        written = read_lines(file, None)
        rows = [_filled(c) if len(_filled(c)) == 1 else (written[n],) for n, c in lines]
    if has_header is not False:
        if first > 1:
            warnings.append(
                f"{path}: the first {first} rows have no {SLOT}, and are taken for a title and a "
                f"header. If some are templates, write {SLOT} where the word goes."
            )
        rows = rows[first:]
    return [cell for row in rows for cell in [each for each in row if SLOT in each] or row[:1]]
