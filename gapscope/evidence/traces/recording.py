"""The activity file of `gapscope record`, to which each recorded process appends.

Version 1 is lines of fields with tabs between them. Times are nanoseconds after the header's.

    #gapscope-recording  VERSION  UNIX_NS
    START  END  PID  DEVICE  NAME_KEY  BYTES  HOST_MEMORY  KIND      a kernel, memset or copy
    #name     PID  NAME_KEY  NAME                                    before that key's first use
    #gpu      PID  DEVICE  UUID  BUS  NAME
    #start    PID  TIME
    #stop     PID  TIME                                              missing if the process was killed
    #dropped  PID  COUNT
    #problem  PID  SENTENCE

A kill or a full disk can cut any line short. KIND comes last, so a record that has one is whole.
"""

from collections import Counter
from collections.abc import Iterator

import polars as pl

from gapscope.evidence.cards import Card
from gapscope.evidence.recognise import Form
from gapscope.evidence.traces.records import KINDS, Activity, bare_name, gather, with_cards
from gapscope.util.errors import GapscopeError
from gapscope.util.opener import Opened, split_lines
from gapscope.util.text import counted

VERSION = 1
_FIELDS = ("start_ns", "end_ns", "pid", "gpu", "key", "bytes", "host_memory", "kind")
_MAX_PROBLEMS = 3


def read_recording(file: Opened) -> Activity:
    origin_ns, contents = _origin_ns(file), _Contents()
    try:
        records = gather(
            file.path, contents.batches(file), "The program ran no GPU work while it was recorded."
        )
    except GapscopeError as problem:
        if contents.dropped and not contents.kept:
            raise GapscopeError(f"{file.path} holds no whole record. Copy or record it again.") from problem
        if not contents.problems:
            raise
        raise GapscopeError(f"{file.path} cannot be used. {contents.problems[0]}") from problem
    first_ms, last_ms = records.select(pl.min("start_at_ms"), pl.max("end_at_ms")).row(0)
    is_cut = any(count > 0 for count in contents.running.values())
    edges_ms = [first_ms, last_ms, *contents.edges_ms]
    notes = [f"One process said: {problem}" for problem in contents.problems]
    if contents.dropped:
        lost = counted(contents.dropped, "record")
        notes.append(f"The recorder lost {lost}, so the GPU did more than the recording shows.")
    if is_cut:
        notes.append(
            "A recorded process was killed, could not write, or is still running, so the end of its activity "
            "may be missing."
        )
    activity = Activity(
        file.path, records, Form.RECORDING, "own", origin_ns,
        covered_ms=(min(edges_ms), max(edges_ms)), dropped=contents.dropped, notes=tuple(notes),
    )  # fmt: skip
    return with_cards(activity, contents.cards)


def _origin_ns(file: Opened) -> int:
    match next(line for line in split_lines(file.head) if line.strip()).split():
        case [_, version, *_] if _is_whole_number(version) and int(version) > VERSION:
            raise GapscopeError(
                f"{file.path} has format version {version}, from a later gapscope. Upgrade gapscope."
            )
        case [_, version, origin_ns] if _is_whole_number(version) and _is_whole_number(origin_ns):
            return int(origin_ns)
    raise GapscopeError(f"{file.path} is damaged: its first line has no version and time. Copy it again.")


def _is_whole_number(*texts: str) -> bool:
    return all(text.isascii() and text.isdigit() and len(text) < 20 for text in texts)


class _Contents:
    def __init__(self) -> None:
        self.names: dict[str, str] = {}
        self.cards: dict[tuple[int, int], Card] = {}
        self.running: Counter[str] = Counter()
        self.edges_ms: list[float] = []  # when each process started and stopped
        self.problems: list[str] = []
        self.kept = self.dropped = 0

    def batches(self, file: Opened) -> Iterator[pl.DataFrame]:
        for _, text in file.blocks():
            lines = pl.Series("line", text.split("\n")).str.strip_chars()
            is_note = lines.str.starts_with("#")
            for note in lines.filter(is_note):
                self._take(note.split("\t"))
            fields = lines.filter(~is_note & (lines != "")).str.split_exact("\t", len(_FIELDS) - 1)
            cells = fields.struct.rename_fields(_FIELDS).struct.unnest()
            batch = cells.select(
                "kind",
                pl.col("pid", "gpu").cast(pl.Int32, strict=False),
                pl.when(pl.col("kind") != "kernel").then(pl.col("bytes").cast(pl.Int64, strict=False)),
                pl.col("host_memory").replace("", None),
                name=pl.col("key").replace_strict(self.names, default=None, return_dtype=pl.String),
                start_at_ms=pl.col("start_ns").cast(pl.Int64, strict=False) / 1e6,
                end_at_ms=pl.col("end_ns").cast(pl.Int64, strict=False) / 1e6,
            ).filter(
                pl.col("kind").is_in(KINDS),
                pl.col("pid", "gpu") >= 0,
                pl.col("end_at_ms") >= pl.col("start_at_ms"),
            )
            self.kept += len(batch)
            self.dropped += len(cells) - len(batch)
            yield batch

    def _take(self, fields: list[str]) -> None:
        match fields:
            case ["#name", _, key, name]:
                self.names[key] = bare_name(name)
            case ["#gpu", pid, device, uuid, bus, name] if _is_whole_number(pid, device):
                self.cards[int(pid), int(device)] = Card.spelt(name, uuid, bus)
            case ["#start" | "#stop" as edge, pid, at_ns] if _is_whole_number(at_ns):
                self.running[pid] += 1 if edge == "#start" else -1
                self.edges_ms.append(int(at_ns) / 1e6)
            case ["#dropped", _, count] if _is_whole_number(count):
                self.dropped += int(count)
            case ["#problem", _, text] if text not in self.problems and len(self.problems) < _MAX_PROBLEMS:
                self.problems.append(text)
