"""Whether to trust a server's key. paramiko's reader gives up on a file with a marker line."""

import base64
import hmac
import re
import secrets
import subprocess
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import paramiko
from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization

from gapscope.remote.ssh.ssh_config import HostConfig
from gapscope.remote.user import User
from gapscope.util.errors import GapscopeError

CERTIFICATE_SUFFIX = "-cert-v01@openssh.com"


@dataclass(frozen=True)
class Entry:
    marker: str
    hosts: str
    key_type: str
    key: bytes
    place: str

    def covers(self, name: str) -> bool:
        if self.hosts.startswith("|1|"):
            salt = _decode(self.hosts.split("|")[2])
            return salt is not None and _hashed(name, salt) == self.hosts
        matching = [pattern for pattern in self.hosts.split(",") if _fits(name, pattern.removeprefix("!"))]
        return bool(matching) and not any(pattern.startswith("!") for pattern in matching)


class KnownHosts:
    def __init__(self, config: HostConfig) -> None:
        self._config = config
        with_port = config.hostname if config.port == 22 else f"[{config.hostname}]:{config.port}"
        self._name = (config.host_key_alias or with_port).lower()
        self._portless_name = (config.host_key_alias or config.hostname).lower()
        files = (*config.user_known_hosts, *config.global_known_hosts)
        self._entries = [entry for path in files for entry in _read(path)]

    def preferred(self, algorithms: tuple[str, ...]) -> tuple[str, ...]:
        """Ask first for a kind of key that can be checked, or a known host would seem to have changed."""
        known = {entry.key_type for entry in self._covering("", self._name)}
        known = known or {entry.key_type for entry in self._covering("", self._portless_name)}
        has_authority = bool(self._authorities())

        def rank(algorithm: str) -> int:
            if algorithm.endswith(CERTIFICATE_SUFFIX):
                return 0 if has_authority else 3
            return 1 if re.sub(r"rsa-sha2-\d+", "ssh-rsa", algorithm) in known else 2

        return tuple(sorted(algorithms, key=rank))

    def verify(self, key: paramiko.PKey, user: User, accept_new: bool) -> str | None:
        """Raise unless the key is trusted. Returns a note if it has been trusted just now."""
        certificate = _certificate_of(key)
        self._refuse_if_revoked(key, certificate)
        if certificate and self._vouches_for_host(certificate):
            return None
        known = self._covering("", self._name)
        if any(entry.key == key.asbytes() for entry in known or self._covering("", self._portless_name)):
            return None
        if known:
            raise GapscopeError(
                f"the host key of {self._name} has CHANGED: it is now {_describe(key)}, not the one in "
                f"{known[-1].place}. Someone may be intercepting the connection. If you know that the host "
                "was reinstalled, remove that line."
            )
        with user.attention:
            is_first = (self._name, key.asbytes()) not in user.host_keys
            if is_first:
                user.host_keys[self._name, key.asbytes()] = self._may_trust(key, user, accept_new)
            if not user.host_keys[self._name, key.asbytes()]:
                raise GapscopeError(
                    f"you did not accept the host key of {self._name}, so nothing was fetched."
                )
            return self._remember(key) if is_first else None

    def _covering(self, marker: str, name: str) -> list[Entry]:
        return [entry for entry in self._entries if entry.marker == marker and entry.covers(name)]

    def _authorities(self) -> set[bytes]:
        names = (self._name, self._portless_name)
        return {entry.key for name in names for entry in self._covering("@cert-authority", name)}

    def _refuse_if_revoked(
        self, key: paramiko.PKey, certificate: serialization.SSHCertificate | None
    ) -> None:
        keys = [key.asbytes()]
        if certificate:
            keys += [_decode(certificate.public_bytes().split()[1].decode()) or b"", _signer(certificate)]
        places = [entry.place for entry in self._entries if entry.marker == "@revoked" and entry.key in keys]
        if (listing := self._config.revoked_keys_file) and _is_listed(keys, listing):
            places.append(str(listing))
        if places:
            raise GapscopeError(
                f"the host key of {self._name} ({_describe(key)}) is REVOKED in {places[0]}. "
                "Have the host's owner replace the key."
            )

    def _vouches_for_host(self, certificate: serialization.SSHCertificate) -> bool:
        try:
            certificate.verify_cert_signature()
        except (InvalidSignature, UnsupportedAlgorithm, ValueError):
            return False
        principals = certificate.valid_principals
        return (
            _signer(certificate) in self._authorities()
            and certificate.type is serialization.SSHCertificateType.HOST
            and certificate.valid_after <= time.time() < certificate.valid_before
            and not certificate.critical_options
            and (not principals or any(_fits(self._portless_name, p.decode("latin-1")) for p in principals))
        )

    def _may_trust(self, key: paramiko.PKey, user: User, accept_new: bool) -> bool:
        policy = self._config.strict_host_key_checking
        if accept_new or policy in ("accept-new", "no", "off", "false"):
            return True
        unknown = f"host key of {self._name} is unknown: {_describe(key)}"
        if policy != "ask" or self._config.batch_mode or not user.ask:
            raise GapscopeError(f"the {unknown}. If that is the host's key, run again with --accept-new.")
        answer = user.ask(f"The {unknown}.\nTrust it from now on? (yes/no) ", False).strip()
        return answer.lower() in ("y", "yes") or answer == key.fingerprint

    def _remember(self, key: paramiko.PKey) -> str:
        trusted = f"trusted the new host key of {self._name} ({_describe(key)})"
        if not self._config.user_known_hosts:
            return trusted
        path = self._config.user_known_hosts[0]
        name = _hashed(self._name, secrets.token_bytes(20)) if self._config.hash_known_hosts else self._name
        try:
            path.parent.mkdir(mode=0o700, exist_ok=True)
            is_mid_line = path.is_file() and path.read_bytes()[-1:] not in (b"", b"\n")
            with path.open("a") as file:
                newline = "\n" if is_mid_line else ""
                file.write(f"{newline}{name} {key.get_name()} {key.get_base64()}\n")
        except OSError as problem:
            return f"{trusted}, but could not add it to {path}: {problem.strerror}"
        return f"{trusted} and added it to {path}"


def _read(path: Path) -> Iterator[Entry]:
    try:
        text = path.read_text(encoding="latin-1")
    except (FileNotFoundError, NotADirectoryError):
        return
    except OSError as problem:  # it may hold the very line that would expose a changed key
        raise GapscopeError(f"cannot read {path}: {problem.strerror}. Make it readable.") from problem
    for number, line in enumerate(text.split("\n"), start=1):
        fields = line.split()
        marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
        if len(fields) >= 3 and not fields[0].startswith("#") and (key := _decode(fields[2])):
            yield Entry(marker, fields[0], fields[1], key, f"{path} line {number}")


def _is_listed(keys: list[bytes], listing: Path) -> bool:
    """RevokedHostKeys is a list of public keys, or a binary list that ssh-keygen reads."""
    try:
        content = listing.read_bytes()
        if not content.startswith(b"SSHKRL"):
            return any(base64.b64encode(key) in content.split() for key in keys)
        lines = b"".join(b"%s %s\n" % (paramiko.Message(k).get_string(), base64.b64encode(k)) for k in keys)
        query = ["ssh-keygen", "-Q", "-f", str(listing), "/dev/stdin"]
        return subprocess.run(query, input=lines, capture_output=True).returncode != 0
    except OSError as problem:
        raise GapscopeError(
            f"cannot check the host key against {listing}: {problem.strerror}. Correct RevokedHostKeys."
        ) from problem


def _certificate_of(key: paramiko.PKey) -> serialization.SSHCertificate | None:
    if not key.public_blob:
        return None
    line = key.public_blob.key_type.encode() + b" " + base64.b64encode(key.public_blob.key_blob)
    try:
        identity = serialization.load_ssh_public_identity(line)
    except (UnsupportedAlgorithm, ValueError):
        return None
    return identity if isinstance(identity, serialization.SSHCertificate) else None


def _signer(certificate: serialization.SSHCertificate) -> bytes:
    line = certificate.signature_key().public_bytes(
        serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH
    )
    return base64.b64decode(line.split()[1])


def _fits(name: str, pattern: str) -> bool:
    """Only * and ? are special: the brackets of `[host]:port` are not a character class."""
    expression = re.escape(pattern.lower()).replace(r"\*", ".*").replace(r"\?", ".")
    return re.fullmatch(expression, name) is not None


def _hashed(name: str, salt: bytes) -> str:
    digest = hmac.digest(salt, name.encode(), "sha1")
    return f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"


def _decode(text: str) -> bytes | None:
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        return None


def _describe(key: paramiko.PKey) -> str:
    return f"{key.algorithm_name} {key.fingerprint}"
