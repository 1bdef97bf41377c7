"""Say what a file is when it holds no line of a prover."""

import re

from gapscope.evidence.recognise import form_of
from gapscope.logs.parse.grammar import grammars, kinds
from gapscope.logs.parse.parsed_file import ParsedFile
from gapscope.logs.read.markers import how_to_capture, provers
from gapscope.logs.read.source import NotALogError, Source

_OTHER_LOGS = [
    (
        re.compile(rb"bellperson(::|\b.{0,40}(INFO|>))|storage_proofs_|filecoin_proofs::|ec_gpu_gen"),
        "a log of rust-fil-proofs, with no line of a proof in a form that gapscope reads",
    ),
    (
        re.compile(rb"\.go:\d+\s.*\bcurio|\bcurio\S*\s.*\.go:\d+|\bharmonytask\b"),
        "a Curio log without the prover's own lines",
    ),
    (
        re.compile(
            rb'(INFO|WARN|ERROR|DEBUG)\S*\s+\S+\s+\S+\.go:\d+\s|"caller":"\S+\.go:\d+"|\blotus(-miner|-worker)?\b'
        ),
        "a Lotus log without the prover's own lines",
    ),
]


class EmptyLogError(NotALogError):
    """Normal just after rotation, so not worth a warning when other files have lines."""


def is_binary(head: bytes) -> bool:
    sample = head[:8192].decode(errors="replace")
    odd = sum(char == "\ufffd" or (not char.isprintable() and char not in "\t\n\r\x1b") for char in sample)
    return odd > len(sample) / 10


def no_log_in(folder_name: str) -> NotALogError:
    return NotALogError(f"The folder {folder_name} holds no {provers()} log. {how_to_capture()}")


def why_no_log(source: Source, part: ParsedFile) -> NotALogError:
    name = source.name
    if source.damage:
        return NotALogError(
            f"{name} {source.damage}, and no {provers()} line could be read from it. Copy it again."
        )
    if not source.head.strip():
        return EmptyLogError(f"{name} is empty. {how_to_capture()}")
    if form := form_of(source.head.decode(), source.path):
        return NotALogError(f"{name} is {form.refusal}")
    if any(kinds()[kind].takes_new_lines for kind in part.tables):
        return NotALogError(
            f"{name} has timing lines, but none that gapscope knows, so it shows no call. Give the prover's "
            "whole log, and name any renamed field with --alias NEW=OLD."
        )
    if part.examples:
        return NotALogError(
            f"{name} has timing lines, but none that can be read (see line {part.examples[0].line:,}). "
            "Give whole lines as the prover wrote them, not cut or wrapped."
        )
    if is_binary(source.head):
        return NotALogError(
            f"{name} is a binary file. Expected a {provers()} log: text, or gzip, zstd, xz or bzip2 of it."
        )
    for sign, what in _OTHER_LOGS:
        if any(sign.search(line, 0, 512) for line in source.head.splitlines()):
            return NotALogError(f"{name} looks like {what}. {how_to_capture()}")
    markers = ", ".join(marker for grammar in grammars() for marker in grammar.markers)
    return NotALogError(
        f"{name} is not a {provers()} log: it has no {markers} or other line of one. {how_to_capture()}"
    )
