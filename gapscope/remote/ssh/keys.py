"""The private keys to offer a server, from files and the agent, best guess first."""

import base64
import copy
import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import paramiko
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from paramiko.pkey import PublicBlob, UnknownKeyType

from gapscope.remote.ssh.agent import Agent, AgentKey
from gapscope.remote.ssh.known_hosts import CERTIFICATE_SUFFIX
from gapscope.remote.ssh.ssh_config import HostConfig
from gapscope.remote.user import User

_PASSPHRASE_TRIES = 3


class Keyring:
    def __init__(self, config: HostConfig, named: tuple[Path, ...], user: User) -> None:
        self._config, self._named, self._user = config, named, user
        self._agent = Agent(config.agent_socket)
        self.unusable: list[str] = []  # why a key file could not be offered, with the remedy

    def close(self) -> None:
        self._agent.close()

    def keys(self) -> Iterator[tuple[str, paramiko.PKey]]:
        """Each key with its name. A passphrase is asked for only once the keys before it have failed."""
        in_agent = self._agent.keys
        locked = []
        for path in filter(Path.is_file, self._config.identity_files):
            public = _public_half(path)
            held = [key for key in in_agent if key.asbytes() == public]
            if held:
                in_agent = [key for key in in_agent if key.asbytes() != public]
                for key in held:
                    yield from self._with_certificates(path, key)
            elif path not in self._named and _is_encrypted(path):
                locked.append(path)
            else:
                yield from self._from_file(path)
        if not self._config.identities_only:
            yield from (("agent", _as_offered(key)) for key in in_agent)
        for path in locked:
            yield from self._from_file(path)

    def _from_file(self, path: Path) -> Iterator[tuple[str, paramiko.PKey]]:
        try:
            key = self._unlock(path) if _is_encrypted(path) else _load(path, None)
        except OSError as problem:
            key = f"cannot read the key {path}: {problem.strerror}. Make it readable."
        except (ValueError, UnsupportedAlgorithm, paramiko.SSHException):
            key = f"{path} is not an Ed25519, ECDSA or RSA private key. Name one, or load it with ssh-add."
        if isinstance(key, str):
            self.unusable.append(key)
        else:
            yield from self._with_certificates(path, key)

    def _unlock(self, path: Path) -> paramiko.PKey | str:
        user = self._user
        with user.attention:
            if path not in user.unlocked_keys:
                if not user.ask or self._config.batch_mode:
                    return (
                        f"{path} needs a passphrase and there is no terminal to ask on. Load it with ssh-add."
                    )
                outcome: paramiko.PKey | str = f"no passphrase was given for {path}. Run again and enter it."
                for attempt in range(_PASSPHRASE_TRIES):
                    prefix = "Wrong. " if attempt else ""
                    if not (phrase := user.ask(f"{prefix}Passphrase for {path}: ", True)):
                        break
                    try:
                        outcome = _load(path, phrase.encode(errors="surrogateescape"))
                        break
                    except ValueError:
                        outcome = f"wrong passphrase for {path}. Try again, or load the key with ssh-add."
                user.unlocked_keys[path] = outcome
            return user.unlocked_keys[path]

    def _with_certificates(self, path: Path, key: paramiko.PKey) -> Iterator[tuple[str, paramiko.PKey]]:
        for certificate in (*self._config.certificate_files, Path(f"{path}-cert.pub")):
            if _public_key_in(certificate) == key.asbytes():
                certified = _twin(key)
                certified.load_certificate(str(certificate))
                yield str(certificate), certified
        yield str(path), _as_offered(key)


def _twin(key: paramiko.PKey) -> paramiko.PKey:
    return AgentKey(key.holder, key.blob) if isinstance(key, AgentKey) else copy.copy(key)


def _as_offered(key: paramiko.PKey) -> paramiko.PKey:
    """paramiko would offer an agent's certificate as a bare key under the certificate's type."""
    if isinstance(key, paramiko.AgentKey):  # paramiko 5.0 leaves a FIDO key without this attribute
        is_certificate = key.name.endswith(CERTIFICATE_SUFFIX)
        key.public_blob = PublicBlob(key.name, key.blob) if is_certificate else None  # type: ignore[assignment]
    return key


def _load(path: Path, passphrase: bytes | None) -> paramiko.PKey:
    """cryptography reads more formats than paramiko does, so the key passes through it."""
    content = path.read_bytes()
    is_openssh = b"OPENSSH PRIVATE KEY" in content
    load = serialization.load_ssh_private_key if is_openssh else serialization.load_pem_private_key
    key = load(content, passphrase)
    kind: type[paramiko.PKey]
    if isinstance(key, ed25519.Ed25519PrivateKey):
        kind, form = paramiko.Ed25519Key, serialization.PrivateFormat.OpenSSH
    elif isinstance(key, rsa.RSAPrivateKey | ec.EllipticCurvePrivateKey):
        kind = paramiko.RSAKey if isinstance(key, rsa.RSAPrivateKey) else paramiko.ECDSAKey
        form = serialization.PrivateFormat.TraditionalOpenSSL
    else:
        raise UnsupportedAlgorithm(type(key).__name__)
    text = key.private_bytes(serialization.Encoding.PEM, form, serialization.NoEncryption()).decode()
    return kind.from_private_key(io.StringIO(text))


def _is_encrypted(path: Path) -> bool:
    try:
        return b"ENCRYPTED" in path.read_bytes() or _openssh_header(path)[0] != b"none"
    except (OSError, ValueError):
        return False


def _openssh_header(path: Path) -> tuple[bytes, bytes]:
    """The cipher and the public key, which OpenSSH's format leaves readable without the passphrase."""
    body = base64.b64decode(b"".join(line for line in path.read_bytes().splitlines() if b"-----" not in line))
    magic = b"openssh-key-v1\0"
    if not body.startswith(magic):
        raise ValueError("not OpenSSH's format")
    message = paramiko.Message(body.removeprefix(magic))
    cipher, _kdf, _kdf_options = (message.get_binary() for _ in range(3))
    _key_count = message.get_int()
    return cipher, message.get_binary()


def _public_half(path: Path) -> bytes | None:
    with suppress(OSError, ValueError):
        return _openssh_header(path)[1]
    return _public_key_in(Path(f"{path}.pub")) or _public_key_in(path)


def _public_key_in(path: Path) -> bytes | None:
    """The bare key in a .pub file or a certificate."""
    try:
        public = PublicBlob.from_file(str(path))
        if public.key_type.startswith("sk-"):  # a FIDO key, which paramiko passes on without reading it
            return bytes(public.key_blob)
        bare_type = public.key_type.removesuffix(CERTIFICATE_SUFFIX)
        return paramiko.PKey.from_type_string(bare_type, public.key_blob).asbytes()
    except (OSError, ValueError, paramiko.SSHException, UnknownKeyType):
        return None
