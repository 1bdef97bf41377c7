"""A stand-in for each name. It is a count of the names met before, so it tells nothing of its name."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path

from gapscope.logs.anonymize import patterns
from gapscope.logs.read.markers import grammar_files

_WORD = r"[A-Za-z0-9](?:[\w.-]*[A-Za-z0-9])?"
_FILE_SUFFIX = re.compile(r"\.(?:log|activity|sqlite|csv|txt|json|toml|out|err)\b")
# What a file's name may say of a run, so that the runs of a comparison can be told apart.
_RUN_WORDS = re.compile(
    r"(?<![a-z])(?:before|after|old|new|base(?:line)?|fixed|tuned|(?:un)?pinned|pageable"
    r"|(?:workers|synth(?:esis)?|cores|threads|budget|batch|gpus)[-_=]?\d{1,3}(?!\.?\d))(?![a-z])"
)
_STANDARD_INPUT = ("-", "standard input")
_MOST_SPACED_JOBS = 200
_MOST_TEXTS_KEPT = 10_000


class StandIns:
    def __init__(self) -> None:
        self._numbers: dict[str, dict[str, int]] = defaultdict(dict)  # by kind, then by name
        self._jobs: dict[str, str] = {}
        # Names with no form of their own, which are searched for in every text.
        self._files: dict[str, str] = {}  # each spelling's path
        self._hosts: dict[str, str] = {}  # each spelling's host, in lower case
        self._spaced_jobs: list[str] = []
        self._issued = set[str]()
        self._patterns: dict[bool, re.Pattern[str]] = {}
        self._replaced_texts: dict[str, str] = {}  # the words between a line's values are few, and recur

    def number(self, kind: str, name: object) -> int:
        numbers = self._numbers[kind]
        return numbers.setdefault(str(name), len(numbers) + 1)

    def named(self, kind: str, name: object) -> str:
        return self._issue(f"{kind}-{self.number(kind, name)}")

    def job(self, job_id: str) -> str:
        """Curio's ids keep their form, which tells the kind of proof."""
        if job_id and job_id not in self._jobs:
            self._jobs[job_id] = self._issue(self._new_job(job_id))
            self._replaced_texts.clear()
        return self._jobs.get(job_id, "")

    def is_job(self, job_id: str) -> bool:
        return job_id in self._jobs

    def _new_job(self, job_id: str) -> str:
        found = patterns.CURIO_JOB.fullmatch(job_id)
        if found and found[2]:
            parts = [found[1], self.number("miner", found[2])]
            if found[3] and (sector := re.fullmatch(r"(\d+)(-\d+)?", found[3])) and "post" not in found[1]:
                parts.append(self.number("sector", sector[1]))
                parts += [self.number("task", sector[2])] if sector[2] else []
            elif found[3]:
                parts.append(self.named("job", job_id))
            return "-".join(map(str, parts))
        if not re.fullmatch(_WORD, job_id) and len(self._spaced_jobs) < _MOST_SPACED_JOBS:
            self._spaced_jobs.append(job_id)
            self._forget_searches()
        return f"{found[1]}-{self.named('job', job_id)}" if found else self.named("job", job_id)

    def program(self, name: str) -> str:
        """Of a process or a systemd unit. Its start tells Lotus from Curio."""
        known = patterns.PROGRAM.match(name)
        if known and known[0] == name:
            return name
        return f"{known[0]}-{self.named('unit', name)}" if known else self.named("unit", name)

    def host(self, address: str) -> str:
        """The user and the port go, though two ports of one address stay two hosts."""
        name = address.rpartition("@")[2].lower()
        return self.named("host", self._hosts.get(name, name))

    def file(self, path: object) -> str:
        """Of a file on this machine."""
        if str(path) in _STANDARD_INPUT:
            return str(path)
        name = Path(str(path)).name
        words = "".join(f"-{word}" for word in _RUN_WORDS.findall(name.lower()))
        suffix = "".join(_FILE_SUFFIX.findall(name)[-1:])
        self.watch_for_files([path])
        return self._issue(f"file-{self.number('file', os.path.normpath(str(path)))}{words}{suffix}")

    def path(self, path: str) -> str:
        """Of a path that a log names. A place in a program's source keeps its crate and its file."""
        kept = []
        if source := patterns.SOURCE_FILE.search(path):
            if not path.startswith(("/", "~", ".")):
                return path
            kept = [*dict.fromkeys(patterns.CRATE.findall(path)), source[1]]
        return self._issue("/".join(["", self.named("path", path), *kept]))

    def watch_for_files(self, paths: Iterable[object]) -> None:
        """A log is often named after its host, which its lines may name too."""
        for path in map(str, paths):
            if path not in self._files:
                name = Path(path).name
                self._files |= {each: path for each in (name, path) if _is_telling(each)}
                self.watch_for_words([_FILE_SUFFIX.split(name)[0]])
                self._forget_searches()

    def watch_for_hosts(self, addresses: Iterable[str]) -> None:
        for address in addresses:
            name = address.rpartition("@")[2].lower()
            bare = re.sub(r"^\[|\]?:\d+$|\]$", "", name) if name.count(":") == 1 or "]" in name else name
            for spelling in filter(
                _is_telling, (name, bare, re.sub(r"(?<=[a-z]\d)\..*|(?<=[a-z])\..*", "", bare))
            ):
                self._hosts.setdefault(spelling, name)
            self._forget_searches()

    def watch_for_words(self, words: Iterable[str]) -> None:
        """Words that may be hosts. A plain word is left alone, since it may be part of an error's text."""
        self.watch_for_hosts(
            word for word in words if re.fullmatch(r"(?=.*[A-Za-z]{2})[\w.@-]*[\d-][\w.@-]*", word)
        )

    def text(self, text: str, *, is_error: bool = False) -> str:
        """Text from a log. In an error's, a miner or a sector is also known by its number alone."""
        if is_error:
            return self._pattern(True).sub(self._replaced, text)
        if (known := self._replaced_texts.get(text)) is None:
            if len(self._replaced_texts) > _MOST_TEXTS_KEPT:
                self._replaced_texts.clear()
            known = self._replaced_texts[text] = self._pattern(False).sub(self._replaced, text)
        return known

    def message(self, text: str) -> str:
        """A sentence of gapscope's own. It may hold stand-ins already, and any job in it is one."""

        def replaced(found: re.Match[str]) -> str:
            is_job = (found.lastgroup or "").startswith(("job", "sector"))
            return found[0] if is_job or found[0] in self._issued else self._replaced(found)

        return self._pattern(False).sub(replaced, text)

    def is_one_name(self, text: str) -> bool:
        found = self._pattern(False).match(text)
        return bool(found and found[0] == text and (found.lastgroup != "word" or self.text(text) != text))

    def are_in(self, text: str) -> bool:
        return not self._issued.isdisjoint(re.findall(_WORD, text))

    def _forget_searches(self) -> None:
        self._patterns.clear()
        self._replaced_texts.clear()

    def _issue(self, stand_in: str) -> str:
        self._issued.add(stand_in)
        return stand_in

    def _pattern(self, is_error: bool) -> re.Pattern[str]:
        if is_error not in self._patterns:
            jobs = filter(_is_telling, self._spaced_jobs)
            forms = [
                rf"(?<![\w./-])(?P<file>{_any_of(self._files)}|{patterns.FETCHED_LOG})(?![\w/-])",
                rf"(?<!\w)(?P<job_spaced>{_any_of(jobs)})(?!\w)",
                *patterns.PATHS,
                *patterns.OTHERS,
                *(patterns.IN_ERRORS if is_error else []),
                rf"(?<![A-Za-z0-9])(?P<word>{_WORD})",
            ]
            self._patterns[is_error] = re.compile("|".join(forms))
        return self._patterns[is_error]

    def _replaced(self, found: re.Match[str]) -> str:
        pieces, position = [], found.start()
        for group, name in found.groupdict().items():
            if name is not None:
                pieces += [found.string[position : found.start(group)], self._stand_in(group, name)]
                position = found.end(group)
        return "".join(pieces) + found.string[position : found.end()]

    def _stand_in(self, group: str, name: str) -> str:
        match kind := group.partition("_")[0]:
            case "file":
                return self.file(self._files.get(name, name))
            case "word":
                return self._word(name)
            case "numbered":
                is_host = name not in self._jobs and _is_telling(re.split(r"[\d_-]", name)[0])
                return self.host(name) if is_host else self._word(name)
            case "miner" | "sector":
                return re.sub(r"\d+", lambda digits: str(self.number(kind, digits[0])), name)
            case "number":
                known = (self._numbers[each].get(name) for each in ("miner", "sector"))
                return str(next(filter(None, known), name))
            case "id" if name in self._jobs:
                return self.job(name)
            case "address" if name.lower() in self._hosts:
                return self.host(name)
            case "job" | "host" | "path":
                return {"job": self.job, "host": self.host, "path": self.path}[kind](name)
        return self.named(kind, name.lower())

    def _word(self, word: str) -> str:
        """A word with dots or dashes may also have a name among its parts."""
        if word in self._jobs and _is_telling(word):
            return self._jobs[word]
        if word.lower() in self._hosts:
            return self.host(word)
        for end in reversed([gap.start() for gap in re.finditer(r"[._-]", word[:64])]):
            if word[:end].lower() in self._hosts:
                return self.host(word[:end]) + word[end] + self.text(word[end + 1 :])
        head, *rest = re.split(r"([._-])", word[:256], maxsplit=1)
        return head + rest[0] + self.text(word[len(head) + 1 :]) if rest and len(word) <= 256 else word


def _any_of(names: Iterable[str]) -> str:
    return "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"


@lru_cache(maxsize=4096)
def _is_telling(name: str) -> bool:
    """A host called `gpu` or a file called `log` names nobody, and without that word lines would break."""
    is_figure = re.fullmatch(r"[\d.]{1,6}|\W*", name)
    return len(name) > 2 and not is_figure and name.lower() not in _common_words()


@cache
def _common_words() -> frozenset[str]:
    text = str(grammar_files()).lower()
    return frozenset([*re.findall(r"[a-z0-9]+", text), *re.findall(r"[\w-]+", text), "host", "logs"])


_current = ContextVar[StandIns | None]("stand_ins", default=None)


def current_stand_ins() -> StandIns | None:
    """None unless the work in hand is anonymised."""
    return _current.get()


@contextmanager
def standing_in(names: StandIns | None) -> Iterator[None]:
    token = _current.set(names)
    try:
        yield
    finally:
        _current.reset(token)
