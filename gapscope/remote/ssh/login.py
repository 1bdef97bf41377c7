"""Logging in: keys, then passwords, on as many connections as the server's limit on tries demands."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

import paramiko

from gapscope.remote.ssh.keys import Keyring
from gapscope.remote.ssh.ssh_config import HostConfig
from gapscope.remote.user import Ask, User
from gapscope.util.errors import GapscopeError
from gapscope.util.text import counted, printable

Attempt = Callable[[paramiko.Transport], Sequence[str]]  # returns the methods that must still follow

_PASSWORD_TRIES = 3
_TYPING_TIMEOUT_S = 600


class Login:
    def __init__(
        self, dial: Callable[[], paramiko.Transport], config: HostConfig, named: tuple[Path, ...], user: User
    ) -> None:
        self._dial, self._config, self._named, self._user = dial, config, named, user
        self._transport = dial()
        self._is_unused = True
        self._allowed: Sequence[str] = config.auth_methods
        self._refused_keys: list[str] = []
        self._password_was_refused = False

    def run(self) -> paramiko.Transport:
        if self._succeeds(lambda transport: transport.auth_none(self._config.user)):
            return self._transport
        with closing(Keyring(self._config, self._named, self._user)) as keyring:
            untried = list(self._config.auth_methods)
            while method := next((method for method in untried if method in self._allowed), None):
                untried.remove(method)
                if self._try_keys(keyring) if method == "publickey" else self._try_asking(method):
                    return self._transport
            raise GapscopeError(self._explain(keyring.unusable))

    def _succeeds(self, attempt: Attempt) -> bool:
        """If the server hangs up, as it does after MaxAuthTries, the attempt gets a connection of its own."""
        while True:
            if not self._transport.is_active():
                self._transport, self._is_unused = self._dial(), True
            was_unused, self._is_unused = self._is_unused, False
            try:
                self._allowed = attempt(self._transport) or self._allowed
            except paramiko.BadAuthenticationType as refusal:
                self._allowed = refusal.allowed_types
            except (paramiko.SSHException, EOFError, OSError) as problem:
                if "Authentication timeout" in str(problem):
                    raise GapscopeError(
                        f"{self._config.endpoint} stopped answering during login. Try again."
                    ) from problem
                if not self._transport.is_active() and not was_unused:
                    continue
            return self._transport.is_authenticated()

    def _try_keys(self, keyring: Keyring) -> bool:
        for name, key in keyring.keys():  # noqa: SIM118 (not a dict)
            if self._succeeds(
                partial(paramiko.Transport.auth_publickey, username=self._config.user, key=key)
            ):
                return True
            if "publickey" not in self._allowed:  # the key was good, and a second factor must follow
                break
            self._refused_keys.append(name)
        return False

    def _try_asking(self, method: str) -> bool:
        user, account = self._user, f"{self._config.user}@{self._config.hostname}"
        if not user.ask or self._config.batch_mode or self._password_was_refused:
            return False
        with user.attention:
            for password in self._passwords(user.ask, account) if method == "password" else ():
                login = partial(paramiko.Transport.auth_password, username=self._config.user, fallback=False)
                if self._succeeds(partial(login, password=password)):
                    user.passwords[f"{account}:{self._config.port}"] = password
                    return True
                if method not in self._allowed:
                    return False
                self._password_was_refused = True
            return method != "password" and self._answer_challenges(user.ask, account)

    def _passwords(self, ask: Ask, account: str) -> Iterator[str]:
        if known := self._user.passwords.get(f"{account}:{self._config.port}"):
            yield known
        for attempt in range(_PASSWORD_TRIES):
            if not (password := ask(f"{'Refused. ' if attempt else ''}Password for {account}: ", True)):
                return
            yield password

    def _answer_challenges(self, ask: Ask, account: str) -> bool:
        answers: list[str] = []

        def answer(_title: str, instructions: str, prompts: list[tuple[str, bool]]) -> list[str]:
            lead = f"({account}) {printable(instructions.strip())}".strip()
            given = [ask(f"{lead} {printable(prompt)}", not is_shown) for prompt, is_shown in prompts]
            answers.extend(given)
            return given

        def attempt(transport: paramiko.Transport) -> Sequence[str]:
            transport.auth_timeout = _TYPING_TIMEOUT_S
            return transport.auth_interactive(self._config.user, answer)

        for _ in range(_PASSWORD_TRIES):
            answers.clear()
            if self._succeeds(attempt):
                return True
            if not any(answers) or "keyboard-interactive" not in self._allowed:
                break
            self._password_was_refused = True
        return False

    def _explain(self, unusable_keys: list[str]) -> str:
        server, name = self._config.endpoint, self._config.user
        if self._password_was_refused:
            return f"{server} refused the password for {name}. Check the user name and the password."
        files = [key for key in self._refused_keys if key != "agent"]
        from_agent = len(self._refused_keys) - len(files)
        if from_agent:
            files.append(f"{counted(from_agent, 'key')} from the agent")
        offered = ", ".join(files)
        if unusable_keys:
            others = f" (The server did not take the others: {offered}.)" if offered else ""
            return unusable_keys[0] + others
        takes_password = not {"password", "keyboard-interactive"}.isdisjoint(self._allowed)
        or_password = ", or run in a terminal to give a password" if takes_password else ""
        if offered:
            return (
                f"{server} refused the key for {name} (offered: {offered}). "
                f"Check the user name, name the right key with -i{or_password}."
            )
        if "publickey" in self._allowed:
            return f"there is no key to log in to {server} with. Name one with -i{or_password}."
        if takes_password:
            return f"{server} wants a password for {name}, and none was given. Run in a terminal to give one."
        return f"{server} takes only {', '.join(self._allowed)} logins. Allow keys or passwords there."
