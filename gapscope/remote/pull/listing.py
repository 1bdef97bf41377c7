"""The files that a path or glob names on a host, with their rotations, oldest first."""

import os
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from gapscope.logs.read.rotated import oldest_first, rotated_name
from gapscope.remote.pull.logrotate import old_folders
from gapscope.remote.ssh.shell import Shell

LOGROTATE_CONFIGS = ("/etc/logrotate.conf", "/etc/logrotate.d/*")


@dataclass(frozen=True)
class RemoteFile:
    path: str
    size_bytes: int
    inode: int
    modified_s: int
    head_sum: str

    @property
    def is_packed(self) -> bool:
        return rotated_name(self.path).is_packed


@dataclass(frozen=True)
class Listing:
    families: list[list[RemoteFile]]  # each a log and its rotations
    strays: list[RemoteFile]  # came up by inode or a like name, and may be a log under a new name
    forbidden: list[str]
    withheld: list[str]  # unreadable too, but in another folder or under a looser name
    special: list[str]

    @property
    def files(self) -> list[RemoteFile]:
        return [file for family in self.families for file in family]


def list_files(
    shell: Shell, patterns: Iterable[str], inodes: Iterable[int] = (), more_folders: Iterable[str] = ()
) -> Listing:
    """`more_folders` are known to hold rotations."""
    named: dict[str, str] = {}
    nearby: dict[str, str] = {}
    matched: set[str] = set()
    for pattern in patterns:
        entries = _entries(shell.ask("list_files", _anchored(pattern), *inodes))
        matched |= {path for role, path, _ in entries if role == "named"}
        for _, path, about in entries:
            is_near = matched.isdisjoint((path, rotated_name(path).without_suffix, rotated_name(path).live))
            (nearby if is_near else named)[path] = about
    family_of = {path: rotated_name(path).live for path in named}
    logs = sorted({family_of[path] for path in matched if path == family_of[path]})
    for path, about, log in _in_other_folders(shell, logs, list(more_folders)):
        if path not in named:
            named[path], family_of[path] = about, log
    families = defaultdict(list)
    for file in _readable(named):
        families[family_of[file.path]].append(file)
    ordered = sorted(families.items(), key=lambda item: (max(file.modified_s for file in item[1]), item[0]))
    forbidden = [path for path, about in named.items() if about == "forbidden"]
    needed = [path for path in forbidden if not matched.isdisjoint((path, rotated_name(path).without_suffix))]
    return Listing(
        families=[oldest_first(files, lambda f: f.path, lambda f: f.modified_s) for _, files in ordered],
        strays=[file for file in _readable(nearby) if file.path not in named],
        forbidden=needed,
        withheld=[path for path in forbidden if path not in needed],
        special=[path for path, about in named.items() if about == "special"],
    )


def search_around(shell: Shell, pattern: str, inodes: Iterable[int]) -> list[RemoteFile]:
    """Files in the log's folder or one below it that start like its name, or have one of these inodes."""
    folder, name = posixpath.split(_anchored(pattern))
    answer = shell.ask("search_around", folder, f"{name.partition('.')[0] or name}*", *inodes)
    return _readable({path: about for _, path, about in _entries(answer)})


def _in_other_folders(shell: Shell, logs: list[str], known: list[str]) -> list[tuple[str, str, str]]:
    """Each such rotation's path, description and log."""
    if not logs:
        return []
    home, _, config = os.fsdecode(shell.ask("logrotate_config", *LOGROTATE_CONFIGS)).partition("\n")
    log_of = {}
    for log in logs:
        whole = posixpath.normpath(posixpath.join(home, log))
        for folder in (*old_folders(whole, config), *(posixpath.join(home, each) for each in known)):
            log_of[posixpath.normpath(posixpath.join(folder, posixpath.basename(log)))] = log
        log_of.pop(whole, None)
    entries = _entries(shell.ask("moved_rotations", *log_of))
    return [(path, about, own) for _, path, about in entries if (own := log_of.get(rotated_name(path).live))]


def _anchored(pattern: str) -> str:
    """The shell starts in the home folder, and "./" keeps a name from reading as an option."""
    return pattern if pattern.startswith("/") else "./" + pattern.removeprefix("~/")


def _entries(answer: bytes) -> list[tuple[str, str, str]]:
    fields = os.fsdecode(answer).split("\0")
    return list(zip(fields[0::3], fields[1::3], fields[2::3], strict=False))


def _readable(described: dict[str, str]) -> list[RemoteFile]:
    found = ((path, re.fullmatch(r"(\d+) (\d+) (-?\d+) (\w+)", about)) for path, about in described.items())
    return [RemoteFile(path, int(m[1]), int(m[2]), int(m[3]), m[4]) for path, m in found if m]
