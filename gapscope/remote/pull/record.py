"""The fetch record: which log a saved copy holds, and how far it goes."""

import json
import os
import zlib
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, BinaryIO, Literal

from gapscope.util.errors import GapscopeError
from gapscope.util.versioned import read_versioned, validated, write_versioned

FORMAT = "gapscope-fetch"
VERSION = 2
SUFFIX = ".fetch.json"
_CHECKED_BYTES = 4096


@dataclass(frozen=True)
class Location:
    """Where a log lies on its host."""

    kind: Literal["files", "journal", "container"]
    names: tuple[str, ...]  # the paths or globs, the unit, or the container


@dataclass(frozen=True)
class Origin:
    """A copy is added to only by a fetch that asks for the same lines."""

    host: str = field(compare=False)  # the key tells machines apart; one machine has many names
    host_key: str
    source: str
    since: str | None
    keep_all: bool
    location: Location | None = field(default=None, compare=False)

    def __str__(self) -> str:
        options = f" --since {self.since}" if self.since else ""
        if self.keep_all:
            options += " --all"
        return f"{self.source} on {self.host}" + (f", fetched with{options}" if options else "")


@dataclass(frozen=True)
class Checkpoint:
    size_bytes: int = 0
    tail_crc: int = 0
    lines: int = 0
    loose_bytes: int = 0  # after size_bytes: a line that was unfinished on the host, replaced next time
    position: dict[str, Any] = field(default_factory=dict)

    def describes(self, path: Path, may_be_longer: bool = False) -> bool:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            size_fits = may_be_longer or file.seek(0, os.SEEK_END) == self.size_bytes + self.loose_bytes
            return size_fits and crc_before(file, self.size_bytes) == self.tail_crc


@dataclass(frozen=True)
class Record:
    origin: Origin | None = None
    saved: Checkpoint | None = None  # of the log
    partial: Checkpoint | None = None  # of the working copy
    was_running: bool = False  # some fetch has seen the log's prover run


def remedy_for(path: Path) -> str:
    return f"Delete it and {path.name.removesuffix(SUFFIX)}, or choose another -o."


def read_record(path: Path) -> Record:
    if not path.exists():
        return Record()
    stored = read_versioned(path, FORMAT, VERSION, remedy_for(path))
    body = {key: value for key, value in stored.items() if key not in ("format", "version", "crc")}
    if stored.get("crc") != _crc_of(body):
        raise GapscopeError(f"{path} is damaged. {remedy_for(path)}")
    record = validated(body, Record, path, remedy_for(path))
    return _from_version_1(record) if stored["version"] == 1 else record


def write_record(path: Path, record: Record) -> None:
    body = asdict(record)
    write_versioned(path, FORMAT, VERSION, {**body, "crc": _crc_of(body)}, again=True)


def _from_version_1(record: Record) -> Record:
    """It named the source only in words, and did not always mark the file that was still being written."""
    for checkpoint in filter(None, (record.saved, record.partial)):
        bookmarks = checkpoint.position.get("files")
        if bookmarks and not any(mark.get("is_live") for mark in bookmarks):
            bookmarks[-1]["is_live"] = True
    if not (origin := record.origin):
        return record
    if origin.source.startswith(words := "the journal of "):
        location = Location("journal", (origin.source.removeprefix(words),))
    elif origin.source.startswith(words := "the container "):
        location = Location("container", (origin.source.removeprefix(words),))
    else:
        location = Location("files", tuple(origin.source.split(" and ")))
    return replace(record, origin=replace(origin, location=location))


def _crc_of(body: dict[str, Any]) -> int:
    return zlib.crc32(json.dumps(body, sort_keys=True).encode())


def crc_before(file: BinaryIO, end: int) -> int:
    start = file.seek(max(0, end - _CHECKED_BYTES))
    return zlib.crc32(file.read(end - start))
