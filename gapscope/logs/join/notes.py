"""Warnings about the log itself, each with its remedy."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from gapscope.logs.join.clocks import ClockFaults, Place
from gapscope.logs.join.segment import Segment
from gapscope.logs.parse.events import Daemon
from gapscope.logs.parse.grammar import DROPPED, UNKNOWN
from gapscope.logs.parse.parsed_file import ParsedFile
from gapscope.util.text import counted, printable

_NAMES_SHOWN = 8


@dataclass
class Assembly:
    """What came to light while the files were made one log."""

    streams_joined: bool = False
    files_overlap: bool = False
    repeats: int = 0
    faults: ClockFaults = field(default_factory=ClockFaults)


def warnings_about(
    parts: list[ParsedFile], daemons: list[Daemon], assembly: Assembly, log: Segment
) -> list[str]:
    return [
        *_about_files(parts),
        *_about_daemons(parts, daemons, assembly),
        *_about_clocks(parts, assembly.faults),
        *_about_lines(log, assembly.repeats),
    ]


def _about_files(parts: list[ParsedFile]) -> Iterator[str]:
    for part in parts:
        if part.damage:
            yield (
                f"{part.name} {part.damage}, and was read up to there ({counted(part.lines_read, 'line')}). "
                "Copy it again to get the rest."
            )
        if (width := part.width) and width.is_cut:
            yield (
                f"{part.name} has {counted(width.lines, 'line')} cut at {width.columns} columns, so their "
                "values are missing. Save the log with `> FILE` rather than from a pager or a terminal."
            )
        elif width:
            yield (
                f"{part.name} has {counted(width.lines, 'line')} wrapped at "
                f"{'about ' if width.at_spaces else ''}{width.columns} columns, which were joined again."
            )
    if blobs := sum(part.blobs for part in parts):
        yield f"journalctl printed {counted(blobs, 'line')} as 'blob data'. Run it with -a to get them."


def _about_daemons(parts: list[ParsedFile], daemons: list[Daemon], assembly: Assembly) -> Iterator[str]:
    hosts = sorted(set[str]().union(*(part.hosts for part in parts)))
    if len(daemons) > 1:
        yield (
            f"The lines come from {len(daemons)} daemons ({_listed([daemon.name for daemon in daemons])}). "
            "Each is read as runs of its own, in that order."
        )
    elif len(hosts) > 1:
        yield (
            f"The lines come from {len(hosts)} hosts ({_listed(hosts)}) and were read as one daemon's. "
            "Give each host's lines in a file of its own."
        )
    if assembly.faults.is_mixed:
        yield (
            "The offsets jump back and forth, as if several daemons wrote to one file with nothing to tell "
            "their lines apart. The results are then wrong. Give each daemon a log of its own."
        )
    elif assembly.files_overlap and not assembly.faults.steps:
        yield (
            "The files overlap in time without sharing their lines, and were read one after another. "
            "If they come from different daemons, diagnose them apart."
        )


def _listed(names: list[str]) -> str:
    listed = printable(", ".join(name[:60] for name in names[:_NAMES_SHOWN]))
    return f"{listed}, ..." if len(names) > _NAMES_SHOWN else listed


def _about_clocks(parts: list[ParsedFile], faults: ClockFaults) -> Iterator[str]:
    def named(place: Place) -> str:
        part = parts[place.source]
        return f"{part.name}:{part.numbers.of(np.array([place.slot], np.uint32))[0]}"

    if faults.wild:
        yield (
            f"The offset or time of {counted(len(faults.wild), 'line')} is far from that of the lines "
            f"around it, as at {named(faults.wild[0])}. It was taken for damage and not used."
        )
    for place, seconds in faults.steps[:1]:
        yield (
            f"The wall clock was set {'forward' if seconds > 0 else 'back'} by {abs(seconds):,.1f} s at "
            + named(place)
            + (f", and {counted(len(faults.steps) - 1, 'time')} more" if len(faults.steps) > 1 else "")
            + ". That run's earlier times were moved onto the new clock."
        )


def _about_lines(log: Segment, repeats: int) -> Iterator[str]:
    if repeats:
        yield (
            f"Left out {counted(repeats, 'repeated line')}, as from overlapping copies, a log shipper's "
            "retry or a syslog loop."
        )
    if (dropped := log.tables.get(DROPPED)) is not None:
        known = int(dropped["count"].sum()) if "count" in dropped else 0
        yield (
            f"Lines were lost in {counted(dropped.height, 'place')}"
            + (f" ({known:,} or more)" if known else "")
            + ", to a rate limit or a hole in the file. "
            + "Under systemd, set LogRateLimitBurst=1000000 in the unit."
        )
    if (unknown := log.tables.get(UNKNOWN)) is not None:
        yield (
            f"{counted(unknown.height, 'timing line')} of a kind that this version does not know "
            f"went unused. `gapscope parse` lists them as {UNKNOWN}."
        )
