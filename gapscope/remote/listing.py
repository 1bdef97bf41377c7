"""The files that a path or glob names on a host, with their rotations, oldest first."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gapscope.remote.shell import Shell

_PACKED = r"\.(?:gz|xz|zst|bz2)"
# cuzk.log.1, cuzk.log.2.gz, cuzk.log-20260313, cuzk.log.2026-03-13_10-00, cuzk.log.old
_ROTATED = re.compile(
    rf"(.*?[^/])(?:\.(?P<age>[0-9]{{1,3}})|[._-][0-9]{{4}}[0-9._T:-]*|\.old)?(?:{_PACKED})?", re.S
)


@dataclass(frozen=True)
class RemoteFile:
    path: str
    size_bytes: int
    inode: int
    modified_s: int
    head_sum: str

    @property
    def is_packed(self) -> bool:
        return re.search(f"{_PACKED}$", self.path) is not None


@dataclass(frozen=True)
class Listing:
    families: list[list[RemoteFile]]  # each a log and its rotations
    strays: list[RemoteFile]  # came up by inode or a like name, and may be a log under a new name
    forbidden: list[str]
    special: list[str]

    @property
    def files(self) -> list[RemoteFile]:
        return [file for family in self.families for file in family]


def live_name(path: str) -> str:
    """The name that a rotated file had while it was written."""
    match = _ROTATED.fullmatch(path)
    return match[1] if match else path


def list_files(shell: Shell, patterns: Iterable[str], inodes: Iterable[int] = ()) -> Listing:
    named: dict[str, str] = {}
    nearby: dict[str, str] = {}
    for pattern in patterns:
        # The shell starts in the home folder, and "./" keeps a name from reading as an option.
        anchored = pattern if pattern.startswith("/") else "./" + pattern.removeprefix("~/")
        fields = os.fsdecode(shell.ask("list_files", anchored, *inodes)).split("\0")
        entries = list(zip(fields[0::3], fields[1::3], fields[2::3], strict=False))
        matched = {path for role, path, _ in entries if role == "named"}
        for _, path, about in entries:
            (named if not matched.isdisjoint((path, live_name(path))) else nearby)[path] = about
    families = defaultdict(list)
    for file in _readable(named):
        families[live_name(file.path)].append(file)
    ordered = sorted(families.items(), key=lambda item: (max(file.modified_s for file in item[1]), item[0]))
    return Listing(
        families=[sorted(family, key=_oldest_first) for _, family in ordered],
        strays=[file for file in _readable(nearby) if file.path not in named],
        forbidden=[path for path, about in named.items() if about == "forbidden"],
        special=[path for path, about in named.items() if about == "special"],
    )


def _readable(described: dict[str, str]) -> list[RemoteFile]:
    found = ((path, re.fullmatch(r"(\d+) (\d+) (-?\d+) (\w+)", about)) for path, about in described.items())
    return [RemoteFile(path, int(m[1]), int(m[2]), int(m[3]), m[4]) for path, m in found if m]


def _oldest_first(file: RemoteFile) -> tuple[bool, int, int, str]:
    """By name where the name tells, since copying and compressing can change a file's time."""
    match = _ROTATED.fullmatch(file.path)
    age = int(match["age"]) if match and match["age"] else -1
    is_dated = re.match(r"[._-][0-9]{4}", file.path.removeprefix(live_name(file.path)))
    return file.path == live_name(file.path), -age, 0 if is_dated else file.modified_s, file.path
