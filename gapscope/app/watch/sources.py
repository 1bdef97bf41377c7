"""From the command line's words to a reader for each log."""

import os
import re
import sys
import threading
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from gapscope.app.watch.files import FileReader, PipeReader, is_pipe
from gapscope.app.watch.hosts import HostReader
from gapscope.app.watch.inbox import Inbox
from gapscope.evidence.hostfacts import facts_beside
from gapscope.logs.read.paths import STDIN, Found, cannot_read, expand, name_of, rotation_family
from gapscope.logs.read.rotated import rotated_name
from gapscope.remote.request import Request
from gapscope.remote.target import is_remote, parse_target
from gapscope.remote.user import User
from gapscope.util.errors import GapscopeError
from gapscope.util.unpacking import is_compressed

# What tells a program's two files apart: NAME-out.log and NAME-error.log, NAME.out and NAME.err
_STREAM = re.compile(r"[._-](?:std)?(out|err)(?:or)?(?=(\.log)?$)")
_LOG_ENDINGS = (".log", ".out", ".err", ".txt")
_LOGIN_GAP_S = 0.2  # sshd turns logins away when ten are under way, and a jump host sees them all


class Reader(Protocol):
    inbox: Inbox

    def run(self, stop: threading.Event) -> None: ...


def readers_of(logs: Sequence[str], hosts: Sequence[str], request: Request, user: User) -> list[Reader]:
    """`hosts` are known to be hosts. With none, --unit and --container are this machine's."""
    remote = list(dict.fromkeys([*filter(is_remote, logs), *hosts]))
    readers = _local([Path(log) for log in logs if not is_remote(log)])
    for number, text in enumerate(remote):
        readers.append(HostReader(parse_target(text), request, user, Inbox(text), number * _LOGIN_GAP_S))
    if not remote and (name := request.unit or request.container):
        if request.sudo:
            raise GapscopeError("--sudo is for other hosts. To read this machine's log as root, run as root.")
        readers.append(HostReader(None, request, user, Inbox(name)))
    if not readers:
        raise GapscopeError(
            "no log was named. Give a file, a folder, - for a pipe, user@host, --hosts FILE or --unit NAME."
        )
    seen = Counter[str]()
    for reader in readers:  # a name labels metrics, so no two may be alike
        seen[name := reader.inbox.name] += 1
        if seen[name] > 1:
            reader.inbox.name += f" ({seen[name]})"
    return readers


def _local(paths: list[Path]) -> list[Reader]:
    if STDIN in paths and (sys.stdin is None or sys.stdin.isatty()):
        raise GapscopeError("nothing is piped in. Try `journalctl -a -f -u NAME | gapscope watch -`.")
    found = expand(paths)
    readers: list[Reader] = [PipeReader(f.path, Inbox(name_of(f.path))) for f in found if is_pipe(f.path)]
    named = {each.path for each in found}
    live = [each for each in found if not is_pipe(each.path) and _may_grow(each, named)]
    for folder in (path for path in paths if path != STDIN and path.is_dir()):
        if not any(each.path.is_relative_to(folder) for each in live):
            raise GapscopeError(
                f"{name_of(folder)} holds no file that ends in .log. Name the logs themselves."
            )
    return [*readers, *_file_readers(live)]


class Folders:
    """Finds the logs that appear in the named folders after the watch began."""

    def __init__(self, logs: Sequence[str], readers: Sequence[Reader]) -> None:
        self._folders = [path for path in map(Path, logs) if path != STDIN and path.is_dir()]
        paths = [path for reader in readers if isinstance(reader, FileReader) for path in reader.paths]
        self._followed = set(map(rotation_family, paths))
        self._inodes = set[tuple[int, int]]()  # a log that was only renamed is not new
        with suppress(OSError):
            self._inodes = set(map(_inode, paths))

    def new_readers(self) -> list[Reader]:
        try:
            found = {file: _inode(file.path) for file in expand(self._folders)}
            named = {file.path for file in found}
            new = [
                file
                for file, inode in found.items()
                if inode not in self._inodes
                and rotation_family(file.path) not in self._followed
                and _may_grow(file, named)
            ]
            readers = _file_readers(new)
        except (GapscopeError, OSError):  # a file went while the folder was read; the next look will do
            return []
        self._inodes = set(found.values())
        self._followed.update(rotation_family(file.path) for file in new)
        return readers


def _inode(path: Path) -> tuple[int, int]:
    status = path.stat()
    return status.st_dev, status.st_ino


def _file_readers(files: list[Found]) -> list[Reader]:
    """Of a folder's logs that are named by date, such as cuzk-20260313.log, only the latest still grows."""
    dates = {file.path: rotated_name(file.path.name).date for file in files if file.folder}
    latest = {rotation_family(path): path for path in sorted(dates, key=dates.__getitem__) if dates[path]}
    paths = {file.path: file.path for file in files if not dates.get(file.path)} | latest
    readers: list[Reader] = []
    for name, streams in _by_daemon(list(paths)).items():
        own, inbox = [paths[stream] for stream in streams], Inbox(name_of(name))
        inbox.key = os.fsencode(name.absolute()), sorted(map(os.fsencode, streams))
        inbox.facts = next(filter(None, map(facts_beside, own)), None)
        readers.append(FileReader(own, inbox, dated=set(latest.values())))
    return readers


def _may_grow(file: Found, named: set[Path]) -> bool:
    """A folder or a glob also brings a log's rotations, and what was saved beside it."""
    path = file.path
    if rotation_family(path) != path and rotation_family(path) in named:
        return False
    if file.folder:
        return path.name.endswith(_LOG_ENDINGS)
    if not path.is_file():
        raise GapscopeError(f"{name_of(path)} is neither a file nor a pipe. Name the prover's log.")
    try:
        with path.open("rb") as opened:
            head = opened.read(16)
    except OSError as problem:
        raise cannot_read(path, problem) from problem
    if is_compressed(head):
        raise GapscopeError(
            f"{name_of(path)} is compressed, so it cannot be followed. Judge it with `gapscope check`, or "
            "unpack it into `gapscope watch -`."
        )
    return True


def _by_daemon(paths: list[Path]) -> dict[Path, list[Path]]:
    alike = defaultdict(list)
    for path in paths:
        alike[path.parent / (_STREAM.sub("", path.name) or path.name)].append(path)
    daemons = dict[Path, list[Path]]()
    for name, files in alike.items():
        streams = sorted(match[1] for file in files if (match := _STREAM.search(file.name)))
        is_pair = streams == ["err", "out"] and len(files) == 2
        daemons |= {name: files} if is_pair else {file: [file] for file in files}
    return daemons
