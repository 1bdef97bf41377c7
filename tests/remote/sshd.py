"""A real OpenSSH server on a loopback port, with keys, an account and a home of its own.

The account exists only for this server (libnss-wrapper), so no system file is read for it or changed. Started
by root, the server runs as `nobody`, so that permissions bite and the tests mean the same for every user.
"""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from functools import cache
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

SSHD = shutil.which("sshd", path="/usr/sbin:/usr/local/sbin:/usr/bin")
NSS_WRAPPER = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
USER = "miner"
PASSWORD = "correct horse"
_PASSWORD_HASH = "$5$gapscope$K/mNOb7LKaAJJfNFjphDGBw1mFJtFAp1Fh6j9CWQYE5"  # openssl passwd -5
_NOBODY = 65534
UID, GID = (_NOBODY, _NOBODY) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
AS_ACCOUNT = {"user": UID, "group": GID, "extra_groups": []} if os.geteuid() == 0 else {}

# Every program that could reach a real service is shadowed, whether or not a test cares about it.
_ABSENT = ("docker", "journalctl", "nvidia-smi", "sudo")


def need(program, package=None, found=None):
    """The path of a program that a test depends on. CI must have it; elsewhere the test is skipped."""
    if not (path := found or shutil.which(program, path=f"{os.defpath}:/usr/sbin:/usr/local/bin")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs the package {package or program}")
    return path


def make_key(path, seed=None):
    """Write an Ed25519 key pair, and return the public line."""
    key = ed25519.Ed25519PrivateKey.from_private_bytes(seed or os.urandom(32))
    path.write_bytes(
        key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.OpenSSH, serialization.NoEncryption()
        )
    )
    path.chmod(0o600)
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    Path(f"{path}.pub").write_bytes(public + b"\n")
    return public.decode()


def keygen(*arguments):
    subprocess.run(["ssh-keygen", "-q", *map(str, arguments)], check=True, capture_output=True)


def public_line(key):
    return " ".join(Path(f"{key}.pub").read_text().split()[:2])


@cache
def _penalises_failures():
    """From 9.8, sshd shuts out an address after failed logins, which these tests make on purpose."""
    return b"persourcepenalties" in Path(SSHD).read_bytes().lower()


def _remove(folder):
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # a test took permissions away
        subprocess.run(["chmod", "-R", "u+rwX", folder], check=False)
        shutil.rmtree(folder, ignore_errors=True)


class Server:
    def __init__(self, host_key_seed=None):
        # Not pytest's folder: the account could not enter that, and socket paths must be short.
        self.root = Path(tempfile.mkdtemp(prefix="gapscope-sshd-"))
        self.home, self.bin = self.root / "home", self.root / "bin"
        os.chown(self.root, UID, GID)
        self.client_key, self.host_key = self.root / "client_key", self.root / "host_key"
        self.host_public = make_key(self.host_key, host_key_seed)
        (self.root / "authorized_keys").write_text(make_key(self.client_key) + "\n")
        self._process = None
        self.reset()

    def reset(self):
        """An empty home, and no stand-ins but those that find nothing."""
        for folder in (self.home, self.bin):
            _remove(folder)
            folder.mkdir()
            folder.chmod(0o755)
        os.chown(self.home, UID, GID)
        for name in _ABSENT:
            self.stand_in(name, f'echo "{name}: not found" >&2; exit 127')
        self.uptime_us = 0  # the time of the last journal entry

    def start(self, *settings, shell="/bin/sh"):
        (self.root / "passwd").write_text(f"{USER}:{_PASSWORD_HASH}:{UID}:{GID}::{self.home}:{shell}\n")
        (self.root / "group").write_text(f"{USER}:x:{GID}:\n")
        for key in self.root.glob("host_key*"):
            os.chown(key, UID, GID)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        defaults = [
            f"ListenAddress 127.0.0.1:{self.port}",
            f"HostKey {self.host_key}",
            f"AuthorizedKeysFile {self.root}/authorized_keys",
            f"SetEnv PATH={self.bin}:/usr/bin:/bin",
            *("PidFile none", "StrictModes no", "UsePAM no", "UseDNS no", "LogLevel VERBOSE"),
            *("PasswordAuthentication no", "KbdInteractiveAuthentication no"),
            *["PerSourcePenalties no"] * _penalises_failures(),
        ]  # and no Subsystem line, so no SFTP
        (self.root / "sshd_config").write_text("\n".join([*settings, *defaults]) + "\n")
        accounts = {"NSS_WRAPPER_PASSWD": f"{self.root}/passwd", "NSS_WRAPPER_GROUP": f"{self.root}/group"}
        with (self.root / "sshd.log").open("w") as log:
            self._process = subprocess.Popen(
                [SSHD, "-D", "-e", "-f", self.root / "sshd_config"],
                env={"LD_PRELOAD": str(NSS_WRAPPER), **accounts},
                stdin=subprocess.DEVNULL,
                stderr=log,
                cwd="/",
                **AS_ACCOUNT,
            )
        deadline = time.monotonic() + 30
        while "Server listening" not in self.log:
            assert self._process.poll() is None and time.monotonic() < deadline, self.log
            time.sleep(0.005)
        return self

    def close(self):
        if self._process:
            self._process.terminate()
            self._process.wait()
        _remove(self.root)

    @property
    def log(self):
        return (self.root / "sshd.log").read_text()

    @property
    def known_hosts_line(self):
        return f"[127.0.0.1]:{self.port} {self.host_public}"

    def authorize(self, line):
        with (self.root / "authorized_keys").open("a") as file:
            file.write(line + "\n")

    def stand_in(self, name, script):
        (self.bin / name).unlink(missing_ok=True)
        (self.bin / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.bin / name).chmod(0o755)

    def write(self, name, content, mode="wb"):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open(mode) as file:
            file.write(content)
        return path

    def append(self, name, content):
        return self.write(name, content, "ab")

    def ssh_config(self, alias, known_hosts):
        return (
            f"Host {alias}\n HostName 127.0.0.1\n Port {self.port}\n User {USER}\n"
            f' IdentityFile {self.client_key}\n UserKnownHostsFile "{known_hosts}"\n'
            " GlobalKnownHostsFile /dev/null\n"
        )
