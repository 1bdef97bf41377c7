"""What the ssh config says about a host. OpenSSH is asked, since paramiko misreads Include and Match."""

import getpass
import hashlib
import os
import re
import shlex
import shutil
import socket
import subprocess
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import paramiko

from gapscope.remote.request import SshOptions
from gapscope.remote.target import Target
from gapscope.util.errors import GapscopeError

Settings = dict[str, list[str]]

_SSH_G_TIMEOUT_S = 60  # Match exec may run anything
_CONNECT_TIMEOUT_S = 20
_ALIVE_INTERVAL_S = 10
_DEFAULTS: Settings = {
    "port": ["22"],
    "identityfile": ["~/.ssh/id_rsa", "~/.ssh/id_ecdsa", "~/.ssh/id_ed25519"],
    "userknownhostsfile": ["~/.ssh/known_hosts", "~/.ssh/known_hosts2"],
    "globalknownhostsfile": ["/etc/ssh/ssh_known_hosts", "/etc/ssh/ssh_known_hosts2"],
    "stricthostkeychecking": ["ask"],
    "preferredauthentications": ["publickey,keyboard-interactive,password"],
    "serveralivecountmax": ["3"],
}
_METHOD_SWITCHES = {
    "publickey": "pubkeyauthentication",
    "keyboard-interactive": "kbdinteractiveauthentication",
    "password": "passwordauthentication",
}


@dataclass(frozen=True)
class HostConfig:
    hostname: str
    port: int
    user: str
    proxy_jump: str | None
    proxy_command: str | None
    identity_files: tuple[Path, ...]
    certificate_files: tuple[Path, ...]
    identities_only: bool
    agent_socket: str | None
    auth_methods: tuple[str, ...]
    batch_mode: bool
    host_key_alias: str | None
    user_known_hosts: tuple[Path, ...]
    global_known_hosts: tuple[Path, ...]
    revoked_keys_file: Path | None
    strict_host_key_checking: str
    hash_known_hosts: bool
    connect_timeout_s: int
    alive_interval_s: int
    alive_count: int

    @property
    def endpoint(self) -> str:
        return f"{self.hostname} port {self.port}"


def resolve(target: Target, options: SshOptions) -> HostConfig:
    """A port in the target wins over -p, so that one hosts file can mix ports."""
    port = target.port or options.port
    ssh = shutil.which("ssh")
    found = _ask_openssh(ssh, target, port, options) if ssh else _ask_paramiko(target, port, options)
    try:
        return _interpret(_DEFAULTS | found, target.host, options.identities)
    except ValueError as problem:
        raise GapscopeError(f"the ssh config has a bad value ({problem}). Correct it.") from problem


def _ask_openssh(ssh: str, target: Target, port: int | None, options: SshOptions) -> Settings:
    flags = [("-F", options.config), ("-l", target.user), ("-p", port), ("-J", options.jump)]
    flags += [("-i", identity) for identity in options.identities]
    words = [str(word) for flag in flags if flag[1] for word in flag]
    try:
        answer = subprocess.run(
            # -v names the files that it reads. %C differs between releases, and ControlPath shows this one's.
            [ssh, "-G", "-T", "-v", "-o", "ControlPath=%C", *words, "--", target.host],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_SSH_G_TIMEOUT_S,
        )
    except (OSError, subprocess.TimeoutExpired) as problem:
        raise GapscopeError(
            "`ssh -G` gave no answer. Check ssh, and any Match exec in its config."
        ) from problem
    said = os.fsdecode(answer.stderr).replace("\r", "")
    if answer.returncode:
        complaint = re.sub(r"(?m)^(debug\d|OpenSSH_).*", "", said).strip().partition("\n")[0]
        raise GapscopeError(f"ssh rejects its settings: {complaint}. Correct the ssh config or the options.")
    settings: Settings = defaultdict(list)
    for line in os.fsdecode(answer.stdout).splitlines():
        key, _, value = line.partition(" ")
        settings[key].append(value)
    return _with_path_lists(settings, map(Path, re.findall(r"Reading configuration data (.*)", said)))


def _ask_paramiko(target: Target, port: int | None, options: SshOptions) -> Settings:
    path = options.config or Path("~/.ssh/config").expanduser()
    try:
        text = path.read_text(errors="replace") if path.exists() else ""
        if re.search(r"^\s*(include|match)\b", text, re.IGNORECASE | re.MULTILINE):
            raise GapscopeError(f"{path} uses Include or Match, which takes OpenSSH. Install its ssh client.")
        found = paramiko.SSHConfig.from_text(text).lookup(target.host)
    except (OSError, paramiko.SSHException) as problem:
        raise GapscopeError(f"cannot read {path}: {problem}. Correct it, or give -F.") from problem
    settings = {key: value if isinstance(value, list) else [value] for key, value in found.items() if value}
    given = {"user": target.user, "port": port, "proxyjump": options.jump}
    settings |= {key: [str(value)] for key, value in given.items() if value}
    if options.identities:
        settings.setdefault("identityfile", [])
    settings.pop("controlpath", None)
    return _with_path_lists(settings, [path])


def _with_path_lists(settings: Settings, config_files: Iterable[Path]) -> Settings:
    """ssh -G prints several paths on one line without their quotes, so the config shows how they split."""
    written = []
    for path in config_files:
        with suppress(OSError):
            text = os.fsdecode(path.read_bytes()) if path.is_file() else ""
            written += re.findall(r"(?im)^\s*(?:user|global)knownhostsfile[\s=]+(.*)", text)
    for key in settings.keys() & {"userknownhostsfile", "globalknownhostsfile"}:
        line = settings[key][0]
        splits = (_split_like(line, original) for original in written)
        settings[key] = next(filter(None, splits), re.split(" +(?=[/~%$])", line))
    return settings


def _split_like(line: str, original: str) -> list[str] | None:
    try:
        words = shlex.split(original, comments=True)
    except ValueError:
        return None
    if line == original.strip():
        return words
    literal_parts = (re.split(r"^~[^/]*|%.|\$\{\w+\}", word) for word in words)
    match = re.fullmatch(
        " ".join(f"({'[^ ]*'.join(map(re.escape, parts))})" for parts in literal_parts), line
    )
    return list(match.groups()) if match else None


def _interpret(settings: Settings, alias: str, identities: tuple[Path, ...]) -> HostConfig:
    def value(key: str) -> str | None:
        first = next(iter(settings.get(key, ())), "none")
        return None if first.lower() == "none" else first

    def is_on(key: str, default: bool = False) -> bool:
        return (value(key) or str(default)).lower() not in ("no", "false")

    hostname, port, user = (
        value("hostname") or alias,
        int(settings["port"][0]),
        value("user") or _local_user(),
    )
    tokens = {"%": "%", "h": hostname, "p": str(port), "r": user, "n": alias, "u": _local_user()}
    tokens |= {"d": str(Path.home()), "i": str(os.getuid()), "k": value("hostkeyalias") or alias}
    tokens |= {"l": socket.gethostname(), "L": socket.gethostname().partition(".")[0]}
    connection = hashlib.sha1(os.fsencode("".join(tokens[key] for key in "lhpr")), usedforsecurity=False)
    from_ssh = re.fullmatch("[0-9a-f]{40}", value("controlpath") or "")
    tokens["C"] = from_ssh[0] if from_ssh else connection.hexdigest()

    def expand(text: str) -> str:
        return re.sub("%(.)", lambda token: tokens.get(token[1], token[0]), text)

    def path(text: str) -> Path:
        return Path(os.path.expanduser(expand(os.path.expandvars(text))))  # noqa: PTH111 (never raises)

    def paths(key: str) -> tuple[Path, ...]:
        return tuple(path(text) for text in settings.get(key, ()) if text.lower() != "none")

    agent = settings.get("identityagent", ["SSH_AUTH_SOCK"])[0]
    if variable := re.fullmatch(r"(SSH_AUTH_SOCK)|\$(\w+)", agent):
        agent = os.environ.get(variable[1] or variable[2]) or "none"
    methods = settings["preferredauthentications"][0].split(",")
    proxy_command = value("proxycommand")
    return HostConfig(
        hostname=hostname,
        port=port,
        user=user,
        proxy_jump=value("proxyjump"),
        proxy_command=proxy_command and expand(proxy_command),
        identity_files=tuple(dict.fromkeys((*identities, *paths("identityfile")))),
        certificate_files=paths("certificatefile"),
        identities_only=is_on("identitiesonly"),
        agent_socket=None if agent == "none" else str(path(agent)),
        auth_methods=tuple(m for m in methods if m in _METHOD_SWITCHES and is_on(_METHOD_SWITCHES[m], True)),
        batch_mode=is_on("batchmode"),
        host_key_alias=value("hostkeyalias"),
        user_known_hosts=paths("userknownhostsfile"),
        global_known_hosts=paths("globalknownhostsfile"),
        revoked_keys_file=next(iter(paths("revokedhostkeys")), None),
        strict_host_key_checking=settings["stricthostkeychecking"][0].lower(),
        hash_known_hosts=is_on("hashknownhosts"),
        connect_timeout_s=int(value("connecttimeout") or 0) or _CONNECT_TIMEOUT_S,
        alive_interval_s=int(value("serveraliveinterval") or 0) or _ALIVE_INTERVAL_S,
        alive_count=max(1, int(settings["serveralivecountmax"][0])),
    )


def _local_user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return str(os.getuid())
