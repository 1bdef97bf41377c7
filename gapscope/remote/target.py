"""The ways to name a host and a log on it: `[user@]host[:path]` and `ssh://[user@]host[:port][/path]`."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from gapscope.util.errors import GapscopeError
from gapscope.util.opener import read_text

_HOST = r"(?P<host>\[[^\]/]*\]|[^:/@]*)"
_SHORT_FORM = re.compile(rf"(?:(?P<user>[^:/]*)@)?{_HOST}(?::(?P<path>.*))?", re.DOTALL)
_URL_FORM = re.compile(rf"ssh://(?:(?P<user>[^/]*)@)?{_HOST}(?::(?P<port>[^/]*))?(?P<path>/.*)?", re.DOTALL)
_WITH_PASSWORD = re.compile(r"ssh://[^/:@]*:[^/]*@|[^/:@\[]*:[^/~][^/]*@[^/]*(:|$)")
_FILE_ENDING = re.compile(r"\.(log|txt|out|err|json|jsonl|csv|gz|bz2|xz|zst)(\.\d+)?$")

# ssh_config can hand both names to a local shell (ProxyCommand, Match exec), so they must be inert there.
_HOST_NAME = re.compile(r"\w[\w.:%+=-]*|:[0-9a-fA-F:.]+")
_USER_NAME = re.compile(r"\w[\w.@+=\\-]*(?<!\\)")


@dataclass(frozen=True)
class Target:
    host: str
    user: str | None = None
    port: int | None = None
    path: str | None = None

    @property
    def address(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{self.user + '@' if self.user else ''}{host}{f':{self.port}' if self.port else ''}"


def is_remote(argument: str) -> bool:
    """Whether an argument that may be a local log names a host beyond doubt."""
    if os.path.lexists(argument):
        return False
    if argument.startswith("ssh://"):
        return True
    match = _SHORT_FORM.fullmatch(argument)
    if not match or not match["host"]:
        return False
    if (match["path"] or "").startswith(("/", "~/")):
        return True
    return bool(match["user"]) and not _FILE_ENDING.search(match["host"])


def parse_target(text: str) -> Target:
    if _WITH_PASSWORD.match(text):
        raise GapscopeError(
            "a host is written as user:password@host. Leave the password out: it is asked for."
        )
    is_url = text.startswith("ssh://")
    match = (_URL_FORM if is_url else _SHORT_FORM).fullmatch(text)
    if not match or "\0" in text:
        raise GapscopeError(
            f"{text!r} names no host. Write user@host, user@host:/path or ssh://user@host:port."
        )
    host, user, path = match["host"].removeprefix("[").removesuffix("]"), match["user"], match["path"]
    port = None
    if is_url:
        user = user and unquote(user)
        path = re.sub("^/(?=~/|$)", "", unquote(path or ""))
        port = _port(match["port"])
    if not _HOST_NAME.fullmatch(host):
        raise GapscopeError(f"{host!r} is not a host name. Give a name, an address or an ssh_config alias.")
    if user is not None and not _USER_NAME.fullmatch(user):
        raise GapscopeError(f"{user!r} is not a user name. Write user@host, or set User in your ssh config.")
    return Target(host, user, port, path or None)


def parse_jump(text: str) -> Target:
    """One hop of a ProxyJump, where a colon starts a port and not a path."""
    return parse_target(text if text.startswith("ssh://") else f"ssh://{text}")


def _port(text: str | None) -> int | None:
    if not text:
        return None
    if not re.fullmatch("[0-9]{1,5}", text) or not 0 < int(text) < 65536:
        raise GapscopeError(f"{text!r} is not a port. Give a number from 1 to 65535.")
    return int(text)


def read_hosts_file(path: Path) -> list[str]:
    """One target a line. A `#` at the start of a line or after a space begins a comment."""
    text = read_text(path, "Check --hosts.")
    targets = [target for line in text.splitlines() if (target := re.sub(r"(^|\s)#.*", "", line).strip())]
    if not targets:
        raise GapscopeError(f"{path} lists no host. Write one user@host on each line.")
    return targets
