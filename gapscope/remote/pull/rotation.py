"""The names and folders that rotated logs are given."""

import heapq
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from fnmatch import fnmatchcase
from typing import TypeVar

File = TypeVar("File")

PACKED = r"\.(?:gz|xz|zst|bz2)"
_USUAL_OLD_FOLDERS = ("old", "archive", "rotated")
# cuzk.log.1, cuzk.log.2.gz, cuzk.log-20260313, cuzk.log.2026-03-13_10-00, cuzk.log.old
_AFTER_THE_NAME = re.compile(
    rf"(.*?[^/])(?:\.(?P<age>[0-9]{{1,3}})|(?P<date>[._-][0-9]{{4}}[0-9._T:-]*)|\.old)?(?:{PACKED})?", re.S
)
# cuzk.1.log, cuzk-20260313.log.gz, cuzk__2026-03-13_10-00-00.log, cuzk-old.log. Not cuzk-1.log or
# cuzk-9820.log, which are more often the logs of other daemons.
_BEFORE_THE_EXTENSION = re.compile(
    r"(.*?[^/])(?:\.(?P<age>[0-9]{1,3})|(?P<date>(?:__|[._-])20[0-9]{2}-?[01][0-9]-?[0-3][0-9][0-9._T:-]*)"
    rf"|[._-]old)(?P<extension>\.(?:log|out|err|txt|json))(?:{PACKED})?",
    re.S,
)


def without_suffix(path: str) -> str:
    """The name without what rotation added at its end."""
    match = _AFTER_THE_NAME.fullmatch(path)
    return match[1] if match else path


def live_name(path: str) -> str:
    """The name that a rotated file had while it was written."""
    match = _BEFORE_THE_EXTENSION.fullmatch(path)
    return match[1] + match["extension"] if match else without_suffix(path)


def oldest_first(
    files: Iterable[File], path_of: Callable[[File], str], time_of: Callable[[File], int]
) -> list[File]:
    """By name where names tell, since copying and compressing can change a file's time."""
    schemes = defaultdict(list)
    live = []
    for file in sorted(files, key=lambda file: (time_of(file), path_of(file))):
        path = path_of(file)
        match = _BEFORE_THE_EXTENSION.fullmatch(path) or _AFTER_THE_NAME.fullmatch(path)
        if not match or path == live_name(path):
            live.append(file)
        else:
            scheme = "age" if match["age"] else "date" if match["date"] else "other"
            schemes[scheme].append(((-int(match["age"] or 0), match["date"] or ""), file))
    ordered = ([file for _, file in sorted(each, key=lambda entry: entry[0])] for each in schemes.values())
    return [*heapq.merge(*ordered, key=time_of), *live]


def old_folders(log: str, logrotate_config: str) -> list[str]:
    """Where else the rotations of `log` may lie: logrotate's `olddir` for it, and folders of a usual name."""
    text = re.sub(r"(?m)^\s*#.*", "", logrotate_config)
    stanza = re.compile(r"""((?:^[ \t]*["'/~][^{\n]*\n?)+)\s*\{(.*?)^\s*\}""", re.MULTILINE | re.DOTALL)
    settings = [stanza.sub("", text)]
    for names, body in stanza.findall(text):
        if any(fnmatchcase(log, "".join(name)) for name in re.findall(r""""(.*?)"|'(.*?)'|(\S+)""", names)):
            settings.append(body)
    configured = re.findall(r"""(?m)^\s*olddir[\s=]+["']?(.*?)["']?\s*$""", "\n".join(settings))
    folder = posixpath.dirname(log)
    return [posixpath.join(folder, name.rstrip("/")) for name in (*configured[-1:], *_USUAL_OLD_FOLDERS)]
