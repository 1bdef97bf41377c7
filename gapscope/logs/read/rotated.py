"""The names that rotated logs are given, on this machine or on a host."""

import heapq
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeVar

File = TypeVar("File")

# cuzk-1.log and cuzk.9820.log are not matched, since they are more often the logs of other daemons.
_NAME = re.compile(
    r"""(?P<stem>.*?[^/])
    (?: (?<!\.\d)(?<!\.\d\d)(?<!\.\d{3}) \.(?P<age>\d{1,3})  # but not the end of an address, 10.0.0.7
      | (?:__|[._-]) (?P<date>20\d\d-?[01]\d-?[0-3]\d[\d._T:-]*Z?)
      | (?:(?<=\.(?:log|out|err|txt))|(?<=\.json)) [._-] (?P<stamp>\d{4}[\d._T:-]*)  # any other dateformat
      | [._-] (?P<old>old)
    )?
    (?P<extension>\.(?:log|out|err|txt|json))?
    (?P<packing>\.(?:gz|xz|zstd?|bz2))?""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)


class RotatedName(NamedTuple):
    live: str  # the name that the file had while it was written
    without_suffix: str  # the name without what rotation added after its extension
    age: int | None = None  # the 2 of cuzk.log.2
    date: str = ""
    is_old: bool = False  # cuzk.log.old
    is_packed: bool = False

    @property
    def rank(self) -> tuple[int, str]:
        """Sorts the names of one scheme oldest first, and the live name last."""
        if self.age is not None:
            return -self.age, ""
        if self.date:
            return 0, self.date
        return (-1, "") if self.is_old else (1, "")


def rotated_name(path: str) -> RotatedName:
    if not (match := _NAME.fullmatch(path)):
        return RotatedName(path, path)
    return RotatedName(
        live=match["stem"] + (match["extension"] or ""),
        without_suffix=path[: match.end("extension")] if match["extension"] else match["stem"],
        age=int(match["age"]) if match["age"] else None,
        date=match["date"] or match["stamp"] or "",
        is_old=bool(match["old"]),
        is_packed=bool(match["packing"]),
    )


def oldest_first(
    files: Iterable[File], path_of: Callable[[File], str], time_of: Callable[[File], int]
) -> list[File]:
    """By name where names tell, since copying and compressing can change a file's time."""
    schemes, live = defaultdict(list), []
    for file in sorted(files, key=lambda file: (time_of(file), path_of(file))):
        name = rotated_name(path_of(file))
        if name.live == path_of(file):
            live.append(file)
        else:
            schemes[name.age is not None, bool(name.date), name.is_old].append(file)
    ordered = (sorted(each, key=lambda file: rotated_name(path_of(file)).rank) for each in schemes.values())
    return [*heapq.merge(*ordered, key=time_of), *live]
