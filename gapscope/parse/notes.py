"""Warnings about the log itself, each with its remedy."""

from collections.abc import Iterator
from itertools import pairwise

from gapscope.core.text import counted, printable
from gapscope.parse.grammar import DROPPED, UNKNOWN
from gapscope.parse.parsed_file import ParsedFile
from gapscope.parse.segment import Segment

# Rotation can put a few lines out of order; two daemons overlap for longer.
OVERLAP_SECONDS = 2


def warnings_about(parts: list[ParsedFile], pieces: list[Segment], log: Segment) -> list[str]:
    return [*_about_files(parts), *_about_hosts(parts, pieces), *_about_lines(log)]


def _about_files(parts: list[ParsedFile]) -> Iterator[str]:
    for part in parts:
        if part.damage:
            yield (
                f"{part.name} {part.damage}, and was read up to there ({counted(part.lines_read, 'line')}). "
                "Copy it again to get the rest."
            )
    if blobs := sum(part.blobs for part in parts):
        yield f"journalctl printed {counted(blobs, 'line')} as 'blob data'. Run it with -a to get them."


def _about_hosts(parts: list[ParsedFile], pieces: list[Segment]) -> Iterator[str]:
    hosts = sorted(set[str]().union(*(part.hosts for part in parts)))
    times = [piece.times for piece in pieces if piece.times]
    if len(hosts) > 1:
        yield (
            f"The lines come from {len(hosts)} hosts ({printable(', '.join(hosts[:4]))}) and were read as "
            "one daemon's. Give each host's lines in a file of its own."
        )
    elif any((a[1] - b[0]).total_seconds() > OVERLAP_SECONDS for a, b in pairwise(times)):
        yield (
            "The files overlap in time without sharing their lines, and were read one after another. "
            "If they come from different daemons, diagnose them apart."
        )


def _about_lines(log: Segment) -> Iterator[str]:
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
