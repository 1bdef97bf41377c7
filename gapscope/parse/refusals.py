"""Say what a file is when it holds no cuzk line."""

import re

from gapscope.ingest.source import NotALogError, Source
from gapscope.parse.part import Part

_CAPTURE = "Capture the cuzk daemon's stdout and stderr, for instance with `journalctl -a -u cuzk`."
_OTHER_LOGS = [
    (
        re.compile(rb"bellperson(::|\b.{0,40}(INFO|>))|storage_proofs_|filecoin_proofs::|ec_gpu_gen"),
        "a bellperson log: those proofs were made without cuzk, and have no phase timings",
    ),
    (
        re.compile(rb"\.go:\d+\s.*\bcurio|\bcurio\S*\s.*\.go:\d+|\bharmonytask\b"),
        "a Curio log, which has none of cuzk's timings",
    ),
    (
        re.compile(
            rb'(INFO|WARN|ERROR|DEBUG)\S*\s+\S+\s+\S+\.go:\d+\s|"caller":"\S+\.go:\d+"|\blotus(-miner|-worker)?\b'
        ),
        "a Lotus log, which has none of cuzk's timings",
    ),
]


class EmptyLogError(NotALogError):
    """Normal just after rotation, so not worth a warning when other files have lines."""


def is_binary(head: bytes) -> bool:
    sample = head[:8192].decode(errors="replace")
    odd = sum(char == "\ufffd" or (char < " " and char not in "\t\n\r\x1b") for char in sample)
    return odd > len(sample) / 10


def no_log_in(folder_name: str) -> NotALogError:
    return NotALogError(f"The folder {folder_name} holds no cuzk log. {_CAPTURE}")


def why_no_log(source: Source, part: Part) -> NotALogError:
    name = source.name
    if source.damage:
        return NotALogError(f"{name} {source.damage}, and no cuzk line could be read from it. Copy it again.")
    if not source.head.strip():
        return EmptyLogError(f"{name} is empty. {_CAPTURE}")
    if part.examples:
        return NotALogError(
            f"{name} has timing lines, but none that can be read (see line {part.examples[0].line:,}). "
            "Give whole lines as cuzk wrote them, not cut or wrapped."
        )
    if is_binary(source.head):
        return NotALogError(
            f"{name} is a binary file. Expected a cuzk log: text, or gzip, zstd, xz or bzip2 of it."
        )
    for sign, what in _OTHER_LOGS:
        if any(sign.search(line, 0, 512) for line in source.head.splitlines()):
            return NotALogError(f"{name} looks like {what}. {_CAPTURE}")
    return NotALogError(
        f"{name} is not a cuzk log: it has no CUZK_TIMING, TIMELINE or cuzk daemon line. {_CAPTURE}"
    )
