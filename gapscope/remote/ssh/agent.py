"""A client of ssh-agent. paramiko's own knows only SSH_AUTH_SOCK, not IdentityAgent."""

import socket
from contextlib import suppress
from typing import Any

import paramiko

from gapscope.remote.ssh.known_hosts import CERTIFICATE_SUFFIX

_TIMEOUT_S = 60  # an agent may wait for a touch or a confirmation
# The numbers of the SSH agent protocol. The answer to a request has the next number.
_LIST_KEYS, _SIGN = 11, 13
_SIGNATURE_FLAGS = {"rsa-sha2-256": 2, "rsa-sha2-512": 4}


class Agent:
    """A dead agent just has no keys."""

    def __init__(self, address: str | None) -> None:
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(_TIMEOUT_S)
        self.keys: list[AgentKey] = []
        if address:
            with suppress(OSError, paramiko.SSHException):
                self._socket.connect(address)
                answer = self.ask(_LIST_KEYS, b"")
                for _ in range(answer.get_int()):
                    blob, _comment = answer.get_binary(), answer.get_binary()
                    self.keys.append(AgentKey(self, blob))

    def ask(self, number: int, body: bytes) -> paramiko.Message:
        self._socket.sendall((1 + len(body)).to_bytes(4) + number.to_bytes(1) + body)
        with self._socket.makefile("rb") as reader:
            answer = reader.read(int.from_bytes(reader.read(4)))
        if answer[:1] != (number + 1).to_bytes(1):
            raise paramiko.SSHException("ssh-agent refused the request, or has gone")
        return paramiko.Message(answer[1:])

    def close(self) -> None:
        self._socket.close()


class AgentKey(paramiko.AgentKey):
    def __init__(self, holder: Agent, blob: bytes) -> None:
        super().__init__(holder, blob)  # type: ignore[arg-type]
        self.holder = holder

    def sign_ssh_data(self, data: Any, algorithm: str | None = None) -> paramiko.Message:
        request = paramiko.Message()
        request.add_string(self.asbytes())
        request.add_string(data)
        request.add_int(_SIGNATURE_FLAGS.get((algorithm or "").removesuffix(CERTIFICATE_SUFFIX), 0))
        return paramiko.Message(self.holder.ask(_SIGN, request.asbytes()).get_binary())
