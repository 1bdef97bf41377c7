"""Reading what `nvidia-smi --query-gpu` and `nvidia-smi dmon` print, as users save it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import polars as pl

from gapscope.evidence.cards import plain_bus, plain_uuid
from gapscope.evidence.recognise import DMON_HEADER, QUERY_HEADER, Form, form_of
from gapscope.evidence.samples.columns import MEASURES, SAMPLES, foreign_headings, plain_heading, read_cells
from gapscope.util.errors import GapscopeError
from gapscope.util.opener import Opened, opened, split_lines
from gapscope.util.text import counted, listed, shown

_EXPECTED = (
    "Expected what `nvidia-smi --query-gpu=timestamp,index,utilization.gpu,... --format=csv -lms 200` or "
    "`nvidia-smi dmon -o DT` prints, with its header."
)
_FETCHED = re.compile(r"\d{8}T\d{6}Z(-\d+)?\.(smi\.csv|dmon\.txt)(\.gz)?")
_STAMP = r"^(\d{4})[-/.]?(\d\d)[-/.]?(\d\d)[ T](\d\d?:\d\d:\d\d)(?:[.,](\d+))?$"
_MAX_SAMPLES = 20_000_000


@dataclass(frozen=True)
class Samples:
    path: Path
    form: Form  # QUERY or DMON
    table: pl.DataFrame  # SAMPLES, in the file's order; never empty
    # With "time", `local_time` starts on 1970-01-01 and runs on past midnight. With "none" it is null.
    dating: Literal["date", "time", "none"]
    is_utc: bool  # known only of those that `fetch` took
    notes: tuple[str, ...]  # whole sentences on what was left out or assumed


def samples_beside(log: Path) -> list[Path]:
    """The files that `fetch --sample` saved with `log`, the oldest first."""
    try:
        paths = sorted(log.with_name(f"{log.name}.samples").iterdir()) if log.name else []
    except OSError:
        return []
    return [path for path in paths if _FETCHED.fullmatch(path.name) and path.is_file()]


def read_samples(path: Path) -> Samples:
    with opened(path, _EXPECTED) as file:
        if (form := form_of(file.head, path)) is Form.PYTORCH:
            raise GapscopeError(f"{path} is {form.refusal}")
        if form and not form.is_samples:
            raise GapscopeError(f"{path} is {form.value}, not samples. Give it with {form.flag}.")
        reading = _Reading(file)
        table = pl.concat(reading.batches(), how="diagonal")
    if table.is_empty():
        if reading.skipped:
            line, text = reading.first_skipped
            raise GapscopeError(
                f"{path} holds no sample that can be read; line {line} is `{text}`. {_EXPECTED}"
            )
        raise GapscopeError(f"{path} holds no samples. Let nvidia-smi run longer, and end it with Ctrl-C.")
    absent = [pl.lit(None, kind).alias(name) for name, kind in SAMPLES.items() if name not in table.columns]
    table, notes = table.with_columns(absent), []
    if table.select(pl.all_horizontal(pl.col(MEASURES).is_null().all())).item():
        raise GapscopeError(f"{path} has no utilisation, power, clock or link figure. {_EXPECTED}")
    if reading.skipped:
        lines = counted(reading.skipped, "line")
        notes.append(f"{lines} of {path.name} could not be read, from line {reading.first_skipped[0]} on.")
    if reading.first.form is Form.QUERY and (foreign := foreign_headings(reading.first.headings)):
        named = listed([f"`{shown(each, 40)}`" for each in foreign], 4)
        notes.append(f"In {path.name}, {named} went unread. Keep the headings that nvidia-smi prints.")
    if len(reading.datings) > 1:
        raise GapscopeError(
            f"{path} joins samples that are dated in different ways. Give each in its own file."
        )
    (dating,) = reading.datings
    if dating == "time":
        days = (pl.col("local_time").diff() < pl.duration(hours=-12)).fill_null(False).cum_sum()
        table = table.with_columns(pl.col("local_time") + pl.duration(days=days, time_unit="ms"))
    table, doubt = _with_cards(_with_plain_identity(table))
    table = table.with_columns(tick=pl.int_range(pl.len()).over("card")).select(SAMPLES.names()).cast(SAMPLES)
    is_utc = bool(_FETCHED.fullmatch(path.name)) and path.absolute().parent.suffix == ".samples"
    return Samples(path, reading.first.form, table, dating, is_utc, (*notes, *doubt))


@dataclass(frozen=True)
class _Header:
    form: Form
    separator: str | None  # None is any run of blanks
    headings: tuple[str, ...]

    @classmethod
    def of(cls, line: str) -> "_Header | None":
        is_dmon = bool(re.search(DMON_HEADER, line))
        if not is_dmon and not re.search(QUERY_HEADER, line):
            return None
        separator = next(
            (mark for mark in (",;" if is_dmon else ",;\t") if mark in line), None if is_dmon else ","
        )
        headings = tuple(map(plain_heading, line.strip().lstrip("#").split(separator)))
        return cls(Form.DMON if is_dmon else Form.QUERY, separator, headings)

    @property
    def dating(self) -> Literal["date", "time", "none"]:
        if "timestamp" in self.headings or {"date", "time"} <= set(self.headings):
            return "date"
        return "time" if "time" in self.headings else "none"

    def local_time(self, cells: dict[str, pl.Expr]) -> pl.Expr:
        day = cells["date"] if "date" in cells else pl.lit("19700101")
        stamp = cells["timestamp"] if "timestamp" in cells else day + " " + cells["time"]
        plain = pl.when(stamp.str.contains(_STAMP)).then(
            stamp.str.replace(_STAMP, "${1}-${2}-${3} ${4}.${5}0")
        )
        return plain.str.to_datetime("%Y-%m-%d %H:%M:%S%.f", time_unit="ms", strict=False)


@dataclass
class _Reading:
    file: Opened
    skipped: int = 0
    first_skipped: tuple[int, str] = (0, "")
    datings: set[Literal["date", "time", "none"]] = field(default_factory=set)

    def __post_init__(self) -> None:
        headers = enumerate(map(_Header.of, split_lines(self.file.head)), 1)
        if not (found := next(((line, header) for line, header in headers if header), None)):
            raise GapscopeError(
                f"{self.file.path} has no header that names nvidia-smi's columns. {_EXPECTED}"
            )
        self._header_line, self.first = found

    def batches(self) -> Iterator[pl.DataFrame]:
        """A header holds until the next. The first also holds above itself, as in the `tail` of a file."""
        header, count, text = self.first, 0, pl.col("text")
        for first_line, block in self.file.blocks():
            block = block.replace("\xa0", " ")  # as pasted through a web page
            lines = pl.DataFrame({"text": block.split("\n")}).with_row_index("line", offset=first_line)
            lines = lines.with_columns(
                text.str.strip_chars(" \0"),
                is_cut=pl.col("line") == pl.col("line").max(),  # no newline follows it
            ).filter(text.str.contains(r"[^\s,;\"]"))
            is_header = text.str.contains(DMON_HEADER) | text.str.contains(QUERY_HEADER)
            headers = lines.filter(is_header & ~pl.col("is_cut")).filter(text.ne_missing(text.shift()))
            rows, start = lines.filter(~is_header & ~text.str.starts_with("#")), 0
            for line, written in [*headers.select("line", "text").rows(), (2**31, "")]:
                if (following := _Header.of(written)) != header:
                    batch = self._read(rows.filter(pl.col("line").is_between(start, line)), header)
                    if (count := count + len(batch)) > _MAX_SAMPLES:
                        raise GapscopeError(
                            f"{self.file.path} holds over {_MAX_SAMPLES:,} samples. Give a part."
                        )
                    yield batch
                    header, start = following or header, line

    def _read(self, rows: pl.DataFrame, header: _Header) -> pl.DataFrame:
        text, width = pl.col("text"), len(header.headings)
        split = text.str.split(header.separator) if header.separator else text.str.extract_all(r"\S+")
        rows = rows.with_columns(cells=split)
        cut = pl.col("is_cut")
        # A last cell that no newline follows may be cut, as 16 to 1, so it is not believed.
        texts = [
            pl.col("cells").list.get(at, null_on_oob=True).str.strip_chars(' \t"') for at in range(width)
        ]
        texts[-1] = pl.when(~cut).then(texts[-1])
        rows = rows.with_columns(cell.alias(str(at)) for at, cell in enumerate(texts))
        cells = {heading: pl.col(str(header.headings.index(heading))) for heading in header.headings}
        columns, is_faulty = read_cells(cells)
        if header.dating != "none":
            columns["local_time"] = header.local_time(cells)
        is_sound = (pl.col("cells").list.len() == width) & ~is_faulty
        rows = rows.with_columns(is_sound=is_sound, **columns)
        # nvidia-smi prints a column as often as it is asked for, so only copies that differ are a fault.
        for at, heading in enumerate(header.headings):
            is_copy = heading and header.headings.index(heading) != at
            if is_copy and len(rows.filter("is_sound", cells[heading] != pl.col(str(at)))):
                raise GapscopeError(f"{self.file.path} has the column {heading} twice. Remove one of them.")
        for needed in {"local_time", "index"} & set(columns):
            rows = rows.with_columns(pl.col("is_sound") & pl.col(needed).is_not_null())
        skipped = rows.filter(~pl.col("is_sound") & ~cut & (pl.col("line") > self._header_line))
        if len(skipped) and not self.skipped:
            self.first_skipped = (skipped["line"][0], skipped["text"][0][:60])
        self.skipped += len(skipped)
        sound = rows.filter("is_sound").select(
            pl.col(name).cast(SAMPLES[name]) for name in ("line", *columns)
        )
        self.datings |= {header.dating} if len(sound) else set()
        return sound


def _with_plain_identity(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(
        pl.col(column).replace_strict(
            {text: plain(text) for text in table[column].drop_nulls().unique()},
            default=None,
            return_dtype=pl.String,
        )
        for column, plain in (("uuid", plain_uuid), ("bus", plain_bus))
    )


def _with_cards(table: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Tell the cards apart by the column that most rows have, or else by the rhythm of the rows."""
    key = min(("index", "uuid", "bus"), key=lambda name: table[name].null_count())
    if table[key].null_count() < len(table):
        known = table.filter(pl.col(key).is_not_null())
        unnamed = len(table) - len(known)
        notes = [f"{counted(unnamed, 'sample')} named no GPU, and went unused."] if unnamed else []
        return known.with_columns(card=pl.col("line").min().over(key).rank("dense") - 1), notes
    remedy = "Add index and uuid to --query-gpu to be sure."
    # nvidia-smi reads its cards within moments of each other, and then sleeps.
    gap_ms = pl.col("local_time").diff().dt.total_milliseconds()
    rounds = table.with_columns(round=(gap_ms > gap_ms.quantile(0.95) / 2).fill_null(False).cum_sum())
    sizes = rounds.group_by("round").len()["len"]
    usual = sizes.mode().sort()[-1]
    if usual > 1 and len(sizes) >= 3 and (sizes == usual).sum() >= 0.8 * len(sizes) - 1:
        whole = rounds.filter(pl.len().over("round") == usual)
        note = f"The samples name no GPU. Their times suggest {usual}, taken in turn. {remedy}"
        return whole.with_columns(card=pl.int_range(pl.len()).over("round")), [note]
    return table.with_columns(card=0), [f"The samples name no GPU, so all are taken as one card's. {remedy}"]
