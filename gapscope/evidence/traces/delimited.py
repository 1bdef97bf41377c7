"""A trace's CSV, in batches of text columns with each row's line number."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence

import polars as pl

from gapscope.util.errors import GapscopeError
from gapscope.util.opener import Opened, split_lines


class Delimited:
    """`plain` turns a heading into a column's name. A wanted column that the file lacks is null."""

    def __init__(self, file: Opened, header: str, wanted: Sequence[str], plain: Callable[[str], str]) -> None:
        self._file, self._wanted = file, wanted
        lines = split_lines(file.head)
        at = next((at for at, line in enumerate(lines) if re.search(header, line)), 0)
        self._header_line = at + 1
        self._separator = max(",;\t", key=lines[at].count)
        headings = next(csv.reader([lines[at]], delimiter=self._separator, skipinitialspace=True), [])
        self._width = len(headings)
        self._places: dict[str, int] = {}
        self.headings: dict[str, str] = {}  # as written, by column
        for place, heading in enumerate(headings):
            if (name := plain(heading.strip())) in self._places:
                raise GapscopeError(
                    f"{file.path} has the column {heading.strip()} twice. Remove one of them."
                )
            if name in wanted:
                self._places[name], self.headings[name] = place, heading.strip()

    def batches(self) -> Iterator[pl.DataFrame]:
        names = self._separator.join(map(str, range(self._width)))
        absent = [pl.lit(None, pl.String).alias(name) for name in self._wanted if name not in self.headings]
        for line, text in self._file.blocks():
            if (above := self._header_line - line + 1) > 0:
                line, text = line + above, "".join(text.split("\n", above)[above:])
            try:
                table = pl.read_csv(
                    f"{names}\n{text}".encode(), infer_schema=False, separator=self._separator
                )
            except pl.exceptions.PolarsError as problem:
                raise self._damage(line, text) from problem
            cells = {
                name: pl.col(str(at)).str.strip_chars().replace("", None) for name, at in self._places.items()
            }
            table = table.select(**cells).with_row_index("line", offset=line)
            yield table.filter(pl.any_horizontal(pl.exclude("line").is_not_null())).with_columns(absent)

    def number(self, column: str) -> pl.Expr:
        """Null where the cell is none. Semicolons between cells go with decimal commas."""
        text = (
            pl.col(column).str.replace(",", ".", literal=True) if self._separator == ";" else pl.col(column)
        )
        return text.cast(pl.Float64, strict=False)

    def require(self, batch: pl.DataFrame, sound: pl.Expr, fault: str) -> None:
        if len(faulty := batch.filter(~sound.fill_null(False))):
            raise self._faulty(faulty["line"][0], fault)

    def _faulty(self, line: int, fault: str) -> GapscopeError:
        return GapscopeError(f"{self._file.path}, line {line}: {fault}. Mend or remove that line.")

    def _damage(self, first_line: int, text: str) -> GapscopeError:
        for line, row in enumerate(text.split("\n"), first_line):
            if row.count('"') % 2:
                return self._faulty(line, "a quote is not closed")
            if re.sub(r'"[^"]*"', "", row).count(self._separator) >= self._width:
                return self._faulty(line, f"it has more cells than the header's {self._width}")
        return GapscopeError(f"{self._file.path} is damaged at or after line {first_line}. Copy it again.")
